"""Sets of lanes, as users give them."""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput, check_int
from hwsim.layout.threadmap import WARP_THREADS
from hwsim.numerics.arrays import Array, ArrayLike, as_numpy


def lane_mask(mask: ArrayLike | None) -> Array:
    """32 bools, from those, from a 32-bit member mask, or from None for all lanes."""
    if mask is None:
        return np.ones(WARP_THREADS, bool)
    if np.ndim(mask) == 0:
        return np.asarray(check_int("mask", mask, -(2**31), 2**32 - 1) >> np.arange(WARP_THREADS) & 1, bool)
    lanes = as_numpy(mask, "mask")
    if lanes.shape != (WARP_THREADS,) or lanes.dtype != bool:
        raise InvalidInput(f"mask is {lanes.dtype} of shape {lanes.shape}. Pass a 32-bit integer, or 32 bools.")
    return lanes
