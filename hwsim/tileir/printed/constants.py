"""Halide prints a float with six decimals, which need not tell what it was. This finds the likeliest value.

| Printed | Read as | Why |
| --- | --- | --- |
| 0.100000 | 0.1 | No fraction is simpler |
| 0.333333 | 1/3 | Halide turns x/3 into a product, and so simple a fraction rarely fits by chance |
| 0.000977 | 1/1024 | Powers of two, and the numbers just below them, are the commonest large divisors |
| 0.707107 | 0.707107 | Nothing better is known |
"""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from hwsim.numerics.formats import FloatFormat

_COMMON_DIVISORS = (65535, *(2**bits - less for less in (0, 1) for bits in range(7, 17)))
_CHANCE = 10
"""A fraction p/q must have p * q this many times less than the printed digits. About 3% of random digits have one."""


class Constant(NamedTuple):
    value: float
    error: float = 0.0
    """How far from `value` Halide's own may be."""
    reading: str | None = None
    """What it was taken for, if that is in doubt."""


def read_constant(text: str, format: FloatFormat) -> Constant:
    written = float(text)
    if written == 0 or not math.isfinite(written):
        return Constant(written)
    printed = abs(Decimal(text))
    exact, slack = Fraction(printed), Fraction(10) ** min(int(printed.as_tuple().exponent), -6) / 2
    if "e" not in text and abs(written) >= 2.0 ** (format.fraction_bits - 19):  # floats this large are far enough apart
        return Constant(written)
    digits = int("".join(map(str, printed.normalize().as_tuple().digits[:30])))
    fraction = _simple_fraction(exact, slack, digits)
    if fraction is not None and fraction != exact:
        return Constant(math.copysign(fraction, written), float(slack), f"{'-' * (written < 0)}{fraction}")
    if exact % (slack * 200) != 0:
        is_dyadic = exact.denominator.bit_count() == 1
        return Constant(written) if is_dyadic else Constant(written, float(slack), text)
    # Two final zeros are no accident. A product of such constants may still have been rounded when it was folded.
    return Constant(
        written, 0.0 if exact.denominator.bit_count() == 1 else abs(written) * 2.0 ** (1 - format.fraction_bits)
    )


def _simple_fraction(number: Fraction, slack: Fraction, digits: int) -> Fraction | None:
    if digits < _CHANCE:
        return None
    for divisor in _COMMON_DIVISORS:
        if abs(Fraction(1, divisor) - number) <= slack:
            return Fraction(1, divisor)
    simplest = _simplest_between(number - slack, number + slack)
    return simplest if _CHANCE * simplest.numerator * simplest.denominator <= digits else None


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """By their continued fractions, as far as those agree."""
    whole = math.ceil(low)
    if whole <= high:
        return Fraction(whole)
    return whole - 1 + 1 / _simplest_between(1 / (high - whole + 1), 1 / (low - whole + 1))
