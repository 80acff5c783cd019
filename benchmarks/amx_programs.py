"""Programs under `hwsim exec --arch amx`, in the CPU time of hwsim and the program together."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Ratio, best_times, time_ratio

_HWSIM = sys.executable, "-m", "hwsim", "exec", "--arch", "amx", "--"
_SECONDS_ALLOWED = 5
_PLAIN_STEPS = "5000000"
_TORCH = "import torch; torch.set_num_threads(1); a = torch.randn(512, 512).bfloat16()"


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def _childrens_time() -> float:
    return os.times().children_user + os.times().children_system


def under_the_trap() -> Iterator[Ratio]:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return
    from hwsim.frontends.amx.cpuid import Host

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "a.out")
        _run("cc", "-O2", "-mamx-tile", "-mamx-bf16", Path(__file__).with_name("amx_product.c"), "-o", program)
        (seconds,) = best_times(partial(_run, *_HWSIM, program), rounds=3, clock=_childrens_time)
        yield _against_allowance("512^3 bf16 product in C, with hwsim's start", seconds)
        yield time_ratio(
            "No tile instruction, with hwsim's start / native",
            partial(_run, *_HWSIM, program, _PLAIN_STEPS),
            partial(_run, program, _PLAIN_STEPS),
            1.1,
            rounds=2,
            clock=_childrens_time,
        )
    if Host.detect().has_amx:  # or else oneDNN does not choose it
        jobs = (partial(_run, *_HWSIM, sys.executable, "-c", source) for source in (f"{_TORCH}; a @ a", _TORCH))
        with_product, without = best_times(*jobs, rounds=3, clock=_childrens_time)
        yield _against_allowance("512^3 bf16 product through oneDNN", with_product - without)


def _against_allowance(work: str, seconds: float) -> Ratio:
    return Ratio(f"{work} / {_SECONDS_ALLOWED} s", seconds / _SECONDS_ALLOWED, 1, detail=f"{seconds:.2f} s")
