"""The three forms of a hypothesis about a wrong product, and helpers to state them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array


class Cause(NamedTuple):
    """`code` is stable. A `harmless` cause is a legitimate way to compute the product."""

    code: str
    description: str
    harmless: bool = False

    def __str__(self) -> str:
        return f"[{self.code}] {self.description}"

    def with_remark(self, sentence: str) -> Cause:
        return self._replace(description=f"{self.description} {sentence}")


Reader = Callable[[Array], Array]
"""From indices of M, or of N, to the codes that the kernel multiplied for them, as [index, k]."""


class Misreading(NamedTuple):
    """The kernel multiplied other operands. None is an operand that it read rightly."""

    cause: Cause
    a: Reader | None = None
    b: Reader | None = None


class Variant(NamedTuple):
    """The kernel computed in another way. `run` takes A, B and C with any batch axes, and gives codes."""

    cause: Cause
    run: Callable[[Array, Array, Array], Array]


class Prediction(NamedTuple):
    """The kernel's whole output.

    A match usually proves as much as its values are varied. Where a family fills in a constant, that says
    nothing, so the family states itself whether a match is `convincing`.
    """

    cause: Cause
    output: Array
    convincing: bool | None = None


Hypothesis = Misreading | Variant | Prediction


def either_or_both(code: str, description: str, a: Reader | None, b: Reader | None) -> list[Misreading]:
    """One mistake, made for both operands or for one. `description` has {} for their names."""
    choices = (("A and B", a, b, a and b), ("A", a, None, a), ("B", None, b, b))
    return [Misreading(Cause(code, description.format(names)), x, y) for names, x, y, possible in choices if possible]


def misreading_of(name: str, cause: Cause, reader: Reader) -> Misreading:
    """A mistake in the operand "A" or "B" alone."""
    return Misreading(cause, a=reader) if name == "A" else Misreading(cause, b=reader)


def rows_of(matrix: Array) -> Reader:
    return lambda indices: np.asarray(matrix[indices])


def shuffled_tiles(matrix: Array, sources: Array) -> Reader:
    """In every tile of `matrix`, element (i, j) is replaced by the one whose flat index is `sources[i, j]`."""
    (height, width), ks = sources.shape, np.arange(matrix.shape[1])

    def read(indices: Array) -> Array:
        rows = indices[:, None]
        row, k = np.divmod(sources[rows % height, ks % width], width)
        return take_or_zero(matrix, rows // height * height + row, ks // width * width + k)

    return read


def take_or_zero(matrix: Array, rows: Array, cols: Array) -> Array:
    """`matrix[rows, cols]`, with zeros outside it, as a masked load gives."""
    height, width = matrix.shape
    inside = (rows >= 0) & (rows < height) & (cols >= 0) & (cols < width)
    return np.asarray(matrix[rows * inside, cols * inside] * inside)


def blocks_of(matrix: Array, height: int, width: int) -> Array:
    """A view, as [block row, block column, row, column]."""
    return matrix.reshape(len(matrix) // height, height, -1, width).swapaxes(1, 2)


def from_blocks(blocks: Array) -> Array:
    return blocks.swapaxes(1, 2).reshape(blocks.shape[0] * blocks.shape[2], -1)
