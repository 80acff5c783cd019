"""`GroupRule`, on vectors of LANES outputs of one row.

With its scale's significand folded in, an element is a whole number of sixteenths, and fits 16 bits. A group's sum
has 20 bits, so integer multiplies give it, two products at a time, and a float32 holds it. Only the five terms of an
instruction are aligned and cut, not its 64 products.

An accumulator stays unpacked, as a whole number below 2^24 in a float32 and the exponent of that number's bit 23.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import typeof, types

from hwsim.accumulate.compiled.codes import ABSENT, code_of, negate_if, power_of_two, split
from hwsim.accumulate.compiled.jit import entry_point, helper, kernel
from hwsim.accumulate.compiled.panels import count_panels, gather, scatter, scratch
from hwsim.accumulate.compiled.simd import (
    LANES,
    Vector,
    convert,
    dot_of_halves,
    load,
    maximum,
    minimum,
    reinterpret,
    repeat,
    select,
    spread,
    store,
    truncate,
)
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import E2M1, E4M3, F32, UE8M0
from hwsim.numerics.scaled import SCALE_SHIFT, UE8M0_BIAS, ScaledFormat

_GROUP, _PAIRS = 16, 8
_TERM_FRACTION_BITS = 8  # sixteenths times sixteenths
_INFINITE = 1000  # an exponent so high that every later term is cut to nothing
_E2M1, _E4M3, _F32 = code_of(E2M1), code_of(E4M3), code_of(F32)
_NAN, _INFINITY, _SIGN = F32.nan_code, F32.overflow_code, -F32.sign_bit


class _Plan(NamedTuple):
    groups: int
    fraction_bits: int
    floor: int
    is_ue8m0: bool


class _Operand(NamedTuple):
    """One instruction's worth of A or B, in panels of LANES rows or columns."""

    codes: Array
    pairs: Array  # a row for each two of k, 16 bits each: the element times its scale's significand
    exponents: Array  # a row for each group: its scale's
    nonzero: Array  # a row for each group: a bit for each of its elements
    has_nan: Array  # a row for each panel: non-zero once a scale was NaN


class _Sums(NamedTuple):
    """The unpacked accumulators, panel after panel; then the terms of one row."""

    codes: Array
    values: Array
    exponents: Array
    terms: Array
    term_exponents: Array


def run_groups(a: BitArray, b: BitArray, c: BitArray, groups: int, fraction_bits: int, floor: int) -> BitArray:
    """Apply the `GroupRule` with these parameters."""
    assert isinstance(a.format, ScaledFormat)
    plan, (m, n) = _Plan(groups, fraction_bits, floor, a.format.scale is UE8M0), c.shape[1:]
    a_codes, b_codes = np.asarray(a.codes, np.uint16).transpose(0, 2, 1), np.asarray(b.codes, np.uint16)
    d = c.codes.astype(np.uint32, order="C")
    space = _allocate_operand(m, groups), _allocate_operand(n, groups), _allocate_sums(m, n, groups)
    _call_directly(a_codes, b_codes, d.view(np.int32), plan, *space)
    return c.with_codes(d)


def _allocate_operand(size: int, groups: int) -> _Operand:
    panels = count_panels(size)
    by_group = scratch(panels * groups, np.int32), scratch(panels * groups, np.int32)
    pairs = scratch(panels * groups * _PAIRS, np.int32)
    return _Operand(scratch(_GROUP, np.int32), pairs, *by_group, scratch(panels, np.int32))


def _allocate_sums(m: int, n: int, groups: int) -> _Sums:
    codes, values, exponents = (scratch(count_panels(n) * m, dtype) for dtype in (np.int32, np.float32, np.int32))
    return _Sums(codes, values, exponents, scratch(groups, np.int32), scratch(groups, np.int32))


@helper
def _halves_of(codes: Vector) -> Vector:
    """An e2m1, as a whole number of halves."""
    negative, _, significand, exponent = split(codes, _E2M1)
    return negate_if(negative, significand << exponent)


@helper
def _decode(matrix: Array, first_k: int, plan: _Plan, into: _Operand) -> None:
    """From a (K, rows or columns) matrix of scaled codes."""
    for panel in range(len(into.has_nan)):
        for group in range(plan.groups):
            at = panel * plan.groups + group
            gather(matrix, first_k + group * _GROUP, _GROUP, panel * LANES, into.codes, 0)
            scale = load(into.codes, 0) >> SCALE_SHIFT
            if plan.is_ue8m0:
                is_nan, eighths, exponent = scale == 0xFF, repeat(8, np.int32), scale - UE8M0_BIAS
            else:
                is_nan = scale & 0x7F == 0x7F
                _, _, eighths, exponent = split(scale & 0x7F, _E4M3)
            store(into.exponents, at, exponent)
            store(into.has_nan, panel, select(is_nan, 1, load(into.has_nan, panel)))

            nonzero = repeat(0, np.int32)
            for pair in range(_PAIRS):
                low = _halves_of(load(into.codes, 2 * pair)) * eighths
                high = _halves_of(load(into.codes, 2 * pair + 1)) * eighths
                store(into.pairs, at * _PAIRS + pair, high << 16 | low & 0xFFFF)
                nonzero = select(low != 0, nonzero | 1 << 2 * pair, nonzero)
                nonzero = select(high != 0, nonzero | 2 << 2 * pair, nonzero)
            store(into.nonzero, at, nonzero)


