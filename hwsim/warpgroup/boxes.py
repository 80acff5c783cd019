"""Where the elements of a TMA box lie, in global and in shared memory. Any number of copies are placed at once.

A box is *rows* along the tensor's last axis. The mode decides which: a tile's, four that a copy names, or im2col's
pixels. In shared memory they follow each other in chunks of 16 bytes, swizzled by their absolute address.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.errors import Fault, InvalidInput
from hwsim.evidence import assume
from hwsim.layout.swizzles import Swizzle
from hwsim.memory.order.stamps import CHUNK
from hwsim.numerics.arrays import Array
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import F32, TF32, FloatFormat, Format
from hwsim.numerics.packing import pack_codes, unpack_codes
from hwsim.warpgroup.im2col import CORNER_BITS, Corners, pixel_coordinates

GATHERED_ROWS = 4
SWIZZLE_ATOMS = ("16B", "32B", "32B_flip_8B", "64B")
"""What the 128-byte swizzle moves as one."""
_NAN_FILL = np.array([0xF7, 0x7F], np.uint8)
_SHARED_ALIGNMENT = 128


class Packing(NamedTuple):
    """Elements of `bits`, of which so many bytes fill each chunk of shared memory. The rest of it is padding."""

    bits: int
    bytes_in_a_chunk: int


PACKINGS = {"b4x16": Packing(4, 16), "b4x16_p64": Packing(4, 8), "b6x16_p32": Packing(6, 12)}


class Pieces(NamedTuple):
    """The boxes, row by row, in pieces of `width` bytes. `offsets` has those that are `inside` the tensor."""

    offsets: Array
    width: int
    inside: Array
    """As [copy, piece]."""

    @property
    def counts(self) -> Array:
        """How many of each copy's pieces are inside."""
        if self.offsets.size == self.inside.size:
            return np.full(len(self.inside), self.inside.shape[1])
        return np.asarray(np.count_nonzero(self.inside, axis=1))


