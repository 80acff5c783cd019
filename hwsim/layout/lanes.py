"""Sets of lanes, as users give them."""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput, check_int
from hwsim.layout.threadmap import WARP_THREADS
from hwsim.numerics.arrays import Array, ArrayLike, as_numpy


def lane_mask(mask: ArrayLike | None, count: int = WARP_THREADS) -> Array:
    """`count` bools, from those, from a member mask of that many bits, or from None for all lanes."""
    if mask is None:
        return np.ones(count, bool)
    if np.ndim(mask) == 0:
        bits = check_int("mask", mask, -(2 ** (count - 1)), 2**count - 1) % 2**count
        return np.asarray(np.uint64(bits) >> np.arange(count, dtype=np.uint64) & 1, bool)
    lanes = as_numpy(mask, "mask")
    if lanes.shape != (count,) or lanes.dtype != bool:
        raise InvalidInput(
            f"mask is {lanes.dtype} of shape {lanes.shape}. Pass a {count}-bit integer, or {count} bools."
        )
    return lanes
