"""Operands laid out for the kernels: panels of LANES rows of A, or of LANES columns of B, C and D."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hwsim.accumulate.compiled.jit import helper
from hwsim.accumulate.compiled.simd import LANES
from hwsim.numerics.arrays import Array

_CACHE_LINE = 64


class Factors(NamedTuple):
    """Where one step of one vector of outputs finds its operands, each decoded into a kernel's own panels."""

    a: Any
    b: Any
    a_first: int
    lane: int
    b_first: int


def scratch(rows: int, dtype: Any) -> Array:
    """An uninitialised (rows, LANES) array, aligned so that no register's load straddles cache lines."""
    size = rows * LANES * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return np.ndarray((rows, LANES), dtype, raw, start)


def count_panels(size: int) -> int:
    return -(-size // LANES)


@helper
def gather(matrix: Array, first_row: int, rows: int, first_column: int, panel: Array, at: int) -> None:
    """Copy `rows` rows of LANES columns to `panel[at:]`. Columns past the matrix's edge are zero."""
    columns = min(LANES, matrix.shape[1] - first_column)
    # Unsigned indices spare Numba's test for negative ones.
    top, left, into = np.uint64(first_row), np.uint64(first_column), np.uint64(at)
    if abs(matrix.strides[1]) <= abs(matrix.strides[0]):
        for row in range(np.uint64(rows)):
            for lane in range(np.uint64(columns)):
                panel[into + row, lane] = matrix[top + row, left + lane]
    else:
        for lane in range(np.uint64(columns)):
            for row in range(np.uint64(rows)):
                panel[into + row, lane] = matrix[top + row, left + lane]
    for row in range(np.uint64(rows)):
        for lane in range(np.uint64(columns), np.uint64(LANES)):
            panel[into + row, lane] = 0


@helper
def scatter(panels: Array, matrix: Array) -> None:
    """Copy a matrix back from its panels, which lie one after another."""
    rows, columns = matrix.shape
    for first in range(0, columns, LANES):
        at, left = np.uint64(first // LANES * rows), np.uint64(first)
        for row in range(np.uint64(rows)):
            for lane in range(np.uint64(min(LANES, columns - first))):
                matrix[row, left + lane] = panels[at + row, lane]
