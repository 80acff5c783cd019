"""What every dot-product rule provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal

from hwsim.accumulate.steps import Trace
from hwsim.numerics import ieee
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.formats import Format

Engine = Literal["numpy", "numba"]


class Rule(ABC):
    """How a unit adds products to an accumulator.

    To model other hardware, give `BlockRule` new parameters, or subclass this, and pass the result to
    `hwsim.matmul(..., rule=)`.
    """

    @property
    @abstractmethod
    def k(self) -> int:
        """The products that one application takes."""

    @property
    @abstractmethod
    def result_format(self) -> Format:
        """The format of the accumulator that comes out."""

    @abstractmethod
    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        """Apply the rule along K, which is a multiple of `k`. Leave the operands unchanged.

        The shapes are (batch, m, K), (batch, K, n) and (batch, m, n). A `trace` comes only with
        batch = m = n = 1. Several threads may call this at once.
        """

    def check_inputs(self, a: Format, b: Format) -> None:  # noqa: B027 - by default, any will do
        """Raise `InvalidInput` unless the rule can multiply these formats."""

    def add_outside(self, partial: BitArray, total: BitArray) -> BitArray:
        """The ordinary float addition of the chip around the unit, which promotion and split K use."""
        return ieee.add(partial, total)

    def is_fast(self, engine: Engine) -> bool:
        """Whether this engine runs the rule in compiled code, rather than in many NumPy passes."""
        return False

    def is_easy(self, a: BitArray, b: BitArray, c: BitArray) -> bool:
        """Whether NumPy has a short way for these operands, although it is not fast on all."""
        return False
