"""`BlockRule`, on vectors of LANES outputs of one row.

The *narrow* path works on scaled operands in 32 bits, at four vector operations per product. It reports
when it cannot be sure: the terms that matter lie far below the scale, or the sum nears the limit of
int32. The *wide* path then does that strip in 64 bits. Infinities and NaNs are kept apart from the
finite sums, and cost time only in the blocks that have any.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np
from numba import typeof, types

from hwsim.accumulate.compiled.block_operands import FAR, NARROW_BITS, ZERO, Operand, allocate_operand, decode_block
from hwsim.accumulate.compiled.codes import (
    ABSENT,
    ROUNDINGS,
    RZ,
    SIGNIFICAND,
    Code,
    code_of,
    nan_code,
    negate_if,
    power_of_two,
    repack,
    round_sum,
    split,
    unpack,
)
from hwsim.accumulate.compiled.jit import entry_point, helper, kernel
from hwsim.accumulate.compiled.panels import count_panels, gather, scatter, scratch
from hwsim.accumulate.compiled.simd import (
    LANES,
    Vector,
    any_lane,
    convert,
    load,
    magnitude,
    maximum,
    minimum,
    minimum_unsigned,
    reinterpret,
    repeat,
    select,
    spread,
    store,
)
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import F32

# The narrow path makes three passes over this many rows. Short loops keep their vectors in registers,
# which one long loop does not, and the strip stays in the first-level cache.
_STRIP_ROWS = 16

_per_thread = threading.local()


class _Plan(NamedTuple):
    block: int
    fraction_bits: int
    floor: int
    rounding: int
    kept_bits: int
    span: int  # so many cut products cannot overflow int32
    span_limit: int  # if no span's sum exceeds this, neither can the total with c


class _Strip(NamedTuple):
    """Up to _STRIP_ROWS rows of one panel of outputs, and where their data starts."""

    rows: int
    a_panel: int
    a_lane: int
    b_panel: int
    first_sum: int


class _Sums(NamedTuple):
    """The unpacked accumulators, panel after panel; then what one strip's passes hand to each other."""

    words: Array
    exponents: Array
    specials: Array
    units: Array
    totals: Array
    to_units: Array


def run_blocks(
    a: BitArray, b: BitArray, c: BitArray, block: int, fraction_bits: int, floor: int, rounding: str, kept_bits: int
) -> BitArray:
    """Apply the `BlockRule` with these parameters. The result has the format of `c`."""
    span = 1 << max(0, 29 - fraction_bits)
    span_limit = (2**31 - 2 ** (fraction_bits + 1)) // -(-block // span)
    plan = _Plan(block, fraction_bits, floor, ROUNDINGS[rounding], kept_bits, span, span_limit)
    a_code, b_code, output = code_of(a.format), code_of(b.format), code_of(c.format)
    a_codes, b_codes = a.codes.astype(np.int32).transpose(0, 2, 1), b.codes.astype(np.int32)
    d, (m, n) = c.codes.astype(np.uint32, order="C"), c.shape[1:]
    _call_directly(a_codes, b_codes, d.view(np.int32), plan, a_code, b_code, output, *_scratch(m, n, block))
    return c.with_codes(d.astype(c.format.code_dtype, copy=False))


def _scratch(m: int, n: int, block: int) -> tuple[Operand, Operand, _Sums]:
    """Scratch space. A thread keeps its last, since for one instruction making it costs more than the sums."""
    if getattr(_per_thread, "sizes", None) == (m, n, block):
        space: tuple[Operand, Operand, _Sums] = _per_thread.space
        return space
    space = allocate_operand(m, block), allocate_operand(n, block), _allocate_sums(m, n)
    _per_thread.sizes, _per_thread.space = (m, n, block), space
    return space


def _allocate_sums(m: int, n: int) -> _Sums:
    accumulators = (scratch(count_panels(n) * m, np.int32) for _ in range(3))
    return _Sums(*accumulators, *(scratch(_STRIP_ROWS, dtype) for dtype in (np.int32, np.int32, np.float32)))


