"""`Site`: one statement as an instruction's decoder sees it, with its operands checked and bound to registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hwsim.errors import IllegalInstruction, InvalidInput, Unsupported
from hwsim.isa.chips import TARGETS, Chip, Target
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of
from hwsim.ptx.cta import Cta
from hwsim.ptx.program import Position, Program, Register, Source, Step, Variable
from hwsim.ptx.scopes import FUNCTION, literal_code
from hwsim.ptx.special import SPECIAL_REGISTERS, UNMODELLED_REGISTERS
from hwsim.ptx.syntax import Address, Group, Name, Operand
from hwsim.ptx.threads import Threads
from hwsim.ptx.tokens import Real

SPACE_WORDS = "global|local|const|param|param::entry|param::func|shared|shared::cta|shared::cluster"


class Pointer(NamedTuple):
    """An address in `space`, or a generic one if that is ""."""

    space: str
    base: Source
    offset: int

    def read(self, cta: Cta, threads: Threads) -> Array:
        base = self.base.read(cta, threads)
        return (base + self.offset if self.offset else base).astype(np.int64)


class Site:
    """What it hands out is noted in `step`, for the checks that every instruction shares."""

    def __init__(self, step: Step, operands: tuple[Operand, ...], presets: Presets, chip: Chip, target: Target) -> None:
        self.step, self.operands, self.chip, self.target = step, operands, chip, target
        self.words = step.opcode.split(".")
        self._presets = presets

    def __contains__(self, word: str) -> bool:
        return word in self.words

    def choice(self, options: str, default: str = "") -> str:
        """Which of the words "a|b|c" the opcode has."""
        return next((word for word in self.words if word in options.split("|")), default)

    @property
    def space(self) -> str:
        return self.choice(SPACE_WORDS).partition("::")[0]

    def count(self, least: int, most: int | None = None) -> tuple[Operand, ...]:
        """The operands, if there are this many."""
        if not least <= len(self.operands) <= (most or least):
            raise InvalidInput(f"it takes {least}{f' to {most}' * bool(most)} operands, not {len(self.operands)}")
        return self.operands

    def data(self, operand: Operand, bits: int, *, wider: bool = False) -> Source:
        """A value that flows into the result. With `wider`, a wider register gives its low bits."""
        self.step.data.append(source := self._source(operand, bits, wider))
        return source

    def control(self, operand: Operand, bits: int = 32, *, wider: bool = False) -> Source:
        """A value that decides what happens."""
        self.step.controls.append(source := self._source(operand, bits, wider))
        return source

    def result(self, operand: Operand, bits: int, *, wider: bool = False) -> Register:
        if operand == Name("_"):
            register = self._presets.scratch("_", bits)
        elif not isinstance(operand, Name) or operand.negated or operand.offset:
            raise InvalidInput("a destination must be a register")
        elif not isinstance(register := self.symbol(operand), Register):  # type: ignore[assignment]
            raise InvalidInput(f"{operand.text} is not a register, so it cannot be a destination")
        _check_width(register, bits, wider)
        self.step.writes.append(register)
        return register

    def result_pair(self, operand: Operand, bits: int) -> tuple[Register, Register]:
        """`d|p`, where the predicate may be left out."""
        first, second = operand.items if is_group(operand, "|") else (operand, Name("_"))  # type: ignore[union-attr]
        return self.result(first, bits), self.result(second, 1)

    def carry_in(self) -> Source:
        self.step.data.append(source := Source(self._presets.scratch("the carry flag", 1)))
        return source

    def carry_out(self) -> Register:
        self.step.writes.append(register := self._presets.scratch("the carry flag", 1))
        return register

    def aligned_over(self, threads: int) -> None:
        """A whole warp (32) or warpgroup (128) must execute it together."""
        self.step.together, self.step.aligned = threads, True

    def require(self, name: str) -> None:
        """Refuse an earlier target. With a suffix, it takes one that has the same."""
        needed, is_wgmma = TARGETS[name], self.words[0] == "wgmma"
        if (
            self.target.number < needed.number
            or (needed.suffix and not self.target.suffix)
            or (is_wgmma and self.target != needed)
        ):
            raise IllegalInstruction(f"it needs .target {name}, not {self.target}")

    def elements(self, operand: Operand, count: int | None = None) -> tuple[Operand, ...]:
        """The parts of a vector. A lone operand is a vector of one."""
        if isinstance(operand, Name) and type(vector := self.step.scope.find(operand.text)) is tuple:
            operand = Group("{", tuple(Name(f"{operand.text}.{part}") for part in "xyzw"[: len(vector)]))
        items = operand.items if isinstance(operand, Group) and operand.kind == "{" else (operand,)
        if count not in (None, len(items)):
            raise InvalidInput(f"a vector has {len(items)} elements, but must have {count}")
        return items

    def literal(self, operand: Operand, low: int = 0, high: int = 2**32 - 1) -> int:
        if not isinstance(operand, int) or not low <= operand <= high:
            raise InvalidInput(f"it needs a literal from {low} to {high}, not {getattr(operand, 'text', operand)}")
        return operand

    def pointer(self, operand: Operand, space: str | None = None) -> Pointer:
        if not isinstance(operand, Address):
            raise InvalidInput("an address must stand in brackets, as in [%rd1+16]")
        space, base = self.space if space is None else space, operand.base
        if isinstance(base, int):
            return Pointer(space, self.control(base, 64), 0)
        if isinstance(symbol := self.symbol(base), Variable):
            if space not in ("", symbol.space) and (space, symbol.space) != ("param", "local"):
                raise InvalidInput(f"{symbol.name} is in .{symbol.space}, not in .{space}")
            return Pointer(symbol.space, self.control(base, 64), 0)
        bits = 32 if isinstance(symbol, Register) and symbol.bits == 32 and space not in ("", "global") else 64
        return Pointer(space, self.control(Name(base.text), bits), base.offset % (1 << bits))

    def label(self, operand: Operand) -> Position:
        if not isinstance(operand, Name) or not isinstance(position := self.symbol(operand), Position):
            raise InvalidInput("its target must be a label")
        return position

    def symbol(self, name: Name) -> object:
        if (symbol := self.step.scope.find(name.text)) is FUNCTION:
            raise Unsupported("function pointers are not modelled")
        if symbol is not None:
            return symbol
        if name.text.startswith(UNMODELLED_REGISTERS):
            raise Unsupported(f"{name.text} is not modelled")
        raise InvalidInput(f"{name.text[:80]} is not declared here")

    def _source(self, operand: Operand, bits: int, wider: bool) -> Source:
        if isinstance(operand, int | Real):
            return Source(self._presets.holding(literal_code(operand, bits), bits))
        if not isinstance(operand, Name):
            raise InvalidInput("a source must be a register or a number here")
        if operand.text in SPECIAL_REGISTERS and bits > 1:
            return Source(self._presets.holding(operand.text, bits))
        if isinstance(symbol := self.symbol(operand), Variable) and bits >= 32:
            return Source(self._presets.holding((symbol, operand.offset), bits))
        if not isinstance(symbol, Register) or (operand.negated and bits > 1):
            raise InvalidInput(f"{'!' * operand.negated}{operand.text} cannot be a {bits}-bit source")
        _check_width(symbol, bits, wider)
        convert: Callable[[Array], Array] | None = np.logical_not if operand.negated else None
        if symbol.bits != bits or operand.offset:
            convert = lambda values: (values + operand.offset % (1 << bits)).astype(dtype_of(bits))  # noqa: E731
        return Source(symbol, convert)


class Presets:
    """One register for each distinct literal, special register and address."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[object, Register] = {}

    def holding(self, value: int | str | tuple[Variable, int], bits: int) -> Register:
        register = self.scratch(value, bits)
        self._program.presets[register] = value
        return register

    def scratch(self, purpose: object, bits: int) -> Register:
        if (purpose, bits) not in self._known:
            self._known[purpose, bits] = self._program.new_register(bits, str(purpose))
        return self._known[purpose, bits]


def is_group(operand: Operand, kind: str) -> bool:
    return isinstance(operand, Group) and operand.kind == kind


def _check_width(register: Register, bits: int, wider: bool) -> None:
    if register.bits != bits and not (wider and register.bits > bits > 1):
        has, needs = ("a predicate" if n == 1 else f"{n} bits wide" for n in (register.bits, bits))
        raise InvalidInput(f"{register.name} is {has}, but must be {needs}")
