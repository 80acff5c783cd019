"""Diagnosis, and the command line's start."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

import hwsim
from benchmarks.measure import Ratio, time_ratio


def diagnosis() -> Iterator[Ratio]:
    """Noise fits nothing, so every hypothesis is tried."""
    rng = np.random.default_rng(0)
    a, b = (hwsim.convert(rng.standard_normal(shape, np.float32), "bf16") for shape in ((128, 64), (64, 128)))
    ours = partial(hwsim.testing.diagnose, a, b, rng.standard_normal((128, 128), np.float32))
    yield time_ratio(
        "128 x 128 x 64 diagnosis / NumPy-engine matmul", ours, partial(hwsim.matmul, a, b, engine="numpy"), 200
    )


def queries() -> Iterator[Ratio]:
    def process(*arguments: str) -> partial[object]:
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    for query in ("desc explain 0x4000004000010040", "layout wgmma.m64n256k16.f32.f16.f16", "swizzle 128"):
        ours = process("-m", "hwsim", *query.split())
        yield time_ratio(f"hwsim {query.split()[0]} / import numpy", ours, process("-c", "import numpy"), 3, rounds=15)
