"""The intrinsics, executed by hwsim's AMX and WMMA models. AMX counts in bytes, and WMMA in elements."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from hwsim import amx, wmma
from hwsim.errors import check_int
from hwsim.isa import instruction
from hwsim.isa.intel import MNEMONICS, ROW_BYTES
from hwsim.numerics.arrays import Array, BitArray, as_bits
from hwsim.numerics.formats import F16
from hwsim.tileir.arithmetic import Arithmetic, numbers
from hwsim.tileir.buffers import Buffer
from hwsim.tileir.nodes import Node, Type
from hwsim.tileir.shuffles import k_way_interleave, toeplitz_indices
from hwsim.tileir.signatures import WMMA, wmma_shapes

_TILE_BYTES = 1024


class TileValue(NamedTuple):
    """An AMX tile, as bytes [row, byte]. It keeps its shape from one tile intrinsic to the next."""

    rows: Array
    node: Node

    def lanes(self) -> BitArray:
        """As a vector: just its elements, or all 1024 bytes if the type has been widened to that."""
        format, (rows, colbytes) = self.node.format, self.rows.shape
        size = self.node.type.lanes * format.bits // 8
        if size not in (self.rows.size, _TILE_BYTES):
            raise self.node.form.ill_typed(
                f"a tile of {rows} rows x {colbytes} bytes is not {self.node.type}. Widths are in bytes."
            )
        data = self.rows if size == self.rows.size else np.pad(self.rows, ((0, 16 - rows), (0, ROW_BYTES - colbytes)))
        return BitArray(data.ravel().view(format.code_dtype), format)


def vector(value: Any) -> Any:
    return value.lanes() if isinstance(value, TileValue) else value


class Intrinsics:
    """`notes` collects what is legal in the IR but would matter on hardware."""

    def __init__(self, arithmetic: Arithmetic, arch: str) -> None:
        self.arithmetic, self.arch = arithmetic, arch
        self.notes: dict[str, None] = {}

    def call(self, node: Node, arguments: list[Any]) -> BitArray | TileValue:
        """Scalar integers come as ints, and buffers as `Buffer`s."""
        name = node.detail
        if name.startswith("tile_"):
            result: BitArray | TileValue | None = getattr(self, f"_{name}")(node, *arguments)
        elif match := WMMA.fullmatch(name):
            result = self._wmma(match, *map(vector, arguments))
        elif name == "KWayInterleave":
            x = vector(arguments[1])
            result = x.with_codes(k_way_interleave(arguments[0], x.codes, arguments[2]))
        else:
            indices, used = toeplitz_indices(*arguments[1:])
            result = BitArray.zeros((used.size,), F16)
            result.codes[used.ravel()] = arguments[0].read(indices).codes
        return BitArray.zeros((1,), node.format) if result is None else result

    def _tile_zero(self, node: Node, rows: int, colbytes: int) -> TileValue:
        unit = _unit((rows, colbytes))
        unit.tilezero(0)
        return TileValue(unit.tile(0), node)

    def _tile_load(self, node: Node, rows: int, colbytes: int, buffer: Buffer, offset: int, stride: int) -> TileValue:
        unit = _unit((rows, colbytes))
        buffer.read(_elements_under(buffer, rows, colbytes, offset, stride))
        unit.tileloadd(0, buffer.codes, offset, stride)
        return TileValue(unit.tile(0), node)

    def _tile_store(
        self, node: Node, rows: int, colbytes: int, buffer: Buffer, offset: int, stride: int, tile: Any
    ) -> None:
        unit, data = _unit((rows, colbytes)), _as_tile(node, "The stored tile", tile, rows, colbytes)
        if data.shape != (rows, colbytes):
            raise node.form.ill_typed(f"the tile is {data.shape} rows x bytes, but is stored as {(rows, colbytes)}.")
        elements = _elements_under(buffer, rows, colbytes, offset, stride)
        buffer.reach(elements, "written")
        unit.tileloadd(0, data, 0, colbytes)
        unit.tilestored(0, buffer.codes, offset, stride)
        buffer.writes[elements] = True

    def _tile_matmul(self, node: Node, rows: int, colbytes: int, k: int, c: Any, a: Any, b: Any) -> TileValue:
        _unit((rows, colbytes)).tilezero(0)  # the stated shape must be legal in itself
        tiles = (
            _as_tile(node, "C", c, rows, colbytes),
            _as_tile(node, "A", a, rows, None),
            _as_tile(node, "B", b, None, colbytes),
        )
        unit, formats = _unit(*(tile.shape for tile in tiles)), [child.format for child in node.children[3:]]
        for number, tile in enumerate(tiles):
            unit.tileloadd(number, tile, 0, tile.shape[1])
        before = [as_bits(unit.tile(number, format), "tile") for number, format in enumerate(formats)]
        getattr(unit, MNEMONICS[formats[1].name, formats[2].name].lower())(0, 1, 2)
        if tiles[0].shape != (rows, colbytes):
            raise node.form.ill_typed(f"C is {tiles[0].shape} rows x bytes, but the call says {(rows, colbytes)}.")
        for operand in (c, a, b):
            vector(operand)  # only now, so that the CPU's own objection comes first
        if k != tiles[1].shape[1]:
            self.notes[f"tile_matmul's k is {k}, but LLVM reads it as A's row width, {tiles[1].shape[1]} bytes"] = None
        self._note_sums(before[1], before[2].with_codes(amx.vnni_unpack(before[2].codes)), before[0])
        return TileValue(unit.tile(0), node)

    def _wmma(self, match: re.Match[str], *arguments: Any) -> BitArray | None:
        opcode, shapes = match[0].removesuffix(".ZERO"), wmma_shapes(match)
        if match["zero"]:
            fragment = wmma.fill(opcode, 0, arch=self.arch)
        elif match["what"] == "mma":
            op = instruction(opcode, self.arch)
            tiles = [tile.with_codes(tile.codes.reshape(shapes[x])) for x, tile in zip("abc", arguments, strict=True)]
            self._note_sums(*tiles)
            operands = (
                wmma.Fragment.from_numpy(wmma.FragmentType.of(op, x), t) for x, t in zip("abc", tiles, strict=True)
            )
            fragment = wmma.mma(op, *operands)
        else:
            return self._wmma_transfer(opcode, shapes[match["what"][-1]], match["orders"], *arguments)
        return as_bits(fragment.to_numpy().ravel(), "fragment")

    def _wmma_transfer(
        self, opcode: str, shape: tuple[int, int], order: str, buffer: Buffer, *arguments: Any
    ) -> BitArray | None:
        """Through a dense copy: a term does not say how its buffers are aligned, so that is only noted."""
        *tile, offset, stride = arguments
        if offset * buffer.format.bits % 256 or stride * buffer.format.bits % 128:
            self.notes[
                f"a wmma access to {buffer.name} is off a 32-byte offset or a 16-byte stride, which CUDA requires"
            ] = None
        indices = _block(offset, stride, *(shape if order == "row" else shape[::-1]))
        if not tile:
            return as_bits(
                wmma.load(opcode, buffer.read(indices).to_numpy(), arch=self.arch).to_numpy().ravel(), "fragment"
            )
        type, dense = wmma.FragmentType.of(opcode, arch=self.arch), BitArray.zeros(indices.shape, buffer.format)
        wmma.store(
            wmma.Fragment.from_numpy(type, tile[0].with_codes(tile[0].codes.reshape(shape))),
            dense.to_numpy(),
            order=order,
        )
        buffer.write(indices, dense)
        return None

    def _note_sums(self, a: BitArray, b: BitArray, c: BitArray) -> None:
        with np.errstate(all="ignore"):
            terms = np.dstack([numbers(a)[:, None, :] * numbers(b).T[None], numbers(c)])
        self.arithmetic.note_free_sum(terms, c.format)


def _unit(*shapes: tuple[int, ...]) -> amx.TileUnit:
    """A unit whose first tiles have these shapes."""
    if any(not (0 <= rows < 256 and 0 <= colbytes < 65536) for rows, colbytes in shapes):
        raise amx.GeneralProtection(f"No tile can be configured as {shapes} rows x bytes. Use at most 16 x 64.")
    unit = amx.TileUnit()
    unit.ldtilecfg(amx.TileConfig(*zip(*shapes, strict=True)))
    return unit


def _as_tile(node: Node, what: str, value: Any, rows: int | None, colbytes: int | None) -> Array:
    """A tile's bytes. A plain vector, such as a load from an accumulator buffer, takes the shape that it is used at."""
    if isinstance(value, TileValue):
        return value.rows
    data: Array = np.ascontiguousarray(value.codes).view(np.uint8)
    if rows and colbytes and data.size == _TILE_BYTES:
        return data.reshape(-1, ROW_BYTES)[:rows, :colbytes]
    if not (rows or colbytes) or data.size % (rows or colbytes or 1):
        raise node.form.ill_typed(
            f"{what} is {Type(value.format, value.codes.size)}, which is not whole rows of this tile."
        )
    return data.reshape((rows, -1) if rows else (-1, colbytes or 1))


def _elements_under(buffer: Buffer, rows: int, colbytes: int, offset: int, stride: int) -> Array:
    return np.unique(_block(offset, stride, rows, colbytes) // (buffer.format.bits // 8))


def _block(offset: int, stride: int, lines: int, length: int) -> Array:
    offset, stride = (check_int(*given, -(2**48), 2**48) for given in (("offset", offset), ("stride", stride)))
    return np.asarray(offset + stride * np.arange(lines)[:, None] + np.arange(length))
