"""JAX's stand-in, with kernels that JAX's CUDA plugin really compiles."""

import os
import subprocess
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest

import hwsim
from hwsim.frontends import mosaic
from hwsim.frontends.mosaic import compiling
from hwsim.frontends.simulation import simulate
from hwsim.isa.chips import chip_of

pytest.importorskip("jax_cuda13_plugin")
jax = pytest.importorskip("jax")
jnp = pytest.importorskip("jax.numpy")
mgpu = pytest.importorskip("jax.experimental.mosaic.gpu")
pl = pytest.importorskip("jax.experimental.pallas")
plgpu = pytest.importorskip("jax.experimental.pallas.mosaic_gpu")
pltriton = pytest.importorskip("jax.experimental.pallas.triton")

X = np.arange(128, dtype=np.float32)
LIKE_X = jax.ShapeDtypeStruct(X.shape, X.dtype)


@plgpu.kernel(out_type=LIKE_X)
def add_one(x, out):
    out[...] = x[...] + 1


@plgpu.kernel(out_type=LIKE_X, grid=(2,), grid_names=("cta",))
def racy(x, out):
    out[...] = x[...] + jax.lax.axis_index("cta").astype(np.float32)


@plgpu.kernel(out_type=jax.ShapeDtypeStruct((2, 128), np.float32))
def fills_one_row(x, out):
    out[0] = x[...]


@pytest.mark.parametrize(("arch", "capability"), [("sm_90", "9.0"), ("sm_100", "10.0")])
def test_jax_finds_a_gpu_until_the_simulation_is_left(arch, capability):
    before = jnp.ones(128)
    with simulate(arch, sms=3) as gpu:
        (device,) = jax.devices()
        assert (jax.default_backend(), jax.devices("gpu"), jax.devices("cuda")) == ("gpu", [device], [device])
        assert (device.platform, device.compute_capability, device.core_count) == ("gpu", capability, 3)
        assert "cuda" in device.client.platform_version
        assert jax.devices("cpu")[0].platform == "cpu"
        assert not hasattr(jax.devices("cpu")[0], "compute_capability")
        within = add_one(before)
        assert within.device == device
    assert gpu.summary.launches.total() == 1
    assert (jax.default_backend(), jax.devices()[0].platform) == ("cpu", "cpu")
    assert (within + before).tolist() == [3] * 128


def test_a_kernel_in_a_jitted_loop_among_other_work():
    launches = []
    function = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: 2 * add_one(x), x))
    assert mosaic.run(function, X, launches=launches).tolist() == (8 * X + 14).tolist()
    assert len(launches) == 3
    with pytest.raises(ValueError, match="Only interpret mode"):  # nothing is left behind, in JAX's caches either
        function(X)


def test_run_joins_the_session_unless_it_has_settings():
    with simulate("sm_100") as gpu:
        assert mosaic.run(lambda: jax.devices()[0].compute_capability) == "10.0"
        assert mosaic.run(lambda: jax.devices()[0].compute_capability, arch="sm_90") == "9.0"
        mosaic.run(add_one, X)
        add_one(X)
    assert gpu.summary.launches.total() == 2


def test_a_product_by_tma_and_wgmma_has_the_chips_bits():
    from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

    a, b = np.random.default_rng(0).standard_normal((2, 128, 128)).astype(np.float16)
    d = mosaic.run(hopper.matmul, a, b, None, hopper.TuningConfig(64, 64, 64, 2), sms=1)
    hwsim.testing.assert_bits_equal(np.asarray(d), hwsim.matmul(a, b).astype(np.float16))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_jaxs_own_product_has_the_tensor_cores_bits(dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 3, 64, 16)).astype(np.float16).astype(dtype)
    with simulate():
        d = np.asarray(jnp.einsum("bkm,bkn->bmn", a, b, preferred_element_type=np.float32))
    hwsim.testing.assert_bits_equal(d, hwsim.matmul(a.mT, b, dtype="tf32" if dtype == np.float32 else None))


@pytest.mark.parametrize(("precision", "expected"), [(None, 1), ("high", 1), ("highest", 1 + 2**-20)])
def test_f32_is_rounded_to_tf32_unless_more_is_asked_for(precision, expected):
    with simulate():
        d = jnp.matmul(jnp.full((16, 16), 1 + 2**-20), jnp.eye(16), precision=precision)
    assert d.tolist() == [[expected] * 16] * 16


