"""How the three generations of AMD's Instinct chips add products, always into f32, and the fused chain for f32 and f64.

The models are those of Xie et al. (MMA-Sim). CDNA3's NaNs follow the MI300X results that AMD publishes with rocjitsu.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hwsim.accumulate import stepped
from hwsim.accumulate.grids import cut, down, nearest, overflowing, scale_of
from hwsim.accumulate.rule import Engine
from hwsim.accumulate.stepped import AmdRule, Kernel, Notes, Products, SteppedRule
from hwsim.accumulate.steps import Step, Trace, whole_term
from hwsim.errors import InvalidInput
from hwsim.numerics import floats, ieee
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import F32, FloatFormat, Format, float_format_of

LEAST_NORMAL = 2.0**F32.emin
F16_SPLIT = 2.0**-8
"""A product of f16s is a multiple of 2^-48 below 2^32. Its parts above and below this unit sum exactly in float64."""

_TO_NEAREST = "round to nearest even to f32"


@dataclass(frozen=True)
class ExactRule(SteppedRule):
    """CDNA1: `length` products (four of f16, or two of bf16) and `c` are added exactly, and rounded once.

    Subnormals are kept, infinities follow IEEE 754, and an exact zero is +0.
    """

    length: int

    @property
    def k(self) -> int:
        return self.length

    def kernel(self) -> Kernel:
        return Kernel(stepped.EXACT, self.length)

    def check_inputs(self, a: Format, b: Format) -> None:
        super().check_inputs(a, b)
        if self.length > 2 and max(float_format_of(format).exponent_bits for format in (a, b)) > 5:
            raise InvalidInput(f"{self} cannot multiply {a} by {b}. Use f16, or the rule of the bf16 instruction.")

    def step(self, products: Products, c: Array, notes: Notes | None) -> Array:
        first, second = products.values[:2]
        if self.length > 2:
            high = cut(products.values, np.array(F16_SPLIT))
            first, second = high.sum(axis=0), (products.values - high).sum(axis=0)
        rough = products.values.sum(axis=0) + c
        result = nearest(np.where(np.isfinite(rough), ieee.sum_to_odd(first, second, c) + 0.0, rough), F32)
        if notes:
            notes.record(_TO_NEAREST, [notes.addend(c), *notes.terms(range(self.k), products.values)], result, F32)
        return result


@dataclass(frozen=True)
class FlushingTreeRule(SteppedRule):
    """CDNA2: an instruction of `depth` products adds them in trees of `width`, with f32 operations that flush.

    1. A subnormal or zero operand becomes +0, and so does such a `c` as the instruction starts.
    2. Each product and each sum is rounded to f32. If it is subnormal, it becomes a zero of the same sign.
    3. A tree of four is c + ((p0 + p1) + (p2 + p3)), and one of two is c + (p0 + p1).
    """

    depth: int
    width: int

    @property
    def k(self) -> int:
        return self.depth

    def kernel(self) -> Kernel:
        return Kernel(stepped.TREE, self.depth, self.depth // self.width)

    def read(self, operand: BitArray) -> BitArray:
        format = float_format_of(operand.format)
        return operand.with_codes(
            operand.codes * (floats.magnitude_of(operand.codes, format) >= format.least_normal_code)
        )

    def step(self, products: Products, c: Array, notes: Notes | None) -> Array:
        rounded = nearest(products.values, F32, subnormals=False)
        pairs = nearest(rounded[0::2] + rounded[1::2], F32, subnormals=False)
        trees = pairs if self.width == 2 else nearest(pairs[0::2] + pairs[1::2], F32, subnormals=False)
        kept = np.where(np.abs(c) < LEAST_NORMAL, 0.0, c)
        action = f"{_TO_NEAREST}, and flush subnormals"
        for index, tree in enumerate(trees):
            result = nearest(kept + tree, F32, subnormals=False)
            if notes:
                ours = range(index * self.width // 2, (index + 1) * self.width // 2)
                for pair in ours:
                    ks = [2 * pair, 2 * pair + 1]
                    notes.record(action, notes.terms(ks, rounded[ks]), pairs[pair], F32)
                if self.width > 2:
                    notes.record(action, [notes.addend(pairs[pair]) for pair in ours], tree, F32)
                notes.record(action, [notes.addend(c, kept), notes.addend(tree)], result, F32)
            c = kept = result
        return c


@dataclass(frozen=True)
class TwoStageRule(SteppedRule):
    """CDNA3: `length` products are summed by themselves, and only then meet `c`.

    A product of 2^128 or more is an infinity, and every NaN is 0xFFC00000. Subnormals are kept, and an exact zero is
    +0. Steps 2 to 4 round *down*, so negating A and C need not negate the result.

    1. The products form `groups` interleaved groups: one, or for fp8 the even and the odd k. Each group cuts its own
       toward zero, 24 bits below its largest exponent, and sums them.
    2. S is the sum of the groups, each rounded down 24 bits below the largest exponent of all the products.
    3. With E the larger of that exponent and c's, S is rounded down at 2^(E - 32) and `c` at 2^(E - 24). With two
       groups, a `c` whose exponent is below E - 25 counts as zero.
    4. Their sum is rounded down to 32 bits, and then to nearest even in f32.
    """

    length: int
    groups: int = 1

    @property
    def k(self) -> int:
        return self.length

    def kernel(self) -> Kernel:
        return Kernel(stepped.TWO_STAGE, self.length, self.groups)

    def finish(self, result: BitArray) -> BitArray:
        return stepped.with_default_nans(result)

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        if engine == "numba" and trace is None:
            from hwsim.accumulate.compiled.plain_kernel import start_two_stages

            c, done = start_two_stages(a, b, c, self.length, self.groups)
            if done == a.shape[-1]:
                return c
            a, b = a[:, :, done:], b[:, done:]
        return super().apply(a, b, c, engine, trace)

    def step(self, products: Products, c: Array, notes: Notes | None) -> Array:
        top, sums = products.top(), []
        for first in range(self.groups):
            ks = slice(first, None, self.groups)
            group_top = products.top(ks)
            kept = cut(overflowing(products.values[ks], 2.0**128), group_top * 2.0**-24)
            sums.append(kept.sum(axis=0))
            if notes and products.values.any():
                terms = notes.terms(range(self.k)[ks], kept)
                notes.record("keep the sum exactly", terms, sums[-1], aligned=(group_top, 24))

        c_scale = scale_of(c, LEAST_NORMAL)
        scale = np.maximum(top, c_scale)
        product_sum = sum((down(part, top * 2.0**-24) for part in sums), np.zeros(c.shape))
        kept_sum, kept_c = down(product_sum, scale * 2.0**-32), down(c, scale * 2.0**-24)
        if self.groups > 1:
            kept_c = np.where(c_scale < scale * 2.0**-25, 0.0, kept_c)
        total = kept_sum + kept_c
        result = nearest(down(total, scale_of(total, LEAST_NORMAL) * 2.0**-31), F32)
        if notes:
            if self.groups > 1 and products.values.any():
                terms = [notes.addend(part, down(part, top * 2.0**-24)) for part in sums]
                notes.record("even + odd, each rounded down", terms, product_sum, aligned=(top, 24))
            if np.isfinite(c) and kept_c != c:
                notes.record(
                    "round c down" if kept_c else "drop c", [notes.addend(c, kept_c)], kept_c, aligned=(scale, 24)
                )
            terms = [notes.addend(kept_c), notes.addend(product_sum, kept_sum)]
            notes.record(f"round down to 32 bits, and {_TO_NEAREST}", terms, result, F32, (scale, 32))
        return result


@dataclass(frozen=True)
class FusedChainRule(AmdRule):
    """f32 and f64 on every CDNA: `c = fma(a[k], b[k], c)` for increasing k, with subnormals kept."""

    output: str

    @property
    def k(self) -> int:
        return 1

    @property
    def result_format(self) -> FloatFormat:
        return float_format_of(self.output)

    def check_inputs(self, a: Format, b: Format) -> None:
        if {a, b} != {self.result_format}:
            raise InvalidInput(f"{self} cannot multiply {a} by {b}. Pass {self.result_format.dtype_name} operands.")

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        if engine == "numba" and trace is None and ieee.host_is_ieee():
            from hwsim.accumulate.compiled.fma_kernel import run_chain

            values = run_chain(a.to_numpy(), b.to_numpy(), c.to_numpy())
            return stepped.with_assumed_nans(c.with_codes(values.view(c.format.code_dtype)))
        for k in range(a.shape[-1]):
            before, c = c, ieee.fma(a[:, :, k, None], b[:, None, k], c)
            if trace is not None:
                terms = whole_term(None, before), trace.product(a, b, k)
                shown = stepped.with_default_nans(c)[0, 0, 0]
                trace.steps.append(Step(f"round to nearest even to {self.output}", terms, shown))
        return stepped.with_assumed_nans(c)
