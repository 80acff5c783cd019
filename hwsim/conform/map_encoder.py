"""A job's tensor map, as the C arguments of the driver's encoder. The numbers are those of cuda.h."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from hwsim.conform.job import mapped_view
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import format_of

_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32_ftz", "tf32", "tf32_ftz")
_INTERLEAVES = (0, 16, 32)
_SWIZZLES = (0, 32, 64, 128)
_NO_L2_PROMOTION = 0


def encoder_call(given: dict[str, Any], arrays: dict[str, Array], address: int) -> tuple[str, list[Any]]:
    """The function's name, and its arguments after the output. The driver lists the innermost dimension first."""
    array = mapped_view(given, arrays)
    type = given.get("dtype") or format_of(array.dtype).name
    return "cuTensorMapEncodeTiled", [
        _TYPES.index(type if type in _TYPES else f"u{8 * array.itemsize}"),
        array.ndim,
        ctypes.c_void_p(address),
        _innermost_first(ctypes.c_uint64, array.shape),
        _innermost_first(ctypes.c_uint64, array.strides[:-1]),
        _innermost_first(ctypes.c_uint32, given["box"]),
        _innermost_first(ctypes.c_uint32, given.get("element_strides", [1] * array.ndim)),
        _INTERLEAVES.index(given.get("interleave") or 0),
        _SWIZZLES.index(given.get("swizzle") or 0),
        _NO_L2_PROMOTION,
        int(given.get("oob_fill") == "nan"),
    ]


def _innermost_first(type: Any, values: Iterable[int]) -> Any:
    """It has room for the largest rank, so it is never empty."""
    return (type * 5)(*reversed(list(values)))