@dataclass(frozen=True)
class Tiling:
    """All of a tensor map but its address. Axes are outermost first, and `strides` are the bytes of all but the last.

    With `interleave`, the last axis counts slices of that many bytes. With `im2col`, `box` is (pixels, channels).
    """

    format: Format
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle: int
    oob_fill: str
    swizzle_atom: str = "16B"
    interleave: int = 0
    packing: str | None = None
    im2col: Corners | None = None
    gathers: bool = False

    def __post_init__(self) -> None:
        """The rules of `cuTensorMapEncodeTiled` and `cuTensorMapEncodeIm2col`."""
        unit, rank = 32 if self.interleave == 32 or self._is_padded else CHUNK, len(self.extents)
        require(
            all(0 <= stride < 2**40 and stride % unit == 0 for stride in self.strides),
            f"array's rows are {' and '.join(map(str, self.strides))} bytes apart. Pad them to multiples of {unit}",
        )
        if self.interleave:
            require(rank >= 3 and not self.packing, "An interleaved map has 3 to 5 axes, of whole bytes")
            require(self.interleave == 16 or self.swizzle == 32, "The 32-byte interleave needs the 32-byte swizzle")
        else:
            row = self._shared_row
            require(self.element_strides[-1] == 1, "TMA cannot stride along the last axis. Make that element stride 1")
            require(row % CHUNK == 0, f"The box's rows are {row} bytes. Make them a multiple of {CHUNK}")
            require(row <= (self.swizzle or row), f"The box's rows are {row} bytes. Keep them within the swizzle")
        if self._is_padded:
            is_whole = self.box[-1] == 128 and self.extents[-1] % 128 == 0
            require(is_whole, f"{self.packing} takes boxes 128 elements wide, from rows of a multiple of that")
        require(self.swizzle_atom == "16B" or self.swizzle == 128, "Only the 128-byte swizzle has other atoms")
        has_nan = isinstance(self.format, FloatFormat) and self.format.bits > 8
        require(self.oob_fill == "zero" or has_nan, f"TMA has no NaN fill for {self.format}. Use oob_fill='zero'")
        if self.im2col:
            require(rank in CORNER_BITS, "An im2col map has 3 to 5 axes: the image, its pixels' and the channel")
            spans = zip(*self.im2col, self.extents[1:-1], strict=True)
            require(all(lower < extent + upper for lower, upper, extent in spans), "The corners leave no pixel")

    @cached_property
    def gathering(self) -> Tiling:
        """For gather4 and scatter4, whose coordinates are four rows and a column."""
        if len(self.extents) != 2 or self.box[0] != 1:
            raise Fault(
                "bad-operand",
                f"Gathering or scattering rows needs a box of (1, columns), not {self.box}. Make another map.",
            )
        return replace(self, box=(GATHERED_ROWS, self.box[1]), element_strides=(1, 1), gathers=True)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of what one copy moves."""
        steps = (1, self.element_strides[-1]) if self.im2col else self.element_strides
        return tuple(-(-extent // step) for extent, step in zip(self.box, steps, strict=True))

    @cached_property
    def bytes(self) -> int:
        """In global memory, which is what an mbarrier is told."""
        return math.prod(self.shape) * self.item_bits // 8

    @property
    def item_bits(self) -> int:
        return PACKINGS[self.packing].bits if self.packing else 8 * self.interleave or self.format.bits

    def shared_chunks(self, addresses: Array, start: int, end: int) -> Array:
        """Where each 16 bytes of the boxes lie, as [copy, chunk], in a shared memory from `start` up to `end`."""
        size = math.prod(self.shape[:-1]) * self._shared_pitch
        if (wrong := addresses[addresses % _SHARED_ALIGNMENT != 0]).size:
            raise Fault(
                "misaligned", f"A TMA box at {wrong[0]:#x} is misaligned. Use a multiple of {_SHARED_ALIGNMENT}."
            )
        if (wrong := addresses[(addresses < start) | (addresses > end - size)]).size:
            raise Fault(
                "out-of-bounds", f"A box of {size} bytes at {wrong[0]:#x} leaves the {end} of shared memory. Move it."
            )
        if self._shared_pitch != self._shared_row:
            message = "A box narrower than its swizzle is assumed to have its rows padded to that width."
            assume("movement/tma/narrow-box", message)
        if self.interleave:
            assume("movement/tma/interleave", "An interleaved box is assumed to count slices, and to lie without gaps.")
        return np.asarray(self._chunks_by_row_phase[addresses >> 7 & 7] + (addresses & ~1023)[:, None])

    def pieces(self, corners: Array, *, stores: bool, pixel_offsets: Array | None = None) -> Pieces:
        """For the boxes that start at `corners`, [copy, coordinate]. Offsets count from the tensor's first element."""
        bits, columns = self.item_bits, corners[:, -1:]
        if (wrong := columns[columns * bits % (8 * CHUNK) != 0]).size:
            raise Fault(
                "misaligned",
                f"A box cannot start at element {wrong[0]} of a row. Start on a multiple of {CHUNK} bytes.",
            )
        self._check_direction(corners, stores)
        row_bytes, first_bytes = self.extents[-1] * bits // 8, columns * bits // 8
        width = math.gcd(self._bytes_in_a_chunk, CHUNK)
        if row_bytes % width and columns.max() + self.box[-1] > self.extents[-1]:
            width = max(1, bits // 8)
        along = np.arange(0, self.shape[-1] * bits // 8, width)
        if self.interleave:
            along += along // self.interleave * self.interleave * (self.element_strides[-1] - 1)
        along = (first_bytes + along)[:, None]
        row_offsets, rows_inside = self._rows(corners[:, :-1], pixel_offsets)
        offsets = (row_offsets[..., None] + along).reshape(len(corners), -1)
        columns_inside = (along >= 0) & (along < row_bytes)
        if rows_inside.all() and columns_inside.all():
            return Pieces(offsets.ravel(), width, np.broadcast_to(True, offsets.shape))
        inside = (rows_inside[..., None] & columns_inside).reshape(offsets.shape)
        return Pieces(offsets[inside], width, inside)

    def loaded(self, pieces: Pieces, data: Array) -> Array:
        """The boxes as [chunk, byte], from the `data` of their pieces. What lies outside is filled."""
        if self.format is TF32:
            codes = data.reshape(-1).view(np.uint32)
            is_finite = codes & F32.overflow_code != F32.overflow_code
            data = np.where(is_finite, Conversion(F32, TF32, "rn")(codes * is_finite), codes).view(np.uint8)
        boxes = data
        if pieces.offsets.size < pieces.inside.size:
            boxes = np.zeros((pieces.inside.size, pieces.width), np.uint8)
            if self.oob_fill == "nan":
                boxes.reshape(-1, _NAN_FILL.size)[:] = _NAN_FILL
            boxes[pieces.inside.ravel()] = data.reshape(-1, pieces.width)
        boxes = boxes.reshape(-1, self._bytes_in_a_chunk)
        return np.pad(boxes, ((0, 0), (0, CHUNK - boxes.shape[1]))) if self._is_padded else boxes

    def flipped(self, chunks: Array, boxes: Array) -> Array:
        """One swizzle also swaps the halves of the chunks in every other 128 bytes."""
        if self.swizzle_atom != "32B_flip_8B":
            return boxes
        boxes = boxes.reshape(-1, CHUNK)
        return np.where(chunks.reshape(-1, 1) & 128, np.roll(boxes, CHUNK // 2, axis=1), boxes)

    def stored(self, pieces: Pieces, boxes: Array) -> Array:
        """The inverse of `loaded`, for bytes or flags. 6-bit elements come with a byte each."""
        if self._is_padded and boxes.dtype == bool:
            boxes = boxes.reshape(-1, CHUNK).any(axis=1).repeat(self._bytes_in_a_chunk)
        elif self._is_padded:
            boxes = pack_codes(unpack_codes(boxes.reshape(-1, 1), 1)[:, :6].reshape(-1, 8), 1, np.uint8)
        data = boxes.reshape(-1, pieces.width)
        return data if pieces.offsets.size == pieces.inside.size else np.asarray(data[pieces.inside.ravel()])

    def _check_direction(self, corners: Array, stores: bool) -> None:
        if not stores:
            if self.swizzle_atom == "64B":
                raise Fault("bad-operand", "A load cannot use the swizzle with 64B atoms. Use 16B or 32B ones.")
            return
        if self.swizzle_atom == "32B_flip_8B" or self.packing == "b4x16_p64":
            raise Fault(
                "bad-operand", f"{self.packing or self.swizzle_atom} is for loads only. Store through another map."
            )
        if self.im2col and (min(self.im2col.lower) < 0 or max(self.im2col.upper) > 0):
            raise Fault(
                "bad-operand",
                "An im2col store's bounding box must lie within the image. Use lower >= 0 and upper <= 0.",
            )
        if (wrong := corners[(corners < 0).any(axis=1)]).size:
            raise Fault(
                "bad-operand", f"A TMA store cannot start at {tuple(wrong[0].tolist())}. Use coordinates of 0 or more."
            )

    def _rows(self, starts: Array, pixel_offsets: Array | None) -> tuple[Array, Array]:
        """The offset of each [copy, row], and whether it is inside the tensor."""
        copies, outer = starts.shape
        if self.gathers:
            coordinates = [starts]
        elif self.im2col:
            if max(self.element_strides) > 1:
                assume("movement/tma/im2col-strides", "An im2col walk is assumed to step every axis by its stride.")
            offsets = np.zeros((copies, outer - 1), np.int64) if pixel_offsets is None else pixel_offsets
            coordinates = pixel_coordinates(
                starts, offsets, self.box[0], self.im2col, self.extents, self.element_strides
            )
        else:
            coordinates = [starts[:, axis, None] + within for axis, within in enumerate(self._rows_within_a_tile)]
        row_offsets, inside = np.zeros((copies, 1), np.int64), np.ones((copies, 1), bool)
        for along, stride, extent in zip(coordinates, self.strides, self.extents, strict=False):
            row_offsets, inside = row_offsets + along * stride, inside & (along >= 0) & (along < extent)
        return row_offsets, inside

    @cached_property
    def _rows_within_a_tile(self) -> list[Array]:
        indices = np.indices(self.shape[:-1])
        return [index.ravel() * step for index, step in zip(indices, self.element_strides, strict=False)]

    @property
    def _bytes_in_a_chunk(self) -> int:
        return PACKINGS[self.packing].bytes_in_a_chunk if self.packing else CHUNK

    @property
    def _is_padded(self) -> bool:
        return self._bytes_in_a_chunk < CHUNK

    @property
    def _shared_row(self) -> int:
        return self.shape[-1] * self.item_bits // 8 * CHUNK // self._bytes_in_a_chunk

    @property
    def _shared_pitch(self) -> int:
        return self._shared_row if self.interleave else self.swizzle or self._shared_row

    @cached_property
    def _chunks_by_row_phase(self) -> Array:
        """A swizzle repeats every 1,024 bytes, so a box at any address is like one of the first eight."""
        rows = np.arange(math.prod(self.shape[:-1]))[:, None]
        chunks = self._shared_pitch * rows + np.arange(0, self._shared_row, CHUNK)
        addresses = _SHARED_ALIGNMENT * np.arange(8)[:, None] + chunks.ravel()
        if self.swizzle_atom == "16B":
            return Swizzle(self.swizzle).apply(addresses)
        atom = 64 if self.swizzle_atom == "64B" else 32
        return np.asarray(addresses ^ (addresses >> 7) % (128 // atom) * atom)


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise InvalidInput(f"{complaint}.")
