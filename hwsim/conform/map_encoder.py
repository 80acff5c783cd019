"""A job's tensor map, as the C arguments of the driver's encoder. The numbers are those of cuda.h."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from hwsim.conform.job import mapped_view
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import format_of
from hwsim.warpgroup.boxes import PACKINGS

_TYPES = (
    "u8",
    "u16",
    "u32",
    "s32",
    "u64",
    "s64",
    "f16",
    "f32",
    "f64",
    "bf16",
    "f32_ftz",
    "tf32",
    "tf32_ftz",
    "b4x16",
    "b4x16_p64",
    "b6x16_p32",
)
_INTERLEAVES = (0, 16, 32)
_SWIZZLES = (0, 32, 64, 128)
_ATOMS = ("16B", "32B", "32B_flip_8B", "64B")  # of the 128-byte swizzle, whose number they follow
_NO_L2_PROMOTION = 0


def encoder_call(given: dict[str, Any], arrays: dict[str, Array], address: int) -> tuple[str, list[Any]]:
    """The function's name, and its arguments after the output. The driver lists the innermost dimension first."""
    array, packing, interleave = mapped_view(given, arrays), given.get("packing"), given.get("interleave") or 0
    type = packing or given.get("dtype") or format_of(array.dtype).name
    item_bits = PACKINGS[packing].bits if packing else 8 * (interleave or array.itemsize)
    name, box = "cuTensorMapEncodeTiled", [_innermost_first(ctypes.c_uint32, given["box"])]
    if given.get("corners"):
        corners = [_innermost_first(ctypes.c_int, corner) for corner in given["corners"]]
        name, box = "cuTensorMapEncodeIm2col", [*corners, *reversed(given["box"])]
    return name, [
        _TYPES.index(type if type in _TYPES else f"u{8 * array.itemsize}"),
        array.ndim,
        ctypes.c_void_p(address),
        _innermost_first(ctypes.c_uint64, [*array.shape[:-1], 8 * array.itemsize * array.shape[-1] // item_bits]),
        _innermost_first(ctypes.c_uint64, array.strides[:-1]),
        *box,
        _innermost_first(ctypes.c_uint32, given.get("element_strides", [1] * array.ndim)),
        _INTERLEAVES.index(interleave),
        _SWIZZLES.index(given.get("swizzle") or 0) + _ATOMS.index(given.get("swizzle_atom", "16B")),
        _NO_L2_PROMOTION,
        int(given.get("oob_fill") == "nan"),
    ]


def _innermost_first(type: Any, values: Iterable[int]) -> Any:
    """It has room for the largest rank, so it is never empty."""
    return (type * 5)(*reversed(list(values)))
