"""A program that has JAX's CUDA plugin compile one module and launch it, and writes down the launch.

The plugin meets a libcuda.so.1 that only listens. Buffer i is given the made-up address
`(FIRST_BUFFER + i) << BUFFER_SHIFT`, by which pointers to it are known again among the parameters.
"""

from __future__ import annotations

import ctypes
import json
import mmap
import re
import struct
import subprocess
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from hwsim.warpgroup.map_encoding import MAP_BYTES, encode_tiled

__all__ = ["BUFFER_SHIFT", "FIRST_BUFFER", "MAP_BYTES"]

BUFFER_SHIFT, FIRST_BUFFER = 40, 0x5A00

_SUCCESS, _NOT_FOUND = 0, 500
_MAJOR, _MINOR = 75, 76  # device attributes
_CLUSTER_DIMENSION = 4  # a launch attribute
_DRIVER_VERSION = 13000
_MOST_ARGUMENTS = 12
_PARAMETER = re.compile(r"\.param\b[^,)]*?\.[bsuf](\d+)\b[^,)\[]*(?:\[(\d+)\])?")


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared", c_uint32),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(c_uint32)),
        ("attribute_count", c_uint32),
    )


class _Driver:
    """Each method that is named for a driver call gets that call's arguments as 64-bit numbers."""

    def __init__(self, folder: Path, chip: int) -> None:
        self._folder, self._chip, self._entry = folder, chip, ""

    def cuDriverGetVersion(self, version: int, *_: int) -> int:
        c_int.from_address(version).value = _DRIVER_VERSION
        return _SUCCESS

    def cuCtxGetDevice(self, device: int, *_: int) -> int:
        c_int.from_address(device).value = 0
        return _SUCCESS

    def cuDeviceGetAttribute(self, value: int, attribute: int, *_: int) -> int:
        answers = {_MAJOR: self._chip // 10, _MINOR: self._chip % 10}
        c_int.from_address(value).value = answers.get(c_int(attribute).value, 0)
        return _SUCCESS

    def cuModuleLoadData(self, *_: int) -> int:
        return _SUCCESS

    cuInit = cuFuncSetAttribute = cuModuleLoadData

    def cuModuleGetGlobal_v2(self, *_: int) -> int:
        return _NOT_FOUND

    def cuModuleGetFunction(self, function: int, module: int, name: int, *_: int) -> int:
        self._entry = ctypes.string_at(name).decode()
        return _SUCCESS

    def cuTensorMapEncodeTiled(
        self, out: int, type: int, rank: int, address: int, dims: int, strides: int, box: int, steps: int, *modes: int
    ) -> int:
        rank = c_int(rank).value
        encoded = encode_tiled(
            c_int(type).value,
            address,
            (c_uint64 * rank).from_address(dims)[:],
            (c_uint64 * (rank - 1)).from_address(strides)[:],
            (c_uint32 * rank).from_address(box)[:],
            (c_uint32 * rank).from_address(steps)[:],
            *(c_int(mode).value for mode in modes),
        )
        ctypes.memmove(out, encoded, MAP_BYTES)
        return _SUCCESS

    def cuLaunchKernelEx(self, config: int, function: int, parameters: int, *_: int) -> int:
        launch = _LaunchConfig.from_address(config)
        has_cluster = launch.attribute_count and launch.attributes[0] == _CLUSTER_DIMENSION
        (ptx,) = (path.read_text() for path in self._folder.glob("*.ptx"))
        header = ptx.partition(f".entry {self._entry}(")[2].partition(")")[0]
        sizes = [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(header)]
        pointers: list[int] = (c_uint64 * len(sizes)).from_address(parameters)[:]
        plan = {
            "ptx": ptx,
            "entry": self._entry,
            "grid": launch.grid[:],
            "block": launch.block[:],
            "cluster": launch.attributes[2:5] if has_cluster else None,
            "shared": launch.shared,
            "parameters": [ctypes.string_at(at, size).hex() for at, size in zip(pointers, sizes, strict=True)],
        }
        (self._folder / "launch.json").write_text(json.dumps(plan))
        return _SUCCESS


def _load_as_libcuda(driver: _Driver, folder: Path) -> list[Any]:
    """The library only jumps to the driver's methods. Keep what this returns for as long as it is in use."""
    names = [name for name in dir(driver) if name.startswith("cu")]
    arguments = [f"a{number}" for number in range(_MOST_ARGUMENTS)]
    declared, passed = ", ".join(f"long {each}" for each in arguments), ", ".join(arguments)
    source = "".join(
        f"int (*to_{name})({declared}); int {name}({declared}) {{ return to_{name}({passed}); }}\n" for name in names
    )
    path = folder / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-o", str(path), "-"]
    subprocess.run(command, input=source, text=True, check=True)
    library, signature = ctypes.CDLL(str(path)), ctypes.CFUNCTYPE(c_int, *[c_uint64] * _MOST_ARGUMENTS)
    callbacks = [signature(getattr(driver, name)) for name in names]
    for name, callback in zip(names, callbacks, strict=True):
        c_void_p.in_dll(library, f"to_{name}").value = ctypes.cast(callback, c_void_p).value
    return callbacks


def _symbol_offsets(path: str, *names: bytes) -> list[int]:
    """From an ELF64 library's full symbol table, which also has the functions that it does not export."""
    with Path(path).open("rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    (table,), (count,) = struct.unpack_from("<Q", image, 0x28), struct.unpack_from("<H", image, 0x3C)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + 64 * number) for number in range(count)]
    offsets = {}
    for kind, start, size, link in sections:
        if kind == 2:  # SHT_SYMTAB
            symbols = np.frombuffer(image[start : start + size], "<u4,<u4,<u8,<u8")  # name, flags, value, size
            _, text_start, text_size, _ = sections[link]
            text = image[text_start : text_start + text_size]
            for name in names:
                for value in symbols["f2"][symbols["f0"] == text.find(b"\0" + name + b"\0") + 1][:1]:
                    offsets[name] = int(value)
    if missing := [name.decode() for name in names if not offsets.get(name)]:
        sys.exit(f"{path} has no symbol {' or '.join(missing)}.")
    return [offsets[name] for name in names]


def main(plugin: str, folder: Path, buffers: int, chip: int) -> None:
    callbacks = _load_as_libcuda(_Driver(folder, chip), folder)
    exported, hidden = _symbol_offsets(
        plugin, b"MosaicGpuCompile", b"_ZN6mosaic3gpu33EnsureLLVMNVPTXTargetIsRegisteredEv"
    )
    compile: Callable[..., Any] = ctypes.CDLL(plugin).MosaicGpuCompile
    address = ctypes.cast(compile, c_void_p).value or 0  # type: ignore[arg-type]
    ctypes.CFUNCTYPE(None)(address - exported + hidden)()  # MosaicGpuCompile needs this done, and does it too late

    module = (folder / "module").read_bytes()
    compiled = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_char_p, c_int)(address)(module, len(module))
    if not compiled:
        sys.exit("MosaicGpuCompile failed.")
    pointers = (c_uint64 * buffers)(*(FIRST_BUFFER + index << BUFFER_SHIFT for index in range(buffers)))
    ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)(compiled[1])(compiled[0], None, pointers)
    del callbacks


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
