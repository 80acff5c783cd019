"""CTAs that run together, and wait for each other."""

import io
import sys
from dataclasses import replace

import numpy as np
import pytest

import hwsim
from hwsim.ptx.host import kernel as kernel_module
from tests.ptx.snippets import HEAD, TAIL, launch
from tests.ptx.test_compiled import KERNELS
from tests.support import assert_same_bits

EVERYONE_WAITS = """setp.ne.u32 p, t, 0; @p bra E; red.release.gpu.global.add.u32 [o+512], 1; mov.u32 y, %nctaid.x;
    L: nanosleep.u32 z; add.u32 z, z, 8; ld.acquire.gpu.global.u32 w, [o+512]; setp.lt.u32 p, w, y; @p bra L; E: ret;"""


@pytest.mark.parametrize(
    "name", ["triton_attention", "triton_gemm_f16_ragged", "multicast_gemm", "stream_k_gemm", "grid_scan"]
)
def test_results_do_not_depend_on_the_wave(name):
    job = KERNELS[name].job
    (whole, together), *others = (
        job.launch("sm_90", **options) for options in ({}, {"wave_size": 1}, {"wave_size": 3})
    )
    for arrays, launch_ in others:
        assert_same_bits(arrays["d"], whole["d"])
        assert {note.code for note in launch_.notes} == {note.code for note in together.notes}


@pytest.mark.parametrize("wave_size", [1, 3, 8])
def test_float_sums_are_made_cta_by_cta(wave_size):
    text = HEAD.format("") + "mov.u32 y, %ctaid.x; mad.wide.u32 u, y, 8, o; ld.global.v2.f32 {x, z}, [u+8];"
    values = np.random.default_rng(0).standard_normal(18).astype("f4") * np.float32(10) ** (np.arange(18) % 7).astype(
        "f4"
    )
    expected = np.cumsum(values[2:], dtype="f4")[-1]
    values[0] = 0
    hwsim.ptx.load(text + "red.global.add.f32 [o], x; red.global.add.f32 [o], z; }").launch(
        8, 1, args=[values], wave_size=wave_size
    )
    assert values[0] == expected


@pytest.mark.parametrize("wave_size", [1, 5])
def test_a_spin_lock(wave_size):
    body = """setp.ne.u32 p, t, 0; @p bra E;
        L: atom.acquire.gpu.global.cas.b32 y, [scratch], 0, 1; setp.ne.u32 p, y, 0; @p bra L;
        ld.global.u32 x, [scratch+4]; add.u32 x, x, 1; st.global.u32 [scratch+4], x;
        atom.release.gpu.global.exch.b32 y, [scratch], 0; E:"""
    x, _ = launch(body, 32, 12, checks="strict", wave_size=wave_size)
    assert sorted(x[:, 0]) == list(range(1, 13))


def test_a_grid_barrier_needs_every_cta_resident():
    """An SM holds two CTAs of 1,024 threads."""
    kernel = hwsim.ptx.Device("sm_90", sms=3).load(HEAD.format("") + EVERYONE_WAITS + TAIL)["k"]
    assert kernel.launch(6, 1024, args=[np.zeros(1024, "u4")], wave_size=2).steps < 6 * 2000
    with pytest.raises(
        hwsim.Hazard, match=r"deadlock.* go round the loop.* the 0x6 that ld.acquire.* 1 CTAs cannot start"
    ):
        kernel.launch(7, 1024, args=[np.zeros(1024, "u4")], max_steps=2000)
    with pytest.raises(hwsim.InvalidInput, match="cooperative grid of 7 CTAs .* hold 6"):
        kernel.launch(7, 1024, args=[np.zeros(1024, "u4")], cooperative=True)


def test_grid_sync_traps_without_a_cooperative_launch():
    with pytest.raises(hwsim.Fault, match="traps"):
        replace(KERNELS["grid_scan"].job, cooperative=False).launch("sm_90")


def test_smid_is_below_the_devices_count():
    text = HEAD.format("") + "mov.u32 x, %smid; mov.u32 t, %ctaid.x;" + TAIL
    hwsim.ptx.Device(sms=3).load(text)["k"].launch(7, 1, args=[out := np.zeros(7, "u4")])
    assert set(out.tolist()) == {0, 1, 2}


def test_progress_counts_ctas():
    calls = []
    launch("", grid=6, wave_size=2, progress=lambda *call: calls.append(call))
    assert sorted(set(calls) - {(0, 6)}) == [(2, 6), (4, 6), (6, 6)]


@pytest.mark.parametrize(("is_terminal", "delay", "is_shown"), [(True, 0, True), (False, 0, False), (True, 60, False)])
def test_a_long_launch_shows_progress_on_a_terminal(is_terminal, delay, is_shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    monkeypatch.setattr(kernel_module, "_SECONDS_BEFORE_PROGRESS", delay)
    stream.isatty = lambda: is_terminal
    launch("", grid=2)
    assert ("100%" in stream.getvalue()) if is_shown else (stream.getvalue() == "")
