"""What AMD's rules share: K is walked in steps, and each step's rounded result is the next one's `c`.

A product is exact. Its exponent is the sum of its operands', not renormalised, and a subnormal has the exponent of the
least normal number. `grids.py` has the roundings, and `compiled/step_kernel.py` is the fast twin of every step.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hwsim.accumulate.grids import TINY, scale_of
from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Exact, Step, Term, Trace
from hwsim.errors import AssumedWarning, InvalidInput, warn
from hwsim.numerics import floats, ieee
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import F16, F32, F64, FloatFormat, Format, float_format_of

_QUIET_F64 = 0x7FF8 << 48


class Products(NamedTuple):
    """One step's products, as (k, batch, m, n). A zero, an infinity and a NaN have the scale 0."""

    values: Array
    scales: Array
    nan_operand: Array
    """(batch, m, n): whether any of the step's operands is a NaN."""

    def top(self, ks: slice = slice(None)) -> Array:
        """The largest scale among these products."""
        return np.asarray(self.scales[ks].max(axis=0, initial=TINY))


class Kernel(NamedTuple):
    """Which step `compiled/step_kernel.py` takes, and its settings."""

    kind: int
    length: int
    groups: int = 1
    operand_nan: int = 0
    invalid_nan: int = 0


EXACT, TREE, TWO_STAGE, COMPLEMENT, GROUPED = range(5)


class AmdRule(Rule):
    """A rule of AMD's. Where no card has shown which NaN comes out, it is the one that MI300X gives."""

    def add_outside(self, partial: BitArray, total: BitArray) -> BitArray:
        return with_assumed_nans(ieee.add(partial, total))

    def is_fast(self, engine: Engine) -> bool:
        return engine == "numba"


class SteppedRule(AmdRule):
    """Between steps the accumulator is a float64. A NaN there holds the code that it stands for in its low bits."""

    @property
    def result_format(self) -> FloatFormat:
        return F32

    @abstractmethod
    def kernel(self) -> Kernel: ...

    @abstractmethod
    def step(self, products: Products, c: Array, notes: Notes | None) -> Array:
        """`c` and `k` products."""

    def read(self, operand: BitArray) -> BitArray:
        """A or B as the multipliers see it."""
        return operand

    def finish(self, result: BitArray) -> BitArray:
        """The last word on the result's NaNs."""
        return with_assumed_nans(result)

    def check_inputs(self, a: Format, b: Format) -> None:
        for format in (a, b):
            if not isinstance(format, FloatFormat) or format.fraction_bits > F16.fraction_bits:
                raise InvalidInput(
                    f"{self} cannot multiply {format}. Use the types of the instruction that it is from."
                )

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        left, right = (floats.to_float64(self.read(operand)) for operand in (a, b))
        a_least, b_least = (2.0 ** float_format_of(operand.format).emin for operand in (a, b))
        total = _widened(c)
        if engine == "numba" and trace is None:
            from hwsim.accumulate.compiled.step_kernel import run_steps

            total = run_steps(left, right, total, self.kernel(), (a_least, b_least), self.result_format)
            return self.finish(_narrowed(total, self.result_format))

        # With k as the first axis, every reduction runs over long contiguous rows.
        left, right = left.transpose(2, 0, 1)[..., None], right.transpose(1, 0, 2)[:, :, None]
        a_scales, b_scales = _operand_scales(left, a_least), _operand_scales(right, b_least)
        with np.errstate(invalid="ignore"):
            for start in range(0, len(left), self.k):
                ks = slice(start, start + self.k)
                nan_operand = np.asarray(np.isnan(left[ks]).any(axis=0) | np.isnan(right[ks]).any(axis=0))
                products = Products(left[ks] * right[ks], a_scales[ks] * b_scales[ks], nan_operand)
                notes = None
                if trace is not None:
                    notes = Notes(trace.over(list(range(ks.start, ks.stop))), a[:, :, ks], b[:, ks], products)
                total = self.step(products, total, notes)
        return self.finish(_narrowed(total, self.result_format))


