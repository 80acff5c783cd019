"""Between a matrix and the registers that hold it. Axes before a layout's own count further warps."""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.layout.threadmap import Layout
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_numpy
from hwsim.numerics.formats import E2M1, Format
from hwsim.numerics.packing import pack_codes, unpack_codes


def pack_values(values: BitArray, layout: Layout) -> Array:
    """[thread, value] as [thread, register]."""
    codes = values.padded(-1, layout.register_bits // layout.bits).codes
    if layout.used_bits:
        return codes.astype(np.uint32) << layout.used_bits.start
    codes = codes << _container_shift(values.format, layout)
    return pack_codes(codes, layout.bits, f"uint{layout.register_bits}")


def unpack_values(registers: ArrayLike, layout: Layout, format: Format, what: str) -> BitArray:
    """A user's [thread, register] as [thread, value]."""
    words, word = as_numpy(registers, what), np.dtype(f"uint{layout.register_bits}")
    shape = layout.threads, layout.registers
    if words.shape == shape[:1] and layout.registers == 1:
        words = words[:, None]
    if words.shape[-2:] != shape or words.dtype.kind not in "iu" or words.itemsize != word.itemsize:
        raise InvalidInput(f"{what} is {words.dtype} of shape {words.shape}. Pass registers: {word} of shape {shape}.")
    slots = unpack_codes(words.view(word), layout.bits)[..., : layout.values]
    if format.bits == layout.bits:
        return BitArray(slots, format)
    if layout.used_bits:  # the rest of the register is not this operand's
        return BitArray((slots >> layout.used_bits.start).astype(format.code_dtype), format)
    shift = _container_shift(format, layout)
    codes = slots >> shift & ((1 << format.bits) - 1)
    if (codes << shift != slots).any():
        raise InvalidInput(
            f"{what} has {format} bytes with bits set outside {shift + format.bits - 1}:{shift}. "
            "Put each element there, and clear the rest."
        )
    return BitArray(codes, format)


def to_registers(matrix: BitArray, layout: Layout) -> Array:
    return pack_values(matrix.with_codes(layout.distribute(matrix.codes)), layout)


def from_registers(registers: ArrayLike, layout: Layout, format: Format, what: str) -> BitArray:
    values = unpack_values(registers, layout, format, what)
    return values.with_codes(layout.collect(values.codes))


def _container_shift(format: Format, layout: Layout) -> int:
    """In a byte of its own, e2m1 takes the middle four bits."""
    return 2 if format is E2M1 and layout.bits == 8 else 0
