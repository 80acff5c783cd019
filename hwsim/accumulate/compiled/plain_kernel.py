"""`BlockRule` toward zero in f32, and CDNA3's `TwoStageRule`, for the operands that most GEMMs have.

An operand is *plain* if it is zero or its exponent is from _LOWEST to _HIGHEST. Products of those are exact in
float32, and no sum can overflow or become subnormal. So the accumulator stays an ordinary float32, nothing is
scaled, and a step costs about half of what the general kernels pay. At the first operand that is not plain, this
kernel stops, and leaves the rest of K to them.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np
from numba import typeof, types

from hwsim.accumulate.compiled.codes import SIGNIFICAND, Code, code_of, negate_if, power_of_two, split
from hwsim.accumulate.compiled.jit import entry_point, helper, kernel
from hwsim.accumulate.compiled.panels import Factors, count_panels, gather, scatter, scratch
from hwsim.accumulate.compiled.simd import (
    LANES,
    Vector,
    add_saturating,
    any_lane,
    convert,
    floor,
    load,
    magnitude,
    maximum,
    minimum,
    reinterpret,
    repeat,
    select,
    spread,
    store,
)
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import F32

_LOWEST, _HIGHEST = -42, 20
# A zero's exponent, so low that a product with it stays below _NO_PRODUCT, which is below that of any other product.
# A step without products then aligns to _NO_PRODUCT at worst, which is fine enough to leave every reachable c alone.
_ZERO, _NO_PRODUCT = -128, -90
_LEAST_C, _GREATEST_C = (127 + 2 * _LOWEST) << 23, (127 + 96) << 23

_CHUNK = 32  # of K, decoded at a time
_STRIP_ROWS = 16  # their sums and a chunk of one panel of B stay in the first-level cache

_per_thread = threading.local()


class _Plan(NamedTuple):
    length: int
    groups: int  # of a TwoStageRule; 0 for a BlockRule
    fraction_bits: int
    kept_mask: int


class _Operand(NamedTuple):
    """A chunk of A or B. Row `panel * _CHUNK + k` holds LANES rows of A, or columns of B, at k."""

    codes: Array  # one panel's, on their way in
    values: Array
    exponents: Array


def start_blocks(
    a: BitArray, b: BitArray, c: BitArray, block: int, fraction_bits: int, least_exponent: int, kept_bits: int
) -> tuple[BitArray, int]:
    """The `BlockRule` that rounds toward zero, as far as this kernel gets: the accumulator, and the K done."""
    products_fit = block << (fraction_bits + 2) <= 2**31
    if least_exponent > _NO_PRODUCT or not products_fit:
        return c, 0
    return _start(a, b, c, _Plan(block, 0, fraction_bits, -1 << (F32.fraction_bits - kept_bits)))


def start_two_stages(a: BitArray, b: BitArray, c: BitArray, length: int, groups: int) -> tuple[BitArray, int]:
    """The same for the `TwoStageRule`."""
    return _start(a, b, c, _Plan(length, groups, 24, -1))


def _start(a: BitArray, b: BitArray, c: BitArray, plan: _Plan) -> tuple[BitArray, int]:
    if _CHUNK % plan.length or plan.length % (4 * max(1, plan.groups)):
        return c, 0
    a_codes, b_codes = a.codes.astype(np.int32).transpose(0, 2, 1), b.codes.astype(np.int32)
    d, (m, n) = np.array(c.codes, order="C"), c.shape[1:]
    formats = code_of(a.format), code_of(b.format)
    done = _call_directly(a_codes, b_codes, d.view(np.int32), plan, *formats, *_scratch(m, n))
    return (c.with_codes(d) if done else c), done


def _scratch(m: int, n: int) -> tuple[_Operand, _Operand, Array]:
    """Scratch space. A thread keeps its last, since for one instruction making it costs more than the sums."""
    if getattr(_per_thread, "sizes", None) != (m, n):
        _per_thread.space = _allocate(m), _allocate(n), scratch(count_panels(n) * m, np.int32)
        _per_thread.sizes = m, n
    space: tuple[_Operand, _Operand, Array] = _per_thread.space
    return space


def _allocate(size: int) -> _Operand:
    rows = count_panels(size) * _CHUNK
    return _Operand(scratch(_CHUNK, np.int32), scratch(rows, np.float32), scratch(rows, np.int8))


@helper
def _decode(matrix: Array, first_k: int, count: int, code: Code, into: _Operand) -> bool:
    """Decode a chunk of a (K, rows or columns) matrix of codes. Returns whether it is all plain."""
    worst = repeat(0, np.int32)
    for panel in range(len(into.values) // _CHUNK):
        gather(matrix, first_k, count, panel * LANES, into.codes, 0)
        for k in range(count):
            negative, size, significand, exponent = split(load(into.codes, k), code)
            beyond = maximum(size - code.largest, maximum(_LOWEST - exponent, exponent - _HIGHEST))
            worst = maximum(worst, select(size == 0, 0, beyond))
            place = power_of_two(maximum(exponent, _LOWEST) - code.fraction_bits)
            store(into.values, panel * _CHUNK + k, convert(negate_if(negative, significand), np.float32) * place)
            store(into.exponents, panel * _CHUNK + k, convert(select(size == 0, _ZERO, exponent), np.int8))
    return not any_lane(worst > 0)


@helper
def _exponent(p: Factors, k: int) -> Vector:
    return add_saturating(load(p.b.exponents, p.b_first + k), spread(p.a.exponents, p.a_first + k, p.lane))


@helper
def _top(p: Factors, first: int, stop: int, stride: int) -> Vector:
    """The largest exponent of these products, with float32's bias."""
    top, k = repeat(_NO_PRODUCT, np.int8), first
    while k < stop:
        top = maximum(top, maximum(_exponent(p, k), _exponent(p, k + stride)))
        top = maximum(top, maximum(_exponent(p, k + 2 * stride), _exponent(p, k + 3 * stride)))
        k += 4 * stride
    return convert(top, np.int32) + 127


