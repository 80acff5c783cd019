"""The tensor core's floating-point sum: align a block of products, cut them, add, and round once.

This file is the definition, and the NumPy engine. Its fast twins are `plain_kernel.py` and `block_kernel.py`.
The model is that of Khattak and Mikaitis ("Accurate Models of NVIDIA Tensor Cores") and of Xie et al. (MMA-Sim).
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Step, Trace, whole_term
from hwsim.errors import InvalidInput, check_choice, check_int
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.floats import Rounding, compose, exponents_of, power_of_two, to_float64, with_specials
from hwsim.numerics.formats import BF16, F16, F32, UE8M0, FloatFormat, Format, float_format_of, format_of
from hwsim.numerics.scaled import ScaledFormat

NO_FLOOR = -300
"""Below the exponent of any product."""

_ZERO_EXPONENT = -2000  # so low that a product with a zero never sets the alignment
_TERMS_IN_CACHE = 1 << 17
_ROUNDINGS: dict[Rounding, str] = {"rz": "toward zero", "rn": "to nearest even", "rm": "down", "rp": "up"}


@dataclass(frozen=True)
class BlockRule(Rule):
    """Products are added `block` at a time, and each block's rounded result is the next one's `c`.

    A NaN, 0 * inf, or infinities of both signs give the GPU's NaN. Overflow gives infinity under every
    rounding, subnormals are kept, and a zero result is +0. Otherwise:

    1. Products are exact. A product's exponent is the sum of its operands' and any scales', without renormalising.
    2. E is the largest exponent among the non-zero products and `c`, and at least `floor`.
    3. Every term is cut toward zero to a multiple of 2^(E - `fraction_bits`).
    4. The terms are added exactly, and rounded to `output`, or to `output_bits` fraction bits of it.
    """

    block: int
    fraction_bits: int
    _: KW_ONLY
    output: str = "f32"
    rounding: Rounding = "rz"
    floor: int | None = None
    output_bits: int | None = None

    def __post_init__(self) -> None:
        output = format_of(self.output)
        check_choice("output", output.name, (F32.name, F16.name, BF16.name))
        # The limits keep a block's sum exact in float64.
        checked = {
            "block": check_int("block", self.block, 1, 256),
            "fraction_bits": check_int("fraction_bits", self.fraction_bits, 1, 42),
            "output": output.name,
            "rounding": check_choice("rounding", self.rounding, tuple(_ROUNDINGS)),
        }
        if self.floor is not None:
            checked["floor"] = check_int("floor", self.floor, NO_FLOOR, -NO_FLOOR)
        if self.output_bits is not None:
            most = float_format_of(output).fraction_bits
            checked["output_bits"] = check_int("output_bits", self.output_bits, 1, most)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def k(self) -> int:
        return self.block

    @cached_property
    def result_format(self) -> FloatFormat:
        return float_format_of(self.output)

    @cached_property
    def rounded_format(self) -> FloatFormat:
        """The output format, with the fraction bits that are not kept counted as padding."""
        output = self.result_format
        return replace(output, fraction_bits=self.output_bits or output.fraction_bits)

    @property
    def least_exponent(self) -> int:
        return NO_FLOOR if self.floor is None else self.floor

    def check_inputs(self, a: Format, b: Format) -> None:
        for format in (a, b):
            if isinstance(format, ScaledFormat) and format.scale is UE8M0:
                continue
            if not isinstance(format, FloatFormat) or format.fraction_bits > F16.fraction_bits:
                raise InvalidInput(
                    f"A BlockRule cannot multiply {format}. Use f16, bf16, an fp8, fp6 or fp4 type, "
                    "or float32 with dtype='tf32'."
                )

    def is_fast(self, engine: Engine) -> bool:
        return engine == "numba"

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        if engine == "numba" and trace is None and c.format == self.result_format:
            return self._apply_compiled(a, b, c)

        for start in range(0, a.shape[-1], self.block):
            ks = slice(start, start + self.block)
            c = self._add_block(a[:, :, ks], b[:, ks], c, trace and trace.over(list(range(ks.start, ks.stop))))
        return c

    def _apply_compiled(self, a: BitArray, b: BitArray, c: BitArray) -> BitArray:
        """Each kernel is imported, and so compiled, only when it is needed."""
        block, kept_bits = self.block, self.rounded_format.fraction_bits
        if (self.output, self.rounding) == ("f32", "rz"):
            from hwsim.accumulate.compiled.plain_kernel import start_blocks

            c, done = start_blocks(a, b, c, block, self.fraction_bits, self.least_exponent, kept_bits)
            if done == a.shape[-1]:
                return c
            a, b = a[:, :, done:], b[:, done:]
        from hwsim.accumulate.compiled.block_kernel import run_blocks

        return run_blocks(a, b, c, block, self.fraction_bits, self.least_exponent, self.rounding, kept_bits)

    def _add_block(self, a: BitArray, b: BitArray, c: BitArray, trace: Trace | None) -> BitArray:
        # With k as the first axis, every reduction runs over long contiguous rows.
        left = _decode(a.with_codes(a.codes.transpose(2, 0, 1)[:, :, :, None]))
        right = _decode(b.with_codes(b.codes.transpose(1, 0, 2)[:, :, None, :]))
        addend = _decode(c)
        group = max(1, _TERMS_IN_CACHE // max(1, c.codes.size))
        groups = [slice(k, k + group) for k in range(0, self.block, group)]

        exponent = np.maximum(addend.exponent, self.least_exponent)
        for ks in groups:
            np.maximum(exponent, (left.exponent[ks] + right.exponent[ks]).max(axis=0), out=exponent)

        to_units = power_of_two(self.fraction_bits - exponent)
        total = cut_addend = np.trunc(addend.finite * to_units)
        for ks in groups:
            cut = left.finite[ks] * right.finite[ks]
            cut *= to_units
            total = total + np.trunc(cut, out=cut).sum(axis=0)

        magnitude, scale = np.abs(total).astype(np.int64), exponent - self.fraction_bits
        codes = compose(total < 0, magnitude, scale, self.rounded_format, self.rounding, always_overflow=True)
        codes[codes == self.result_format.sign_bit] = 0
        if any(operand.finite is not operand.value for operand in (left, right, addend)):
            with np.errstate(invalid="ignore"):  # no finite sum overflows float64
                hint = sum((x * y for x, y in zip(left.value, right.value, strict=True)), addend.value)
            codes = with_specials(codes, hint, self.result_format)
        result = BitArray(codes, self.result_format)

        if trace is not None:  # one output, so the single group `cut` holds every product
            terms = [whole_term(None, c), *(trace.product(a, b, k) for k in range(self.block))]
            units = [cut_addend.item(), *cut.ravel()]
            exponents = [addend.exponent.item(), *(left.exponent + right.exponent).ravel()]
            quantum = Fraction(2) ** scale.item()
            for i, term in enumerate(terms):
                if isinstance(term.value, Fraction) and term.value:
                    terms[i] = replace(term, kept=int(units[i]) * quantum, exponent=int(exponents[i]))
            kept = f" with {self.output_bits} fraction bits" if self.output_bits else ""
            action = f"round {_ROUNDINGS[self.rounding]} to {self.output}{kept}"
            trace.steps.append(Step(action, tuple(terms), result[0, 0, 0], exponent.item(), self.fraction_bits))
        return result


class _Decoded(NamedTuple):
    value: Array
    finite: Array  # `value` itself if all are finite, else a copy with zeros for the others
    exponent: Array


def _decode(bits: BitArray) -> _Decoded:
    value = np.ascontiguousarray(to_float64(bits))
    is_finite = np.isfinite(value)
    finite = value if is_finite.all() else np.where(is_finite, value, 0.0)
    if isinstance(bits.format, ScaledFormat):
        exponent = exponents_of(bits).astype(np.int16)
    else:
        exponent = ((finite.view(np.int64) >> 52) & 0x7FF).astype(np.int16) - 1023
        exponent = np.maximum(exponent, float_format_of(bits.format).emin)
    exponent[finite == 0] = _ZERO_EXPONENT
    return _Decoded(value, finite, exponent)
