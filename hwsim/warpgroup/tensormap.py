"""`TensorMap`: how TMA moves a box of a global array to and from shared memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hwsim.errors import check_int, check_ints
from hwsim.memory.space import Memory, flat_span
from hwsim.numerics.arrays import Array, ArrayLike, as_bits, as_numpy
from hwsim.numerics.formats import TypeLike, refuse_fnuz
from hwsim.warpgroup.boxes import Pieces, Tiling, require


class TensorMap:
    """A tiled tensor map, held to the rules of `cuTensorMapEncodeTiled`.

    `box`, `element_strides` and coordinates follow the array's own axis order. The array is never copied, and counts
    as aligned. `oob_fill` is "zero" or "nan". With `dtype="tf32"`, loads round to nearest even.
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
        self.tiling = tiling = Tiling.checked(self.format, self.array, box, steps, swizzle, oob_fill)
        self.box, self.element_strides, self.shape = tiling.box, tiling.element_strides, tiling.shape
        self.swizzle, self.oob_fill = tiling.swizzle, tiling.oob_fill

    @property
    def bytes(self) -> int:
        """What one copy reports to its mbarrier. Filled elements count."""
        return self.tiling.bytes

    def shared_chunks(self, address: int, limit: int) -> Array:
        """Where each 16 bytes of the box lie in a shared memory of `limit` bytes, in the box's row-major order."""
        addresses = np.array([check_int("address", address, -(2**62), 2**62)])
        return self.tiling.shared_chunks(addresses, 0, limit).ravel()

    def read(self, coordinates: Sequence[int]) -> Array:
        """The bytes of the box that starts here."""
        pieces = self._pieces(coordinates, stores=False)
        return self.tiling.loaded(pieces, self._cells(pieces.width)[pieces.offsets // pieces.width]).ravel()

    def check_store(self, coordinates: Sequence[int]) -> None:
        self._pieces(coordinates, stores=True)
        require(self.array.flags.writeable, "The tensor map's array is read-only. Map a writable one")

    def write(self, coordinates: Sequence[int], data: Array) -> None:
        """Elements past the array's end are dropped."""
        pieces = self._pieces(coordinates, stores=False)
        self._cells(pieces.width)[pieces.offsets // pieces.width] = self.tiling.stored(pieces, data.view(np.uint8))

    def _pieces(self, coordinates: Sequence[int], *, stores: bool) -> Pieces:
        corner = check_ints("coordinates", coordinates, len(self.shape), -(2**31))
        return self.tiling.pieces(np.array([[min(start, 2**32) for start in corner]]), stores=stores)

    def _cells(self, width: int) -> Array:
        return Memory.over(flat_span(self.array)).cells(width)

    def __repr__(self) -> str:
        return f"<TensorMap of {self.array.shape} {self.format}, box {self.box}, swizzle {self.swizzle}>"
