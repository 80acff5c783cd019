"""A wmma fragment, and its type."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hwsim.errors import InvalidInput, Unsupported, check_choice, check_type
from hwsim.isa import Instruction, instruction
from hwsim.isa.chips import DEFAULT_ARCH, Chip, chip_of
from hwsim.isa.legality import check_legal
from hwsim.isa.operands import wmma_layout
from hwsim.layout import Layout
from hwsim.layout.registers import pack_values, unpack_values
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits_of
from hwsim.numerics.formats import FORMATS, Format
from hwsim.numerics.ptx_text import opcode_in

ORDERS = ("row", "col")


@dataclass(frozen=True)
class FragmentType:
    """CUDA's template arguments. `operand` is "a", "b", or "c" for any accumulator, which has no `order`."""

    operand: str
    shape: tuple[int, int, int]
    format: Format
    order: str | None
    chip: Chip

    @classmethod
    def of(
        cls, op: Instruction | str | FragmentType, operand: str | None = None, arch: str = DEFAULT_ARCH
    ) -> FragmentType:
        """What a wmma.load opcode makes; or `operand` ("a", "b", "c" or "d") of a wmma.mma."""
        if isinstance(op, FragmentType):
            return op
        if isinstance(op, str) and opcode_in(op).startswith(("wmma.load", "wmma.store")):
            form, chip = check_legal(opcode_in(op), chip_of(arch).target), chip_of(arch)
            operand = check_choice("operand", operand or form.mnemonic[-1], (form.mnemonic[-1],))
            type, orders = form.types[0], form.orders * 2
        else:
            bound = wmma_instruction(op, arch)
            form, chip, operand = bound.ptx_form, chip_of(bound.chip), check_choice("operand", operand, tuple("abcd"))
            type, orders = bound.format(operand).name, form.orders
        order = orders["ab".index(operand)] if operand in "ab" else None
        return cls(operand if order else "c", (form.m, form.n, form.k), FORMATS[type], order, chip)

    @property
    def layout(self) -> Layout:
        return wmma_layout(self.shape, self.chip, self.operand, self.format.name, self.order or "row")

    def __str__(self) -> str:
        role = f"{self.operand.upper()} .{self.order}" if self.order else "accumulator"
        return "m{}n{}k{} {} {} on {}".format(*self.shape, self.format, role, self.chip)


@dataclass(repr=False, eq=False)
class Fragment:
    """The elements of each lane, copies included. Get one from `load`, `fill` or `mma`."""

    type: FragmentType
    values: BitArray

    @classmethod
    def from_numpy(cls, type: FragmentType, matrix: ArrayLike) -> Fragment:
        """Spread a matrix over the lanes."""
        check_type("type", type, FragmentType, "FragmentType.of(op, 'a')")
        bits, layout = as_bits_of(matrix, "matrix", type.format), type.layout
        if bits.shape not in ((), layout.shape):
            raise InvalidInput(f"The matrix has shape {bits.shape}. For {type}, pass {layout.shape}, or a scalar.")
        return cls(type, bits.with_codes(layout.distribute(np.broadcast_to(bits.codes, layout.shape))))

    @classmethod
    def from_registers(cls, type: FragmentType, registers: ArrayLike) -> Fragment:
        """Take each lane's registers as they are."""
        check_type("type", type, FragmentType, "FragmentType.of(op, 'a')")
        return cls(type, unpack_values(registers, type.layout, type.format, "registers"))

    @property
    def layout(self) -> Layout:
        return self.type.layout

    @property
    def x(self) -> Array:
        """CUDA's `frag.x`, as [lane, element]. Writing to it changes the fragment."""
        return self.values.to_numpy()

    @x.setter
    def x(self, elements: ArrayLike) -> None:
        bits = as_bits_of(elements, "x", self.type.format)
        if bits.shape not in ((), self.values.shape):
            raise InvalidInput(f"x has shape {bits.shape}. Pass {self.values.shape}, or a scalar.")
        self.values.codes[...] = bits.codes

    @property
    def registers(self) -> Array:
        """A copy of the registers, as [lane, register]."""
        return pack_values(self.values, self.layout)

    def to_numpy(self) -> Array:
        """A copy of the matrix, as `mma` reads it: of the copies in a lane, only the first counts."""
        return self.matrix().to_numpy()

    def matrix(self) -> BitArray:
        values = as_bits_of(self.x, "x", self.type.format)
        matrix = values.with_codes(self.layout.collect(values.codes))
        if self.type.chip.number == 70 and (self.layout.distribute(matrix.codes) != values.codes).any():
            raise Unsupported(
                f"On sm_70 two lanes hold each element of {self.type}, and here they differ. "
                "Which outputs see which is not modelled. Change both."
            )
        return matrix

    def __repr__(self) -> str:
        return f"<wmma fragment: {self.type}>"


def wmma_instruction(op: Instruction | str, arch: str) -> Instruction:
    bound = instruction(op, arch)
    if bound.ptx_form.unit != "wmma":
        raise InvalidInput(
            f"{bound} is not a wmma.mma. Pass one such as wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32."
        )
    return bound
