"""The files that hold arrays: .npy, .npz, torch's .pt and .safetensors. No code in any of them is ever run."""

from __future__ import annotations

import ast
import importlib
import lzma
import math
import pickle
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.numerics.arrays import Array, as_numpy
from hwsim.numerics.formats import format_of

MAX_BYTES = 4 << 30
TORCH_SUFFIXES = (".pt", ".pth")
SUFFIXES = (".npy", ".npz", *TORCH_SUFFIXES, ".safetensors")
UNNAMED = ""
"""The name of the array in a file that holds nothing else."""

DAMAGE = (OSError, EOFError, ValueError, SyntaxError, LookupError, TypeError, RuntimeError, OverflowError)
DAMAGE_TO_ARCHIVES = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""What reading a damaged file may raise."""

_SAFE_TORCH = "2.6"  # before it, even weights_only could run a file's code
_MOST_NESTING, _MOST_ITEMS = 8, 100_000


class Saved(NamedTuple):
    """`np.save` drops the types of ml_dtypes. Then `array` has bit patterns, and `lost_type` is "e5m2" or "bits"."""

    array: Array
    lost_type: str = ""


Contents = dict[str, Callable[[], Saved]]
"""By name, a function that reads each array."""


def contents_of(path: Path) -> Contents:
    if path.suffix.lower() == ".safetensors":
        return _safetensors(path)
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if any(member.endswith("/data.pkl") for member in members):
            return _torch(path)
        return {member.removesuffix(".npy"): partial(_npz_member, path, member) for member in members}
    if path.suffix.lower() in TORCH_SUFFIXES and start != np.lib.format.MAGIC_PREFIX:
        return _torch(path)  # its older format, which is no archive
    return {UNNAMED: partial(_npy_file, path)}


def check_size(shape: tuple[int, ...], item_bytes: int) -> None:
    """An empty array is checked as if its other axes were all there is, since NumPy refuses a huge one too."""
    if min(shape, default=0) < 0:
        raise InvalidInput("its shape is negative.")
    if math.prod(max(1, size) for size in shape) * item_bytes > MAX_BYTES:
        raise InvalidInput(f"its shape is over the limit of {MAX_BYTES >> 30} GB.")


def _npy_file(path: Path) -> Saved:
    with path.open("rb") as file:
        return _npy(file)


def _npz_member(path: Path, member: str) -> Saved:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        return _npy(file)


def _npy(file: IO[bytes]) -> Saved:
    """NumPy's own reader refuses the "<f1" that it writes for e5m2, and allocates whatever a header claims."""
    major, _ = np.lib.format.read_magic(file)
    length = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    header = ast.literal_eval(file.read(min(length, 10_000)).decode("latin1").strip())
    descr, shape = header["descr"], tuple(header["shape"])
    if not isinstance(descr, str) or "O" in descr:
        raise InvalidInput("it holds Python objects or records. Save an array of numbers.")
    raw = re.fullmatch(r"([<>|=]?)(?:V([1248])|f1)", descr)
    dtype = np.dtype(f"{'>' if raw[1] == '>' else '<'}u{raw[2] or 1}" if raw else descr)
    check_size(shape, dtype.itemsize)
    flat = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
    array = as_numpy(flat.reshape(shape, order="F" if header["fortran_order"] else "C"), "it")
    if not raw:
        return Saved(array)
    return Saved(array, "e5m2" if "f" in descr else "bits")


def _library(name: str, path: Path) -> Any:
    """It reads the whole file at once, so the file's size is checked first."""
    if path.stat().st_size > MAX_BYTES:
        raise InvalidInput(
            f"it is over the limit of {MAX_BYTES >> 30} GB. Save the arrays that you need by themselves."
        )
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InvalidInput(f"that takes the package {name}. Run `pip install {name}`, or save an .npz.") from None


def _torch(path: Path) -> Contents:
    torch = _library("torch", path)
    if torch.__version__ < _SAFE_TORCH:  # torch compares its version by number
        raise InvalidInput(f"torch {torch.__version__} could run code in it. Upgrade to {_SAFE_TORCH} or later.")
    try:
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InvalidInput(
            "it is damaged, or holds objects that only pickled code could rebuild. Save a tensor, or a dict of them."
        ) from None
    except Exception:  # torch passes on whatever its unpickler meets
        raise InvalidInput("it is truncated, or torch.save did not write it.") from None

    def read(tensor: Any) -> Saved:
        check_size(tuple(tensor.shape), tensor.element_size())
        return Saved(as_numpy(tensor, "it"))

    return {name: partial(read, leaf) for name, leaf in _leaves(saved) if isinstance(leaf, torch.Tensor)}


def _leaves(saved: object) -> Iterator[tuple[str, object]]:
    """What nested dicts and lists hold, under names such as "layers.0.weight"."""
    level: list[tuple[str, object]] = [(UNNAMED, saved)]
    for _ in range(_MOST_NESTING):  # a pickled list may hold itself
        deeper: list[tuple[str, object]] = []
        for name, value in level:
            if not isinstance(value, Mapping | list | tuple):
                yield name, value
            elif len(deeper) < _MOST_ITEMS:
                items = value.items() if isinstance(value, Mapping) else enumerate(value)
                deeper += [(f"{name}.{key}" if name else str(key), item) for key, item in items]
        level = deeper


def _safetensors(path: Path) -> Contents:
    """Its NumPy loader knows no fp8, so this takes the library's raw bytes."""
    safetensors = _library("safetensors", path)
    try:
        tensors = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise InvalidInput(f"it is truncated, or no .safetensors file ({error}).") from None

    def read(tensor: dict[str, Any]) -> Saved:
        name = tensor["dtype"].lower().removeprefix("f8_")
        format = format_of({"e8m0": "ue8m0", "bool": "b1"}.get(name, name))
        return Saved(np.frombuffer(tensor["data"], format.dtype).reshape(tensor["shape"]))

    return {name: partial(read, tensor) for name, tensor in sorted(tensors, key=lambda pair: pair[0])}
