"""Tensor maps as a kernel sees them: 128 opaque bytes, which it may copy or edit. This encoding is hwsim's own."""

from __future__ import annotations

import numpy as np

from hwsim.errors import Fault, InvalidInput, Unsupported
from hwsim.memory import Memory
from hwsim.numerics.arrays import Array, codes_of
from hwsim.numerics.formats import FORMATS
from hwsim.ptx.spaces import Spaces
from hwsim.ptx.threads import Threads
from hwsim.warpgroup import TensorMap

# The fields of tensormap.replace, innermost axis first. `rank` is one less than the number of axes.
ENCODING = np.dtype(
    [
        ("global_address", "<u8"),
        ("global_stride", "<u8", 5),
        *((name, "<u4", 5) for name in ("global_dim", "box_dim", "element_stride")),
        *((name, "<u4") for name in ("rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode")),
    ]
)
_ELEMENT_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", None, "f64", "bf16", "tf32")
_SWIZZLES, _FILLS = (0, 32, 64, 128), ("zero", "nan")


class TensorMaps:
    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self._known: dict[bytes, TensorMap] = {}

    def encode(self, tensor_map: TensorMap, name: str) -> bytes:
        array, fields, rank = tensor_map.array, np.zeros((), ENCODING), tensor_map.array.ndim
        fields["global_address"] = self._spaces.add_global(name, Memory.over(flat_span(array)))
        fields["global_stride"][: rank - 1] = array.strides[-2::-1]
        by_axis = {"global_dim": array.shape, "box_dim": tensor_map.box, "element_stride": tensor_map.element_strides}
        for field, values in by_axis.items():
            fields[field][:rank] = values[::-1]
        type = tensor_map.format.name if tensor_map.format.name in _ELEMENT_TYPES else f"u{8 * array.itemsize}"
        fields["rank"], fields["elemtype"] = rank - 1, _ELEMENT_TYPES.index(type)
        fields["swizzle_mode"] = _SWIZZLES.index(tensor_map.swizzle)
        fields["fill_mode"] = _FILLS.index(tensor_map.oob_fill)
        self._known[fields.tobytes()] = tensor_map
        return fields.tobytes()

    def at(self, space: str, address: int, threads: Threads) -> TensorMap:
        encoded = self._spaces.span(space, address, ENCODING.itemsize, 64, threads)[1].tobytes()
        if encoded not in self._known:
            if len(self._known) > 1024:
                self._known.clear()
            try:
                self._known[encoded] = self._decode(np.frombuffer(encoded, ENCODING)[0], threads)
            except (InvalidInput, Fault, IndexError) as error:
                raise Fault(f"the bytes at {address:#x} are no valid tensor map: {error}") from None
        return self._known[encoded]

    def _decode(self, fields: np.void, threads: Threads) -> TensorMap:
        rank, type = int(fields["rank"]) + 1, _ELEMENT_TYPES[fields["elemtype"]]
        if type is None or fields["interleave_layout"]:
            raise Unsupported("tensor maps that are interleaved or flush subnormals are not modelled.")
        format, data = FORMATS[type], self._spaces.rest_of_array(int(fields["global_address"]), threads)
        shape, box, steps = (fields[x][:rank][::-1].tolist() for x in ("global_dim", "box_dim", "element_stride"))
        strides = [*fields["global_stride"][: rank - 1][::-1].tolist(), format.bits // 8]
        if sum((n - 1) * step for n, step in zip(shape, strides, strict=False)) + strides[-1] > data.size:
            raise Fault(f"its shape {shape} and strides {strides} reach past the array's end.")
        array = np.ndarray(shape, format.dtype, data, strides=strides)
        swizzle, fill = _SWIZZLES[fields["swizzle_mode"]], _FILLS[fields["fill_mode"]]
        return TensorMap(array, box, swizzle, element_strides=steps, oob_fill=fill, dtype=format)


def flat_span(array: Array) -> Array:
    """The bytes from a strided array's first element to its last, as a view."""
    if array.flags.c_contiguous:
        return array
    if min(array.strides) < 0:
        raise InvalidInput("An array has a negative stride, which no pointer can follow. Pass a copy.")
    count = sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)) // array.itemsize + 1
    return np.lib.stride_tricks.as_strided(codes_of(array), (count,), (array.itemsize,))
