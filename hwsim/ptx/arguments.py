"""A launch's arguments, as the bytes of the parameter space."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hwsim.errors import InvalidInput, check_int
from hwsim.memory import Memory
from hwsim.numerics.arrays import as_numpy
from hwsim.ptx.program import Variable
from hwsim.ptx.spaces import Spaces
from hwsim.ptx.tensormaps import TensorMaps
from hwsim.warpgroup import TensorMap


class Arguments:
    def __init__(self, spaces: Spaces, tensor_maps: TensorMaps) -> None:
        self._spaces, self._tensor_maps = spaces, tensor_maps

    def pack(self, parameters: list[tuple[Variable, str]], args: Sequence[Any], size: int) -> Memory:
        """Each parameter comes with its PTX type."""
        if not isinstance(args, list | tuple) or len(args) != len(parameters):
            given = len(args) if isinstance(args, list | tuple) else f"a {type(args).__name__}"
            names = ", ".join(f"{variable.name} (.{type})" for variable, type in parameters)
            raise InvalidInput(f"The kernel takes a list of {len(parameters)} arguments, not {given}: {names}.")
        memory = Memory(size)
        for index, ((variable, kind), value) in enumerate(zip(parameters, args, strict=True)):
            name = f"argument {index} ({variable.name})"
            try:
                data = self._bytes_of(value, variable.size, kind, name)
                if len(data) != variable.size:
                    raise InvalidInput(f"it is {_describe(value)}, of {len(data)} bytes. Pass {variable.size} bytes.")
            except InvalidInput as error:
                raise InvalidInput(f"Argument {index}, for .{kind} {variable.name}: {error}") from None
            memory.write(variable.address, data)
        return memory

    def _bytes_of(self, value: Any, size: int, type: str, name: str) -> bytes:
        if isinstance(value, Mapping):
            return self._structure(value, size, name)
        if isinstance(value, bytes | np.generic) and not isinstance(value, np.integer | np.float64 | np.bool_):
            return value if isinstance(value, bytes) else value.tobytes()
        if isinstance(value, int | np.integer | np.bool_) and not type.startswith("f") and size <= 8:
            bits = 8 * size
            return (check_int("it", int(value), -(1 << bits - 1), (1 << bits) - 1) % (1 << bits)).to_bytes(
                size, "little"
            )
        if isinstance(value, int | float | np.integer):
            if type[0] not in "fb" or size not in (2, 4, 8):
                raise InvalidInput(f"it is {value!r}. Pass an integer, or a NumPy scalar such as np.float32(x).")
            try:
                return struct.pack({2: "<e", 4: "<f", 8: "<d"}[size], value)
            except (OverflowError, struct.error):
                raise InvalidInput(f"{value!r} is too large for it. Pass a smaller number.") from None
        if isinstance(value, TensorMap):
            encoded = self._tensor_maps.encode(value, name)
            if size != 8:
                return encoded
            value = np.frombuffer(bytearray(encoded), np.uint8)
        if type.startswith("f") or isinstance(value, list | tuple | str):
            raise InvalidInput(
                f"it is {_describe(value)}. Pass {'a number' if type[0] == 'f' else 'an array or a number'}."
            )
        address = 0 if value is None else self._spaces.add_global(name, _memory_of(value))
        return address.to_bytes(8, "little")

    def _structure(self, fields: Mapping[int, Any], size: int, name: str) -> bytes:
        data = bytearray(size)
        for offset, value in fields.items():
            if type(value) in (int, float, bool):
                raise InvalidInput(f"the field at {offset} has no width. Pass a NumPy scalar such as np.int32(x).")
            start = check_int("A field's offset", offset, 0, size - 1)
            part = (
                value.tobytes() if isinstance(value, np.generic) else self._bytes_of(value, 0, "b8", f"{name}+{start}")
            )
            data[start : start + len(part)] = part
        return bytes(data)


def _memory_of(value: Any) -> Memory:
    if isinstance(value, Memory):
        return value
    array = as_numpy(value, "it")
    if not array.flags.c_contiguous:
        raise InvalidInput("it has gaps or is transposed, but a kernel sees only a pointer. Pass a row-major array.")
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        array.flags.writeable = False  # it is a copy, so a result would be lost
    return Memory.over(array.view(np.uint8) if array.dtype == bool else array)  # a kernel's bool is a byte


def _describe(value: Any) -> str:
    return (
        "a null pointer"
        if value is None
        else "an array"
        if isinstance(value, np.ndarray)
        else f"a {type(value).__name__}"
    )
