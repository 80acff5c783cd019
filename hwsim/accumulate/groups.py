"""The sum of Blackwell's fp4 kinds, mxf4 and mxf4nvf4, which adds groups of products before it scales them.

This file is the definition, and the NumPy engine. `compiled/group_kernel.py` is its fast twin. The model is that of
Xie et al. (MMA-Sim); meta-pytorch/ptxv fitted the same terms to a GB300.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Step, Term, Trace, exact_sum, whole_term
from hwsim.errors import InvalidInput, check_int
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.floats import compose, exponents_of, power_of_two, to_float64, with_specials
from hwsim.numerics.formats import E2M1, F32, Format
from hwsim.numerics.scaled import ScaledFormat

GROUP, FRACTION_BITS, FLOOR = 16, 35, -139


@dataclass(frozen=True)
class GroupRule(Rule):
    """One instruction adds `groups` groups of 16 scaled e2m1 products to an f32 `c`.

    A NaN scale gives the GPU's NaN, even over zeros. Overflow gives infinity, and a zero result is +0. Otherwise:

    1. A term is the exact sum of a group's products, times both scales. Its exponent is the sum of the scales' alone.
    2. E is the largest exponent among a non-zero `c` and the groups that have a non-zero product, and at least -139.
    3. Every term is cut toward zero to a multiple of 2^(E - 35).
    4. The terms are added exactly, and rounded toward zero.
    """

    groups: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", check_int("groups", self.groups, 1, 8))  # their sum fits float64

    @property
    def k(self) -> int:
        return GROUP * self.groups

    @property
    def result_format(self) -> Format:
        return F32

    def check_inputs(self, a: Format, b: Format) -> None:
        for format in (a, b):
            if not isinstance(format, ScaledFormat) or format.element is not E2M1 or format.block % GROUP:
                raise InvalidInput(f"A GroupRule cannot multiply {format}. Pass e2m1 with scale_a and scale_b.")

    def is_fast(self, engine: Engine) -> bool:
        return engine == "numba"

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        if engine == "numba" and trace is None:
            from hwsim.accumulate.compiled.group_kernel import run_groups

            return run_groups(a, b, c, self.groups, FRACTION_BITS, FLOOR)

        for start in range(0, a.shape[-1], self.k):
            ks = slice(start, start + self.k)
            c = self._add(a[:, :, ks], b[:, ks], c, trace and trace.over(list(range(ks.start, ks.stop))))
        return c

    def _add(self, a: BitArray, b: BitArray, c: BitArray, trace: Trace | None) -> BitArray:
        items, m, n = c.shape
        left = _decode(a.with_codes(a.codes.reshape(items, m, self.groups, GROUP).transpose(2, 0, 1, 3)), axis=3)
        right = _decode(b.with_codes(b.codes.reshape(items, self.groups, GROUP, n).transpose(1, 0, 2, 3)), axis=2)
        addend = to_float64(c)
        finite_addend = np.where(np.isfinite(addend), addend, 0.0)

        # These sums have at most 20 bits, so BLAS gives them exactly in whatever order it takes them.
        terms = left.values @ right.values
        counts = np.abs(left.values) @ np.abs(right.values) > 0
        exponents = np.where(counts, left.exponents + right.exponents, FLOOR)
        c_exponent = np.where(finite_addend != 0, exponents_of(c), FLOOR)
        exponent = np.maximum(np.maximum(exponents.max(axis=0), c_exponent), FLOOR)

        to_units = power_of_two(FRACTION_BITS - exponent)
        cut_terms, cut_addend = np.trunc(terms * to_units), np.trunc(finite_addend * to_units)
        total = cut_terms.sum(axis=0) + cut_addend
        scale = exponent - FRACTION_BITS
        codes = compose(total < 0, np.abs(total).astype(np.int64), scale, F32, "rz", always_overflow=True)
        codes[codes == F32.sign_bit] = 0
        result = BitArray(with_specials(codes, np.where(left.has_nan | right.has_nan, np.nan, addend), F32), F32)

        if trace is not None:
            shown = [whole_term(None, c), *(_group_term(trace, a, b, group) for group in range(self.groups))]
            units, its_exponents = [cut_addend.item(), *cut_terms.ravel()], [c_exponent.item(), *exponents.ravel()]
            for i, is_counted in enumerate([finite_addend.item() != 0, *counts.ravel()]):
                if is_counted and isinstance(shown[i].value, Fraction):
                    kept = int(units[i]) * Fraction(2) ** scale.item()
                    shown[i] = replace(shown[i], kept=kept, exponent=int(its_exponents[i]))
            action = "round toward zero to f32"
            trace.steps.append(Step(action, tuple(shown), result[0, 0, 0], exponent.item(), FRACTION_BITS))
        return result


class _Groups(NamedTuple):
    """`values` are scaled, or zero under a NaN scale. `has_nan` is for each whole row of A or column of B."""

    values: Array
    exponents: Array
    has_nan: Array


def _decode(bits: BitArray, axis: int) -> _Groups:
    """The groups are on the first axis, and each lies along `axis`. Its first element has its scale."""
    assert isinstance(bits.format, ScaledFormat)
    elements, _ = bits.format.parts(bits.codes)
    _, scales = bits.format.parts(bits.codes.take([0], axis=axis))
    factors = to_float64(scales)
    is_nan = np.isnan(factors)
    return _Groups(
        to_float64(elements) * np.where(is_nan, 0.0, factors), exponents_of(scales), np.asarray(is_nan.any(axis=0))
    )


def _group_term(trace: Trace, a: BitArray, b: BitArray, group: int) -> Term:
    """Its factors are the two scales."""
    assert isinstance(a.format, ScaledFormat)
    assert isinstance(b.format, ScaledFormat)
    first = GROUP * group
    value = exact_sum([trace.product(a, b, k).value for k in range(first, first + GROUP)])
    scales = a.format.parts(a.codes[0, 0, first])[1], b.format.parts(b.codes[0, first, 0])[1]
    return Term(trace.ks[first], scales, value, value, products=GROUP)
