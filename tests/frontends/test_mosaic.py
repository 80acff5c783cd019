"""JAX's side of the Mosaic GPU front end. Its compiler is too large for this suite, so a plan with our own PTX stands
in for what it would give. `make clients` runs the real one.
"""

import ml_dtypes
import numpy as np
import pytest

import hwsim
from hwsim.frontends import mosaic
from hwsim.frontends.mosaic import plans, rehearsal, running

jax = pytest.importorskip("jax")
mgpu = pytest.importorskip("jax.experimental.mosaic.gpu")

ADD_ONE = """.version 8.0 .target sm_90 .address_size 64
.entry add_one(.param .u64 x, .param .u64 out) {
    .reg .b64 %x, %out; .reg .b32 %word;
    ld.param.u64 %x, [x]; ld.param.u64 %out, [out];
    ld.global.u32 %word, [%x]; add.u32 %word, %word, 1; st.global.u32 [%out], %word;
}"""


def kernel_on(like):
    from jax.interpreters import mlir

    with mlir.make_ir_context(), mlir.ir.Location.unknown():
        return mgpu.as_gpu_kernel(lambda *_: None, (1, 1, 1), (128, 1, 1), like, like, ())


def plan_with(monkeypatch, offset):
    """The first word of the output becomes 1 more than the word at `offset` in the input."""
    x, out = ((rehearsal.FIRST_BUFFER + index) << rehearsal.BUFFER_SHIFT for index in range(2))
    pointers = [address.to_bytes(8, "little") for address in (x + offset, out)]
    monkeypatch.setattr(running, "plan_of", lambda *_: plans.Plan(ADD_ONE, "add_one", [1], [1], None, 0, pointers))


def test_a_kernel_in_a_jitted_loop_among_other_work(monkeypatch):
    plan_with(monkeypatch, 0)
    x, launches = np.array([5], np.int32), []
    kernel = kernel_on(x)
    function = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: 2 * kernel(x), x))
    assert mosaic.run(function, x, launches=launches).tolist() == [54]
    assert len(launches) == 3
    with pytest.raises(NotImplementedError):  # nothing is left behind, in JAX's caches either
        function(x)


def test_narrow_elements_are_packed_as_on_a_gpu(monkeypatch):
    plan_with(monkeypatch, 0)
    x = np.array([15, 15, 2, 3, 4, 5, 6, 7], ml_dtypes.uint4)
    assert np.asarray(mosaic.run(kernel_on(x), x)).tolist() == [0, 0, 3, 3, 4, 5, 6, 7]


def test_a_fault_is_raised_as_itself(monkeypatch):
    plan_with(monkeypatch, 4)
    x = np.zeros(1, np.int32)
    with pytest.raises(hwsim.Fault, match="out of bounds of buffer 0"):
        mosaic.run(kernel_on(x), x)


def test_what_is_missing_is_named(monkeypatch):
    x = np.zeros(1, np.int32)
    monkeypatch.setattr(plans, "find_spec", lambda name: None)
    with pytest.raises(hwsim.InvalidInput, match="Install the 'mosaic' extra"):
        mosaic.run(kernel_on(x), x)
    monkeypatch.delattr(mgpu.core, "_mosaic_gpu_lowering_rule")
    with pytest.raises(hwsim.Unsupported, match="no .*_mosaic_gpu_lowering_rule.*0.10.2"):
        mosaic.run(abs, x)
