"""Timing that stays fair on a shared machine."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple


class Ratio(NamedTuple):
    """A measured ratio, and the bound that it should keep."""

    work: str
    value: float
    target: float
    at_least: bool = False
    detail: str = ""

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.at_least else self.value <= self.target


def best_times(*jobs: Callable[[], object], rounds: int = 7, pause: float = 0.0) -> list[float]:
    """Each job's fastest time. The jobs take turns, so that a slow spell hits them all.

    `pause` lets a BLAS's workers stop spinning before the next job needs their cores.
    """
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for i, job in enumerate(jobs):
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            job()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def time_ratio(
    work: str,
    numerator: Callable[[], object],
    denominator: Callable[[], object],
    target: float,
    *,
    at_least: bool = False,
    rounds: int = 7,
    pause: float = 0.0,
) -> Ratio:
    top, bottom = best_times(numerator, denominator, rounds=rounds, pause=pause)
    return Ratio(work, top / bottom, target, at_least, f"{1000 * top:.4g} ms / {1000 * bottom:.4g} ms")


def in_new_process(source: str) -> str:
    return subprocess.run([sys.executable, "-c", source], check=True, capture_output=True, text=True).stdout


def peak_bytes(source: str) -> int:
    """The largest resident size of a new process that runs `source`. Linux only."""
    status = in_new_process(f"{source}\nprint(open('/proc/self/status').read())")
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
