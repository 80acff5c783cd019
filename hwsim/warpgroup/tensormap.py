"""`TensorMap`: how TMA moves a box of a global array to and from shared memory."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from hwsim.errors import check_choice, check_int, check_ints
from hwsim.layout.swizzles import Swizzle
from hwsim.memory.space import Memory, flat_span
from hwsim.numerics.arrays import Array, ArrayLike, as_bits, as_numpy
from hwsim.numerics.formats import TypeLike, refuse_fnuz
from hwsim.numerics.grouping import turns
from hwsim.numerics.reductions import combiner
from hwsim.warpgroup.boxes import PACKINGS, SWIZZLE_ATOMS, Pieces, Tiling, require
from hwsim.warpgroup.im2col import CORNER_BITS, MOST_PIXELS, Corners


class TensorMap:
    """A tensor map, held to the rules of `cuTensorMapEncodeTiled`.

    `box`, `element_strides` and coordinates follow the array's own axis order. The array is never copied, and counts
    as aligned. `oob_fill` is "zero" or "nan". With `dtype="tf32"`, loads round to nearest even.

    Args:
        swizzle_atom: What the 128-byte swizzle moves as one: "16B", "32B", "32B_flip_8B" or "64B".
        interleave: 16 or 32. Boxes and coordinates then count slices of that many bytes along the last axis.
        packing: "b4x16", "b4x16_p64" or "b6x16_p32", for a uint8 array of packed elements, which they then count.
        corners: For im2col, the (lower, upper) offsets of the pixels' bounding box on each spatial axis. The array is
            then (image, ..., channel), and `box` is (pixels, channels).
    """

    def __init__(
        self,
        array: ArrayLike,
        box: Sequence[int],
        swizzle: int | None = 0,
        *,
        element_strides: Sequence[int] | None = None,
        oob_fill: str = "zero",
        dtype: TypeLike = None,
        swizzle_atom: str = "16B",
        interleave: int = 0,
        packing: str | None = None,
        corners: tuple[Sequence[int], Sequence[int]] | None = None,
    ) -> None:
        self.array = as_numpy(array, "array")
        self.format, rank = as_bits(self.array, "array", dtype).format, self.array.ndim
        refuse_fnuz(self.format, "array")
        require(not isinstance(array, list | tuple), "A list has no address. Pass an array")
        require(1 <= rank <= 5, f"array has {rank} axes. Pass one with 1 to 5")
        require(self.array.size > 0, "array is empty. Pass one with an element on each axis")
        require(self.format.bits >= 8, f"{self.format} is narrower than a byte. Pack it first, with hwsim.pack")
        has_gaps = self.array.strides[-1] != self.array.itemsize and self.array.shape[-1] > 1
        require(not has_gaps, "array's last axis has gaps. Map its transpose, or a copy")
        steps = (1,) * rank if element_strides is None else element_strides
        interleave, packing = (
            check_choice("interleave", interleave, (0, 16, 32)),
            check_choice("packing", packing, (None, *PACKINGS)),
        )
        require(not packing or self.format.name == "u8", f"{packing} takes an array of uint8. Pass its bytes")
        row_bits = self.array.shape[-1] * self.format.bits
        item_bits = PACKINGS[packing].bits if packing else 8 * interleave or self.format.bits
        require(
            row_bits % item_bits == 0, f"array's rows of {row_bits // 8} bytes hold no whole number of items. Pad them"
        )
        self.tiling = tiling = Tiling(
            self.format,
            (*self.array.shape[:-1], row_bits // item_bits),
            self.array.strides[:-1],
            _each_within("box", box, [256] * rank if corners is None else [MOST_PIXELS, 256]),
            _each_within("element_strides", steps, [8] * rank),
            Swizzle.of(swizzle).width,
            check_choice("oob_fill", oob_fill, ("zero", "nan")),
            check_choice("swizzle_atom", swizzle_atom, SWIZZLE_ATOMS),
            interleave,
            packing,
            None if corners is None else _corners(corners, rank),
        )
        self.box, self.element_strides, self.shape = tiling.box, tiling.element_strides, tiling.shape
        self.swizzle, self.oob_fill = tiling.swizzle, tiling.oob_fill

    @property
    def bytes(self) -> int:
        """What one copy reports to its mbarrier. Filled elements count."""
        return self.tiling.bytes

    @property
    def gather4(self) -> TensorMap:
        """For `.tile::gather4` and `.tile::scatter4`. Its coordinates are four rows and a column."""
        gathering = copy.copy(self)
        gathering.tiling = self.tiling.gathering
        gathering.shape = gathering.tiling.shape
        return gathering

    def shared_chunks(self, address: int, limit: int) -> Array:
        """Where each 16 bytes of the box lie in a shared memory of `limit` bytes, in the box's row-major order."""
        addresses = np.array([check_int("address", address, -(2**62), 2**62)])
        return self.tiling.shared_chunks(addresses, 0, limit).ravel()

    def read(self, coordinates: Sequence[int], offsets: Sequence[int] | None = None) -> Array:
        """The bytes of the box that starts here. In im2col mode, `offsets` are added to each pixel's place."""
        pieces = self._pieces(coordinates, offsets, stores=False)
        return self.tiling.loaded(pieces, self._cells(pieces.width)[pieces.offsets // pieces.width]).ravel()

    def check_store(self, coordinates: Sequence[int]) -> None:
        self._pieces(coordinates, stores=True)
        require(self.array.flags.writeable, "The tensor map's array is read-only. Map a writable one")

    def write(self, coordinates: Sequence[int], data: Array, reduce: str | None = None) -> None:
        """Elements past the array's end are dropped."""
        pieces = self._pieces(coordinates, stores=True)
        cells, index = self._cells(pieces.width), pieces.offsets // pieces.width
        new = self.tiling.stored(pieces, data.view(np.uint8))
        for turn in turns(index) if reduce and index.size else ():  # scattered rows may repeat
            old, operands = (each.view(self.format.code_dtype) for each in (cells[index[turn]], new[turn]))
            cells[index[turn]] = combiner(reduce or "", self.format.name)(old, operands).view(np.uint8)
        if not reduce:
            cells[index] = new

    def _pieces(self, coordinates: Sequence[int], offsets: Sequence[int] | None = None, *, stores: bool) -> Pieces:
        corner = check_ints("coordinates", coordinates, 5 if self.tiling.gathers else self.array.ndim, -(2**31))
        require(offsets is None or self.tiling.im2col is not None, "Only an im2col map takes offsets. Leave them out")
        taps = (
            None
            if offsets is None
            else np.array([_each_within("offsets", offsets, [2**16 - 1] * (len(corner) - 2), 0)])
        )
        return self.tiling.pieces(
            np.array([[min(start, 2**32) for start in corner]]), stores=stores, pixel_offsets=taps
        )

    def _cells(self, width: int) -> Array:
        return Memory.over(flat_span(self.array)).cells(width)

    def __repr__(self) -> str:
        return f"<TensorMap of {self.array.shape} {self.format}, box {self.box}, swizzle {self.swizzle}>"


def _each_within(what: str, given: object, limits: list[int], least: int = 1) -> tuple[int, ...]:
    pairs = enumerate(zip(check_ints(what, given, len(limits), least), limits, strict=True))
    return tuple(check_int(f"{what}[{axis}]", value, least, most) for axis, (value, most) in pairs)


def _corners(given: tuple[Sequence[int], Sequence[int]], rank: int) -> Corners:
    require(rank in CORNER_BITS, "An im2col map has 3 to 5 axes: the image, its pixels' and the channel")
    require(isinstance(given, tuple | list) and len(given) == 2, "corners is no pair. Pass (lower, upper)")
    half = 1 << CORNER_BITS[rank] - 1
    return Corners(*(_each_within("corners", corner, [half - 1] * (rank - 2), -half) for corner in given))
