"""What buffers start with, and how results are summed up.

Saved scripts carry the source of these functions, so they use nothing of hwsim's. NumPy has promised never to change
what a `RandomState` gives.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np


def whole(shape: tuple[int, ...], dtype: Any, low: int, high: int, seed: int) -> Any:
    """Whole numbers from `low` to `high`."""
    return np.random.RandomState(seed).randint(low, high + 1, shape, np.int64).astype(dtype)


def awkward(shape: tuple[int, ...], dtype: Any, fraction_bits: int, seed: int) -> Any:
    """Any bits, but often ties, subnormals, infinities and NaNs. An integer has no `fraction_bits`."""
    bits, random = 8 * np.dtype(dtype).itemsize, np.random.RandomState(seed)

    def below(limit: int) -> Any:
        return random.randint(0, limit, shape, np.uint64)

    codes, tail = below(1 << bits), (1 << below((fraction_bits or bits - 1) + 1)) - 1
    codes = np.select([below(3) == 0, below(2) == 0], [codes, codes & ~tail], codes | tail)
    if fraction_bits:
        top = (1 << (bits - 1 - fraction_bits)) - 1
        near_one, in_half_range = top // 2 + below(8) - 4, top // 2 + below(45) - 27
        exponents = np.choose(below(10).astype(int), [near_one] * 4 + [in_half_range] * 3 + [below(top), 0, top])
        codes = codes & ~np.uint64(top << fraction_bits) | (exponents & top) << fraction_bits
    else:
        codes = (codes.astype(f"i{bits // 8}") >> (below(2) * below(bits)).astype(np.int8)).astype(np.uint64)
    return codes.astype(f"u{bits // 8}").view(dtype)


def checksum(array: Any, zero_signs: bool) -> int:
    """All NaNs count as one, and unless `zero_signs` so do both zeros."""
    if array.dtype.kind not in "iu":
        with np.errstate(invalid="ignore"):
            array = array.astype(np.float64) + (-0.0 if zero_signs else 0.0)
        array[np.isnan(array)] = np.nan
    return zlib.crc32(array.tobytes())