@helper
def _cut(p: Factors, k: int, to_units: Vector) -> Vector:
    return convert(load(p.b.values, p.b_first + k) * spread(p.a.values, p.a_first + k, p.lane) * to_units, np.int32)


@helper
def _cut_sum(p: Factors, first: int, stop: int, stride: int, to_units: Vector) -> Vector:
    total, k = repeat(0, np.int32), first
    while k < stop:
        total += _cut(p, k, to_units) + _cut(p, k + stride, to_units)
        total += _cut(p, k + 2 * stride, to_units) + _cut(p, k + 3 * stride, to_units)
        k += 4 * stride
    return total


@helper
def _unit(biased: Vector, bits: int) -> Vector:
    """The power of two that lies `bits` below a biased exponent."""
    return reinterpret((biased - bits) << 23, np.float32)


@helper
def _per_unit(biased: Vector, bits: int) -> Vector:
    return reinterpret((254 + bits - biased) << 23, np.float32)


@helper
def _block(p: Factors, c: Vector, length: int, plan: _Plan) -> tuple[Vector, Vector]:
    """The next c, and the size of the products' sum, which must leave room for c in int32."""
    top = maximum(_top(p, 0, length, 1), (c & SIGNIFICAND) >> 23)
    to_units = _per_unit(top, plan.fraction_bits)
    products = _cut_sum(p, 0, length, 1, to_units)
    total = products + convert(reinterpret(c, np.float32) * to_units, np.int32)
    # The conversion rounds to nearest. Where that went away from zero, step back.
    rounded = convert(total, np.float32)
    code = reinterpret(rounded * _unit(top, plan.fraction_bits), np.int32)
    code = select(magnitude(convert(rounded, np.int32)) > magnitude(total), code - 1, code)
    return code & plan.kept_mask, magnitude(products)


