"""Where the elements of a TMA box lie, in global and in shared memory. Any number of copies are placed at once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.errors import AssumedWarning, Fault, InvalidInput, check_choice, check_int, check_ints, warn
from hwsim.layout.swizzles import Swizzle
from hwsim.memory.order.stamps import CHUNK
from hwsim.numerics.arrays import Array
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import F32, TF32, FloatFormat, Format

_NAN_FILL = np.array([0xF7, 0x7F], np.uint8)
_SHARED_ALIGNMENT = 128


class Pieces(NamedTuple):
    """The boxes, row by row, in pieces of `width` bytes. `offsets` has those that are `inside` the tensor."""

    offsets: Array
    width: int
    inside: Array
    """As [copy, piece]."""


@dataclass(frozen=True)
class Tiling:
    """All of a tiled tensor map but its address. Axes are outermost first, and `strides` are bytes."""

    format: Format
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle: int
    oob_fill: str

    def __post_init__(self) -> None:
        """The rules of `cuTensorMapEncodeTiled`."""
        outer, row = self.strides[:-1], self.box[-1] * self.item_bytes
        require(
            all(0 <= stride < 2**40 and stride % CHUNK == 0 for stride in outer),
            f"array's rows are {' and '.join(map(str, outer))} bytes apart. Pad them to multiples of {CHUNK}",
        )
        require(self.element_strides[-1] == 1, "TMA cannot stride along the last axis. Make that element stride 1")
        require(row % CHUNK == 0, f"The box's rows are {row} bytes. Make them a multiple of {CHUNK}")
        require(row <= (self.swizzle or row), f"The box's rows are {row} bytes. Keep them within the swizzle")
        has_nan = isinstance(self.format, FloatFormat) and self.item_bytes > 1
        require(self.oob_fill == "zero" or has_nan, f"TMA has no NaN fill for {self.format}. Use oob_fill='zero'")

    @classmethod
    def checked(
        cls, format: Format, array: Array, box: object, element_strides: object, swizzle: object, oob_fill: object
    ) -> Tiling:
        """From a user's arguments."""
        return cls(
            format,
            array.shape,
            (*array.strides[:-1], array.itemsize),
            _each_within("box", box, array.ndim, 256),
            _each_within("element_strides", element_strides, array.ndim, 8),
            Swizzle.of(swizzle).width,
            check_choice("oob_fill", oob_fill, ("zero", "nan")),
        )

    @property
    def item_bytes(self) -> int:
        return self.format.bits // 8

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of what one copy moves."""
        return tuple(-(-extent // step) for extent, step in zip(self.box, self.element_strides, strict=True))

    @cached_property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes

    def shared_chunks(self, addresses: Array, start: int, end: int) -> Array:
        """Where each 16 bytes of the boxes lie, as [copy, chunk], in a shared memory from `start` up to `end`."""
        row = self.shape[-1] * self.item_bytes
        pitch = self.swizzle or row
        size = self.bytes // row * pitch
        if (wrong := addresses[addresses % _SHARED_ALIGNMENT != 0]).size:
            raise Fault(f"A TMA box at {wrong[0]:#x} is misaligned. Use a multiple of {_SHARED_ALIGNMENT}.")
        if (wrong := addresses[(addresses < start) | (addresses > end - size)]).size:
            raise Fault(f"A box of {size} bytes at {wrong[0]:#x} leaves the {end} of shared memory. Move it.")
        if pitch != row:
            warn(AssumedWarning, "A box narrower than its swizzle is assumed to have its rows padded to that width.")
        return np.asarray(self._chunks_by_row_phase[addresses >> 7 & 7] + (addresses & ~1023)[:, None])

    def pieces(self, corners: Array, *, stores: bool) -> Pieces:
        """For the boxes that start at `corners`, [copy, axis]. Offsets count from the tensor's first element."""
        if (wrong := corners[corners[:, -1] * self.item_bytes % CHUNK != 0]).size:
            raise Fault(f"A box cannot start at element {wrong[0, -1]} of a row. Start on a multiple of {CHUNK} bytes.")
        if stores and (wrong := corners[(corners < 0).any(axis=1)]).size:
            raise Fault(f"A TMA store cannot start at {tuple(wrong[0].tolist())}. Use coordinates of 0 or more.")
        is_ragged = (
            self.extents[-1] * self.item_bytes % CHUNK and corners[:, -1].max() + self.box[-1] > self.extents[-1]
        )
        width = self.item_bytes if is_ragged else CHUNK
        steps = (*self.element_strides[:-1], width // self.item_bytes)
        offsets, inside = np.zeros((len(corners), 1), np.int64), np.ones((len(corners), 1), bool)
        for axis, step in enumerate(steps):
            along = (corners[:, axis, None] + np.arange(0, self.box[axis], step))[:, None]
            offsets = (offsets[..., None] + along * self.strides[axis]).reshape(len(corners), -1)
            inside = (inside[..., None] & (along >= 0) & (along < self.extents[axis])).reshape(offsets.shape)
        return Pieces(offsets.ravel() if inside.all() else offsets[inside], width, inside)

    def loaded(self, pieces: Pieces, data: Array) -> Array:
        """The boxes as [chunk, byte], from the `data` of their pieces. What lies outside is filled."""
        if self.format is TF32:
            codes = data.reshape(-1).view(np.uint32)
            is_finite = codes & F32.overflow_code != F32.overflow_code
            data = np.where(is_finite, Conversion(F32, TF32, "rn")(codes * is_finite), codes).view(np.uint8)
        if pieces.offsets.size == pieces.inside.size:
            return data.reshape(-1, CHUNK)
        boxes = np.zeros((pieces.inside.size, pieces.width), np.uint8)
        if self.oob_fill == "nan":
            boxes.reshape(-1, _NAN_FILL.size)[:] = _NAN_FILL
        boxes[pieces.inside.ravel()] = data.reshape(-1, pieces.width)
        return boxes.reshape(-1, CHUNK)

    @staticmethod
    def stored(pieces: Pieces, boxes: Array) -> Array:
        """The inverse: what lies outside is dropped."""
        data = boxes.reshape(-1, pieces.width)
        return data if pieces.offsets.size == pieces.inside.size else np.asarray(data[pieces.inside.ravel()])

    @cached_property
    def _chunks_by_row_phase(self) -> Array:
        """A swizzle repeats every 1,024 bytes, so a box at any address is like one of the first eight."""
        row = self.shape[-1] * self.item_bytes
        chunks = (self.swizzle or row) * np.arange(self.bytes // row)[:, None] + np.arange(0, row, CHUNK)
        return Swizzle(self.swizzle).apply(_SHARED_ALIGNMENT * np.arange(8)[:, None] + chunks.ravel())


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise InvalidInput(f"{complaint}.")


def _each_within(what: str, given: object, rank: int, most: int) -> tuple[int, ...]:
    return tuple(check_int(f"{what}[{i}]", x, 1, most) for i, x in enumerate(check_ints(what, given, rank, 1)))
