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
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hwsim.amx.rows import Rows
from hwsim.errors import Fault
from hwsim.frontends.amx.linux.libc import process_vm_readv, process_vm_writev
from hwsim.frontends.amx.linux.ptrace import SENT_BY_KERNEL, SignalInfo
from hwsim.numerics.arrays import Array

_SEGV_MAPERR, _SEGV_ACCERR, _BUS_ADRERR = 1, 2, 2
_NOT_CANONICAL = range(2**47, 2**64 - 2**47)
_SYSCALL = b"\x0f\x05"

Transfer = Callable[..., int]
"""process_vm_readv or process_vm_writev."""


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
        buffer = array("B", bytes(len(addresses) * colsb))
        count = self._move(process_vm_readv, addresses, colsb, buffer) // colsb
        return np.ndarray((count, colsb), np.uint8, buffer)

    def write_rows(self, addresses: Sequence[int], rows: Array) -> int:
        """Linux would write the start of a row whose end is on a bad page, so a row on two pages is tried first."""
        colsb = len(rows[0])
        good = takewhile(
            lambda start: _next_page(start) >= start + colsb or self._is_writable(_next_page(start)), addresses
        )
        return self._move(process_vm_writev, list(good), colsb, array("B", rows.tobytes())) // colsb

    def fault(self, address: int, size: int, *, is_write: bool) -> BadAddress:
        is_start_good = self._is_writable(address) if is_write else len(self.read_rows([address], 1))
        culprit = _next_page(address) if is_start_good else address
        mapping = self.mapping_at(culprit)
        if culprit in _NOT_CANONICAL:
            why, info = "is no valid address", SignalInfo(signal.SIGSEGV, code=SENT_BY_KERNEL)
        elif mapping is None:
            why, info = "is not mapped", SignalInfo(signal.SIGSEGV, code=_SEGV_MAPERR, address=culprit)
        elif ("w" if is_write else "r") not in mapping.permissions:
            why = f"may not be {'written' if is_write else 'read'}"
            info = SignalInfo(signal.SIGSEGV, code=_SEGV_ACCERR, address=culprit)
        else:
            why = f"is past the end of {mapping.name}"
            info = SignalInfo(signal.SIGBUS, code=_BUS_ADRERR, address=culprit)
        fault = BadAddress("out-of-bounds", f"{size} bytes at {address:#x}, and {culprit:#x} {why}")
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
        buffer = array("B", bytes(size))
        count = self._try_to_move(process_vm_readv, [address], size, buffer)
        return buffer.tobytes()[:count] or self.peek(address, size)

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
            if name == "[vdso]" and (offset := self.peek(span.start, len(span)).find(_SYSCALL)) >= 0:
                return span.start + offset
        raise OSError(errno.ENOEXEC, "the program has no vDSO")

    def _open(self) -> FileIO:
        return FileIO(f"/proc/{self._tid}/mem", "r+")

    def _is_writable(self, address: int) -> bool:
        byte = self.read(address, 1)
        return bool(byte and self._move(process_vm_writev, [address], 1, array("B", byte)))

    def _move(self, call: Transfer, addresses: Sequence[int], size: int, buffer: array[int]) -> int:
        """It gives how many bytes were moved. These calls do not make the stack grow, so `peek` must."""
        moved = self._try_to_move(call, addresses, size, buffer)
        while moved < len(addresses) * size:
            row, column = divmod(moved, size)
            self.peek(addresses[row] + column, 1)
            before, moved = moved, self._try_to_move(call, addresses, size, buffer)
            if moved <= before:
                break
        return moved

    def _try_to_move(self, call: Transfer, addresses: Sequence[int], size: int, buffer: array[int]) -> int:
        """Each side is a list of C's `struct iovec`: an address and a size."""
        ours = array("Q", buffer.buffer_info())
        theirs = array("Q", [0, size]) * len(addresses)
        theirs[::2] = array("Q", addresses)
        try:
            return call(self._tid, ours.buffer_info()[0], 1, theirs.buffer_info()[0], len(addresses), 0)
        except OSError as error:
            if error.errno != errno.EFAULT:
                raise
            return 0


def _next_page(address: int) -> int:
    return (address // mmap.PAGESIZE + 1) * mmap.PAGESIZE % 2**64
