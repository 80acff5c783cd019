"""Another process's memory, reached in two ways: as its own loads and stores would, and as a debugger does."""

from __future__ import annotations

import errno
import mmap
import os
import signal
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hwsim.amx.rows import Rows
from hwsim.errors import Fault
from hwsim.frontends.amx.linux.libc import process_vm_readv, process_vm_writev
from hwsim.frontends.amx.linux.ptrace import SENT_BY_KERNEL, SignalInfo
from hwsim.numerics.arrays import Array

_SEGV_MAPERR, _SEGV_ACCERR, _BUS_ADRERR = 1, 2, 2
_CANONICAL = range(-(2**47), 2**47)
_SYSCALL = b"\x0f\x05"


class Mapping(NamedTuple):
    """A line of /proc/PID/maps. `name` is a path, a word in brackets, or empty."""

    span: range
    permissions: str
    offset: int
    name: str

    @property
    def is_file(self) -> bool:
        return self.name.startswith("/")


class BadAddress(Fault):
    signal: SignalInfo
    """What Linux would send."""


class ThreadMemory(Rows):
    """The memory of the process that a stopped thread is in."""

    def __init__(self, tid: int) -> None:
        self._tid = tid

    def read_rows(self, addresses: Sequence[int], colsb: int) -> Array:
        rows = np.empty((len(addresses), colsb), np.uint8)
        return rows[: self._move(process_vm_readv, addresses, rows) // colsb]

    def write_rows(self, addresses: Sequence[int], rows: Array) -> int:
        """Linux would write the start of a row whose end is on a bad page, so a row on two pages is tried first."""
        colsb, count = len(rows[0]), len(rows)
        for row, address in enumerate(addresses):
            if (ending := _next_page(address)) < address + colsb and not self._is_writable(ending):
                count = row
                break
        return self._move(process_vm_writev, addresses[:count], rows[:count]) // colsb

    def fault(self, address: int, size: int, *, is_write: bool) -> BadAddress:
        is_start_good = self._is_writable(address) if is_write else len(self.read_rows([address], 1))
        culprit = _next_page(address) if is_start_good else address
        mapping = self.mapping_at(culprit)
        if culprit not in _CANONICAL:
            why, info = "is no valid address", SignalInfo(signal.SIGSEGV, code=SENT_BY_KERNEL)
        elif mapping is None:
            why, info = "is not mapped", SignalInfo(signal.SIGSEGV, code=_SEGV_MAPERR, address=culprit)
        elif ("w" if is_write else "r") not in mapping.permissions:
            why = f"may not be {'written' if is_write else 'read'}"
            info = SignalInfo(signal.SIGSEGV, code=_SEGV_ACCERR, address=culprit)
        else:
            why = f"is past the end of {mapping.name}"
            info = SignalInfo(signal.SIGBUS, code=_BUS_ADRERR, address=culprit)
        fault = BadAddress("out-of-bounds", f"{size} bytes at {address % 2**64:#x}, and {culprit % 2**64:#x} {why}")
        fault.signal = info
        return fault

    def read(self, address: int, size: int) -> bytes:
        """All of the bytes, or none."""
        return self.read_rows([address], size).tobytes()

    def write(self, address: int, data: bytes) -> bool:
        """Whether it could be done."""
        return bool(self.write_rows([address], np.frombuffer(data, np.uint8)[None]))

    def read_code(self, address: int, size: int) -> bytes:
        """As `peek`, but quicker where the code may also be read."""
        code = np.empty((1, size), np.uint8)
        return code[0, : self._try_to_move(process_vm_readv, [address], code)].tobytes() or self.peek(address, size)

    def peek(self, address: int, size: int) -> bytes:
        """As many of the bytes as are mapped, whatever their protection. Like a load, it makes the stack grow."""
        with self._open() as file, suppress(OSError, OverflowError):
            return os.pread(file.fileno(), size, address)
        return b""

    def poke(self, address: int, data: bytes) -> None:
        """Into this process's own copy of a page, whatever its protection. A kernel may forbid that."""
        with self._open() as file, suppress(OSError):
            os.pwrite(file.fileno(), data, address)

    def mappings(self) -> list[Mapping]:
        mappings = []
        for line in os.fsdecode(Path(f"/proc/{self._tid}/maps").read_bytes()).split("\n")[:-1]:
            span, permissions, offset, _, _, *name = line.split(maxsplit=5)
            start, end = span.split("-")
            mappings.append(Mapping(range(int(start, 16), int(end, 16)), permissions, int(offset, 16), "".join(name)))
        return mappings

    def mapping_at(self, address: int) -> Mapping | None:
        return next((mapping for mapping in self.mappings() if address in mapping.span), None)

    def syscall_instruction(self) -> int:
        """The address of one, in the code that Linux maps into every process."""
        for span, _, _, name in self.mappings():
            if name == "[vdso]":
                return span.start + self.peek(span.start, len(span)).index(_SYSCALL)
        raise ProcessLookupError

    def _open(self) -> FileIO:
        return FileIO(f"/proc/{self._tid}/mem", "r+")

    def _is_writable(self, address: int) -> bool:
        byte = self.read_rows([address], 1)
        return bool(len(byte) and self._move(process_vm_writev, [address], byte))

    def _move(self, call: Callable[..., int], addresses: Sequence[int], rows: Array) -> int:
        """It gives how many bytes were moved. These calls do not make the stack grow, so `peek` must."""
        moved = self._try_to_move(call, addresses, rows)
        while moved < rows.size:
            row, column = divmod(moved, rows.shape[1])
            self.peek(addresses[row] + column, 1)
            before, moved = moved, self._try_to_move(call, addresses, rows)
            if moved <= before:
                break
        return moved

    def _try_to_move(self, call: Callable[..., int], addresses: Sequence[int], rows: Array) -> int:
        ours = array("q", [rows.ctypes.data, rows.size])
        theirs = array("q", [0, rows.shape[1]]) * len(addresses)
        theirs[::2] = array("q", addresses)
        try:
            return call(self._tid, ours.buffer_info()[0], 1, theirs.buffer_info()[0], len(addresses), 0)
        except OSError as error:
            if error.errno != errno.EFAULT:
                raise
            return 0


def _next_page(address: int) -> int:
    return (address // mmap.PAGESIZE + 1) * mmap.PAGESIZE