@helper
def _cut(value: Vector, shift: Vector) -> Vector:
    """`value * 2**shift`, cut toward zero. The shift is at most 127."""
    return truncate(value * power_of_two(maximum(shift, -64)))


@helper
def _add(a: _Operand, b: _Operand, row: int, panel: int, at: int, sums: _Sums, plan: _Plan) -> None:
    """One instruction, for one row of one panel."""
    a_first, lane, b_first = row // LANES * plan.groups, row % LANES, panel * plan.groups
    c_exponent = load(sums.exponents, at)
    exponent = maximum(c_exponent, plan.floor)
    for group in range(plan.groups):
        left, right, term = a_first + group, b_first + group, repeat(0, np.int32)
        for pair in range(_PAIRS):
            term += dot_of_halves(load(b.pairs, right * _PAIRS + pair), spread(a.pairs, left * _PAIRS + pair, lane))
        counts = load(b.nonzero, right) & spread(a.nonzero, left, lane) != 0
        its_exponent = select(counts, load(b.exponents, right) + spread(a.exponents, left, lane), ABSENT)
        exponent = maximum(exponent, its_exponent)
        store(sums.terms, group, term)
        store(sums.term_exponents, group, its_exponent)

    unit = exponent - plan.fraction_bits
    total = convert(_cut(load(sums.values, at), c_exponent - 23 - unit), np.float64)
    for group in range(plan.groups):
        shift = load(sums.term_exponents, group) - (unit + _TERM_FRACTION_BITS)
        total += convert(_cut(convert(load(sums.terms, group), np.float32), shift), np.float64)

    leading = convert(reinterpret(reinterpret(total, np.int64) & -1 << 29, np.float64), np.float32)  # its top 24 bits
    exponent = maximum((reinterpret(leading, np.int32) >> 23 & 0xFF) - 127 + unit, _F32.emin)
    value = _cut(leading, minimum(unit + 23 - exponent, 64))  # only a zero needs that limit
    store(sums.values, at, value)
    store(sums.exponents, at, select(value == 0, ABSENT, select(exponent > 127, _INFINITE, exponent)))


@helper
def _unpack(sums: _Sums, at: int) -> None:
    negative, size, significand, exponent = split(load(sums.codes, at), _F32)
    store(sums.values, at, convert(negate_if(negative, significand), np.float32))
    store(sums.exponents, at, select(size == 0, ABSENT, select(size > _F32.largest, _INFINITE, exponent)))


@helper
def _repack(sums: _Sums, at: int, has_nan: Vector) -> None:
    value, exponent = convert(load(sums.values, at), np.int32), load(sums.exponents, at)
    size = select(exponent == _INFINITE, _INFINITY, (exponent - _F32.emin << 23) + negate_if(value < 0, value))
    code = select(value == 0, 0, select(value < 0, size | _SIGN, size))
    store(sums.codes, at, select((has_nan != 0) | (load(sums.codes, at) & _NAN > _INFINITY), _NAN, code))


_CODES = types.Array(types.uint16, 3, "A", readonly=True)
_MATRICES = _CODES, _CODES, types.int32[:, :, ::1]
_SCRATCH = *[typeof(_allocate_operand(1, 1))] * 2, typeof(_allocate_sums(1, 1, 1))


@kernel((*_MATRICES, typeof(_Plan(0, 0, 0, True)), *_SCRATCH))
def _run(
    a_transposed: Array, b_codes: Array, result: Array, plan: _Plan, a: _Operand, b: _Operand, sums: _Sums
) -> None:
    """Accumulate into `result`, which starts as c. The last three arguments are scratch space."""
    rows, panels = result.shape[1], len(b.has_nan)
    for item in range(len(result)):
        for panel in range(len(a.has_nan)):
            store(a.has_nan, panel, repeat(0, np.int32))
        for panel in range(panels):
            store(b.has_nan, panel, repeat(0, np.int32))
            gather(result[item], 0, rows, panel * LANES, sums.codes, panel * rows)
        for at in range(rows * panels):
            _unpack(sums, at)

        for first_k in range(0, b_codes.shape[1], plan.groups * _GROUP):
            _decode(a_transposed[item], first_k, plan, a)
            _decode(b_codes[item], first_k, plan, b)
            for panel in range(panels):
                for row in range(rows):
                    _add(a, b, row, panel, panel * rows + row, sums, plan)

        for panel in range(panels):
            for row in range(rows):
                _repack(sums, panel * rows + row, load(b.has_nan, panel) | spread(a.has_nan, row // LANES, row % LANES))
        scatter(sums.codes, result[item])


_call_directly = entry_point(_run)
