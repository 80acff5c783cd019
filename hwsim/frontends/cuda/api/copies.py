"""Copying and filling memory. Each happens at once, whatever its stream."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.frontends.cuda.api.loading import registered_variable
from hwsim.frontends.cuda.api.table import Int, Unsigned, Word, entry
from hwsim.frontends.cuda.session import Session
from hwsim.frontends.cuda.status import Status, require

_TO_DEVICE, _FROM_DEVICE, _WITHIN_DEVICE, _INFERRED = 1, 2, 3, 4  # cudaMemcpyKind
_DEVICE_MEMORY, _ARRAY = 2, 3  # CUmemorytype


class _Rows(NamedTuple):
    """One side of a copy of rows. `height` rows make a layer."""

    address: int
    pitch: int
    height: int = 0

    def start_of(self, row: int, layer: int) -> int:
        return self.address + (layer * self.height + row) * self.pitch


@entry("cuMemcpy cuMemcpyAsync")
def copy(session: Session, target: Word, source: Word, size: Word) -> None:
    if size:
        session.memory.write(target, session.memory.read(source, size))


@entry("cudaMemcpy cudaMemcpyAsync")
def copy_by_kind(session: Session, target: Word, source: Word, size: Word, kind: Int) -> None:
    if size:
        _check_direction(session, target, source, kind)
    copy(session, target, source, size)


@entry("cuMemcpyHtoD cuMemcpyHtoDAsync")
def copy_to_device(session: Session, target: Word, source: Word, size: Word) -> None:
    copy_by_kind(session, target, source, size, _TO_DEVICE)


@entry("cuMemcpyDtoH cuMemcpyDtoHAsync")
def copy_to_host(session: Session, target: Word, source: Word, size: Word) -> None:
    copy_by_kind(session, target, source, size, _FROM_DEVICE)


@entry("cuMemcpyDtoD cuMemcpyDtoDAsync")
def copy_within_device(session: Session, target: Word, source: Word, size: Word) -> None:
    copy_by_kind(session, target, source, size, _WITHIN_DEVICE)


@entry("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync")
def copy_to_symbol(session: Session, symbol: Word, source: Word, size: Word, offset: Word, kind: Int) -> None:
    copy_by_kind(session, _within_symbol(session, symbol, offset, size), source, size, kind)


@entry("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def copy_from_symbol(session: Session, target: Word, symbol: Word, size: Word, offset: Word, kind: Int) -> None:
    copy_by_kind(session, target, _within_symbol(session, symbol, offset, size), size, kind)


@entry("cudaMemcpy2D cudaMemcpy2DAsync")
def copy_rows(
    session: Session,
    target: Word,
    target_pitch: Word,
    source: Word,
    source_pitch: Word,
    width: Word,
    height: Word,
    kind: Int,
) -> None:
    require(width <= min(target_pitch, source_pitch), "A row is wider than its pitch.", Status.INVALID_PITCH_VALUE)
    if width and height:
        _check_direction(session, target, source, kind)
    _copy_layers(session, _Rows(target, target_pitch), _Rows(source, source_pitch), width, height, 1)


@entry("cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned")
def copy_described_rows(session: Session, description: Word) -> None:
    def side(x: int, y: int, type: int, host: int, device: int, _array: int, pitch: int) -> _Rows:
        return _Rows(_address_by_type(type, host, device) + y * pitch + x, pitch)

    *sides, width, height = session.client.unpack(description, "QQiQQQQ" * 2 + "QQ")
    _copy_layers(session, side(*sides[7:]), side(*sides[:7]), width, height, 1)


@entry("cuMemcpy3D cuMemcpy3DAsync")
def copy_described_layers(session: Session, description: Word) -> None:
    def side(x: int, y: int, z: int, type: int, host: int, device: int, pitch: int, height: int) -> _Rows:
        return _Rows(_address_by_type(type, host, device) + (z * height + y) * pitch + x, pitch, height)

    *sides, width, height, depth = session.client.unpack(description, "QQQ8xiQQ16xQQ" * 2 + "QQQ")
    _copy_layers(session, side(*sides[8:]), side(*sides[:8]), width, height, depth)


@entry("cudaMemset cudaMemsetAsync cuMemsetD8 cuMemsetD8Async")
def fill_bytes(session: Session, address: Word, value: Unsigned, count: Word) -> None:
    _fill(session, address, value, count, 1)


@entry("cuMemsetD16 cuMemsetD16Async")
def fill_halves(session: Session, address: Word, value: Unsigned, count: Word) -> None:
    _fill(session, address, value, count, 2)


@entry("cuMemsetD32 cuMemsetD32Async")
def fill_words(session: Session, address: Word, value: Unsigned, count: Word) -> None:
    _fill(session, address, value, count, 4)


@entry("cudaMemset2D cudaMemset2DAsync cuMemsetD2D8 cuMemsetD2D8Async")
def fill_rows(session: Session, address: Word, pitch: Word, value: Unsigned, width: Word, height: Word) -> None:
    require(width <= pitch, "A row is wider than its pitch.")
    for row in range(height if width else 0):
        _fill(session, address + row * pitch, value, width, 1)


def _fill(session: Session, address: int, value: int, count: int, width: int) -> None:
    require(address % width == 0, f"{address:#x} is no multiple of {width}.")
    if count:
        session.memory.on_device(address, count * width).view(np.dtype(f"u{width}"))[:] = value % 256**width


def _check_direction(session: Session, target: int, source: int, kind: int) -> None:
    require(0 <= kind <= _INFERRED, f"{kind} is no cudaMemcpyKind.", Status.INVALID_MEMCPY_DIRECTION)
    if kind in (_TO_DEVICE, _WITHIN_DEVICE):
        session.memory.require_device_pointer(target)
    if kind in (_FROM_DEVICE, _WITHIN_DEVICE):
        session.memory.require_device_pointer(source)


def _within_symbol(session: Session, symbol: int, offset: int, size: int) -> int:
    address, room = registered_variable(session, symbol)
    require(offset + size <= room, f"{size} bytes at offset {offset} leave the variable, which has {room}.")
    return address + offset


def _address_by_type(type: int, host: int, device: int) -> int:
    require(type != _ARRAY, "hwsim does not model CUDA arrays.", Status.NOT_SUPPORTED)
    return host if type < _DEVICE_MEMORY else device


def _copy_layers(session: Session, target: _Rows, source: _Rows, width: int, height: int, depth: int) -> None:
    if width == target.pitch == source.pitch:  # the rows are one run of bytes
        width, height = width * height, 1
    for layer in range(depth if width else 0):
        for row in range(height):
            copy(session, target.start_of(row, layer), source.start_of(row, layer), width)