@helper
def _narrow_align(a: Operand, b: Operand, strip: _Strip, sums: _Sums, plan: _Plan) -> bool:
    """Find each E, and start each total with the cut c. Returns whether that can be trusted."""
    a_first, b_first = strip.a_panel * plan.block, strip.b_panel * plan.block
    least_gap = repeat(0, np.int32)
    for row in range(strip.rows):
        lane = strip.a_lane + row
        largest = repeat(2 * ZERO, np.int8)
        for k in range(plan.block):
            largest = maximum(largest, load(b.exponents, b_first + k) + spread(a.exponents, a_first + k, lane))
        any_product = largest > ZERO

        word, c_exponent = (load(sums.words, strip.first_sum + row), load(sums.exponents, strip.first_sum + row))
        scale = load(b.scales, strip.b_panel) + spread(a.scales, strip.a_panel, lane)
        exponent = maximum(c_exponent, plan.floor)
        exponent = select(any_product, maximum(exponent, convert(largest, np.int32) + scale), exponent)
        gap = select(any_product, exponent - scale, 0)
        least_gap = minimum(least_gap, gap)

        unit = exponent - plan.fraction_bits
        store(sums.units, row, unit)
        store(sums.to_units, row, power_of_two(maximum(plan.fraction_bits - gap, -4)))
        drop = minimum_unsigned(unit + 30 - c_exponent, 31)
        store(sums.totals, row, negate_if(word < 0, (word & SIGNIFICAND) >> drop))
    return not any_lane(least_gap <= FAR)


@helper
def _narrow_add(a: Operand, b: Operand, strip: _Strip, sums: _Sums, plan: _Plan) -> bool:
    """Add the cut products to the totals. Returns whether they are sure to have fitted."""
    largest, start = repeat(0, np.int32), 0
    while start < plan.block:
        a_first, b_first = strip.a_panel * plan.block + start, strip.b_panel * plan.block + start
        count = min(plan.span, plan.block - start)
        for row in range(strip.rows):
            to_units, partial = load(sums.to_units, row), repeat(0, np.int32)
            for k in range(count):
                product = load(b.values, b_first + k) * spread(a.values, a_first + k, strip.a_lane + row)
                partial += convert(product * to_units, np.int32)
            largest = maximum(largest, magnitude(partial))
            store(sums.totals, row, load(sums.totals, row) + partial)
        start += count
    return not any_lane(largest > plan.span_limit)


@helper
def _narrow_round(strip: _Strip, sums: _Sums, plan: _Plan, rounding: int, emin: int) -> bool:
    """Round the totals into the accumulators. Returns whether any overflowed."""
    highest = repeat(ABSENT, np.int32)
    for row in range(strip.rows):
        word, exponent = round_sum(load(sums.totals, row), load(sums.units, row), 32, rounding, plan.kept_bits, emin)
        store(sums.words, strip.first_sum + row, word)
        store(sums.exponents, strip.first_sum + row, exponent)
        highest = maximum(highest, exponent)
    return bool(any_lane(highest > 1 - emin))


@helper
def _product(
    a: Operand, b: Operand, strip: _Strip, row: int, k: int, block: int, codes: tuple[Code, Code]
) -> tuple[Vector, Vector]:
    """Product k, as a signed integer and an exponent."""
    a_codes = spread(a.codes, strip.a_panel * block + k, strip.a_lane + row)
    a_negative, _, a_significand, a_exponent = split(a_codes, codes[0])
    b_negative, _, b_significand, b_exponent = split(load(b.codes, strip.b_panel * block + k), codes[1])
    return negate_if(a_negative ^ b_negative, a_significand * b_significand), a_exponent + b_exponent


@helper
def _cut(significand: Vector, shift: Vector) -> Vector:
    """`significand * 2**shift`, cut toward zero to int64."""
    power = reinterpret((convert(minimum(maximum(shift, -64), 64), np.int64) + 1023) << 52, np.float64)
    return convert(convert(significand, np.float64) * power, np.int64)


@helper
def _wide(a: Operand, b: Operand, strip: _Strip, sums: _Sums, plan: _Plan, codes: tuple[Code, Code], emin: int) -> None:
    """One block, straight from the definition."""
    product_bits = codes[0].fraction_bits + codes[1].fraction_bits
    for row in range(strip.rows):
        at = strip.first_sum + row
        word, c_exponent = load(sums.words, at), load(sums.exponents, at)
        exponent = maximum(c_exponent, plan.floor)
        for k in range(plan.block):
            significand, product_exponent = _product(a, b, strip, row, k, plan.block, codes)
            exponent = select(significand == 0, exponent, maximum(exponent, product_exponent))

        unit = exponent - plan.fraction_bits
        total = _cut(negate_if(word < 0, word & SIGNIFICAND), c_exponent - 30 - unit)
        for k in range(plan.block):
            significand, product_exponent = _product(a, b, strip, row, k, plan.block, codes)
            total += _cut(significand, product_exponent - product_bits - unit)
        rounded = round_sum(total, convert(unit, np.int64), 64, plan.rounding, plan.kept_bits, emin)
        store(sums.words, at, convert(rounded[0] >> 32, np.int32))
        store(sums.exponents, at, convert(rounded[1], np.int32))


