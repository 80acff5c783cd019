"""A program while it is being drawn."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hwsim.fuzz.dialect import Dialect, Feature
from hwsim.fuzz.dice import Dice
from hwsim.fuzz.language import Assign, Buffer, Shape, Statement, Tile, Variable
from hwsim.numerics.formats import Format

Bound = int | None
"""Elements are whole numbers of at most this magnitude. With None, they may be anything."""

_SEEDS = 1000


class Bounded(NamedTuple):
    tile: Tile
    bound: Bound


class Index(NamedTuple):
    """A tile of s32 whose elements are from `low` to `high`."""

    tile: Tile
    low: int
    high: int


class Draft:
    """`variables` are those that are in scope. `counters` are the program's id and those of the loops around."""

    def __init__(self, dice: Dice, dialect: Dialect, warps: int, fuses: bool) -> None:
        self.dice = dice
        self.dialect = dialect
        self.warps = warps
        self.fuses = fuses
        self.statements: list[Statement] = []
        self.variables: list[Bounded] = []
        self.counters: list[Index] = []
        self.cursors: list[Index] = []
        """Numbers that a loop carries and advances."""
        self._names: Counter[str] = Counter()

    def has(self, feature: Feature) -> bool:
        return self.dialect.has(feature)

    def name(self, stem: str) -> str:
        self._names[stem] += 1
        return f"{stem}{self._names[stem] - 1}"

    def buffer(self, stem: str, dtype: Format, shape: Shape, span: tuple[int, int] | None) -> Buffer:
        return Buffer(self.name(stem), dtype, shape, span, self.dice.below(_SEEDS))

    def declare(self, value: Tile) -> Variable:
        variant = self.dice.variant() if self.has(Feature.LAYOUTS) else 0
        variable = Variable(self.name("v"), value.dtype, value.shape, variant)
        self.statements.append(Assign(variable, value))
        return variable

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Gives the statements that are drawn inside. What they bring into scope ends with them."""
        outer = self.statements, self.variables, self.counters, self.cursors
        self.statements = []
        self.variables, self.counters, self.cursors = [*self.variables], [*self.counters], [*self.cursors]
        yield self.statements
        self.statements, self.variables, self.counters, self.cursors = outer

    @property
    def runs(self) -> int:
        """How often the present statement runs at most, in the whole grid."""
        return math.prod(counter.high + 1 for counter in self.counters)

    def fits(self, shape: Shape, per_thread: int = 32) -> bool:
        """A compiler's time grows faster than the elements that each thread holds."""
        return self.dialect.takes(shape) and math.prod(shape) <= per_thread * 32 * max(self.warps, 2)

    def shape(self, per_thread: int = 32) -> Shape:
        rank = self.dice.pick([each for each in (1, 2, 2, 2, 2, 2, 3) if each in self.dialect.extents])
        choices = self.dialect.extents[rank]
        extents = [self.dice.pick(axis) for axis in choices]
        while not self.fits(tuple(extents), per_thread):
            halvable = [axis for axis in range(rank) if extents[axis] // 2 in choices[axis]]
            if not halvable:
                break
            extents[self.dice.pick(halvable)] //= 2
        return tuple(extents)
