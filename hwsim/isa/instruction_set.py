"""What a vendor says about its matrix instructions, so that the rest of hwsim need not know the vendor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

from hwsim.isa.arithmetic import Datapath
from hwsim.layout import Layout, Place
from hwsim.numerics.arrays import BitArray


class Form(Protocol):
    """One multiply, as its vendor's assembly describes it. `str()` spells it so that `parse` gives it back."""

    @property
    def unit(self) -> str: ...
    @property
    def m(self) -> int: ...
    @property
    def n(self) -> int: ...
    @property
    def k(self) -> int: ...
    @property
    def shape(self) -> str: ...
    @property
    def operand_types(self) -> tuple[str, str, str, str]:
        """The types of A, B, C and D."""

    @property
    def sparse(self) -> object:
        """True if A is stored with half of its elements left out."""

    @property
    def satfinite(self) -> object:
        """True if an integer sum is clamped."""


F = TypeVar("F", bound=Form)


class Behaviours(NamedTuple):
    """The names of an instruction's rows in the evidence table, apart from that of its arithmetic."""

    layouts: str
    addressing: str


class InstructionSet(ABC, Generic[F]):
    """The multiplies of one chip. `vendors.instruction_set` gives it."""

    units: ClassVar[tuple[str, ...]]
    """In order of preference."""

    @abstractmethod
    def recognises(self, line: str) -> bool:
        """Whether the line starts like one of this vendor's multiplies, legal or not."""

    @abstractmethod
    def parse(self, line: str) -> F:
        """The multiply in a line of assembly. One that the chip lacks raises `IllegalInstruction`."""

    @abstractmethod
    def forms(self, unit: str | None) -> Iterable[F]:
        """Every legal multiply of one unit, or of all."""

    @abstractmethod
    def gemm_forms(self, unit: str) -> Iterable[F]:
        """The dense forms that `matmul` chooses from. Of those with the same types and K, the first counts."""

    @abstractmethod
    def datapath(self, form: F) -> Datapath:
        """The arithmetic."""

    def rival_forms(self, forms: Sequence[F]) -> Iterable[F]:
        """Of `gemm_forms` with the same types, those that kernels also use, though `matmul` would not choose them."""
        return ()

    def gemm_datapath(self, form: F) -> Datapath:
        """The arithmetic of a GEMM that is built from this form in the usual way."""
        return self.datapath(form)

    @abstractmethod
    def layout(self, form: F, operand: str) -> Layout:
        """The layout of one of `operands.OPERANDS`."""

    @abstractmethod
    def behaviours(self, form: F) -> Behaviours: ...

    @abstractmethod
    def source(self, form: F, operand: str, copies: tuple[Place, ...], output: Place) -> Place:
        """Where `output` reads an element of "a" or "b" from, given every place that the layout has for it."""

    def as_read(self, form: F, a: BitArray, b: BitArray, c: BitArray) -> tuple[BitArray, BitArray, BitArray]:
        """The tiles as they reach the multipliers, after any modifier that moves or negates their elements."""
        return a, b, c
