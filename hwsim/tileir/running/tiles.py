"""The tile intrinsics, executed by hwsim's AMX model. Widths, offsets and strides are bytes."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from hwsim import amx
from hwsim.isa.intel import MNEMONICS, ROW_BYTES
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import Format
from hwsim.tileir.ir.nodes import Node, Type
from hwsim.tileir.running.buffers import Pointer
from hwsim.tileir.running.lanes import Lanes
from hwsim.tileir.running.matrices import Context, block, product_drift

_TILE_ROWS = 16
_TILE_BYTES = _TILE_ROWS * ROW_BYTES


class Tile(NamedTuple):
    """Elements as [iteration, row, column]. It keeps its shape from one tile intrinsic to the next."""

    elements: Lanes
    node: Node

    @property
    def shape(self) -> tuple[int, int]:
        """Rows, and bytes in each."""
        return self.elements.shape[1], self.elements.shape[2] * _width(self.elements.format)

    def rows(self, picks: Array) -> Tile:
        return Tile(self.elements.rows(picks), self.node)

    def lanes(self) -> Lanes:
        """As a vector: just its elements, or all 1024 bytes if the type has been widened to that."""
        (rows, colbytes), width = self.shape, _width(self.node.format)
        size = self.node.type.lanes * width
        if size not in (rows * colbytes, _TILE_BYTES):
            raise self.node.form.ill_typed(
                f"a tile of {rows} rows x {colbytes} bytes is not {self.node.type}. Widths are in bytes."
            )
        elements = self.elements
        if size != rows * colbytes:
            padding = (0, 0), (0, _TILE_ROWS - rows), (0, (ROW_BYTES - colbytes) // width)
            elements = elements.moved(lambda array: np.pad(array, padding))
        return elements.moved(lambda array: array.reshape(len(array), -1))


def as_tile(node: Node, what: str, value: Tile | Lanes, rows: int | None, colbytes: int | None) -> Tile:
    """A plain vector, such as a load from a buffer in memory, takes the shape that it is used at."""
    if isinstance(value, Tile):
        return value
    width, lanes = _width(value.format), value.shape[1]
    if rows and colbytes and lanes * width == _TILE_BYTES:
        whole = value.moved(lambda array: array.reshape(len(array), _TILE_ROWS, -1))
        return Tile(whole.moved(lambda array: array[:, :rows, : colbytes // width]), node)
    columns = (colbytes or 0) // width
    if not (rows or columns) or lanes % (rows or columns):
        raise node.form.ill_typed(f"{what} is {Type(value.format, lanes)}, which is not whole rows of this tile.")
    shape = (rows, -1) if rows else (-1, columns)
    return Tile(value.moved(lambda array: array.reshape(len(array), *shape)), node)


def tile_zero(context: Context, rows: Array, colbytes: Array) -> Tile:
    node, shape = context.node, _shape(context, rows, colbytes)
    _try("tilezero", shape)
    if shape[1] % _width(node.format):
        raise node.form.ill_typed(f"rows of {shape[1]} bytes are not whole elements of {node.type}.")
    return Tile(
        Lanes(np.zeros((1, shape[0], shape[1] // _width(node.format)), node.format.code_dtype), node.format), node
    )


def tile_load(context: Context, rows: Array, colbytes: Array, pointer: Pointer, offset: Array, stride: Array) -> Tile:
    node, shape = context.node, _shape(context, rows, colbytes)
    _try("tileloadd", shape)
    format, held = node.format, _width(pointer.buffer.format)
    if _is_elementwise(format, pointer, offset, stride):
        elements = context.load(pointer, block(offset // held, stride // held, shape[0], shape[1] // held))
    else:
        addresses = block(offset, stride, *shape)
        holders = context.load(pointer, addresses // held).codes
        data = (holders >> (8 * (addresses % held)).astype(holders.dtype)).astype(np.uint8)
        elements = Lanes(np.ascontiguousarray(data).view(format.code_dtype), format)
    return Tile(elements.moved(lambda array: array.reshape(len(array), shape[0], -1)), node)


def tile_store(
    context: Context, rows: Array, colbytes: Array, pointer: Pointer, offset: Array, stride: Array, value: Tile | Lanes
) -> None:
    node, shape = context.node, _shape(context, rows, colbytes)
    _try("tilestored", shape)
    tile = as_tile(node, "The stored tile", value, *shape)
    if tile.shape != shape:
        raise node.form.ill_typed(f"the tile is {tile.shape} rows x bytes, but is stored as {shape}.")
    elements, held = tile.elements.moved(lambda array: array.reshape(len(array), -1)), _width(pointer.buffer.format)
    if _is_elementwise(elements.format, pointer, offset, stride):
        context.store(pointer, block(offset // held, stride // held, shape[0], shape[1] // held), elements)
        return
    data = np.ascontiguousarray(elements.codes).view(np.uint8).reshape(-1, *shape)
    for row in range(shape[0]):
        for first in range(held):  # bytes this far apart are in different elements
            _store_bytes(
                context, pointer, offset + row * stride + np.arange(first, shape[1], held), data[:, row, first::held]
            )


def tile_matmul(context: Context, rows: Array, colbytes: Array, k: Array, *operands: Tile | Lanes) -> Tile:
    node, shape = context.node, _shape(context, rows, colbytes)
    _try("tilezero", shape)  # the stated shape must be legal in itself
    tiles = (
        as_tile(node, "C", operands[0], *shape),
        as_tile(node, "A", operands[1], shape[0], None),
        as_tile(node, "B", operands[2], None, shape[1]),
    )
    c, a, b = (tile.elements for tile in tiles)
    unit, count = _unit(*(tile.shape for tile in tiles)), max(len(each.codes) for each in (c, a, b))
    multiply, results = getattr(unit, MNEMONICS[a.format.name, b.format.name].lower()), []
    contents = [np.ascontiguousarray(tile.elements.codes).view(np.uint8) for tile in tiles]
    for iteration in range(count):
        for number, data in enumerate(contents):
            unit.data[number, : data.shape[1], : data.shape[2]] = data[iteration % len(data)]
        multiply(0, 1, 2)
        results.append(unit.tile(0, "u32"))

    if tiles[0].shape != shape:
        raise node.form.ill_typed(f"C is {tiles[0].shape} rows x bytes, but the call says {shape}.")
    for operand in operands:
        if isinstance(operand, Tile):
            operand.lanes()  # only now, so that the CPU's own objection comes first
    if (k != tiles[1].shape[1]).any():
        context.notes[
            f"tile_matmul's k is {k.flat[0]}, but LLVM reads it as A's row width, {tiles[1].shape[1]} bytes"
        ] = None
    group = 4 // _width(b.format)
    unpacked = b.moved(
        lambda array: array.reshape(*array.shape[:2], -1, group).swapaxes(2, 3).reshape(len(array), a.shape[2], -1)
    )
    return Tile(Lanes.of(BitArray(np.stack(results), c.format), product_drift(context, a, unpacked, c)), node)


def _width(format: Format) -> int:
    return max(1, format.bits // 8)


def _shape(context: Context, rows: Array, colbytes: Array) -> tuple[int, int]:
    return context.uniform(rows), context.uniform(colbytes)


def _unit(*shapes: tuple[int, int]) -> amx.TileUnit:
    """A unit whose first tiles have these shapes."""
    if any(not (0 <= rows < 256 and 0 <= colbytes < 65536) for rows, colbytes in shapes):
        raise amx.GeneralProtection(f"No tile can be configured as {shapes} rows x bytes. Use at most 16 x 64.")
    unit = amx.TileUnit()
    unit.ldtilecfg(amx.TileConfig(*zip(*shapes, strict=True)))
    return unit


@cache
def _try(instruction: str, shape: tuple[int, int]) -> None:
    """Raise what the CPU would for a tile of this shape. The bytes themselves move for a whole batch at once."""
    memory = () if instruction == "tilezero" else (np.zeros(_TILE_BYTES, np.uint8),)
    getattr(_unit(shape), instruction)(0, *memory)


def _is_elementwise(format: Format, pointer: Pointer, offset: Array, stride: Array) -> bool:
    """Whether a tile's elements are just the buffer's."""
    return format is pointer.buffer.format and not ((offset | stride) % _width(format)).any()


def _store_bytes(context: Context, pointer: Pointer, addresses: Array, data: Array) -> None:
    held = _width(pointer.buffer.format)
    old = context.load(pointer, addresses // held)
    shift = (8 * (addresses % held)).astype(old.codes.dtype)
    codes = old.codes & ~(0xFF << shift) | data.astype(old.codes.dtype) << shift
    context.store(pointer, addresses // held, Lanes(codes, old.format))
