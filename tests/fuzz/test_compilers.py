"""The real compilers. The programs that are tried meet none of their known bugs."""

import json
import re
import subprocess
import sys
from itertools import filterfalse, islice

import numpy as np
import pytest

from hwsim import InvalidInput
from hwsim.frontends.mosaic.compiling import plugin_path
from hwsim.frontends.triton import on_arrays
from hwsim.fuzz import Program, Verdict, fuzz, judge, script
from hwsim.fuzz import language as tiles
from hwsim.fuzz.campaign import Schedule, run
from hwsim.fuzz.causes import family_of
from hwsim.fuzz.compilers import compiler_named
from hwsim.fuzz.language import Buffer, Cast, Iota, Load, Pointers, Store
from hwsim.fuzz.trees import find
from hwsim.fuzz.trials import Campaign
from hwsim.numerics.formats import F16, F32
from hwsim.sandbox import FOLDER_PREFIX
from hwsim.warpgroup import TensorMap
from tests.fuzz import planted
from tests.support import REPOSITORY, cli

triton = pytest.importorskip("triton")

SEED = 7


def needs(compiler):
    if compiler == "mosaic" and not plugin_path():
        pytest.skip("no CUDA plugin for JAX")


def on_simulated_gpu(*arguments):
    command = [sys.executable, "-m", "hwsim", "exec", "--", sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def test_the_commands_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = cli(*re.search(r"Example:\n\s+hwsim (.*)", cli("fuzz", "--help"))[1].split(), "--jobs", 1)
    assert f"triton {triton.__version__}" in summary
    assert "Trials: 2 (2 passed)" in summary
    assert re.search(r"PTX opcodes reached: \d+ forms of .*st\.global", summary, re.DOTALL)
    assert not list((tmp_path / "found").iterdir())


@pytest.mark.long
@pytest.mark.parametrize(
    ("compiler", "arch", "multiply"),
    [
        ("triton", "sm_80", "mma"),
        ("triton", "sm_100", "tcgen05.mma"),
        ("gluon", "sm_90", "wgmma.mma_async"),
        ("gluon", "sm_100", "tcgen05.mma"),
        ("mosaic", "sm_90", "wgmma.mma_async"),
        ("mosaic", "sm_100", "tcgen05.mma"),
    ],
)
def test_a_few_trials_pass(compiler, arch, multiply):
    needs(compiler)
    campaign = Campaign.of(compiler, SEED, arch=arch, without=["e5m2"], shrinks=False)

    def has_large_dot(program):
        return program.warps >= 4 and any(min(dot.shape) >= 64 for dot in find(program, tiles.Dot))

    def is_too_large(trial):
        return trial.verdict is Verdict.DECLINED and "shared memory" in trial.cause.words

    def trial_of(number):
        (trial,) = run(campaign, Schedule(number, trials=1, jobs=1))
        return trial

    tried = (trial_of(number) for number in range(100) if has_large_dot(campaign.program(number)))
    trials = list(islice(filterfalse(is_too_large, tried), 2))
    assert [trial.cause for trial in trials] == [(Verdict.PASSED, "")] * 2
    assert multiply in {family_of(opcode) for trial in trials for opcode in trial.opcodes}


@pytest.mark.long
def test_planted_faults_are_found(monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", "")  # the study sets it
    kinds = (
        "the second bar.sync",
        "every fence.proxy.async",
        "cvt.rn.f16.f32",
        "shfl.bfly by 2",
        "a descriptor's stride",
        "XOR with",
    )
    faults = [fault for fault in planted.FAULTS["sm_90"] if fault.name.startswith(kinds)]
    assert len(faults) == len(kinds)
    assert [fault.name for fault, hits in planted.findings(SEED, "sm_90", faults).items() if not hits] == []


PLANTING = """
import os
from triton.backends.nvidia.compiler import CUDABackend

make_ptx = CUDABackend.make_ptx
CUDABackend.make_ptx = lambda *args: make_ptx(*args).replace(*os.environ["PLANTED"].split())
"""


@pytest.fixture
def plant(tmp_path_factory, monkeypatch):
    """In every Triton that starts from now on, one word of PTX becomes another."""
    (folder := tmp_path_factory.mktemp("site")).joinpath("sitecustomize.py").write_text(PLANTING)
    monkeypatch.syspath_prepend(folder)
    return lambda old, new: monkeypatch.setenv("PLANTED", f"{old} {new}")


@pytest.mark.long
def test_a_miscompile_becomes_a_few_lines_and_a_story(plant, tmp_path):
    pytest.importorskip("torch")
    plant("cvt.rn.f16.f32", "cvt.rz.f16.f32")
    trial = next(trial for trial in fuzz("triton", SEED, trials=30, jobs=1) if trial.verdict is Verdict.WRONG_BITS)
    name, text, note = trial.reproducer
    assert trial.cause.words == "f32 to f16"
    assert len(text.partition("def kernel")[2].partition("\n\n")[0].splitlines()) <= 3
    line = int(re.search(rf"{name}\.py:(\d+): cvt\.rz\.f16\.f32", note)[1])
    assert ".to(tl.float16)" in text.splitlines()[line - 1]

    (path := tmp_path / f"{name}.py").write_text(text)
    assert "The results are right." in on_simulated_gpu(path).stdout  # that Triton has no such fault


@pytest.mark.long
def test_ptx_that_ptxas_refuses(plant):
    plant("st.global", "st.nowhere")
    (trial,) = fuzz("triton", SEED, trials=1, shrink=False)
    assert trial.verdict is Verdict.BAD_PTX
    assert ".nowhere" in trial.cause.words
    assert FOLDER_PREFIX not in trial.reproducer.note


@pytest.mark.long
def test_a_box_that_the_driver_refuses_is_the_compilers_fault(monkeypatch):
    """As when Triton 3.9 splits rows of 16 bytes between two CTAs."""
    tensor_map = on_arrays._tensor_map
    monkeypatch.setattr(on_arrays, "_tensor_map", lambda given, layout: tensor_map(given, layout | {"block_size": [4]}))

    @triton.jit
    def kernel(descriptor):
        descriptor.store([0], descriptor.load([8]))

    with pytest.raises(InvalidInput, match=r"chosen a box of \[4\].*rows are 8 bytes") as refusal:
        on_arrays.compile_triton(kernel, 1, TensorMap(np.zeros(16, np.float16), [8]))
    assert compiler_named("triton").blame(refusal.value, "").verdict is Verdict.FAULT


@pytest.mark.long
def test_a_program_of_ones_own():
    def narrowing(how):
        x = Load(Pointers(Buffer("x", F16, (64,), None), Iota((64,))))
        return Program((Store(Pointers(Buffer("y", F32, (64,), (0, 0)), Iota((64,))), Cast(x, F32, how)),))

    assert judge(narrowing("rn"), "gluon").verdict is Verdict.PASSED
    assert "x + gl.arange(0, 64, L0)" in script(narrowing("rn"), "gluon")
    too_short = tiles.Dot(*(tiles.Constant(1, dtype, (2, 2)) for dtype in (F16, F16, F32)))
    declined = judge(Program((Store(Pointers(Buffer("y", F32, (4,), (0, 0)), Iota((2, 2))), too_short),)))
    assert (declined.verdict, declined.cause[:19]) == (Verdict.DECLINED, "Input shapes should")


@pytest.mark.long
@pytest.mark.parametrize("compiler", ["triton", "mosaic"])
def test_scripts_run_on_a_device(compiler, tmp_path):
    """Here that is hwsim's own, which shows only that they launch as they would on a GPU."""
    needs(compiler)
    pytest.importorskip("torch")
    options = "--device", "--seed", SEED, "--trials", 1, "--json", "--out", tmp_path
    device = json.loads(on_simulated_gpu("-m", "hwsim", "fuzz", compiler, *options).stdout)["device"]
    assert (device["name"], device["programs"]) == ("hwsim simulated NVIDIA sm_90", 1)


@pytest.mark.parametrize(
    ("printed", "verdict", "cause"),
    [
        ("/a/k.py:3:1: error: unsupported tensor<4x8xf32>\n", Verdict.DECLINED, "unsupported tensor<>"),
        ('python: /a/b.cpp:17: Assertion `n == 0 && "unsupported"\' failed.', Verdict.CRASH, "Assertion `n == N"),
        ("/a/k.py:3:1: error: operand #1 does not dominate this use", Verdict.CRASH, "operand #N does not dominate"),
        (
            "k.py:1:0: error: Failures have been detected\nk.py:1:0: note: Pipeline failed while executing [`Hoist` on",
            Verdict.CRASH,
            "Hoist fails",
        ),
    ],
)
def test_a_failed_pass_has_declined_only_if_it_says_so(printed, verdict, cause):
    outcome = compiler_named("triton").blame(RuntimeError("PassManager::run failed"), printed)
    assert (outcome.verdict, outcome.cause[: len(cause)]) == (verdict, cause)
