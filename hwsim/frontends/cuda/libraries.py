"""Building the stand-in libraries, once for each version of their source."""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

from hwsim.errors import InvalidInput
from hwsim.frontends.cuda import api
from hwsim.frontends.cuda.api.table import EXPORTED, is_runtime_call

_SOURCE = Path(__file__).with_name("stand_in.c")
_LIBRARIES = {"libcuda.so.1": 0, "libcudart.so.12": 12, "libcudart.so.13": 13}
_LINKS = {"libcuda.so": "libcuda.so.1", "libcudart.so": "libcudart.so.13"}


def stand_ins() -> Path:
    """The folder that holds them, in the user's cache."""
    headers = {name: _entry_points(runtime) for name, runtime in _LIBRARIES.items()}
    digest = hashlib.sha256(repr((_SOURCE.read_text(), headers, platform.machine(), platform.libc_ver())).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache / "hwsim" / f"cuda-{digest.hexdigest()[:16]}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            built = Path(scratch, "built")
            built.mkdir()
            for name, header in headers.items():
                _compile(built, name, header)
            for link, name in _LINKS.items():
                (built / link).symlink_to(name)
            built.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # or else another run was quicker
            raise InvalidInput(
                f"Cannot write {folder}: {error.strerror}. Set XDG_CACHE_HOME to another place."
            ) from None
    return folder


def _entry_points(runtime: int) -> str:
    names = [name for name in EXPORTED if is_runtime_call(name) == bool(runtime)]
    return "".join(f"{'MODELLED' if api.is_modelled(name) else 'UNMODELLED'}({name})\n" for name in names)


def _compile(folder: Path, name: str, header: str) -> None:
    scratch, runtime = folder.parent, _LIBRARIES[name]
    (scratch / "entry_points.h").write_text(header)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, "-shared", "-fPIC", f"-DRUNTIME={runtime}", "-I..", str(_SOURCE), "-o", name]
    command.append(f"-Wl,-soname,{name},-z,nodelete")
    if runtime:  # programs ask for the runtime's functions by a version, which is the library's name
        (scratch / "versions").write_text(f"{name} {{ global: *; }};")
        command += ["-Wl,--version-script=../versions", "libcuda.so.1", "-Wl,-rpath,$ORIGIN"]
    else:
        command += ["-pthread", "-ldl"]
    try:
        built = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    except OSError:
        raise InvalidInput(
            f"hwsim exec builds a small C library on first use, and cannot run {compiler[0]}. Install gcc, or set CC."
        ) from None
    if built.returncode:
        raise InvalidInput(f"{compiler[0]} failed to build {name}. Set CC to gcc or clang.\n{built.stderr[-1000:]}")
