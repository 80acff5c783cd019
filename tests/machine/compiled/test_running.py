"""Choosing the compiled engine, its cache, its limits, and what it leaves for later work."""

import _thread
import threading

import numpy as np
import pytest

import hwsim
from hwsim.errors import OverBudget
from hwsim.machine import engines
from hwsim.machine.compiled.llvm import loading
from hwsim.machine.state.contents import Contents
from hwsim.memory.order.streams import Stream, Streams
from tests.ptx.snippets import HEAD, TAIL, kernel, launch
from tests.support import run_python

LOOP = "L: add.u32 x, x, t; add.u32 z, z, 1; setp.lt.u32 p, z, {}; @p bra L;"
OWN_PART = "mov.u32 y, %ctaid.x; mad.wide.u32 o, y, 256, o;"
ENDLESS = "L: add.u32 x, x, 1; bra L;"


def test_auto_compiles_only_what_repays_it(monkeypatch):
    monkeypatch.setattr(engines, "_process", engines._Account())
    assert launch(LOOP.format(10), grid=4)[1].engine == "numpy"
    out, long = launch(LOOP.format(50_000), grid=4)
    assert long.engine == "compiled"
    assert (out == 50_000 * np.arange(64)).all()
    assert launch(LOOP.format(10), grid=4)[1].engine == "numpy"


def test_changing_over_undoes_what_numpy_had_written(monkeypatch):
    monkeypatch.setattr(engines, "_process", engines._Account())
    out, long = launch("red.global.add.u32 [scratch], 1;" + LOOP.format(50_000), grid=4)
    assert (long.engine, out.base[-1, 0]) == ("compiled", 4 * 64)


def test_without_llvmlite(monkeypatch):
    monkeypatch.setattr(engines, "_has_llvmlite", lambda: False)
    with pytest.raises(hwsim.InvalidInput, match="needs llvmlite.*fast"):
        launch("", engine="compiled")
    assert launch(LOOP.format(10), grid=2000)[1].engine == "numpy"


@pytest.mark.parametrize("damage", [b"", b"junk", "cut", "flipped"])
def test_a_damaged_file_in_the_cache_is_made_again(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert loading._cached("f", lambda: b"the code") == b"the code"
    assert loading._cached("f", pytest.fail) == b"the code"
    path = tmp_path / "hwsim/routines/f"
    whole = path.read_bytes()
    path.write_bytes({"cut": whole[:-1], "flipped": whole[:-1] + b"E"}.get(damage, damage))
    assert loading._cached("f", lambda: b"the code") == b"the code"
    assert path.read_bytes() == whole


@pytest.mark.long
def test_a_second_process_compiles_nothing(tmp_path):
    program = f"""
import os
os.environ["XDG_CACHE_HOME"] = {str(tmp_path)!r}
from hwsim.machine.compiled.llvm import loading
from tests.ptx.snippets import launch
if os.listdir({str(tmp_path)!r}):
    loading.object_code = None
print(launch("cvt.rn.f32.u32 x, t; ex2.approx.f32 x, x;", engine="compiled")[0].view("f4")[0, 3])
"""
    assert [run_python(program).strip() for _ in range(2)] == ["8.0", "8.0"]


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_compiled_code(interruptible, threads):
    body = f"setp.eq.u32 p, c, 0; @p bra END; {ENDLESS} END:"

    def interrupt_soon(done, _):
        if done and not timer.is_alive() and not timer.finished.is_set():
            timer.start()

    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        launch(body, grid=9, engine="compiled", threads=threads, max_steps=10**15, progress=interrupt_soon)


def test_max_steps():
    with pytest.raises(hwsim.Fault, match="still running after 500 steps"):
        launch(ENDLESS, engine="compiled", max_steps=500)


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
def test_the_budget_counts_the_same(engine):
    loaded, args = kernel(OWN_PART + "setp.lt.u32 p, t, 16; @p bra END; mov.u32 x, 1; END:"), [np.zeros(256, "u4")]
    work = 4 * (64 * 12 + 48)
    loaded.launch(4, 64, args=args, engine=engine, budget=work)
    with pytest.raises(OverBudget):
        loaded.launch(4, 64, args=args, engine=engine, budget=work - 1)


def test_progress_comes_while_it_runs():
    heard = []
    launch(LOOP.format(5000), grid=64, engine="compiled", threads=1, progress=lambda *pair: heard.append(pair))
    assert len(heard) > 4
    assert heard == sorted(heard)
    assert heard[-1] == (64, 64)


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
def test_a_later_stream_races_with_just_the_bytes_that_it_wrote(engine):
    device, streams, out = hwsim.ptx.Device(), Streams(), np.zeros(1024, "u4")
    writer = on(device, OWN_PART + "and.b32 z, t, 1; setp.eq.u32 p, z, 0; @p ret;")
    reader = on(device, OWN_PART + "ld.global.u32 x, [o+8]; add.u64 o, o, 2048;")
    racer = on(device, OWN_PART + "ld.global.u32 x, [o+12]; add.u64 o, o, 3072;")

    def run(kernel, stream):
        return kernel.launch(4, 64, args=[out], engine=engine, turn=streams.begin(Stream(stream), "a launch"))

    assert run(writer, "A").engine == engine
    run(reader, "B")
    with pytest.raises(hwsim.Hazard, match=r"(?s)st\.global\.u32.* A"):
        run(racer, "C")


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
def test_unwritten_bytes_stay_so(engine):
    device, out = hwsim.ptx.Device(), np.zeros(1024, "u4")
    writer = on(device, OWN_PART + "setp.eq.u32 p, t, 5; @p ret;")
    steered = on(device, "ld.global.u32 y, [o+20]; setp.eq.u32 p, y, 0; @p trap; add.u64 o, o, 2048;")
    region = device.allocations.regions[device.address_of(out) >> 38]
    region.contents = Contents(region, starts_unwritten=True)
    assert writer.launch(4, 64, args=[out], engine=engine).engine == engine
    assert np.flatnonzero(region.contents.marks.bytes[:1024:4] == 0).tolist() == [5, 69, 133, 197]
    with pytest.raises(hwsim.Hazard, match="unwritten|never"):
        steered.launch(1, 64, args=[out], engine=engine)


def on(device, body):
    return device.load(HEAD.format("") + body + TAIL)["k"]
