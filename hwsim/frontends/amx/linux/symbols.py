"""An address as a function and its source lines, by binutils' addr2line."""

from __future__ import annotations

import re
import shutil
import subprocess
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hwsim.findings.record import Frame
from hwsim.frontends.amx.linux.memory import ThreadMemory

_FIXED_ADDRESSES = re.compile(rb"\x7fELF.{12}\x02\x00", re.DOTALL)
_COMPILERS_HEADER = re.compile(r"intrin\.h$")


class Location(NamedTuple):
    """`code` is such as "a.out+0x1234", which objdump takes. `frames` has the innermost first."""

    code: str
    function: str = ""
    frames: tuple[Frame, ...] = ()


def locate(memory: ThreadMemory, address: int) -> Location:
    mappings = memory.mappings()
    name = next((each.name for each in mappings if address in each.span and each.is_file), None)
    starts = [each.span.start for each in mappings if each.name == name and each.offset == 0]
    base = max((start for start in starts if start <= address), default=None)
    if name is None or base is None:
        return Location(f"{address:#x}", "generated code")
    return _in_file(name, address if _FIXED_ADDRESSES.match(memory.peek(base, 18)) else address - base)


@lru_cache(maxsize=1024)
def _in_file(path: str, address: int) -> Location:
    """Without debug information addr2line gives the nearest symbol, which in a stripped library may be far off."""
    code = f"{Path(path).name}+{address:#x}"
    lines = []
    if tool := shutil.which("addr2line"):
        command = [tool, "--functions", "--inlines", "--demangle", "--exe", path, hex(address)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        lines = done.stdout.splitlines()
    functions, frames = [], []
    for function, source in zip(lines[::2], lines[1::2], strict=False):
        if (found := re.match(r"(.+):([1-9]\d*)", source)) and not _COMPILERS_HEADER.search(found[1]):
            functions.append(function)
            frames.append(Frame(found[1], int(found[2])))
    return Location(code, functions[0] if functions else Path(path).name, tuple(frames))