def test_each_call_raises_its_own_hazard_at_the_users_line():
    function = jax.jit(lambda x, is_racy: jax.lax.cond(is_racy, racy, add_one, x))
    with simulate() as gpu:
        for _ in range(2):  # after a call that succeeds, jit would take a shorter way
            assert function(X, False).tolist() == (X + 1).tolist()
            with pytest.raises(hwsim.Hazard, match="race") as raised:
                function(X, True)
        jax.effects_barrier()
    assert raised.value.accesses[0].frames[0].file == __file__
    assert gpu.summary.status == 1


def test_a_fault_names_the_buffer():
    @plgpu.kernel(out_type=LIKE_X, grid=(1,), grid_names=("cta",))
    def overruns(x, out):
        out[...] = x[pl.ds(128 * (jax.lax.axis_index("cta") + 1), 128)]

    with pytest.raises(hwsim.Fault, match="out of bounds of buffer 0"):
        mosaic.run(overruns, X)


def test_outputs_start_unwritten_and_no_filter_makes_that_an_error():
    with simulate() as gpu, warnings.catch_warnings(action="error"):
        written, unwritten = np.asarray(fills_one_row(X))
    assert written.tolist() == X.tolist()
    assert (unwritten.view(np.uint8) == 0xFF).all()
    (warning,) = gpu.summary.events("warning")
    assert "512 of the 1,024 bytes of output 0" in warning.message
    with pytest.warns(hwsim.LintWarning, match="have no value"):  # with no session, there is no report to read
        mosaic.run(fills_one_row, X)


def test_a_store_to_an_input_gives_a_warning():
    @plgpu.kernel(out_type=LIKE_X)
    def clobbers(x, out):
        out[...] = x[...]
        x[...] = x[...] + 1

    with pytest.warns(hwsim.LintWarning, match="has changed buffer 0"):
        mosaic.run(clobbers, X)


def test_adding_to_an_unwritten_output_is_an_error():
    @plgpu.kernel(out_type=LIKE_X)
    def accumulates(x, out):
        plgpu.atomic_add(out, x[...])

    with pytest.raises(hwsim.Hazard, match="unwritten-memory"):
        mosaic.run(accumulates, X)


def test_an_aliased_output_starts_as_its_input():
    def body(context, x, inout, out, scratch):
        loaded = mgpu.FragmentedArray.load_strided(inout)
        loaded.store_untiled(out)
        (loaded + mgpu.FragmentedArray.load_strided(x)).store_untiled(inout)

    with simulate(), jax.interpreters.mlir.make_ir_context(), jax.interpreters.mlir.ir.Location.unknown():
        kernel = mgpu.as_gpu_kernel(body, (1, 1, 1), (128, 1, 1), X, X, (), inout_shape=X)
        second = jnp.asarray(2 * X)
        out, inout = kernel(X, second)
    assert (out.tolist(), inout.tolist(), second.tolist()) == ((2 * X).tolist(), (3 * X).tolist(), (2 * X).tolist())


@pytest.mark.parametrize(("dtype", "value"), [(np.int32, -1), (np.bool_, True), (ml_dtypes.uint4, 15)])
def test_an_empty_array_is_all_ones(dtype, value):
    assert mosaic.run(jax.lax.empty, (2,), dtype).tolist() == [value] * 2


def test_narrow_elements_are_packed_as_on_a_gpu():
    x = (np.arange(64 * 64) % 15 - 7).astype(ml_dtypes.int4).reshape(64, 64)

    @plgpu.kernel(out_type=[jax.typeof(x), jax.ShapeDtypeStruct(x.shape, ml_dtypes.bfloat16)])
    def copy_and_widen(x, copy, wide):
        loaded = plgpu.load(x, (), layout=plgpu.Layout.WGMMA, optimized=False)
        copy[...] = loaded
        wide[...] = loaded.astype(ml_dtypes.bfloat16)

    copy, wide = mosaic.run(copy_and_widen, x)
    assert copy.tolist() == wide.tolist() == x.tolist()


def test_the_branch_for_cuda_is_taken():
    def function(x):
        return jax.lax.platform_dependent(x, cpu=lambda x: x, cuda=add_one)

    for form in (function, jax.jit(function)):
        assert mosaic.run(form, X).tolist() == (X + 1).tolist()


def test_the_cpu_runs_no_kernel_and_an_export_keeps_its_custom_call():
    with simulate() as gpu:
        with pytest.raises(ValueError, match="Only interpret mode"):
            add_one(jax.device_put(X, jax.devices("cpu")[0]))
        assert "@mosaic_gpu_v2" in jax.export.export(jax.jit(add_one), disabled_checks=[])(LIKE_X).mlir_module()
    assert gpu.summary.is_empty


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_pallas_kernels_for_triton_run_too(arch):
    def body(x, out):
        out[...] = jnp.sqrt(x[...] * x[...]) + pl.program_id(0)

    def call(out_index):
        blocks = {"in_specs": [pl.BlockSpec((64,), lambda i: i)], "out_specs": pl.BlockSpec((64,), out_index)}
        return pl.pallas_call(body, LIKE_X, grid=(2,), compiler_params=pltriton.CompilerParams(), **blocks)

    np.testing.assert_allclose(mosaic.run(call(lambda i: i), X, arch=arch), X + (X >= 64), rtol=1e-6)
    with pytest.raises(hwsim.Hazard, match="race"):
        mosaic.run(call(lambda i: 0), X, arch=arch)


