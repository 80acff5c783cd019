"""Every `SteppedRule`, on vectors of LANES outputs of one row. It follows the NumPy code line by line, in float64."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import typeof, types

from hwsim.accumulate.cdna import F16_SPLIT, LEAST_NORMAL
from hwsim.accumulate.compiled.jit import helper, kernel
from hwsim.accumulate.compiled.panels import Factors, count_panels, gather, scatter, scratch
from hwsim.accumulate.compiled.simd import (
    LANES,
    Vector,
    any_lane,
    floor,
    load,
    magnitude,
    maximum,
    minimum,
    reinterpret,
    repeat,
    rint,
    select,
    spread,
    store,
    truncate,
)
from hwsim.accumulate.grids import HUGE, TINY
from hwsim.accumulate.stepped import COMPLEMENT, EXACT, TREE, TWO_STAGE, Kernel
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import BF16, F16, F32, FloatFormat

_EXPONENT, _QUIET_NAN = 0x7FF << 52, 0x7FF8 << 48
_RECIPROCAL = 0x7FE << 52  # less the code of a power of two, it is the code of its reciprocal


class _Output(NamedTuple):
    """What a step rounds to. bf16 rounds as f32 does, and is then cut."""

    least_normal: float
    last_place: float
    limit: float
    cut_to_bf16: bool


def _output_of(format: FloatFormat) -> _Output:
    rounded = F16 if format is F16 else F32
    return _Output(2.0**rounded.emin, 2.0**-rounded.fraction_bits, 2.0 ** (2 - rounded.emin), format is BF16)


_F32 = _output_of(F32)


class _Operand(NamedTuple):
    """One step of A or B. Row `panel * length + k` holds LANES rows of A, or columns of B, at k."""

    values: Array
    scales: Array


def run_steps(a: Array, b: Array, c: Array, step: Kernel, least: tuple[float, float], output: FloatFormat) -> Array:
    """The accumulator after all of K. `least` are the least normal numbers of A and B."""
    d, (m, n) = np.array(c, order="C"), c.shape[1:]
    left, right = (_allocate(count_panels(size) * step.length) for size in (m, n))
    sums = scratch(count_panels(n) * m, np.float64)
    _run(a.transpose(0, 2, 1), b, d, step, *least, _output_of(output), left, right, sums)
    return d


def _allocate(rows: int) -> _Operand:
    return _Operand(scratch(rows, np.float64), scratch(rows, np.float64))


@helper
def _bits(values: Vector) -> Vector:
    return reinterpret(values, np.int64)


@helper
def _scale_of(values: Vector, least: float) -> Vector:
    return minimum(maximum(reinterpret(_bits(values) & _EXPONENT, np.float64), least), HUGE)


@helper
def _in_units(values: Vector, unit: Vector) -> Vector:
    return values * reinterpret(_RECIPROCAL - _bits(unit), np.float64)


@helper
def _cut(values: Vector, unit: Vector) -> Vector:
    return truncate(_in_units(values, unit)) * unit


@helper
def _down(values: Vector, unit: Vector) -> Vector:
    return floor(_in_units(values, unit)) * unit


@helper
def _overflowing(values: Vector, limit: float) -> Vector:
    return select(magnitude(values) >= limit, values * np.inf, values)


@helper
def _flushed(values: Vector) -> Vector:
    return select(magnitude(values) < LEAST_NORMAL, values * 0.0, values)


@helper
def _nearest(values: Vector, output: _Output, least: float) -> Vector:
    unit = _scale_of(values, least) * output.last_place
    return _overflowing(rint(_in_units(values, unit)) * unit, output.limit)


@helper
def _product(p: Factors, k: int) -> Vector:
    return load(p.b.values, p.b_first + k) * spread(p.a.values, p.a_first + k, p.lane)


@helper
def _top(p: Factors, first: int, stop: int, stride: int) -> Vector:
    top = repeat(TINY, np.float64)
    for k in range(first, stop, stride):
        top = maximum(top, load(p.b.scales, p.b_first + k) * spread(p.a.scales, p.a_first + k, p.lane))
    return top


@helper
def _two_sum(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


@helper
def _add_to_odd(x: Vector, y: Vector) -> Vector:
    total, error = _two_sum(x, y)
    toward_zero = _bits(total) + ((_bits(total) ^ _bits(error)) >> 63)
    return select(error != 0.0, reinterpret(toward_zero | 1, np.float64), total)


@helper
def _exact(p: Factors, c: Vector, step: Kernel) -> Vector:
    first, second = _product(p, 0), _product(p, 1)
    rough = first + second + c
    if step.length > 2:
        first, second, rough = repeat(0.0, np.float64), repeat(0.0, np.float64), c
        for k in range(step.length):
            product = _product(p, k)
            high = truncate(product * (1 / F16_SPLIT)) * F16_SPLIT
            first, second, rough = first + high, second + (product - high), rough + product
    high, low = _two_sum(first, second)
    head, tail = _two_sum(high, c)
    total = _add_to_odd(head, _add_to_odd(tail, low)) + 0.0
    return _nearest(select(magnitude(rough) < np.inf, total, rough), _F32, LEAST_NORMAL)


@helper
def _flushing_add(x: Vector, y: Vector) -> Vector:
    return _flushed(_nearest(x + y, _F32, TINY))


@helper
def _tree(p: Factors, c: Vector, step: Kernel) -> Vector:
    c = select(magnitude(c) < LEAST_NORMAL, 0.0, c)
    width, tree = step.length // step.groups, c
    for k in range(0, step.length, 2):
        # A product has at most 22 bits, so it needs no rounding.
        first, second = _overflowing(_product(p, k), _F32.limit), _overflowing(_product(p, k + 1), _F32.limit)
        pair = _flushing_add(_flushed(first), _flushed(second))
        tree = pair if k & (width - 1) == 0 else _flushing_add(tree, pair)
        if (k + 2) & (width - 1) == 0:
            c = _flushing_add(c, tree)
    return c


@helper
def _two_stage(p: Factors, c: Vector, step: Kernel) -> Vector:
    top, product_sum = _top(p, 0, step.length, 1), repeat(0.0, np.float64)
    for first in range(step.groups):
        unit = (top if step.groups == 1 else _top(p, first, step.length, step.groups)) * 2.0**-24
        part = repeat(0.0, np.float64)
        for k in range(first, step.length, step.groups):
            part += truncate(_in_units(_overflowing(_product(p, k), 2.0**128), unit))
        product_sum += _down(part * unit, top * 2.0**-24)
    c_scale = _scale_of(c, LEAST_NORMAL)
    scale = maximum(top, c_scale)
    kept_c = _down(c, scale * 2.0**-24)
    if step.groups > 1:
        kept_c = select(c_scale < scale * 2.0**-25, 0.0, kept_c)
    total = _down(product_sum, scale * 2.0**-32) + kept_c
    return _nearest(_down(total, _scale_of(total, LEAST_NORMAL) * 2.0**-31), _F32, LEAST_NORMAL)


@helper
def _complement(p: Factors, c: Vector, least: float) -> Vector:
    c = _flushed(c)
    unit = maximum(_top(p, 0, 2, 1) * 2.0**-24, _scale_of(c, least) * 2.0**-26)
    units = truncate(_in_units(c, unit))
    against_c = select(_bits(c) < 0, repeat(1.0, np.float64), -1.0)
    for k in range(2):
        kept = truncate(_in_units(_product(p, k), unit))
        units += select((_bits(kept) ^ _bits(c)) < 0, kept + against_c, kept)
    return units * unit


@helper
def _grouped(p: Factors, c: Vector, step: Kernel, least_normal: float) -> Vector:
    half = step.length // 2
    unit = maximum(_top(p, 0, step.length, 1) * 2.0**-24, _scale_of(c, least_normal) * 2.0**-26)
    total = select((magnitude(c) < unit) & (unit > least_normal), 0.0, _down(c, unit))
    for first in range(0, step.length, half):
        group_unit, part = _top(p, first, first + half, 1) * 2.0**-24, repeat(0.0, np.float64)
        for k in range(first, first + half):
            part += floor(_in_units(_product(p, k), group_unit))
        total += _down(part * group_unit, unit)
    return total


@helper
def _nan_holding(code: int) -> Vector:
    return reinterpret(repeat(_QUIET_NAN | code, np.int64), np.float64)


@helper
def _rdna_nan(p: Factors, c: Vector, step: Kernel) -> Vector:
    product_sum = sizes = repeat(0.0, np.float64)
    for k in range(step.length):
        product_sum += _product(p, k)
        sizes += magnitude(load(p.b.values, p.b_first + k)) + magnitude(spread(p.a.values, p.a_first + k, p.lane))
    chosen = select((c != c) & (product_sum == product_sum), c, _nan_holding(step.invalid_nan))
    return select(sizes != sizes, _nan_holding(step.operand_nan), chosen)


@helper
def _rdna(p: Factors, c: Vector, step: Kernel, output: _Output) -> Vector:
    flushes = step.kind == COMPLEMENT and output.least_normal == LEAST_NORMAL
    least = TINY if flushes else output.least_normal
    total = _complement(p, c, least) if step.kind == COMPLEMENT else _grouped(p, c, step, least)
    result = _nearest(total, output, least)
    result = (_flushed(result) if flushes else result) + 0.0
    if output.cut_to_bf16:
        result = _cut(result, _scale_of(result, LEAST_NORMAL) * 2.0**-7)
    if any_lane(result != result):
        result = select(result != result, _rdna_nan(p, c, step), result)
    return result


@helper
def _fetch(matrix: Array, first_k: int, length: int, least: float, into: _Operand) -> None:
    for panel in range(len(into.values) // length):
        gather(matrix, first_k, length, panel * LANES, into.values, panel * length)
    for at in range(len(into.values)):
        values = load(into.values, at)
        counts = (values != 0.0) & (magnitude(values) < np.inf)
        store(into.scales, at, select(counts, _scale_of(values, least), 0.0))


_MATRICES = types.float64[:, :, :], types.float64[:, :, :], types.float64[:, :, ::1]
_SETTINGS = typeof(Kernel(0, 0)), types.float64, types.float64, typeof(_F32)


@kernel((*_MATRICES, *_SETTINGS, *[typeof(_allocate(1))] * 2, types.float64[:, ::1]))
def _run(
    a_transposed: Array,
    b_values: Array,
    result: Array,
    step: Kernel,
    a_least: float,
    b_least: float,
    output: _Output,
    a: _Operand,
    b: _Operand,
    sums: Array,
) -> None:
    """Accumulate into `result`, which starts as c. The last three arguments are scratch space."""
    rows, panels = result.shape[1], len(b.values) // step.length
    for item in range(len(result)):
        for panel in range(panels):
            gather(result[item], 0, rows, panel * LANES, sums, panel * rows)
        for first_k in range(0, b_values.shape[1], step.length):
            _fetch(a_transposed[item], first_k, step.length, a_least, a)
            _fetch(b_values[item], first_k, step.length, b_least, b)
            for panel in range(panels):
                for row in range(rows):
                    p = Factors(a, b, row // LANES * step.length, row % LANES, panel * step.length)
                    c = load(sums, panel * rows + row)
                    if step.kind == EXACT:
                        c = _exact(p, c, step)
                    elif step.kind == TREE:
                        c = _tree(p, c, step)
                    elif step.kind == TWO_STAGE:
                        c = _two_stage(p, c, step)
                    else:
                        c = _rdna(p, c, step, output)
                    store(sums, panel * rows + row, c)
        scatter(sums, result[item])
