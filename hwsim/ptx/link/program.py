"""A linked kernel: a flat list of steps, and the registers and variables that they name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, NamedTuple

from hwsim.memory.order.clocks import Role
from hwsim.memory.order.stamps import View
from hwsim.numerics.arrays import Array

REGISTER_WIDTHS = (1, 8, 16, 32, 64)


class Register(NamedTuple):
    """`slot` is its number in the program. Literals and special registers have slots too. 1 bit is a predicate."""

    slot: int
    bits: int
    name: str


class Source(NamedTuple):
    """A register as an operand, which may negate or narrow it."""

    register: Register
    convert: Callable[[Array], Array] | None = None


class Pointer(NamedTuple):
    """An address in `space`, or a generic one if that is "". The space "cluster" is any CTA's shared memory."""

    space: str
    base: Source
    offset: int


@dataclass(eq=False)
class Variable:
    """`address` is within `space`. That of dynamic shared memory is known only once all else is placed.

    That of one on the stack counts from the register `base`.
    """

    name: str
    space: str
    size: int
    align: int
    address: int = 0
    initial: bytes = b""
    base: Register | None = None


@dataclass(eq=False)
class Position:
    """Where a label is among the steps, or the labels of a `.branchtargets`."""

    step: int = -1
    targets: tuple[str, ...] = ()


@dataclass(eq=False)
class Frame:
    """A function that is not inlined. Its local variables take `size` bytes of the stack, from `base` on."""

    name: str
    address: int
    entry: Position = field(default_factory=Position)
    returns: list[Position] = field(default_factory=list)
    base: Register | None = None
    size: int = 0
    align: int = 16
    registers: list[Register] = field(default_factory=list)


class Meeting(NamedTuple):
    """A step waits until each warp (32) or warpgroup (128) of `size` threads has come to it."""

    size: int
    is_aligned: bool = False
    """Its guard must be the same in all of them."""
    needs_exited: bool = False
    """It cannot do without threads that have exited."""
    members: Source | None = None
    """It waits only for these lanes."""
    run_across_lines: Callable[..., None] | None = None
    """They may come to other steps with its opcode instead. This takes the wave, and the threads by their step."""


class Effect(Flag):
    """What the analyses of a program need to know of a step."""

    NONE = 0
    PURE = auto()
    """It only computes registers from its own thread's registers."""
    ENDS = auto()
    """Threads that run it go no further."""
    READS = auto()
    """Its result comes from memory or an mbarrier."""
    POLLS = auto()
    """It reads what another thread may be about to change."""
    DRAINS = auto()
    """The thread's earlier loads are complete after it."""
    HANDS_OVER = auto()
    """It may let a bulk copy start."""
    PRIVATE = auto()
    """It reads or writes only its own thread's local memory."""
    READS_CONSTANTS = auto()
    """It only reads what no thread changes."""
    USES_WARPGROUP = auto()
    CANCELS = auto()
    """It may keep a cluster from starting."""
    ONLY_COMPUTES = PURE | PRIVATE | READS_CONSTANTS


@dataclass(eq=False, slots=True)
class Step:
    """One instruction.

    `run(wave, threads)` executes it, and gives the threads that do not go on to the next step, if there are any.
    Undefined bits in `data` flow to `writes`, but in `controls` (addresses, conditions) they are a finding.
    """

    line: int
    opcode: str
    place: str
    scope: Any
    number: int = 0
    run: Callable[..., Any] = field(init=False)
    effects: Effect = Effect.NONE
    guard: Source | None = None
    data: list[Source] = field(default_factory=list)
    controls: list[Source] = field(default_factory=list)
    writes: list[Register] = field(default_factory=list)
    targets: list[Position] = field(default_factory=list)
    meeting: Meeting | None = None
    spread: Callable[..., Any] | None = None
    """`spread(wave, threads, masks)` gives the undefined bits of each of `writes`, from those of each of `data`."""
    held: list[Register] = field(default_factory=list)
    """What a wgmma holds while it is in flight."""
    touches: list[Register] = field(default_factory=list)
    """What this accesses of the registers that any wgmma holds."""
    starts_block: bool = False

    @property
    def reads(self) -> list[Register]:
        sources = [*self.data, *self.controls, *([self.guard] if self.guard else [])]
        return [source.register for source in sources]


@dataclass(eq=False)
class Program:
    is_compiled: bool = False
    steps: list[Step] = field(default_factory=list)
    registers: list[Register] = field(default_factory=list)
    presets: dict[Register, int | str | tuple[Variable, int]] = field(default_factory=dict)
    """A literal's value, a special register's name, or a variable and an offset from its address."""
    variables: list[Variable] = field(default_factory=list)
    """Those in shared, local and parameter memory. The others belong to the module."""
    parameters: list[Variable] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(("shared", "local", "param"), 0))
    frames: list[Frame] = field(default_factory=list)
    stack: Variable = field(default_factory=lambda: Variable("the stack", "local", 0, 16))
    unsupported: list[str] = field(default_factory=list)
    """What stops it if a thread comes to it."""
    shared_start: int = 0
    """The first byte of shared memory that it may use."""
    dynamic_start: int = 0
    roles: set[Role] = field(default_factory=set)
    views: set[View] = field(default_factory=set)
    """With `roles`, what its clocks must have room for."""
    cta_group: str = ""
    """That of its tcgen05 instructions."""

    @property
    def is_from_triton(self) -> bool:
        """Its compiler then chose every address in shared memory."""
        return self.is_compiled and any(variable.name == "global_smem" for variable in self.variables)

    def new_register(self, bits: int, name: str) -> Register:
        self.registers.append(Register(len(self.registers), bits, name))
        return self.registers[-1]