@helper
def _two_stages(p: Factors, c: Vector, length: int, groups: int) -> Vector:
    product_top = _top(p, 0, length, groups)
    products = _cut_sum(p, 0, length, groups, _per_unit(product_top, 24))
    if groups == 2:
        even_top, odd_top = product_top, _top(p, 1, length, 2)
        odd, product_top = _cut_sum(p, 1, length, 2, _per_unit(odd_top, 24)), maximum(even_top, odd_top)
        products = (products >> minimum(product_top - even_top, 31)) + (odd >> minimum(product_top - odd_top, 31))

    c_top = (c & SIGNIFICAND) >> 23
    top = maximum(product_top, c_top)
    c_units = convert(floor(reinterpret(c, np.float32) * _per_unit(top, 24)), np.int32)
    if groups == 2:
        c_units = select(c_top < top - 25, 0, c_units)

    # The sum has up to 39 bits: `whole` in units of 2^(E - 24), and 8 more of `fraction`.
    gap = top - product_top
    whole = c_units + (products >> minimum(gap, 31))
    fraction = (products >> minimum(maximum(gap - 8, 0), 31) << maximum(8 - gap, 0)) & 0xFF
    # Only a gap of 6 or more puts bits beyond the sum's first 32, and then it has at most two too many.
    excess = (whole ^ (whole >> 31)) >> 24
    fraction &= (excess | (excess >> 1)) ^ -1
    # Both halves are exact in float32, so adding them is the one rounding.
    high, low = convert(whole & -256, np.float32), convert((whole & 0xFF) << 8 | fraction, np.float32)
    return reinterpret((high + low * np.float32(2.0**-8)) * _unit(top, 24), np.int32)


@helper
def _add_chunk(a: _Operand, b: _Operand, sums: Array, count: int, length: int, groups: int, plan: _Plan) -> bool:
    """Returns whether every sum is sure to have fitted."""
    panels = len(b.values) // _CHUNK
    rows, largest = len(sums) // panels, repeat(0, np.int32)
    for panel in range(panels):
        for top in range(0, rows, _STRIP_ROWS):
            k = 0
            while k < count:
                # A step waits for the one before it, but rows do not wait for each other, so they go innermost.
                for row in range(min(_STRIP_ROWS, rows - top)):
                    p = Factors(a, b, top // LANES * _CHUNK + k, top % LANES + row, panel * _CHUNK + k)
                    c = load(sums, panel * rows + top + row)
                    if groups:
                        c = _two_stages(p, c, length, groups)
                    else:
                        c, size = _block(p, c, length, plan)
                        if length > 4 or plan.fraction_bits > 26:
                            largest = maximum(largest, size)
                    store(sums, panel * rows + top + row, c)
                k += length
    return not any_lane(largest > 2**31 - 256 - (2 << plan.fraction_bits))


_MATRICES = types.int32[:, :, :], types.int32[:, :, :], types.int32[:, :, ::1]
_SETTINGS = typeof(_Plan(0, 0, 0, 0)), *[typeof(code_of(F32))] * 2


@kernel((*_MATRICES, *_SETTINGS, *[typeof(_allocate(1))] * 2, types.int32[:, ::1]))
def _run(
    a_transposed: Array,
    b_codes: Array,
    result: Array,
    plan: _Plan,
    a_code: Code,
    b_code: Code,
    a: _Operand,
    b: _Operand,
    sums: Array,
) -> int:
    """Accumulate into `result`, which starts as c. The last three arguments are scratch space.

    Returns how much of K it then holds. With 0 it holds nothing of use.
    """
    rows, depth = result.shape[1], b_codes.shape[1]
    for item in range(len(result)):
        for panel in range(len(b.values) // _CHUNK):
            gather(result[item], 0, rows, panel * LANES, sums, panel * rows)
        for at in range(len(sums)):
            size = load(sums, at) & SIGNIFICAND
            if any_lane((size > _GREATEST_C) | ((size < _LEAST_C) & (size != 0))):
                return 0

        for first_k in range(0, depth, _CHUNK):
            count = min(_CHUNK, depth - first_k)
            a_is_plain = _decode(a_transposed[item], first_k, count, a_code, a)
            if not (a_is_plain and _decode(b_codes[item], first_k, count, b_code, b)):
                scatter(sums, result[item])
                return first_k if len(result) == 1 else 0  # a batch's items must all get equally far
            # The shortest steps have the most overhead, so each gets a loop with its numbers built in.
            if plan.groups == 0 and plan.length == 4:
                fitted = _add_chunk(a, b, sums, count, 4, 0, plan)
            elif plan.groups == 1 and plan.length == 8:
                fitted = _add_chunk(a, b, sums, count, 8, 1, plan)
            else:
                fitted = _add_chunk(a, b, sums, count, plan.length, plan.groups, plan)
            if not fitted:
                return 0
        scatter(sums, result[item])
    return int(depth)


_call_directly = entry_point(_run)
