"""`Dice`: the one source of chance, for programs and for their variants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

_VARIANTS = 1000


class Dice:
    """Every draw is a number `below` a limit. 0 gives the plainest outcome, so Hypothesis can shrink the numbers."""

    def __init__(self, below: Callable[[int], int]) -> None:
        self.below = below

    @classmethod
    def seeded(cls, seed: str) -> Dice:
        random = Random(seed)
        return cls(lambda limit: int(random.random() * limit))  # only `random` is the same in every Python

    @classmethod
    def of_variant(cls, variant: int, purpose: str) -> Dice:
        """For a printer's choices."""
        return cls.seeded(f"{purpose} {variant}") if variant else PLAIN

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def chance(self, percent: int) -> bool:
        return self.below(100) >= 100 - percent

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def shuffled(self, options: Sequence[T]) -> list[T]:
        left = list(options)
        return [left.pop(self.below(len(left))) for _ in options]

    def variant(self) -> int:
        return self.below(_VARIANTS)


PLAIN = Dice(lambda limit: 0)