@helper
def _infinity(negative: Vector, code: Code) -> Vector:
    return select(negative, repeat(code.infinity | (1 << code.sign_shift), np.int32), code.infinity)


@helper
def _note_special_products(a: Operand, b: Operand, strip: _Strip, sums: _Sums, block: int, code: Code) -> None:
    """Record infinity or NaN for the outputs that have such a product."""
    b_is_special = any_lane(load(b.special, strip.b_panel) != 0)
    for row in range(strip.rows):
        lane = strip.a_lane + row
        if b_is_special or a.special[np.uint64(strip.a_panel), np.uint64(lane)]:
            hint = repeat(0.0, np.float32)
            for k in range(block):
                hint += load(b.classes, strip.b_panel * block + k) * spread(a.classes, strip.a_panel * block + k, lane)
            before, infinity = load(sums.specials, strip.first_sum + row), _infinity(hint < 0, code)
            infinite = (hint == np.inf) | (hint == -np.inf)
            nan = (hint != hint) | (infinite & (before != 0) & (before != infinity))
            store(sums.specials, strip.first_sum + row, select(nan, nan_code(code), select(infinite, infinity, before)))


@helper
def _note_overflows(strip: _Strip, sums: _Sums, code: Code) -> None:
    """Record infinity for the outputs that were finite and have overflowed."""
    emax = 1 - code.emin
    for at in range(strip.first_sum, strip.first_sum + strip.rows):
        exponent, before = load(sums.exponents, at), load(sums.specials, at)
        infinity = _infinity(load(sums.words, at) < 0, code)
        store(sums.specials, at, select((exponent > emax) & (before == 0), infinity, before))
        store(sums.exponents, at, minimum(exponent, emax))


@helper
def _add_block(
    a: Operand, b: Operand, strip: _Strip, sums: _Sums, plan: _Plan, codes: tuple[Code, Code], output: Code
) -> None:
    may_overflow = True
    narrow = plan.fraction_bits <= NARROW_BITS
    if not (narrow and _narrow_align(a, b, strip, sums, plan) and _narrow_add(a, b, strip, sums, plan)):
        _wide(a, b, strip, sums, plan, codes, output.emin)
    elif plan.rounding == RZ:  # the usual case gets a loop without the other roundings
        may_overflow = _narrow_round(strip, sums, plan, RZ, output.emin)
    else:
        may_overflow = _narrow_round(strip, sums, plan, plan.rounding, output.emin)
    _note_special_products(a, b, strip, sums, plan.block, output)
    if may_overflow:
        _note_overflows(strip, sums, output)


_MATRICES = types.int32[:, :, :], types.int32[:, :, :], types.int32[:, :, ::1]
_SETTINGS = typeof(_Plan(0, 0, 0, 0, 0, 0, 0)), *[typeof(code_of(F32))] * 3
_SCRATCH = *[typeof(allocate_operand(1, 1))] * 2, typeof(_allocate_sums(1, 1))


@kernel((*_MATRICES, *_SETTINGS, *_SCRATCH))
def _run(
    a_transposed: Array,
    b_codes: Array,
    result: Array,
    plan: _Plan,
    a_code: Code,
    b_code: Code,
    output: Code,
    a: Operand,
    b: Operand,
    sums: _Sums,
) -> None:
    """Accumulate into `result`, which starts as c. The last three arguments are scratch space."""
    rows, panels = result.shape[1], len(b.scales)
    for item in range(len(result)):
        for panel in range(panels):
            gather(result[item], 0, rows, panel * LANES, sums.words, panel * rows)
        for at in range(rows * panels):
            word, exponent, special = unpack(load(sums.words, at), output)
            store(sums.words, at, word)
            store(sums.exponents, at, exponent)
            store(sums.specials, at, special)

        for first_k in range(0, b_codes.shape[1], plan.block):
            decode_block(a_transposed[item], first_k, plan.block, a_code, a)
            decode_block(b_codes[item], first_k, plan.block, b_code, b)
            for panel in range(panels):
                for top in range(0, rows, _STRIP_ROWS):
                    strip = _Strip(min(_STRIP_ROWS, rows - top), top // LANES, top % LANES, panel, panel * rows + top)
                    _add_block(a, b, strip, sums, plan, (a_code, b_code), output)

        for at in range(rows * panels):
            store(
                sums.words, at, repack(load(sums.words, at), load(sums.exponents, at), load(sums.specials, at), output)
            )
        scatter(sums.words, result[item])


_call_directly = entry_point(_run)
