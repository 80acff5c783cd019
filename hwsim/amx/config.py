"""The 64-byte tile configuration.

byte     0        1          2-15   16-31            32-47   48-55          56-63
field    palette  start_row  zero   colsb, 8 x u16   zero    rows, 8 x u8   zero
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

from hwsim.errors import InvalidInput, check_int, check_ints, check_type
from hwsim.isa.intel import DWORD_BYTES, ROW_BYTES
from hwsim.memory import Memory
from hwsim.numerics.arrays import ArrayLike

TILES, MAX_ROWS = 8, 16

_IMAGE = struct.Struct("<BB14x8H16x8B8x")
_RESERVED = (*range(2, 16), *range(32, 48), *range(56, 64))


@dataclass(frozen=True)
class TileConfig:
    """Tile i has `rows[i]` rows of `colsb[i]` *bytes*. Tiles that are not listed are unused.

    It holds whatever its bytes can, legal or not: `problems` says what LDTILECFG would refuse.
    """

    rows: Sequence[int] = ()
    colsb: Sequence[int] = ()
    _: KW_ONLY
    palette: int = 1
    start_row: int = 0
    reserved: tuple[tuple[int, int], ...] = ()
    """(offset, value) for each byte that should be zero and is not."""

    def __post_init__(self) -> None:
        for name, most in (("rows", 0xFF), ("colsb", 0xFFFF)):
            given = getattr(self, name)
            if (
                not hasattr(given, "__len__")
                or isinstance(given, dict)
                or not getattr(given, "ndim", 1)
                or len(given) > TILES
            ):
                raise InvalidInput(f"{name} is {given!r:.80}. Pass a list with one number for each tile, up to 8.")
            sizes = [check_int(f"{name}[{tile}]", size, 0, most) for tile, size in enumerate(given)]
            object.__setattr__(self, name, (*sizes, *[0] * (TILES - len(sizes))))
        for name in ("palette", "start_row"):
            object.__setattr__(self, name, check_int(name, getattr(self, name), 0, 0xFF))
        for entry in check_type("reserved", self.reserved, tuple, "TileConfig.decode(image)"):
            offset, value = check_ints("An entry of reserved", entry, 2, 0)
            check_int("A reserved byte", value, 0, 0xFF)
            if offset not in _RESERVED:
                raise InvalidInput(f"Byte {offset} is not reserved. Set it through its own field.")

    @classmethod
    def decode(cls, image: bytes | ArrayLike) -> TileConfig:
        """From 64 bytes, or an array that is that large."""
        memory = Memory.over(image)
        if memory.size != _IMAGE.size:
            raise InvalidInput(f"The configuration has {memory.size} bytes. Pass exactly 64.")
        data = memory.read(0, memory.size).tobytes()
        palette, start_row, *sizes = _IMAGE.unpack(data)
        reserved = tuple((offset, data[offset]) for offset in _RESERVED if data[offset])
        return cls(sizes[TILES:], sizes[:TILES], palette=palette, start_row=start_row, reserved=reserved)

    def encode(self) -> bytes:
        image = bytearray(_IMAGE.pack(self.palette, self.start_row, *self.colsb, *self.rows))
        for offset, value in self.reserved:
            image[offset] = value
        return bytes(image)

    def problems(self) -> Iterator[str]:
        """Each reason why LDTILECFG would raise #GP. Palette 0 releases the tiles, and ignores the rest."""
        if self.palette > 1:
            yield f"the palette is {self.palette}, and must be 0 or 1"
        if self.palette != 1:
            return
        if self.reserved:
            yield f"the bytes at {[offset for offset, _ in self.reserved]} must be zero"
        for tile, (rows, colsb) in enumerate(zip(self.rows, self.colsb, strict=True)):
            if rows > MAX_ROWS or colsb > ROW_BYTES:
                yield f"tmm{tile} is {rows} rows x {colsb} bytes, and must be at most {MAX_ROWS} x {ROW_BYTES}"
            elif bool(rows) != bool(colsb):
                yield f"tmm{tile} is {rows} rows x {colsb} bytes, but both or neither must be zero"

    def explain(self) -> str:
        """Each tile's shape in bytes and elements, and whatever would fault."""
        return "\n".join([self.describe_tiles(), *(f"#GP: {problem}" for problem in self.problems())])

    def describe_tiles(self) -> str:
        if not self.palette:
            return "palette 0: loading it releases the tiles"
        lines = [f"palette {self.palette}, start_row {self.start_row}"]
        for tile, (rows, colsb) in enumerate(zip(self.rows, self.colsb, strict=True)):
            elements = f"per row, {colsb} int8, {colsb // 2} bf16 or {colsb // 4} accumulators"
            if rows or colsb:
                use = (
                    "#UD in any load, store or multiply, as that is no multiple of 4"
                    if colsb % DWORD_BYTES
                    else elements
                )
                lines.append(f"tmm{tile}: {rows} rows x {colsb} bytes; {use}")
        return "\n".join(lines)

    __bytes__ = encode
    __str__ = explain