class Notes(NamedTuple):
    """Writes one step into a trace. Every array that it is given holds one output."""

    trace: Trace
    a: BitArray
    b: BitArray
    products: Products

    def terms(self, ks: Iterable[int], kept: Iterable[Array]) -> list[Term]:
        """These products, and what the step keeps of each."""
        terms = []
        for k, part in zip(ks, kept, strict=True):
            term = self.trace.product(self.a, self.b, k)
            terms.append(replace(term, kept=_exact(part), exponent=_exponent(self.products.scales[k])))
        return terms

    def addend(self, value: Array, kept: Array | None = None) -> Term:
        """The accumulator or a partial sum, and what the step keeps of it."""
        exponent = _exponent(scale_of(value)) if value.item() and math.isfinite(value.item()) else None
        return Term(None, (), _exact(value), _exact(value if kept is None else kept), exponent)

    def record(
        self,
        action: str,
        terms: Iterable[Term],
        result: Array,
        format: FloatFormat = F64,
        aligned: tuple[Array, int] | None = None,
    ) -> None:
        """`aligned` is the scale that the terms are aligned to, and how many bits are kept below it."""
        code = _narrowed(np.where(np.isnan(result) & (format is F64), np.nan, result), format)[0, 0, 0]
        exponent = None if aligned is None else _exponent(aligned[0])
        bits = None if aligned is None or exponent is None else aligned[1]
        self.trace.steps.append(Step(action, tuple(terms), code, exponent, bits))


def nan_holding(code: int) -> Array:
    return np.array(_QUIET_F64 | code, np.uint64).view(np.float64)


def default_nan(format: FloatFormat) -> int:
    """The quiet NaN with its sign set and no payload."""
    return format.sign_bit | format.overflow_code | format.quiet_bit


def with_default_nans(result: BitArray) -> BitArray:
    format = float_format_of(result.format)
    nan = floats.is_nan(result.codes, format)
    return result.with_codes(np.where(nan, format.code_dtype.type(default_nan(format)), result.codes))


def with_assumed_nans(result: BitArray) -> BitArray:
    if not floats.is_nan(result.codes, float_format_of(result.format)).any():
        return result
    warn(AssumedWarning, "Which NaN this AMD chip gives here is assumed. Compare such results with np.isnan.")
    return with_default_nans(result)


def _operand_scales(values: Array, least: float) -> Array:
    return np.where(np.isfinite(values) & (values != 0), scale_of(values, least), 0.0)


def _widened(c: BitArray) -> Array:
    format = float_format_of(c.format)
    with np.errstate(invalid="ignore"):
        values = c.to_numpy().astype(np.float64) if ieee.host_is_ieee() else floats.to_float64(c)
    if (nan := np.isnan(values)).any():
        quiet = c.codes.astype(np.uint64) | (_QUIET_F64 | format.quiet_bit)
        values = np.where(nan, quiet.view(np.float64), values)
    return values


def _narrowed(values: Array, format: FloatFormat) -> BitArray:
    """The codes of values that `format` holds exactly."""
    bits = BitArray(np.asarray(values).view(np.uint64), F64)
    if format is F64:
        return bits
    with np.errstate(invalid="ignore"):
        codes = values.astype(format.dtype) if ieee.host_is_ieee() else floats.reformat(bits, format).codes
    codes = codes.view(format.code_dtype)
    if (nan := np.isnan(values)).any():
        held = bits.codes.astype(format.code_dtype)
        codes = np.where(nan, np.where(floats.is_nan(held, format), held, default_nan(format)), codes)
    return BitArray(codes, format)


def _exact(value: Array) -> Exact:
    number = float(value.item())
    return Fraction(number) if math.isfinite(number) else number


def _exponent(scale: Array) -> int | None:
    return math.frexp(scale.item())[1] - 1 if scale.item() > TINY else None
