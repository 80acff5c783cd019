"""Running Halide's printed IR, against the same work in NumPy and in plain Python."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.measure import Ratio, time_ratio
from hwsim import tileir

_SIDE = 512
_BLUR = f"""
for (y, 0, {_SIDE}) {{
 for (x, 0, {_SIDE}) {{
  let t = (y*{_SIDE + 2}) + x
  out[(y*{_SIDE}) + x] = (((uint16)image[t] + (uint16)image[t + 1]) + (uint16)image[t + 2])/(uint16)3
 }}
}}"""
_PIXELS = 4096
_HISTOGRAM = f"""
for (x, 0, {_PIXELS}) {{
 let t = int32((uint8)image[x])
 counts[t] = counts[t] + 1
}}"""


def against_numpy() -> Iterator[Ratio]:
    """The blur's iterations run as batches, and the histogram's one by one."""
    rng = np.random.default_rng(0)
    image = rng.integers(1 << 14, size=(_SIDE, _SIDE + 2), dtype=np.uint16)
    ours = partial(tileir.evaluate, tileir.parse(_BLUR), {"image": image, "out": np.zeros((_SIDE, _SIDE), np.uint16)})
    yield time_ratio(
        f"{_SIDE} x {_SIDE} blur in Halide's IR / NumPy",
        ours,
        lambda: (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) // 3,
        500,
        clock=time.process_time,
    )

    pixels = rng.integers(256, size=_PIXELS, dtype=np.uint8)

    def count() -> None:
        counts = np.zeros(256, np.int32)
        for pixel in pixels:
            counts[pixel] += 1

    ours = partial(tileir.evaluate, tileir.parse(_HISTOGRAM), {"image": pixels, "counts": np.zeros(256, np.int32)})
    yield time_ratio("histogram in Halide's IR / a Python loop", ours, count, 500, rounds=3, clock=time.process_time)
