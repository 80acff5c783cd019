"""Integer and single-bit products, which are exact until they reach the 32-bit accumulator."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from fractions import Fraction

import numpy as np

from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Step, Trace, whole_term
from hwsim.errors import InvalidInput, check_int
from hwsim.evidence import assume
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.floats import to_float64, to_integers
from hwsim.numerics.formats import B1, S32, Format, IntFormat


@dataclass(frozen=True)
class IntegerRule(Rule):
    """Sums wrap modulo 2^32, or with `satfinite` are clamped after every `depth` products.

    For b1 the product is AND, or XOR if `xor` is set. Both engines use this code: every partial sum is
    an integer far below 2^53, so float64 matrix products are exact in whatever order BLAS takes them.
    """

    depth: int
    _: KW_ONLY
    satfinite: bool = False
    xor: bool = False
    measured: bool = field(default=False, repr=False)
    """Whether hardware has shown where it clamps."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", check_int("depth", self.depth, 1, 1 << 16))

    @property
    def k(self) -> int:
        return self.depth

    @property
    def result_format(self) -> Format:
        return S32

    def check_inputs(self, a: Format, b: Format) -> None:
        for format in (a, b):
            if not isinstance(format, IntFormat) or format.bits > 8 or (self.xor and format is not B1):
                raise InvalidInput(f"{self} cannot multiply {format}. Use s8, u8, s4, u4 or, with xor, only b1.")

    def is_fast(self, engine: Engine) -> bool:
        return True

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        left, right, total = to_float64(a), to_float64(b), to_integers(c)
        reach = left.shape[-1] * np.abs(left).max(initial=0) * np.abs(right).max(initial=0)
        may_clamp = self.satfinite and np.abs(total).max(initial=0) + reach > S32.max
        stride = self.depth if may_clamp or trace is not None else max(1, left.shape[-1])

        for start in range(0, left.shape[-1], stride):
            ks = slice(start, start + stride)
            x, y = left[:, :, ks], right[:, ks]
            products = (x @ (1 - y) + (1 - x) @ y if self.xor else x @ y).astype(np.int64)
            if may_clamp and not self.measured:
                _warn_if_order_matters(total, products, (np.abs(x) @ np.abs(y)).astype(np.int64))
            total = np.clip(total + products, S32.min, S32.max) if may_clamp else total + products
            before, c = c, BitArray(total.astype(np.uint32), S32)
            if trace is not None:
                trace.steps.append(self._step(a, b, before, c, trace, range(a.shape[-1])[ks]))
        return c

    def _step(self, a: BitArray, b: BitArray, c: BitArray, d: BitArray, trace: Trace, ks: range) -> Step:
        terms = [trace.product(a, b, k) for k in ks]
        if self.xor:
            bits = [Fraction(int(term.factors[0].codes ^ term.factors[1].codes)) for term in terms]
            terms = [replace(term, value=bit, kept=bit) for term, bit in zip(terms, bits, strict=True)]
        return Step("clamp to s32" if self.satfinite else "wrap to s32", (whole_term(None, c), *terms), d[0, 0, 0])


def _warn_if_order_matters(c: Array, products: Array, sizes: Array) -> None:
    """Nobody has measured whether hardware also clamps part-way through an instruction."""
    gains, losses = (sizes + products) // 2, (sizes - products) // 2
    if (((c + gains > S32.max) | (c - losses < S32.min)) & (gains > 0) & (losses > 0)).any():
        assume(
            "arithmetic/satfinite",
            "A .satfinite sum with terms of both signs passes the s32 limit. "
            "The result assumes one clamp, at the end of each instruction.",
        )
