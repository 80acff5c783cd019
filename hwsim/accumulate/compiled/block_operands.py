"""One block of A or B, decoded for the block kernel.

Each row of A and column of B is scaled by its own largest exponent in the block. Exponents then fit
int8 and products fit float32, however large or small the operands, and no subnormal is ever formed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.accumulate.compiled.codes import Code, negate_if, power_of_two, split
from hwsim.accumulate.compiled.jit import helper
from hwsim.accumulate.compiled.panels import count_panels, gather, scratch
from hwsim.accumulate.compiled.simd import LANES, convert, load, maximum, minimum, repeat, select, store
from hwsim.numerics.arrays import Array

# Scaled exponents are clamped at FAR and zeros get ZERO. So a sum of two fits int8, is exact if above
# FAR, and is at most ZERO just when the product is zero.
FAR, ZERO = -31, -64
# Scaled values are raised to TINY, which keeps their products normal. Such a product is still cut to
# zero, as long as it is then multiplied by no more than 2^(NARROW_BITS - FAR - 1).
TINY = 2.0**-60
NARROW_BITS = 28


class Operand(NamedTuple):
    """Row `panel * block + k` holds LANES rows of A, or columns of B, at k."""

    codes: Array
    values: Array  # scaled, and zero if not finite
    classes: Array  # scaled, with infinities and NaNs
    exponents: Array  # scaled
    scales: Array  # one row per panel: the exponent that was taken out
    special: Array  # one row per panel: non-zero in the lanes that have an infinity or NaN


def allocate_operand(size: int, block: int) -> Operand:
    """Room for `size` rows of A or columns of B."""
    panels = count_panels(size)
    per_k = (scratch(panels * block, dtype) for dtype in (np.int32, np.float32, np.float32, np.int8))
    return Operand(*per_k, *(scratch(panels, np.int32) for _ in range(2)))


@helper
def decode_block(matrix: Array, first_k: int, block: int, code: Code, into: Operand) -> None:
    """Decode one block of a (K, rows or columns) matrix of codes."""
    for panel in range(len(into.scales)):
        first = panel * block
        gather(matrix, first_k, block, panel * LANES, into.codes, first)
        scale, largest = repeat(code.emin, np.int32), repeat(0, np.int32)
        for at in range(first, first + block):
            _, size, _, exponent = split(load(into.codes, at), code)
            scale = maximum(scale, select(size > code.largest, code.emin, exponent))
            largest = maximum(largest, size)
        store(into.scales, panel, scale)
        store(into.special, panel, maximum(largest - code.largest, 0))

        for at in range(first, first + block):
            negative, size, significand, exponent = split(load(into.codes, at), code)
            special = size > code.largest
            absent = special | (size == 0)
            exponent = minimum(exponent - scale, 0)
            value = convert(significand, np.float32) * power_of_two(maximum(exponent, -100) - code.fraction_bits)
            value = select(absent, 0.0, maximum(value, TINY))
            kind = select(size == code.infinity, np.inf, select(special, np.nan, value))
            store(into.values, at, negate_if(negative, value))
            store(into.classes, at, negate_if(negative, kind))
            store(into.exponents, at, convert(select(absent, ZERO, maximum(exponent, FAR)), np.int8))
