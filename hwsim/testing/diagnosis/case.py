"""A wrong product, with all that is known about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hwsim.gemm import matmul
from hwsim.numerics.arrays import Array, BitArray, as_bits
from hwsim.numerics.conversion import convert
from hwsim.numerics.floats import to_float64
from hwsim.numerics.formats import F32, TF32, FloatFormat, Format
from hwsim.testing.diagnosis.hypotheses import Misreading, blocks_of
from hwsim.testing.diagnosis.units import Units

BLOCK = 8
"""Every unit's tiles are made of blocks of 8 x 8 outputs, so a mistake in one warp or tile spoils whole ones."""

_SAMPLES = 8
_FP8_SUM_BITS, _LEAST_SUM_BITS = 12, 20


@dataclass(frozen=True)
class Case:
    """All arrays hold codes. `b` is stored as [n, k], so that both operands are read alike."""

    a: Array
    b: Array
    c: Array
    actual: Array
    formats: tuple[Format, Format, Format]
    """Of A, B and the accumulator."""
    output: Format
    options: dict[str, Any]
    """Further keywords for `matmul`."""
    k_step: int
    """One instruction's K."""
    units: Units
    tile: tuple[int, ...] | None = None
    previous: Array | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """(m, n, k)."""
        return len(self.a), len(self.b), self.a.shape[1]

    @cached_property
    def accumulated(self) -> Array:
        return self.accumulate(self.a, self.b.T, self.c)

    @cached_property
    def expected(self) -> Array:
        return self.stored(self.accumulated)

    @cached_property
    def wrong(self) -> Array:
        return np.asarray(self.actual != self.expected)

    @cached_property
    def samples(self) -> tuple[Array, Array]:
        """The rows and columns of a few wrong outputs, on which hypotheses are tried first. Numbers are preferred."""
        numbers = self.wrong & np.isfinite(self.output_values(self.actual))
        places = np.flatnonzero(numbers if numbers.any() else self.wrong)
        chosen = np.random.default_rng(0).choice(places, min(_SAMPLES, len(places)), replace=False)
        return np.divmod(chosen, len(self.b))

    @cached_property
    def spoiled(self) -> Array:
        """Which outputs share a `BLOCK` with a wrong one."""
        m, n = self.wrong.shape
        blocks = blocks_of(np.pad(self.wrong, ((0, -m % BLOCK), (0, -n % BLOCK))), BLOCK, BLOCK).any(axis=(2, 3))
        return np.asarray(blocks).repeat(BLOCK, axis=0).repeat(BLOCK, axis=1)[:m, :n]

    @cached_property
    def excess(self) -> Array:
        """By how much each output is too large."""
        return np.asarray(self.output_values(self.actual) - self.output_values(self.expected))

    @cached_property
    def slack(self) -> Array:
        """How far any reasonable rounding could move each output."""
        inputs, _, accumulator = self.formats
        if not (isinstance(accumulator, FloatFormat) and isinstance(self.output, FloatFormat)):
            return np.zeros(self.c.shape)
        sum_bits = min(accumulator.fraction_bits, _FP8_SUM_BITS if inputs.bits <= 8 else _LEAST_SUM_BITS)
        term_bits = min(sum_bits, TF32.fraction_bits) if inputs is TF32 else sum_bits
        terms = np.abs(self.values(self.a, 0)) @ np.abs(self.values(self.b, 1)).T + np.abs(self.values(self.c, 2))
        # Each term may lose its low bits, each instruction may round the total, and so may the final conversion.
        total_error = self.shape[2] / self.k_step * 2.0**-sum_bits + 2.0 ** (1 - self.output.fraction_bits)
        return np.asarray(terms * 2.0 ** (2 - term_bits) + np.abs(self.output_values(self.expected)) * total_error)

    @cached_property
    def far(self) -> Array:
        """Which outputs are wrong by more than rounding."""
        return np.asarray(self.wrong & ~(np.abs(self.excess) <= self.slack))

    def values(self, codes: Array, operand: int) -> Array:
        """Of A, B or C as float64. tf32 counts with all of its bits."""
        if self.formats[operand] in (F32, TF32):
            return codes.view(np.float32).astype(np.float64)
        return to_float64(BitArray(codes, self.formats[operand]))

    def output_values(self, codes: Array) -> Array:
        return to_float64(BitArray(codes, self.output))

    def accumulate(self, a: Array, b: Array, c: Array, **changes: Any) -> Array:
        keywords = {"dtype": self.formats[:2], **self.options, **changes}
        return as_bits(matmul(a, b, c.view(self.formats[2].dtype), **keywords), "d").codes

    def stored(self, accumulated: Array) -> Array:
        """After the kernel's conversion to a narrower output, if it has one."""
        if self.output is self.formats[2]:
            return accumulated
        return as_bits(convert(BitArray(accumulated, self.formats[2]), self.output), "d").codes

    def multiply(self, a: Array, b: Array, c: Array, **changes: Any) -> Array:
        return self.stored(self.accumulate(a, b, c, **changes))

    def operands(self, hypothesis: Misreading, rows: Array, cols: Array) -> tuple[Array, Array]:
        """What the kernel multiplied for these rows and columns of the output, each as [index, k]."""
        left = hypothesis.a(rows) if hypothesis.a else self.a[rows]
        right = hypothesis.b(cols) if hypothesis.b else self.b[cols]
        return left, right


def extent(marked: Array) -> str:
    """The rows and columns between which the marked outputs lie."""
    rows, cols = (np.flatnonzero(marked.any(axis=axis)) for axis in (1, 0))
    return f"rows {rows[0]}-{rows[-1]}, columns {cols[0]}-{cols[-1]}"
