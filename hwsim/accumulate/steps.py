"""The record that a rule keeps of one dot product when asked to show its work."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from hwsim.numerics.arrays import BitArray
from hwsim.numerics.floats import split, to_float64
from hwsim.numerics.formats import FloatFormat

Exact = Fraction | float
"""A number with no rounding. Only an infinity or NaN is a float."""


@dataclass(frozen=True)
class Term:
    """One addend: the product at index `k`, or with `k` None an accumulator or partial sum."""

    k: int | None
    factors: tuple[BitArray, ...]
    value: Exact
    kept: Exact
    exponent: int | None = None
    products: int = 1
    """More than one if it is the sum of a group from `k` on. `factors` are then the group's two scales."""

    @property
    def lost(self) -> Exact:
        """What alignment cut off."""
        return self.value - self.kept if isinstance(self.value, Fraction) else Fraction(0)


@dataclass(frozen=True)
class Step:
    """Terms that are added exactly and then rounded once, as `action` says.

    In a tensor-core block, each is first cut to `fraction_bits` bits below 2^`exponent`.
    """

    action: str
    terms: tuple[Term, ...]
    result: BitArray
    exponent: int | None = None
    fraction_bits: int | None = None

    @property
    def total(self) -> Exact:
        """The sum of the kept terms, before rounding."""
        return exact_sum([term.kept for term in self.terms])


def exact(scalar: BitArray) -> Exact:
    """The value of one code."""
    value = to_float64(scalar).item()
    if not math.isfinite(value):
        return float(value)
    if not isinstance(scalar.format, FloatFormat):
        return Fraction(value)
    fields = split(scalar.codes, scalar.format)
    size = fields.significand.item() * Fraction(2) ** (fields.exponent.item() - scalar.format.fraction_bits)
    return Fraction(-size if fields.negative.item() else size)


def exact_sum(values: list[Exact]) -> Exact:
    """A sum in which finite values cannot overflow."""
    specials = [value for value in values if isinstance(value, float)]
    return sum(specials) if specials else sum(values, Fraction(0))


def whole_term(k: int | None, *factors: BitArray) -> Term:
    """The product of `factors` as a term that loses nothing."""
    scalars = tuple(factor.with_codes(factor.codes.reshape(())) for factor in factors)
    values = [exact(scalar) for scalar in scalars]
    if any(isinstance(value, float) for value in values):
        values = [value if isinstance(value, float) else float((value > 0) - (value < 0)) for value in values]
    product = math.prod(values)
    return Term(k, scalars, product, product)


class Trace:
    """Collects the steps of a single dot product. `ks` are the positions of the products in hand."""

    def __init__(self, ks: list[int], steps: list[Step] | None = None) -> None:
        self.ks = ks
        self.steps = [] if steps is None else steps

    def over(self, ks: list[int]) -> Trace:
        """The same record, for a part that sees only these of the products in hand, in this order."""
        return Trace([self.ks[k] for k in ks], self.steps)

    def product(self, a: BitArray, b: BitArray, k: int) -> Term:
        """The term for product `k` of those in hand."""
        return whole_term(self.ks[k], a[0, 0, k], b[0, k, 0])

    def record_sum(self, action: str, addends: tuple[BitArray, ...], result: BitArray) -> None:
        """Record an ordinary addition or conversion."""
        self.steps.append(Step(action, tuple(whole_term(None, addend) for addend in addends), result[0, 0, 0]))
