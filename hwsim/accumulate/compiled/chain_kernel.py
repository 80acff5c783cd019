"""`TwoChainRule`, on vectors of LANES outputs of one row.

If an instruction's operands are mid-range, its products are exact in float32 and are multiples of the least normal
number. Then no chain can become subnormal, and plain float32 gives the right bits. Other instructions, and those
with a NaN, go step by step through float64.
"""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np
from numba import types

from hwsim.accumulate.compiled.codes import SIGNIFICAND
from hwsim.accumulate.compiled.jit import helper, kernel
from hwsim.accumulate.compiled.panels import count_panels, gather, scatter, scratch
from hwsim.accumulate.compiled.simd import (
    LANES,
    Vector,
    any_lane,
    convert,
    load,
    reinterpret,
    repeat,
    select,
    spread,
    store,
)
from hwsim.numerics.arrays import Array

_INFINITY, _QUIET_BIT, _DEFAULT_NAN = 0x7F800000, 0x00400000, -0x00400000
_LEAST_NORMAL, _LEAST_PLAIN, _GREATEST_PLAIN = 1 << 23, (127 - 52) << 23, (127 + 60) << 23
_DROPPED = 29  # the fraction bits that float64 has beyond float32's


def run_chains(a: Array, b: Array, c: Array, depth: int) -> Array:
    """The rule on f32 codes without subnormals."""
    d, (m, n) = np.array(c, order="C"), c.shape[1:]
    rows = (*(count_panels(size) * each for size in (m, n) for each in (depth, 1)), count_panels(n) * m)
    space = scratch(sum(rows), np.int32)  # for one tile, five allocations would take longer than the kernel
    parts = (space[start:end] for start, end in pairwise(accumulate(rows, initial=0)))
    _run(a.view(np.int32).transpose(0, 2, 1), b.view(np.int32), d.view(np.int32), depth, *parts)
    return d


@helper
def _fetch(matrix: Array, first_k: int, depth: int, codes: Array, awkward: Array) -> None:
    """Lay out one instruction's operand, and mark the lanes that are not mid-range."""
    for panel in range(len(awkward)):
        gather(matrix, first_k, depth, panel * LANES, codes, panel * depth)
        marks = repeat(0, np.int32)
        for at in range(panel * depth, (panel + 1) * depth):
            size = load(codes, at) & SIGNIFICAND
            unusual = ((size != 0) & (size < _LEAST_PLAIN)) | ((size > _GREATEST_PLAIN) & (size != _INFINITY))
            marks = select(unusual, 1, marks)
        store(awkward, panel, marks)


@helper
def _floats(codes: Vector) -> Vector:
    return reinterpret(codes, np.float32)


@helper
def _is_nan(codes: Vector) -> Vector:
    return (codes & SIGNIFICAND) > _INFINITY


@helper
def _or_nan(operand: Vector, result: Vector) -> Vector:
    return select(_is_nan(operand), operand | _QUIET_BIT, result)


@helper
def _add(left: Vector, right: Vector) -> Vector:
    """A subnormal sum is exact, so it can be flushed afterwards, whatever the host does with it."""
    total = reinterpret(_floats(left) + _floats(right), np.int32)
    total = select((total & SIGNIFICAND) < _LEAST_NORMAL, total & ~SIGNIFICAND, total)
    return _or_nan(left, _or_nan(right, select(_is_nan(total), _DEFAULT_NAN, total)))


@helper
def _fused_step(a: Vector, b: Vector, c: Vector) -> Vector:
    exact = convert(_floats(a), np.float64) * convert(_floats(b), np.float64) + convert(_floats(c), np.float64)
    code = reinterpret(exact, np.int64)
    rounded = reinterpret((code + ((code >> _DROPPED) & 1) + (2 ** (_DROPPED - 1) - 1)) & -(2**_DROPPED), np.float64)
    rounded = select((rounded < 2.0**-126) & (rounded > -(2.0**-126)), rounded * 0.0, rounded)
    result = select(exact != exact, _DEFAULT_NAN, reinterpret(convert(rounded, np.float32), np.int32))
    return _or_nan(a, _or_nan(b, _or_nan(c, result)))


@helper
def _plain_sum(a: Array, a_first: int, lane: int, b: Array, b_first: int, depth: int) -> Vector:
    even = odd = repeat(0.0, np.float32)
    for pair in range(depth // 2):
        k = 2 * pair
        even += _floats(spread(a, a_first + k, lane)) * _floats(load(b, b_first + k))
        odd += _floats(spread(a, a_first + k + 1, lane)) * _floats(load(b, b_first + k + 1))
    total = reinterpret(even + odd, np.int32)
    return select(_is_nan(total), _DEFAULT_NAN, total)


@helper
def _careful_sum(a: Array, a_first: int, lane: int, b: Array, b_first: int, depth: int) -> Vector:
    even = odd = repeat(0, np.int32)
    for k in range(depth):  # the two chains change places at every step
        even, odd = odd, _fused_step(spread(a, a_first + k, lane), load(b, b_first + k), even)
    return _add(even, odd)


@kernel((types.int32[:, :, :], types.int32[:, :, :], types.int32[:, :, ::1], types.intp, *[types.int32[:, ::1]] * 5))
def _run(
    a_transposed: Array,
    b_codes: Array,
    result: Array,
    most: int,
    a: Array,
    a_awkward: Array,
    b: Array,
    b_awkward: Array,
    sums: Array,
) -> None:
    """Accumulate into `result`, which starts as c. The last five arguments are scratch space."""
    rows = result.shape[1]
    for item in range(len(result)):
        for panel in range(len(b_awkward)):
            gather(result[item], 0, rows, panel * LANES, sums, panel * rows)
        for first_k in range(0, b_codes.shape[1], most):
            depth = min(most, b_codes.shape[1] - first_k)
            _fetch(a_transposed[item], first_k, depth, a, a_awkward)
            _fetch(b_codes[item], first_k, depth, b, b_awkward)
            for panel in range(len(b_awkward)):
                awkward = any_lane(load(b_awkward, panel) != 0)
                for row in range(rows):
                    a_panel, lane = row // LANES, row % LANES
                    if awkward or a_awkward[a_panel, lane]:
                        total = _careful_sum(a, a_panel * depth, lane, b, panel * depth, depth)
                    else:
                        total = _plain_sum(a, a_panel * depth, lane, b, panel * depth, depth)
                    store(sums, panel * rows + row, _add(load(sums, panel * rows + row), total))
        scatter(sums, result[item])
