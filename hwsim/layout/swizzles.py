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

from dataclasses import dataclass
from typing import Any, TypeVar

from hwsim.errors import check_choice
from hwsim.numerics.arrays import Array

Addresses = TypeVar("Addresses", int, Array)

CHUNK_BYTES = 16
ROW_BYTES = 128
ATOM_LINES = 8


@dataclass(frozen=True)
class Swizzle:
    """The swizzle whose lines are `width` bytes long: 32, 64, 128, or 0 for none."""

    width: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", check_choice("swizzle", self.width, (0, 32, 64, 128)))

    @classmethod
    def of(cls, swizzle: Any) -> Swizzle:
        """From a width, None, or a name such as "128B"."""
        if isinstance(swizzle, str):
            names = {"none": 0, **{f"{width}{unit}": width for width in (0, 32, 64, 128) for unit in ("", "b")}}
            swizzle = names.get(swizzle.strip().lower(), swizzle)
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

    def __str__(self) -> str:
        return f"{self.width}B swizzle" if self.width else "no swizzle"
