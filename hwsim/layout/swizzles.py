"""Shared-memory swizzles.

Memory is cut into 16-byte chunks, eight to a 128-byte row. A swizzle XORs a chunk's index with the low
bits of its row's number. With the 64B swizzle, the chunks of the first rows go to:

    row 0:  0 1 2 3 4 5 6 7
    row 1:  1 0 3 2 5 4 7 6
    row 2:  2 3 0 1 6 7 4 5
    row 3:  3 2 1 0 7 6 5 4     and row 4 is like row 0

The row number comes from the absolute address, not from the offset in a tile.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, TypeVar

from hwsim.errors import InvalidInput, check_choice
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import TypeLike, format_of
from hwsim.numerics.packing import slot_bits

Addresses = TypeVar("Addresses", int, Array)

CHUNK_BYTES = 16
ROW_BYTES = 128
ATOM_LINES = 8


@dataclass(frozen=True)
class CuteSwizzle:
    """CuTe's `Swizzle<B,M,S>` on byte addresses. A kernel may use any; the hardware's own are `Swizzle`.

    The `bits` bits from `base` up are XORed with those `shift` places higher. With a negative shift, the bits from
    `base` up flip the higher ones instead.
    """

    bits: int
    base: int
    shift: int

    @classmethod
    def parse(cls, name: str, dtype: TypeLike = "u8") -> CuteSwizzle:
        """From CuTe's name, on addresses that count elements of `dtype`."""
        numbers = [int(number) for number in re.findall(r"-?[0-9]+", name[:200].partition(">")[0])]
        if len(numbers) != 3:
            raise InvalidInput(f"{name!r:.80} is no swizzle. CuTe's have three numbers, as in Swizzle<3,4,3>.")
        bits, base, shift = numbers
        byte_base = base + slot_bits(format_of(dtype)).bit_length() - 4
        if min(bits, base, byte_base) < 0 or abs(shift) < bits or bits + byte_base + abs(shift) > 32:
            raise InvalidInput(
                f"Swizzle<{bits},{base},{shift}> cannot swizzle bytes. Its two fields of B bits must not overlap, "
                "so S must be at least B, and both must lie within a 32-bit byte address."
            )
        return cls(bits, byte_base, shift)

    def apply(self, address: Addresses) -> Addresses:
        """Applying it twice undoes it."""
        source, target = self._fields
        swizzled: Addresses = address ^ (address >> source) % (1 << self.bits) << target
        return swizzled

    def describe(self) -> str:
        source, target = (f"{low}-{low + self.bits - 1}" if self.bits > 1 else str(low) for low in self._fields)
        effect = (
            f"address bits {source} flip bits {target}" if self.bits > 1 else f"address bit {source} flips bit {target}"
        )
        return f"{self} on bytes: {effect if self.bits else 'addresses are unchanged'}"

    @property
    def _fields(self) -> tuple[int, int]:
        """The lowest bit of the field that is read, and of the one that is flipped."""
        return self.base + max(0, self.shift), self.base - min(0, self.shift)

    def __str__(self) -> str:
        return f"Swizzle<{self.bits},{self.base},{self.shift}>"


@dataclass(frozen=True)
class Swizzle:
    """The swizzle whose lines are `width` bytes long: 32, 64, 128, or 0 for none."""

    width: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", check_choice("swizzle", self.width, (0, 32, 64, 128)))

    @classmethod
    def of(cls, swizzle: Any) -> Swizzle:
        """From a width, None, or a name such as "128B", "CU_TENSOR_MAP_SWIZZLE_128B" or CuTe's on bytes."""
        if isinstance(swizzle, str):
            names = {"none": 0, **{f"{width}{unit}": width for width in (0, 32, 64, 128) for unit in ("", "b")}}
            swizzle = names.get(re.sub(r"^\w*swizzle_?|^sw", "", swizzle.strip().lower()), swizzle)
            if "," in str(swizzle):
                return cls.from_cute(swizzle)
        return swizzle if isinstance(swizzle, Swizzle) else cls(0 if swizzle is None else swizzle)

    @property
    def line_bytes(self) -> int:
        """The length of a line, the contiguous run of one row or column of a tile."""
        return self.width or CHUNK_BYTES

    @property
    def atom_bytes(self) -> int:
        """The size of eight lines. The pattern repeats at this distance."""
        return ATOM_LINES * self.line_bytes

    def apply(self, address: Addresses, base_offset: int = 0) -> Addresses:
        """Where the byte with this unswizzled address really is. Applying it twice undoes it."""
        phase = (address // ROW_BYTES - base_offset) % (self.line_bytes // CHUNK_BYTES)
        swizzled: Addresses = address ^ (phase * CHUNK_BYTES)
        return swizzled

    def as_cute(self) -> CuteSwizzle:
        return CuteSwizzle.parse(self.cute())

    def cute(self, dtype: TypeLike = "u8") -> str:
        """CuTe's name for it, on addresses that count elements of `dtype`; by default, bytes."""
        bits = (self.line_bytes // CHUNK_BYTES).bit_length() - 1
        return f"Swizzle<{bits},{(8 * CHUNK_BYTES // slot_bits(format_of(dtype))).bit_length() - 1},3>"

    @classmethod
    def from_cute(cls, name: str, dtype: TypeLike = "u8") -> Swizzle:
        """The hardware swizzle that CuTe's `Swizzle<B,M,S>` is, on addresses that count elements of `dtype`."""
        spelling = "Swizzle<{}>".format(",".join(re.findall(r"-?[0-9]+", str(name)[:200].partition(">")[0])))
        for type in (dtype, "u8", "u16", "u32", "u64", "u4"):
            for swizzle in (cls(width) for width in (0, 32, 64, 128) if cls(width).cute(type) == spelling):
                if type is dtype:
                    return swizzle
                raise InvalidInput(
                    f"{spelling} is no hardware swizzle on {format_of(dtype)}, but it is the {swizzle} on "
                    f"{format_of(type).bits}-bit elements. Pass the dtype that its addresses count."
                )
        raise InvalidInput(
            f"{name!r:.80} is no hardware swizzle. On bytes, those are Swizzle<B,4,3> with B from 0 to 3."
        )

    def describe(self) -> str:
        """What it does to a byte address."""
        count = (self.line_bytes // CHUNK_BYTES).bit_length() - 1
        if count < 2:
            return f"{self}: {'address bit 7 flips bit 4' if count else 'addresses are unchanged'}"
        return f"{self}: address bits 7-{6 + count} flip bits 4-{3 + count}"

    def __str__(self) -> str:
        return f"{self.width}B swizzle" if self.width else "no swizzle"
