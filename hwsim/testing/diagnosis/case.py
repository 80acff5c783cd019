"""A wrong product, and the form of a hypothesis about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hwsim.gemm import matmul
from hwsim.numerics.arrays import Array, BitArray, as_bits
from hwsim.numerics.conversion import convert
from hwsim.numerics.floats import to_float64
from hwsim.numerics.formats import F32, TF32, FloatFormat, Format


class Cause(NamedTuple):
    """`code` is stable. A `harmless` cause is a legitimate way to compute the product."""

    code: str
    description: str
    harmless: bool = False

    def __str__(self) -> str:
        return f"[{self.code}] {self.description}"


Reader = Callable[[Array], Array]
"""From indices of M, or of N, to the codes that the kernel multiplied for them, as [index, k]."""


class Misreading(NamedTuple):
    """The kernel multiplied other operands. None is an operand that it read rightly."""

    cause: Cause
    a: Reader | None = None
    b: Reader | None = None


class Variant(NamedTuple):
    """The kernel added in another way. `run` takes A, B and C with any batch axes, and gives codes."""

    cause: Cause
    run: Callable[[Array, Array, Array], Array]


class Prediction(NamedTuple):
    cause: Cause
    output: Array


@dataclass(frozen=True)
class Case:
    """All are codes. `b` is stored as [n, k], so that both operands are read alike. `k_step` is one instruction's K."""

    a: Array
    b: Array
    c: Array
    actual: Array
    formats: tuple[Format, Format, Format]
    output: Format
    options: dict[str, Any]
    k_step: int

    @cached_property
    def accumulated(self) -> Array:
        return self.accumulate(self.a, self.b.T, self.c)

    @cached_property
    def expected(self) -> Array:
        return self.stored(self.accumulated)

    @cached_property
    def excess(self) -> Array:
        """By how much each output is too large."""
        actual, expected = (to_float64(BitArray(x, self.output)) for x in (self.actual, self.expected))
        return np.asarray(actual - expected)

    @cached_property
    def slack(self) -> Array:
        """How far any reasonable rounding could move each output."""
        bits = min(getattr(format, "fraction_bits", 64) for format in (self.formats[2], self.output))
        bits = min(bits, {"tf32": 10, "e4m3": 12, "e5m2": 12}.get(self.formats[0].name, 20))
        sizes = np.abs(self.values(self.a, 0)) @ np.abs(self.values(self.b, 1)).T + np.abs(self.values(self.c, 2))
        return np.asarray(sizes * 2.0 ** (2 - bits) * isinstance(self.output, FloatFormat))

    def values(self, codes: Array, operand: int) -> Array:
        """Of A, B or C as float64. tf32 counts with all of its bits."""
        return to_float64(BitArray(codes, F32 if self.formats[operand] is TF32 else self.formats[operand]))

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
        return hypothesis.a(rows) if hypothesis.a else self.a[rows], hypothesis.b(cols) if hypothesis.b else self.b[
            cols
        ]


def either_or_both(code: str, description: str, a: Reader | None, b: Reader | None) -> list[Misreading]:
    """One mistake, made for both operands or for one. `description` has {} for their names."""
    choices = (("A and B", a, b, a and b), ("A", a, None, a), ("B", None, b, b))
    return [Misreading(Cause(code, description.format(names)), x, y) for names, x, y, possible in choices if possible]


def rows_of(matrix: Array) -> Reader:
    return lambda indices: np.asarray(matrix[indices])


def blocks_of(matrix: Array, height: int, width: int) -> Array:
    """A view, as [block row, block column, row, column]."""
    return matrix.reshape(len(matrix) // height, height, -1, width).swapaxes(1, 2)


def from_blocks(blocks: Array) -> Array:
    return blocks.swapaxes(1, 2).reshape(blocks.shape[0] * blocks.shape[2], -1)
