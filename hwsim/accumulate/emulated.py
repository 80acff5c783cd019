"""Instructions that a chip lacks, and ptxas builds from others. Read from ptxas 13.0's machine code."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hwsim.accumulate.block import BlockRule
from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Step, Trace, whole_term
from hwsim.numerics import ieee
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.floats import reformat
from hwsim.numerics.formats import F16, F32, FloatFormat, Format, float_format_of


def add_rounded(rule: Rule, partial: BitArray, total: BitArray, trace: Trace | None) -> BitArray:
    """An ordinary addition outside the tensor core, to nearest even in the format of `total`."""
    result = rule.add_outside(partial, total)
    if trace is not None:
        trace.record_sum(f"add outside the unit, to nearest even in {total.format}", (total, partial), result)
    return result


def convert_rounded(value: BitArray, format: FloatFormat, trace: Trace | None) -> BitArray:
    """An ordinary conversion, to nearest even, if `value` is not in `format` already."""
    if value.format == format:
        return value
    result = reformat(value, format)
    if trace is not None:
        trace.record_sum(f"convert to {format}, to nearest even", (value,), result)
    return result


@dataclass(frozen=True)
class Fp8ThroughF16(Rule):
    """fp8 `mma.sync` on sm_90 and sm_100: two f16 instructions from zero, then an ordinary add of `c`.

    The first takes the low half of each register, k = 0, 1, 4, 5, ...; the second takes the rest.
    """

    half: BlockRule

    @property
    def k(self) -> int:
        return 2 * self.half.k

    @property
    def result_format(self) -> Format:
        return self.half.result_format

    def check_inputs(self, a: Format, b: Format) -> None:
        self.half.check_inputs(a, b)

    def is_fast(self, engine: Engine) -> bool:
        return engine == "numba"

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        a, b = reformat(a, F16), reformat(b, F16)
        zeros = BitArray.zeros(c.shape, c.format)
        order = sorted(range(self.k), key=lambda k: k % 4 >= 2)
        for start in range(0, a.shape[-1], self.k):
            ks = [start + k for k in order]
            partial = self.half.apply(a[:, :, ks], b[:, ks], zeros, engine, trace and trace.over(ks))
            c = add_rounded(self, partial, c, trace)
        return c


@dataclass(frozen=True)
class ThroughF32(Rule):
    """`wmma.mma` with one of C and D in f16: the f32 instruction, with conversions around it."""

    inner: BlockRule
    depth: int
    output: str

    @property
    def k(self) -> int:
        return self.depth

    @property
    def result_format(self) -> FloatFormat:
        return float_format_of(self.output)

    def check_inputs(self, a: Format, b: Format) -> None:
        self.inner.check_inputs(a, b)

    def is_fast(self, engine: Engine) -> bool:
        return engine == "numba"

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        for start in range(0, a.shape[-1], self.k):
            ks = list(range(start, start + self.k))
            c = convert_rounded(c, F32, trace)
            c = self.inner.apply(a[:, :, ks], b[:, ks], c, engine, trace and trace.over(ks))
            c = convert_rounded(c, self.result_format, trace)
        return c


@dataclass(frozen=True)
class ScalarM8n8k4(Rule):
    """f16 `mma.m8n8k4` from sm_80 on, which runs on ordinary f32 instructions and no tensor core.

    With f32 output it is c + fma(p3, fma(p2, fma(p1, fma(p0, +0)))), for products p0 to p3. With f16
    output it is (c + fma(p1, p0)) + fma(p3, p2), which is then rounded to f16.
    """

    output: str

    @property
    def k(self) -> int:
        return 4

    @property
    def result_format(self) -> FloatFormat:
        return float_format_of(self.output)

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        # A chain that opens with a plain multiply is one that starts from -0.
        chain, zero = (4, 0) if self.result_format is F32 else (2, F32.sign_bit)
        for start in range(0, a.shape[-1], chain):
            partial = BitArray(np.full(c.shape, zero, np.uint32), F32)
            for k in range(start, start + chain):
                before, partial = partial, ieee.fma(a[:, :, k, None], b[:, None, k], partial)
                if trace is not None:
                    terms = whole_term(None, before), trace.product(a, b, k)
                    trace.steps.append(Step("round to nearest even to f32", terms, partial[0, 0, 0]))
            c = add_rounded(self, partial, convert_rounded(c, F32, trace), trace)
            if (start + chain) % self.k == 0:
                c = convert_rounded(c, self.result_format, trace)
        return c
