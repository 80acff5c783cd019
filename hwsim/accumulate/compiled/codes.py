"""Float codes in vectors: taking them apart, rounding sums, and putting them back together.

Between blocks an accumulator stays unpacked, as a *word* and an exponent. The word has the sign in bit
31 and the significand below it, with the units bit at bit 30. A zero has the exponent ABSENT.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from hwsim.accumulate.compiled.jit import helper
from hwsim.accumulate.compiled.simd import Vector, leading_zeros, magnitude, maximum, minimum, reinterpret, select
from hwsim.numerics.formats import Format, float_format_of
from hwsim.numerics.scaled import SCALE_SHIFT, UE8M0_BIAS, ScaledFormat

RZ, RN, RM, RP = range(4)
ROUNDINGS = {"rz": RZ, "rn": RN, "rm": RM, "rp": RP}
ABSENT = -1000
SIGNIFICAND = 2**31 - 1


class Code(NamedTuple):
    """A float format. `largest` and `infinity` are magnitudes without their padding."""

    sign_shift: int
    padding_bits: int
    fraction_bits: int
    emin: int
    largest: int
    infinity: int
    fnuz: int = 0
    """1 if the code that would be -0 is a NaN."""
    scale_mask: int = 0
    """0xFF if a ue8m0 scale lies above the element. `emin` is then that with the least scale."""


@cache
def code_of(type: Format) -> Code:
    if isinstance(type, ScaledFormat):
        element = code_of(type.element)
        return element._replace(emin=element.emin - UE8M0_BIAS, scale_mask=0xFF)
    format = float_format_of(type)
    largest = format.max_code >> format.padding_bits
    infinity = largest + 1 if format.specials == "ieee" else -1
    fnuz = int(format.specials == "fnuz")
    return Code(format.bits - 1, format.padding_bits, format.fraction_bits, format.emin, largest, infinity, fnuz)


@helper
def split(codes: Vector, code: Code) -> tuple[Vector, Vector, Vector, Vector]:
    """The sign as a mask, the magnitude without padding, the significand and the exponent."""
    negative = (codes << (31 - code.sign_shift)) < 0
    size = (codes & ((1 << code.sign_shift) - 1)) >> code.padding_bits
    if code.fnuz:  # give its NaN a magnitude above the largest, as other formats do
        size = select(negative & (size == 0), code.largest + 1, size)
    above_emin = maximum(size >> code.fraction_bits, 1) - 1
    significand, exponent = size - (above_emin << code.fraction_bits), above_emin + code.emin
    if code.scale_mask:
        scale = codes >> SCALE_SHIFT & code.scale_mask
        return negative, select(scale == 0xFF, nan_code(code) + 1, size), significand, exponent + scale
    return negative, size, significand, exponent


@helper
def negate_if(negative: Vector, values: Vector) -> Vector:
    return select(negative, 0 - values, values)


@helper
def power_of_two(exponent: Vector) -> Vector:
    return reinterpret((exponent + 127) << 23, np.float32)


@helper
def nan_code(code: Code) -> int:
    return (1 << code.sign_shift) - 1


@helper
def unpack(codes: Vector, code: Code) -> tuple[Vector, Vector, Vector]:
    """An accumulator's word and exponent, and its code if that is an infinity or NaN, else 0."""
    negative, size, significand, exponent = split(codes, code)
    word = significand << (30 - code.fraction_bits)
    special = select(size > code.infinity, nan_code(code), select(size == code.infinity, codes, 0))
    return select(negative, word | ~SIGNIFICAND, word), select(size == 0, ABSENT, exponent), special


@helper
def repack(word: Vector, exponent: Vector, special: Vector, code: Code) -> Vector:
    """The inverse of `unpack`, except that a zero is always +0."""
    size = ((exponent - code.emin) << code.fraction_bits) + ((word & SIGNIFICAND) >> (30 - code.fraction_bits))
    finite = select(exponent == ABSENT, 0, select(word < 0, size | (1 << code.sign_shift), size))
    return select(special != 0, special, finite)


@helper
def round_sum(
    total: Vector, unit: Vector, width: int, rounding: int, kept_bits: int, emin: int
) -> tuple[Vector, Vector]:
    """`total * 2**unit` as a word and an exponent, in lanes of `width` bits. Overflow is not handled."""
    sign_bit = -1 << (width - 1)
    last_place = 1 << (width - 2 - kept_bits)
    spare = leading_zeros(magnitude(total)) - 1
    normalised, exponent = magnitude(total) << spare, unit + (width - 2) - spare
    below_emin = minimum(maximum(exponent, emin) - exponent, width - 1)
    size, exponent = normalised >> below_emin, maximum(exponent, emin)
    if rounding != RZ:
        size = select(size << below_emin != normalised, size | 1, size)
        if rounding == RN:
            size += ((size >> (width - 2 - kept_bits)) & 1) + (last_place // 2 - 1)
        else:
            size = select(total < 0 if rounding == RM else total > 0, size + (last_place - 1), size)
        carried = size < 0
        size, exponent = select(carried, 1 << (width - 2), size), select(carried, exponent + 1, exponent)
    size &= -last_place
    return size | (total & sign_bit), select(size == 0, ABSENT, exponent)
