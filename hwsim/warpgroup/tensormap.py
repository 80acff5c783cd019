"""`TensorMap`: how TMA moves a box of a global array to and from shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hwsim.errors import AssumedWarning, Fault, InvalidInput, check_choice, check_int, check_ints, warn
from hwsim.layout.swizzles import Swizzle
from hwsim.numerics.arrays import Array, ArrayLike, as_bits, as_numpy
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import F32, TF32, FloatFormat, TypeLike

_NAN_FILL = 0x7FF7_7FF7_7FF7_7FF7
_CHUNK, _SHARED_ALIGNMENT = 16, 128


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
        self.format, rank, size = as_bits(self.array, "array", dtype).format, self.array.ndim, self.array.itemsize
        _require(not isinstance(array, list | tuple), "A list has no address. Pass an array")
        _require(1 <= rank <= 5, f"array has {rank} axes. Pass one with 1 to 5")
        _require(self.array.size > 0, "array is empty. Pass one with an element on each axis")
        _require(self.format.bits >= 8, f"{self.format} is narrower than a byte. Pack it first, with hwsim.pack")
        *outer, inner = self.array.strides
        _require(inner == size or self.array.shape[-1] == 1, "array's last axis has gaps. Map its transpose, or a copy")
        _require(
            all(0 <= stride < 2**40 and stride % _CHUNK == 0 for stride in outer),
            f"array's rows are {' and '.join(map(str, outer))} bytes apart. Pad them to multiples of {_CHUNK}",
        )
        self.box = _each_within("box", box, rank, 256)
        steps = (1,) * rank if element_strides is None else element_strides
        self.element_strides = _each_within("element_strides", steps, rank, 8)
        _require(self.element_strides[-1] == 1, "TMA cannot stride along the last axis. Make that element stride 1")
        self.swizzle, row = Swizzle.of(swizzle).width, self.box[-1] * size
        _require(row % _CHUNK == 0, f"The box's rows are {row} bytes. Make them a multiple of {_CHUNK}")
        _require(row <= (self.swizzle or row), f"The box's rows are {row} bytes. Keep them within the swizzle")
        self.oob_fill = check_choice("oob_fill", oob_fill, ("zero", "nan"))
        _require(
            self.oob_fill == "zero" or (isinstance(self.format, FloatFormat) and size > 1),
            f"TMA has no NaN fill for {self.format}. Use oob_fill='zero'",
        )
        self.shape = tuple(-(-extent // step) for extent, step in zip(self.box, self.element_strides, strict=True))
        self._codes = self.array.view(self.format.code_dtype)

    @property
    def bytes(self) -> int:
        """What one copy reports to its mbarrier. Filled elements count."""
        return math.prod(self.shape) * self.array.itemsize

    def shared_chunks(self, address: int, limit: int) -> Array:
        """Where each 16 bytes of the box lie in a shared memory of `limit` bytes, in the box's row-major order."""
        if check_int("address", address) % _SHARED_ALIGNMENT:
            raise Fault(f"A TMA box at {address:#x} is misaligned. Use a multiple of {_SHARED_ALIGNMENT}.")
        row = self.shape[-1] * self.array.itemsize
        rows, pitch = self.bytes // row, self.swizzle or row
        if not 0 <= address <= limit - rows * pitch:
            raise Fault(f"A box of {rows * pitch} bytes at {address:#x} leaves the {limit} of shared memory. Move it.")
        if pitch != row:
            warn(AssumedWarning, "A box narrower than its swizzle is assumed to have its rows padded to that width.")
        return (
            Swizzle(self.swizzle).apply(address + pitch * np.arange(rows)[:, None] + np.arange(0, row, _CHUNK)).ravel()
        )

    def read(self, coordinates: Sequence[int]) -> Array:
        """The bytes of the box that starts here."""
        fill = _NAN_FILL % (1 << 8 * self.array.itemsize) if self.oob_fill == "nan" else 0
        box, (inside, source) = np.full(self.shape, fill, self._codes.dtype), self._overlap(coordinates)
        codes = self._codes[source]
        if self.format is TF32:
            is_finite = codes & F32.overflow_code != F32.overflow_code
            codes = np.where(is_finite, Conversion(F32, TF32, "rn")(codes * is_finite), codes)
        box[inside] = codes
        return box.reshape(-1).view(np.uint8)

    def check_store(self, coordinates: Sequence[int]) -> None:
        self._overlap(coordinates)
        _require(self.array.flags.writeable, "The tensor map's array is read-only. Map a writable one")
        if min(coordinates) < 0:
            raise Fault(f"A TMA store cannot start at {tuple(coordinates)}. Use coordinates of 0 or more.")

    def write(self, coordinates: Sequence[int], data: Array) -> None:
        """Elements past the array's end are dropped."""
        inside, target = self._overlap(coordinates)
        self._codes[target] = data.view(self._codes.dtype).reshape(self.shape)[inside]

    def _overlap(self, coordinates: Sequence[int]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """The part of the box that is within the array, as an index into each."""
        starts = check_ints("coordinates", coordinates, len(self.shape), -(2**31))
        if starts[-1] * self.array.itemsize % _CHUNK:
            raise Fault(f"A box cannot start at element {starts[-1]} of a row. Start on a multiple of {_CHUNK} bytes.")
        in_box, in_array = [], []
        for start, count, step, extent in zip(starts, self.shape, self.element_strides, self.array.shape, strict=True):
            first = max(0, -(start // step))
            end = max(first, min(count, -((start - extent) // step)))
            in_box.append(slice(first, end))
            in_array.append(slice(start + first * step, start + end * step, step))
        return tuple(in_box), tuple(in_array)

    def __repr__(self) -> str:
        return f"<TensorMap of {self.array.shape} {self.format}, box {self.box}, swizzle {self.swizzle}>"


def _each_within(what: str, given: Sequence[int], rank: int, most: int) -> tuple[int, ...]:
    return tuple(check_int(f"{what}[{i}]", x, 1, most) for i, x in enumerate(check_ints(what, given, rank, 1)))


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise InvalidInput(f"{complaint}.")
