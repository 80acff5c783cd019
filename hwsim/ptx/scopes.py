"""What names mean: scoped registers, variables and labels, and the room that variables take."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np

from hwsim.errors import InvalidInput, Unsupported
from hwsim.ptx.program import Position, Program, Register, Variable
from hwsim.ptx.spaces import global_address
from hwsim.ptx.syntax import Declaration, Group, Name, Operand
from hwsim.ptx.tokens import Real

LIMITS = {"shared": 228 << 10, "local": 512 << 10, "const": 64 << 10, "param": 32764, "global": 1 << 28}
"""Bytes that one kernel may declare. All but the last are the hardware's."""
MAX_REGISTERS = 1 << 20

Symbol = Register | Variable | Position | tuple[Register, ...]


FUNCTION = Position()
"""What a function's name stands for."""


class Scope:
    """A register gets its row, and a variable its address, when it is first named."""

    def __init__(self, program: Program, parent: Scope | None = None) -> None:
        self.program, self.parent = program, parent
        self.symbols: dict[str, Symbol] = {}
        self._declared: dict[str, Declaration] = {}

    def declare(self, declaration: Declaration) -> None:
        if declaration.count is not None and not 0 <= declaration.count <= MAX_REGISTERS:
            raise InvalidInput(f"{declaration.name}<{declaration.count}> is over the limit of {MAX_REGISTERS}.")
        if declaration.space != "reg":
            _check_size(declaration.name, declaration.space, _size_of(declaration))
        key = declaration.name + "<>" * (declaration.count is not None)
        if key in self._declared and declaration.space == "reg":
            raise InvalidInput(f"{declaration.name} is declared on line {self._declared[key].line} already.")
        self._declared[key] = declaration

    def find(self, name: str) -> Symbol | None:
        if name not in self.symbols and (declaration := self._declaration_of(name)):
            self.symbols[name] = self._create(name, declaration)
        if name in self.symbols:
            return self.symbols[name]
        whole, _, part = name.rpartition(".")
        if whole and part in tuple("xyzwrgba") and type(vector := self.find(whole)) is tuple:
            return (*vector, None, None)["xyzwrgba".index(part) % 4]
        return self.parent.find(name) if self.parent else None

    def visible_registers(self) -> dict[str, Register]:
        own = {name: symbol for name, symbol in self.symbols.items() if isinstance(symbol, Register)}
        return (self.parent.visible_registers() if self.parent else {}) | own

    def _declaration_of(self, name: str) -> Declaration | None:
        for start in range(len(name.rstrip("0123456789")), len(name)):
            family = self._declared.get(f"{name[:start]}<>")
            if family and len(name) - start < 9 and int(name[start:]) < (family.count or 0):
                return family
        return self._declared.get(name)

    def _create(self, name: str, declaration: Declaration) -> Symbol:
        bits = bits_of_type(declaration.type)
        if declaration.space != "reg":
            # Only an entry's own parameters are in the parameter space. Those of a call are each thread's own.
            return self.place(declaration, "local" if declaration.space == "param" else declaration.space)
        if bits not in self.program.rows:
            raise Unsupported(f".{declaration.type} registers are not modelled")
        if declaration.vector == 1:
            return self.program.new_register(bits, name)
        return tuple(self.program.new_register(bits, f"{name}.{part}") for part in "xyzw"[: declaration.vector])

    def place(self, declaration: Declaration, space: str) -> Variable:
        program, element = self.program, -(-bits_of_type(declaration.type) // 8) * declaration.vector
        variable = Variable(declaration.name, space, _size_of(declaration), max(declaration.align, element))
        self.symbols[declaration.name] = variable
        if declaration.initial is not None:
            variable.initial = b"".join(self._initial(declaration.initial, declaration, declaration.shape))
            if declaration.shape[:1] == (0,):
                variable.size = len(variable.initial)
            if len(variable.initial) > variable.size:
                raise InvalidInput(f"{variable.name} has more initial values than elements")
        if space == "global":
            others = [each.size for each in program.variables if each.space == space]
            variable.address, end = global_address(len(others)), sum(others) + variable.size
        else:
            variable.address = -(-program.sizes[space] // variable.align) * variable.align
            end = program.sizes[space] = variable.address + variable.size if variable.size else program.sizes[space]
        _check_size(variable.name, space, end)
        program.variables.append(variable)
        return variable

    def _initial(self, value: Operand, declaration: Declaration, shape: tuple[int, ...]) -> Iterator[bytes]:
        bits = bits_of_type(declaration.type)
        if isinstance(value, Group):
            row = math.prod(shape[1:]) * declaration.vector * bits // 8 if shape else 0
            _check_size(declaration.name, declaration.space, row * len(value.items))
            for item in value.items:
                data = b"".join(self._initial(item, declaration, shape[1:]))
                yield data.ljust(row * isinstance(item, Group), b"\0")
        elif isinstance(value, int | Real):
            yield literal_code(value, bits).to_bytes(-(-bits // 8), "little")
        elif isinstance(value, Name) and bits == 64 and isinstance(other := self.find(value.text), Variable):
            if other.space != "global":
                raise Unsupported(f"the address of {other.name} as an initial value is not modelled")
            yield ((other.address + value.offset) % 2**64).to_bytes(8, "little")
        else:
            raise Unsupported(f"{declaration.name} has an initial value that is no number or global address")


def bits_of_type(type: str) -> int:
    if not (match := re.fullmatch(r"pred|[a-z]+(\d+)(?:x(\d))?", type)):
        raise Unsupported(f".{type} is not modelled")
    return int(match[1] or 1) * int(match[2] or 1)


def literal_code(value: int | Real, bits: int) -> int:
    if isinstance(value, int):
        return int(bool(value)) if bits == 1 else value % (1 << bits)
    if bits not in (32, 64):
        raise InvalidInput(f"a floating-point literal cannot stand for {bits} bits. Write the bits as an integer")
    if value.bits == bits:
        return value.code
    with np.errstate(all="ignore"):
        real = np.array(value.code, f"uint{value.bits}").view(f"float{value.bits}")
        return int(real.astype(f"float{bits}").view(f"uint{bits}"))


def _size_of(declaration: Declaration) -> int:
    element = 8 if declaration.type.endswith("ref") else -(-bits_of_type(declaration.type) // 8)
    return math.prod(declaration.shape) * declaration.vector * element


def _check_size(name: str, space: str, size: int) -> None:
    if size > LIMITS[space]:
        raise InvalidInput(f"{name} brings .{space} memory to {size} bytes, over the limit of {LIMITS[space]}")
