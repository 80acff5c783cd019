"""Arrays in .npy and .npz files. Nothing is unpickled."""

from __future__ import annotations

import ast
import io
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from hwsim.errors import InvalidInput, either
from hwsim.files import write_atomically
from hwsim.numerics.arrays import Array, as_bits, as_numpy, codes_of
from hwsim.numerics.formats import IntFormat, format_of

MAX_BYTES = 4 << 30
_BROKEN = (OSError, EOFError, ValueError, SyntaxError, LookupError, TypeError, RuntimeError)


def read_array(source: str, key: str | None = None, dtype: str | None = None, *, typed: bool = False) -> Array:
    """From FILE.npy, FILE.npz:NAME, or an .npz that has `key` or only one array. It is row-major and writable.

    What `np.save` wrote for an ml_dtypes array has lost its type, and comes back as unsigned bit patterns.
    `dtype` says what such patterns are, and if the array must be `typed` they are refused without it.
    """
    path, name = _split(source)
    try:
        with Path(path).open("rb") as file:
            if file.read(2) != b"PK":
                file.seek(0)
                array, saved_as = _read_npy(file)
            else:
                with zipfile.ZipFile(file) as archive, archive.open(_member(archive, name, key)) as member:
                    array, saved_as = _read_npy(member)
        return _as_type(array, saved_as, dtype, typed)
    except InvalidInput as error:
        raise InvalidInput(f"Cannot read {source}: {error}") from None
    except (*_BROKEN, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or "it is truncated, or no .npy or .npz file"
        raise InvalidInput(f"Cannot read {source}: {cause}.") from None


def _as_type(array: Array, saved_as: str, dtype: str | None, typed: bool) -> Array:
    if dtype is None and saved_as == "bits" and typed:
        raise InvalidInput("the file does not say what type it holds. Pass --dtype, or for an output --out-dtype.")
    if dtype is None and saved_as != "e5m2":
        return array
    format = format_of(dtype or saved_as)
    if isinstance(format, IntFormat) and format.bits < 8 and array.dtype.kind in "iu" and not saved_as:
        if ((array >= format.min) & (array <= format.max)).all():
            return array.astype(format.dtype)
    elif array.dtype.kind == "i" and array.itemsize == format.code_dtype.itemsize:  # as torch's .view(int16) gives
        array = array.view(format.code_dtype)
    if saved_as == "e5m2" != format.name or array.dtype not in (format.dtype, format.code_dtype):
        raise InvalidInput(
            f"it holds {saved_as.replace('bits', '') or array.dtype}, not {format}, and nothing is converted. Check "
            "--dtype."
        )
    return array.view(format.dtype) if saved_as else as_bits(array, "it", format).to_numpy()


def names_in(path: str) -> list[str]:
    """The arrays of an .npz, or none if it is not one."""
    if not zipfile.is_zipfile(path):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except zipfile.BadZipFile:
        return []


def refuse_overwriting(out: Path | None, sources: Iterable[str | None]) -> None:
    for source in filter(None, sources):
        try:
            is_same = out is not None and out.samefile(_split(source)[0])
        except OSError:
            continue
        if is_same:
            raise InvalidInput(f"{out} is an input, which would be lost. Write to another file.")


def _split(source: str) -> tuple[str, str]:
    path, _, name = source.rpartition(":") if re.search(r"\.npz:[^/\\]+$", source, re.I) else (source, "", "")
    return path, name


def write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    """To an .npz, or one array to an .npy. Types that NumPy lacks are saved as unsigned bit patterns."""
    plain = {name: x if x.dtype.type.__module__ == "numpy" else codes_of(x) for name, x in arrays.items()}
    buffer = io.BytesIO()
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in plain.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    elif path.suffix.lower() not in (".npy", ""):
        raise InvalidInput(f"Arrays are not written as {path.suffix}. End the name with .npy or .npz.")
    elif len(plain) == 1:
        np.save(buffer, next(iter(plain.values())), allow_pickle=False)
    else:
        raise InvalidInput(f"There are {len(plain)} results ({', '.join(plain)}), and {path} holds one. Name an .npz.")
    write_atomically(path, buffer.getvalue())


def _member(archive: zipfile.ZipFile, name: str, key: str | None) -> str:
    members = {member.removesuffix(".npy"): member for member in archive.namelist()}
    found = [x for x in members if x == name] if name else [x for x in members if x.lower() == key or len(members) == 1]
    if not found:
        raise InvalidInput(f"it has {either(members or ['nothing'])}. Name one, as in FILE.npz:NAME.")
    return members[found[0]]


def _read_npy(file: IO[bytes]) -> tuple[Array, str]:
    """NumPy's own reader refuses the "<f1" that it writes for e5m2, and allocates whatever a header claims."""
    major, _ = np.lib.format.read_magic(file)
    length = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    header = ast.literal_eval(file.read(min(length, 10_000)).decode("latin1").strip())
    descr, shape = header["descr"], tuple(header["shape"])
    if not isinstance(descr, str) or "O" in descr:
        raise InvalidInput("it holds Python objects or records. Save an array of numbers.")
    raw = re.fullmatch(r"([<>|=]?)(?:V([1248])|f1)", descr)
    dtype = np.dtype(f"{'>' if raw[1] == '>' else '<'}u{raw[2] or 1}" if raw else descr)
    if not 0 <= (size := math.prod(shape) * dtype.itemsize) <= MAX_BYTES:
        raise InvalidInput(f"its array has {size} bytes, over the limit of {MAX_BYTES >> 30} GB.")
    array = np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if header["fortran_order"] else "C")
    return np.array(as_numpy(array, "it"), order="C"), "" if not raw else "e5m2" if "f" in descr else "bits"