def test_what_kernels_and_the_compiler_print_is_shown(capsys, monkeypatch):
    @plgpu.kernel(out_type=LIKE_X)
    def prints(x, out):
        pl.debug_print("the fifth is {}", x[5].astype(np.int32))
        out[...] = x[...]

    mosaic.run(prints, X)
    assert capsys.readouterr().out == "the fifth is 5\n"
    monkeypatch.setenv("MOSAIC_GPU_DUMP_PTX", "1")
    mosaic.run(add_one, X)
    assert ".entry add_one" in capsys.readouterr().out


def test_the_profiler_lists_the_launches():
    from jax.experimental.mosaic.gpu import profiler

    result, timings = mosaic.run(profiler.measure(lambda x: add_one(add_one(x)), aggregate=False), X)
    assert result.tolist() == (X + 2).tolist()
    assert [name for name, _ in timings] == ["add_one_mosaic_gpu_kernel"] * 2


def test_the_compiler_is_started_again_after_it_fails():
    with pytest.raises(hwsim.Unsupported, match="(?s)could not compile.*0.10.2.*MosaicGpuCompile failed"):
        compiling.mosaic_plan(b"no module", 1, chip_of("sm_90"))
    compiling.mosaic_plan.cache_clear()
    assert mosaic.run(add_one, X).tolist() == (X + 1).tolist()


def test_without_the_plugin_jax_stays_on_its_cpu_and_kernels_are_refused(monkeypatch):
    def copy(x, out):
        out[...] = x[...]

    monkeypatch.setattr(compiling, "find_spec", lambda name: None)
    with simulate() as gpu:
        assert jax.default_backend() == "cpu"
        assert pl.pallas_call(copy, LIKE_X, interpret=True)(X).tolist() == X.tolist()
        assert gpu.summary.status == 0
        with pytest.raises(hwsim.Unsupported, match="Install the 'mosaic' extra"):
            add_one(X)
    assert gpu.summary.status == 2


def test_a_missing_internal_is_named(monkeypatch):
    monkeypatch.delattr(mgpu.core, "_mosaic_gpu_lowering_rule")
    with pytest.raises(hwsim.Unsupported, match="no .*_mosaic_gpu_lowering_rule.*0.10.2"):
        mosaic.run(abs, X)
    assert jax.default_backend() == "cpu"


PROGRAM = """
import jax, numpy as np
from jax.experimental.pallas import mosaic_gpu as plgpu

def run(ctas):
    def body(x, out):
        out[...] = x[...] + jax.lax.axis_index("cta") + 1
    x = np.zeros(128, np.int32)
    return plgpu.kernel(body, out_type=jax.typeof(x), grid=(ctas,), grid_names=("cta",))(x)

def test_right():
    assert (run(1) == 1).all()

def test_racy():
    assert (run(2) == 7).all()

def test_caught():
    try:
        run(2)
    except Exception:
        pass

if __name__ == "__main__":
    test_right(), test_caught()
    print(jax.default_backend())
"""


def python_on_program(folder, *args):
    (folder / "test_it.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    return subprocess.run([sys.executable, *args], cwd=folder, env=environment, capture_output=True, text=True)


def test_under_pytest_a_finding_is_what_fails_a_test(tmp_path):
    done = python_on_program(tmp_path, "-m", "pytest", "-q", "--hwsim=sm_90", "-W", "error")
    assert "2 failed, 1 passed" in done.stdout
    assert "FAILED test_it.py::test_racy - hwsim.errors.Hazard: [race]" in done.stdout


@pytest.mark.long
def test_under_hwsim_exec(tmp_path):
    done = python_on_program(tmp_path, "-m", "hwsim", "exec", sys.executable, "test_it.py")
    assert (done.returncode, done.stdout) == (1, "gpu\n")
    assert "2 launches, 1 error" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_result_is_followed_back_though_jax_has_only_a_copy_of_it():
    with simulate(trace=True) as gpu:
        story = gpu.why(add_one(X), 5, x=X)
    assert story.inputs == ["x[5]"]
    assert np.flatnonzero(story.inputs_from(X)).tolist() == [5]
    assert story.chapters[0].frame.file == __file__
