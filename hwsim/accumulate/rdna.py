"""How AMD's Radeon chips add products. The models are those that AMD inferred from real cards for rocjitsu.

In each step, the first of these that applies decides a special result:

1. A NaN operand gives a NaN with a payload of its own, `OPERAND_NANS`.
2. 0 * inf, or infinite products of both signs, give the invalid NaN.
3. A NaN `c` comes through, quieted.
4. Infinities follow IEEE 754, with the invalid NaN. Finite products never overflow by themselves.

A 16-bit accumulator is narrowed after every step: f16 directly to nearest even, and bf16 by dropping the low half of
the f32 result. A sum that rounds to zero is +0.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from hwsim.accumulate import stepped
from hwsim.accumulate.grids import TINY, cut, down, nearest, scale_of
from hwsim.accumulate.stepped import Kernel, Notes, Products, SteppedRule, default_nan, nan_holding
from hwsim.accumulate.steps import Term
from hwsim.numerics import floats
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import BF16, F16, F32, FloatFormat, float_format_of

OPERAND_NANS = {"f32": 0xFFC00A3D, "f16": 0xFE3D, "bf16": 0xFFFD}


@dataclass(frozen=True)
class _RdnaRule(SteppedRule):
    output: str

    @property
    def result_format(self) -> FloatFormat:
        return float_format_of(self.output)

    @property
    def invalid_nan(self) -> int:
        return default_nan(self.result_format)

    @abstractmethod
    def finite_step(self, products: Products, c: Array, notes: Notes | None) -> tuple[Array, Array, list[Term]]:
        """The sum before rounding, the unit of its grid, and with `notes` its terms."""

    @property
    @abstractmethod
    def keeps_subnormals(self) -> bool: ...

    def finish(self, result: BitArray) -> BitArray:
        return result

    def step(self, products: Products, c: Array, notes: Notes | None) -> Array:
        format = self.result_format
        total, unit, terms = self.finite_step(products, c, notes)
        result = nearest(total, F16 if format is F16 else F32, subnormals=self.keeps_subnormals) + 0.0
        if format is BF16:
            result = cut(result, scale_of(result, 2.0**format.emin) * 2.0**-format.fraction_bits)
        if (nan := np.isnan(result)).any():
            from_c = np.isnan(c) & ~np.isnan(products.values.sum(axis=0))
            chosen = np.where(from_c, c, nan_holding(self.invalid_nan))
            chosen = np.where(products.nan_operand, nan_holding(OPERAND_NANS[self.output]), chosen)
            result = np.where(nan, chosen, result)
        if notes:
            action = "round to nearest even to " + ("f32, and cut to bf16" if format is BF16 else self.output)
            bits = 24 if unit == products.top() * 2.0**-24 else 26
            notes.record(action, terms, result, format, (unit * 2.0**bits, bits))
        return result


@dataclass(frozen=True)
class ComplementRule(_RdnaRule):
    """RDNA3: two products and `c`, where a term is negated by inverting its bits, which loses one unit.

    1. Subnormal bf16 operands, and a subnormal f32 or bf16 `c`, are zeros that keep their sign.
    2. The unit is 24 bits below the largest exponent of a non-zero product, or 26 below c's if that is more. An f16
       `c` has an exponent of at least -14, even if it is zero.
    3. Each term is cut toward zero. One whose sign bit is not c's then grows by one unit, even if it is zero.
    4. The sum is rounded to nearest even. An f32 result below 2^-126 is then +0.

    So small integers come out inexact: 3 * 8 + 8 * 4 - 1 is one last place above 55.
    """

    @property
    def k(self) -> int:
        return 2

    @property
    def keeps_subnormals(self) -> bool:
        return self.result_format is F16

    def kernel(self) -> Kernel:
        return Kernel(stepped.COMPLEMENT, self.k, 1, OPERAND_NANS[self.output], self.invalid_nan)

    def read(self, operand: BitArray) -> BitArray:
        return operand.with_codes(floats.flush(operand.codes, BF16)) if operand.format is BF16 else operand

    def finite_step(self, products: Products, c: Array, notes: Notes | None) -> tuple[Array, Array, list[Term]]:
        least_normal = 2.0**self.result_format.emin
        kept_c = c if self.keeps_subnormals else np.where(np.abs(c) < least_normal, c * 0.0, c)
        c_scale = scale_of(kept_c, least_normal if self.keeps_subnormals else TINY)
        unit = np.maximum(products.top() * 2.0**-24, c_scale * 2.0**-26)
        kept_c, kept = cut(kept_c, unit), cut(products.values, unit)
        kept = np.where(np.signbit(kept) == np.signbit(c), kept, kept + np.copysign(unit, kept))
        terms = [notes.addend(c, kept_c), *notes.terms(range(self.k), kept)] if notes else []
        return kept_c + kept.sum(axis=0), unit, terms


@dataclass(frozen=True)
class GroupedRule(_RdnaRule):
    """RDNA4: `length` products in two groups of neighbours (pairs, or fours of fp8), and `c`. Subnormals are kept.

    1. A group's unit is 24 bits below the largest exponent of its non-zero products. It rounds them down, and adds.
    2. The step's unit is the larger of those two, or 26 bits below c's exponent if that is more.
    3. Both sums and `c` are rounded down to it. But a `c` smaller than the unit adds nothing, unless the unit is
       no more than the least normal number.
    4. The sum is rounded to nearest even.

    For fp8, the invalid NaN is the same as an operand's.
    """

    length: int

    @property
    def k(self) -> int:
        return self.length

    @property
    def keeps_subnormals(self) -> bool:
        return True

    @property
    def invalid_nan(self) -> int:
        return OPERAND_NANS[self.output] if self.length == 8 else default_nan(self.result_format)

    def kernel(self) -> Kernel:
        return Kernel(stepped.GROUPED, self.k, 2, OPERAND_NANS[self.output], self.invalid_nan)

    def finite_step(self, products: Products, c: Array, notes: Notes | None) -> tuple[Array, Array, list[Term]]:
        least_normal, half = 2.0**self.result_format.emin, self.k // 2
        unit = np.maximum(products.top() * 2.0**-24, scale_of(c, least_normal) * 2.0**-26)
        total = np.where((np.abs(c) < unit) & (unit > least_normal), 0.0, down(c, unit))
        terms = [notes.addend(c, total)] if notes else []
        for ks in (slice(0, half), slice(half, None)):
            top = products.top(ks)
            kept = down(products.values[ks], top * 2.0**-24)
            part = kept.sum(axis=0)
            total = total + down(part, unit)
            if notes and products.values[ks].any():
                notes.record(
                    "each rounded down, keep the sum", notes.terms(range(self.k)[ks], kept), part, aligned=(top, 24)
                )
                terms.append(notes.addend(part, down(part, unit)))
        return total, unit, terms
