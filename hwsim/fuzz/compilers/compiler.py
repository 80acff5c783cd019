"""`Compiler`: all that a campaign needs to know of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from hwsim.fuzz.dialect import Dialect
from hwsim.fuzz.language import Program
from hwsim.fuzz.verdicts import Outcome
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.ptx import Launch


class Compiled(NamedTuple):
    """`launch(ptx, **options)` is as `Kernel.launch`, and works in place on the arrays that it was compiled for."""

    ptx: str
    launch: Callable[..., Launch]


class Device(NamedTuple):
    name: str
    arch: str


class Compiler(ABC):
    """How programs are printed for one compiler, and compiled by it.

    It is pickled, and all but `dialect` is called in a process that may crash. So import the compiler only in those.
    """

    name: str
    extra: str
    """The one of hwsim's that installs it."""

    @abstractmethod
    def dialect(self, chip: Chip) -> Dialect:
        """It raises `InvalidInput` if the compiler has no such target."""

    @abstractmethod
    def versions(self) -> dict[str, str]:
        """By package, the compiler's own first. It raises `ImportError` if one is missing."""

    @abstractmethod
    def device(self) -> Device | None:
        """The GPU that a script's `launch` would use, if there is one."""

    @abstractmethod
    def source(self, program: Program, chip: Chip) -> str:
        """A Python module. Its `launch` takes NumPy's arrays by name, runs on a GPU, and gives the outputs by name."""

    @abstractmethod
    def compile(self, module: ModuleType, program: Program, arrays: dict[str, Array], chip: Chip) -> Compiled:
        """As far as machine code, so that ptxas has its say. `module` is the `source`, imported."""

    @abstractmethod
    def blame(self, error: Exception, printed: str) -> Outcome:
        """What it means that `compile` has raised this, after the compiler had `printed` that."""
