"""Reductions in the order in which Mosaic GPU's code does them: registers, then shuffles, then scratch memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from hwsim.layout.threadmap import WARP_THREADS
from hwsim.numerics.arrays import BitArray
from hwsim.warp import shfl
from hwsim.warpgroup import elementwise

Combine = Callable[[BitArray, BitArray], BitArray]
"""Joins two arrays of [thread, value]."""

_ADD = partial(elementwise.apply, "add")


def reduce_rows(values: BitArray, row_tiles: int, combine: Combine) -> BitArray:
    """From the wgmma layout's [thread, value] to the row layout's.

    A thread folds its even columns and its odd ones from left to right, and joins the two. Then the four
    threads of a row exchange with their neighbour, and with the other pair.
    """
    tiles = values.codes.reshape(len(values.codes), row_tiles, -1, 4).transpose(2, 0, 1, 3)
    pairs = reduce(combine, (values.with_codes(tile.reshape(len(tile), -1)) for tile in tiles))
    return _butterfly(combine(pairs[:, 0::2], pairs[:, 1::2]), 4, combine)


def reduce_all(values: BitArray, vec_size: int) -> tuple[BitArray, BitArray]:
    """The sum of the strided layout's [thread, value], and the four warps' own sums.

    Each vector is summed from left to right and added to the thread's total, which starts at zero. A butterfly
    joins each warp's totals, and one thread adds the four from scratch memory.
    """
    vectors = reduce(_ADD, (values[:, i::vec_size] for i in range(vec_size)))
    zeros = BitArray.zeros((len(values.codes), 1), values.format)
    totals = reduce(_ADD, (vectors[:, i : i + 1] for i in range(vectors.shape[1])), zeros)
    warps = _butterfly(totals, WARP_THREADS, _ADD)[::WARP_THREADS, 0]
    return reduce(_ADD, (warps[i] for i in range(len(warps.codes)))), warps


def _butterfly(values: BitArray, lanes: int, combine: Combine) -> BitArray:
    for bit in range(lanes.bit_length() - 1):
        warps = values.codes.reshape(-1, WARP_THREADS, values.shape[1])
        values = combine(values, values.with_codes(np.concatenate([shfl("bfly", warp, 1 << bit) for warp in warps])))
    return values
