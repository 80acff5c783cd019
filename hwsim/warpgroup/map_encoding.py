"""The 128 bytes of a tensor map, as NVIDIA's driver writes them and the chip reads them.

The layout is not documented. It was worked out from a driver's output by meta-pytorch/ptxv and by
cicuvc/nvidia-sass-document, and agrees with the code that ptxas makes for `tensormap.replace`. Axes are innermost
first, and the chip reads only the first 64 bytes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hwsim.errors import InvalidInput, Unsupported
from hwsim.numerics.formats import FORMATS, TF32
from hwsim.warpgroup.boxes import Tiling

MAP_BYTES, BYTES_READ = 128, 64


class Field(NamedTuple):
    """`bits` bits, from bit `low` of a 32-bit word on. It holds its value less `bias`."""

    word: int
    low: int
    bits: int
    bias: int = 0

    def get(self, encoded: int) -> int:
        return (encoded >> 32 * self.word + self.low) % (1 << self.bits) + self.bias

    def put(self, encoded: int, value: int) -> int:
        shift = 32 * self.word + self.low
        return encoded & ~((1 << self.bits) - 1 << shift) | (value - self.bias) % (1 << self.bits) << shift


ADDRESS = Field(0, 0, 64)
IM2COL, RANK, TYPE, INTERLEAVE = Field(2, 0, 1), Field(2, 4, 3, 1), Field(2, 7, 4), Field(2, 11, 2)
SWIZZLE, NAN_FILL, IS_TF32, L2_PROMOTION = Field(2, 13, 2), Field(2, 15, 1), Field(2, 16, 1), Field(2, 17, 2)
SWIZZLE_CHUNK, IS_LARGE, SWIZZLE_96 = Field(2, 19, 2), Field(2, 21, 1), Field(2, 22, 1)
STRIDES = [(Field(3 + axis, 0, 32), Field(7, 4 * axis, 4)) for axis in range(4)]
"""Bits 4-35 and 36-39 of the byte strides of axes 1 to 4."""
EXTENTS = [Field(8 + axis, 0, 32, 1) for axis in range(5)]
ELEMENT_STRIDES = [Field(13, 3 * axis, 3, 1) for axis in range(5)]
BOX = [Field(13, 24 + 8 * axis, 8, 1) for axis in range(5)]
BOX_BYTES, ATOM_BYTES = Field(16, 0, 32), Field(18, 0, 32)

_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "b4", "b4.p64", "b6.p32")
_DRIVER_TYPES = (*_TYPES[:8], "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz", *_TYPES[11:])
_PTX_TYPES = (*_TYPES[:11], "tf32", "tf32.ftz", *_TYPES[11:])
_SWIZZLES = (0, 32, 64, 128)


def encode_tiled(
    data_type: int,
    address: int,
    dims: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    interleave: int = 0,
    swizzle: int = 0,
    l2_promotion: int = 0,
    oob_fill: int = 0,
) -> bytes:
    """What `cuTensorMapEncodeTiled` gives for arguments that it accepts, with the driver's own enum values."""
    name = _DRIVER_TYPES[data_type]
    item_bytes = 0 if name in _TYPES[11:] else FORMATS[name.removesuffix(".ftz")].bits // 8
    unit = (item_bytes, 16, 32)[interleave]
    values = {
        ADDRESS: address,
        RANK: len(dims),
        INTERLEAVE: interleave,
        SWIZZLE: min(swizzle, 3),
        SWIZZLE_CHUNK: max(swizzle - 3, 0),
        NAN_FILL: oob_fill,
        L2_PROMOTION: l2_promotion,
        IS_LARGE: int(math.prod(dims) * unit % 2**64 >= 2**17),
        BOX_BYTES: unit * math.prod(size // step for size, step in zip(box, element_strides, strict=True)),
        ATOM_BYTES: 8 * _SWIZZLES[min(swizzle, 3)] or 16,
    }
    for fields, given in ((EXTENTS, dims), (BOX, box), (ELEMENT_STRIDES, element_strides)):
        values.update(zip(fields, given, strict=False))
    encoded = _with_type(0, name)
    for field, value in values.items():
        encoded = field.put(encoded, value)
    for axis, stride in enumerate(strides):
        encoded = _with_stride(encoded, axis, stride)
    return encoded.to_bytes(MAP_BYTES, "little")


def encode(tiling: Tiling, address: int) -> bytes:
    name = tiling.format.name if tiling.format.name in _DRIVER_TYPES else f"u{tiling.format.bits}"
    by_axis = tiling.extents, tiling.strides[:-1], tiling.box, tiling.element_strides
    dims, strides, box, element_strides = (each[::-1] for each in by_axis)
    modes = {"swizzle": _SWIZZLES.index(tiling.swizzle), "oob_fill": int(tiling.oob_fill == "nan")}
    return encode_tiled(_DRIVER_TYPES.index(name), address, dims, strides, box, element_strides, **modes)


@lru_cache(maxsize=256)
def decode(after_address: bytes) -> Tiling:
    """From bytes 8 to 63. Slots past the rank may hold anything."""
    encoded = int.from_bytes(after_address, "little") << ADDRESS.bits
    rank, type = RANK.get(encoded), TYPE.get(encoded)
    if rank > len(EXTENTS) or type >= len(_TYPES):
        raise InvalidInput(f"it has rank {rank} and element type {type}.")
    unmodelled = {
        "im2col": IM2COL.get(encoded),
        "interleaving": INTERLEAVE.get(encoded),
        "one of the newer swizzles": SWIZZLE_CHUNK.get(encoded) or SWIZZLE_96.get(encoded),
        f"the type {_TYPES[type]}": type == _TYPES.index("f32.ftz") or _TYPES[type] in _TYPES[11:],
    }
    for feature, is_used in unmodelled.items():
        if is_used:
            raise Unsupported(f"the tensor map uses {feature}, which is not modelled.")
    format = TF32 if IS_TF32.get(encoded) and _TYPES[type] == "f32" else FORMATS[_TYPES[type]]
    strides = [format.bits // 8, *(high.get(encoded) << 36 | low.get(encoded) << 4 for low, high in STRIDES)]
    extents, box, steps = (
        tuple(field.get(encoded) for field in fields[:rank])[::-1] for fields in (EXTENTS, BOX, ELEMENT_STRIDES)
    )
    fill = "nan" if NAN_FILL.get(encoded) else "zero"
    return Tiling(format, extents, tuple(strides[:rank])[::-1], box, steps, _SWIZZLES[SWIZZLE.get(encoded)], fill)


_BY_AXIS = {"global_dim": EXTENTS, "box_dim": BOX, "element_stride": ELEMENT_STRIDES}
_WHOLE = {
    "global_address": ADDRESS,
    "rank": RANK._replace(bias=0),
    "interleave_layout": INTERLEAVE,
    "swizzle_atomicity": SWIZZLE_CHUNK,
    "fill_mode": NAN_FILL,
}
REPLACEABLE_BY_AXIS = (*_BY_AXIS, "global_stride")
REPLACEABLE = (*REPLACEABLE_BY_AXIS, *_WHOLE, "elemtype", "swizzle_mode")


def replaced(encoded: int, name: str, axis: int, value: int) -> int:
    """`tensormap.replace`, on the map as one little-endian number."""
    if name == "global_stride":
        return _with_stride(encoded, axis, value) if axis < len(STRIDES) else encoded
    if name == "elemtype":
        return _with_type(encoded, _PTX_TYPES[value % len(_PTX_TYPES)])
    if name == "swizzle_mode":
        return SWIZZLE_96.put(SWIZZLE.put(encoded, value), value >> 2)
    return (_BY_AXIS[name][axis] if name in _BY_AXIS else _WHOLE[name]).put(encoded, value)


def _with_type(encoded: int, name: str) -> int:
    """No type clears the tf32 bit."""
    if name.startswith("tf32"):
        encoded, name = IS_TF32.put(encoded, 1), name.removeprefix("t")
    return TYPE.put(encoded, _TYPES.index(name))


def _with_stride(encoded: int, axis: int, stride: int) -> int:
    low, high = STRIDES[axis]
    return high.put(low.put(encoded, stride >> 4), stride >> 36)
