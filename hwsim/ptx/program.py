"""A linked kernel: a flat list of steps, and the registers and variables that they name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.threads import Threads

if TYPE_CHECKING:
    from hwsim.ptx.cta import Cta
    from hwsim.ptx.scopes import Scope

Run = Callable[["Cta", Threads], "int | None"]
"""Executes a step. It gives the bits of the threads that do not go on to the next, if there are any."""
Spread = Callable[["Cta", Threads, list[Array]], "list[Array] | tuple[Array, ...]"]
"""From the undefined bits of each register in a step's `data`, those of each that it `writes`."""


class Register(NamedTuple):
    """Row `row` of the file of its width. Literals and special registers have rows too. 1 bit is a predicate."""

    slot: int
    bits: int
    row: int
    name: str


class Source(NamedTuple):
    """A register as an operand, which may negate or narrow it."""

    register: Register
    convert: Callable[[Array], Array] | None = None

    def read(self, cta: Cta, threads: Threads) -> Array:
        values: Array = cta.registers[self.register.slot][threads.index]
        return values if self.convert is None else self.convert(values)


@dataclass(eq=False)
class Variable:
    """`address` is within `space`. That of dynamic shared memory is known only once all else is placed."""

    name: str
    space: str
    size: int
    align: int
    address: int = 0
    initial: bytes = b""


@dataclass(eq=False)
class Position:
    """Where a label is among the steps, or the labels of a `.branchtargets`."""

    step: int = -1
    targets: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class Step:
    """One instruction.

    Undefined bits in `data` flow to `writes`, but in `controls` (addresses, conditions) they are a finding. A step
    waits until the warp or warpgroup of `together` threads has come: all of it if `aligned`, else what has not
    exited, and only the lanes in `members` if that is given.
    """

    line: int
    opcode: str
    place: str
    scope: Scope
    run: Run = field(init=False)
    guard: Source | None = None
    data: list[Source] = field(default_factory=list)
    controls: list[Source] = field(default_factory=list)
    writes: list[Register] = field(default_factory=list)
    spread: Spread | None = None
    together: int = 0
    aligned: bool = False
    members: Source | None = None
    held: list[Register] = field(default_factory=list)
    """What a wgmma holds while it is in flight."""
    touches: list[Register] = field(default_factory=list)
    """What this accesses of the registers that any wgmma holds."""
    needs_fence: bool = True


@dataclass
class Program:
    steps: list[Step] = field(default_factory=list)
    registers: list[Register] = field(default_factory=list)
    rows: dict[int, int] = field(default_factory=lambda: dict.fromkeys((1, 8, 16, 32, 64), 0))
    presets: dict[Register, int | str | tuple[Variable, int]] = field(default_factory=dict)
    """A literal's value, a special register's name, or a variable and an offset from its address."""
    variables: list[Variable] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(("shared", "local", "const", "param"), 0))
    dynamic_start: int = 0

    def new_register(self, bits: int, name: str) -> Register:
        self.registers.append(Register(len(self.registers), bits, self.rows[bits], name))
        self.rows[bits] += 1
        return self.registers[-1]


def rows_of(registers: list[Register]) -> Array:
    return np.array([register.row for register in registers])
