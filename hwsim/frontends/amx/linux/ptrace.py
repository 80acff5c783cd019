"""A thread that is stopped under ptrace.

The code that serves a thread is a generator, so that it reads in order although the stops of all threads arrive mixed.
It yields how the thread is to go on, and is sent the thread's next stop.
"""

from __future__ import annotations

import ctypes
import os
import re
import signal
import struct
from collections.abc import Generator
from contextlib import suppress
from ctypes import addressof, byref, c_int, c_uint64, create_string_buffer
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, TypeVar

from hwsim.frontends.amx.linux.libc import Call, ptrace

T = TypeVar("T")

SENT_BY_KERNEL = 0x80
"""The code of a signal for #GP."""
NO_CALL = 2**64 - 1
"""In `orig_rax`, it makes Linux skip a system call."""

_REGISTERS = """r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss fs_base gs_base
    ds es fs gs"""
_THREADS_TOO = 0x40000000
_64_BIT_CODE_SEGMENT = 0x33
_AT_SYSTEM_CALL = signal.SIGTRAP | 0x80
_XSTATE, _MOST_XSTATE_BYTES = 0x202, 1 << 14
_MARK_CALLS, _KILL_WITH_TRACER = 1, 1 << 20


class Request(IntEnum):
    CONT = 7
    SINGLESTEP = 9
    GETREGS = 12
    SETREGS = 13
    SYSCALL = 24
    GETEVENTMSG = 0x4201
    GETSIGINFO = 0x4202
    SETSIGINFO = 0x4203
    GETREGSET = 0x4204
    SETREGSET = 0x4205
    SEIZE = 0x4206
    LISTEN = 0x4208
    GETSIGMASK = 0x420A
    SETSIGMASK = 0x420B


class Reason(IntEnum):
    """Why a thread has stopped."""

    SIGNAL = 0
    FORK = 1
    VFORK = 2
    CLONE = 3
    EXEC = 4
    WATCHED_CALL = 7
    NEW_OR_SUSPENDED = 128


class Stop(NamedTuple):
    reason: int
    signal: int

    @classmethod
    def of(cls, wait_status: int) -> Stop:
        return cls(wait_status >> 16, wait_status >> 8 & 0xFF)


class Resume(NamedTuple):
    request: Request = Request.CONT
    signal: int = 0


Serving = Generator[Resume, Stop, T]


class Registers(ctypes.Structure):
    _fields_ = [(name, c_uint64) for name in _REGISTERS.split()]

    @property
    def is_64_bit(self) -> bool:
        return bool(self.cs == _64_BIT_CODE_SEGMENT)


class SignalInfo(ctypes.Structure):
    """`siginfo_t`. A `code` above 0 means that an instruction raised the signal, and no process sent it."""

    _fields_ = (("number", c_int), ("error", c_int), ("code", c_int), ("address", c_uint64), ("rest", c_uint64 * 13))


class Signals(NamedTuple):
    """What becomes of each signal in a thread. Bit 0 of each mask is for signal 1."""

    blocked: int
    ignored: int
    caught: int

    def has_default_action(self, number: int) -> bool:
        return not (self.ignored | self.caught) >> (number - 1) & 1

    def holds_back(self, number: int) -> bool:
        return bool((self.blocked | self.ignored) >> (number - 1) & 1)

    def reaches_handler(self, number: int) -> bool:
        return bool((self.caught & ~self.blocked) >> (number - 1) & 1)


def wait_for_threads() -> dict[int, int]:
    """The wait status of all that have one. Linux tells of the newest first, so a busy one would starve the rest."""
    statuses = dict([os.waitpid(-1, _THREADS_TOO)])
    with suppress(ChildProcessError):
        while (ready := os.waitpid(-1, _THREADS_TOO | os.WNOHANG))[0]:
            statuses.update([ready])
    return statuses


class Tracee:
    """Any method may raise `OSError`, since the thread can be killed at any time."""

    def __init__(self, tid: int) -> None:
        self.tid = tid

    def seize(self) -> None:
        """Its threads and children are traced too."""
        reasons = Reason.FORK, Reason.VFORK, Reason.CLONE, Reason.EXEC, Reason.WATCHED_CALL
        ptrace(Request.SEIZE, self.tid, None, _MARK_CALLS | _KILL_WITH_TRACER | sum(1 << each for each in reasons))

    def resume(self, how: Resume) -> None:
        ptrace(how.request, self.tid, None, how.signal)

    def is_stopped(self) -> bool:
        try:
            self.registers()
        except ProcessLookupError:
            return False
        return True

    def registers(self) -> Registers:
        ptrace(Request.GETREGS, self.tid, None, byref(registers := Registers()))
        return registers

    def set_registers(self, registers: Registers) -> None:
        ptrace(Request.SETREGS, self.tid, None, byref(registers))

    def signal_info(self) -> SignalInfo:
        ptrace(Request.GETSIGINFO, self.tid, None, byref(info := SignalInfo()))
        return info

    def set_signal_info(self, info: SignalInfo) -> None:
        ptrace(Request.SETSIGINFO, self.tid, None, byref(info))

    def other_tid(self) -> int:
        """After a fork or a clone, the new thread's. After an exec, the one that this thread had before."""
        ptrace(Request.GETEVENTMSG, self.tid, None, byref(message := c_uint64()))
        return message.value

    def signals(self) -> Signals:
        status = Path(f"/proc/{self.tid}/status").read_bytes()
        return Signals(*(int(mask, 16) for mask in re.findall(rb"\nSig(?:Blk|Ign|Cgt):\s+(\w+)", status)))

    def xstate(self, size: int = _MOST_XSTATE_BYTES) -> bytearray:
        """The first bytes of what XSAVE would store."""
        buffer = create_string_buffer(size)
        span = (c_uint64 * 2)(addressof(buffer), size)
        ptrace(Request.GETREGSET, self.tid, _XSTATE, span)
        return bytearray(buffer.raw[: span[1]])

    def set_xstate(self, whole: bytearray) -> None:
        buffer = create_string_buffer(bytes(whole))
        ptrace(Request.SETREGSET, self.tid, _XSTATE, struct.pack("PN", addressof(buffer), len(whole)))

    def run_to_call_boundary(self) -> Serving[None]:
        """To the next entry into a system call, or return from one."""
        while (yield Resume(Request.SYSCALL)).signal != _AT_SYSTEM_CALL:
            pass

    def make_call(self, syscall_instruction: int, call: Call, *arguments: int) -> Serving[None]:
        """The thread makes a system call, with its signals held back, and is then as it was."""
        before, during = self.registers(), self.registers()
        during.rip, during.rax, during.orig_rax = syscall_instruction, call, NO_CALL
        for name, argument in zip(("rdi", "rsi", "rdx", "r10"), arguments, strict=False):
            setattr(during, name, argument)
        ptrace(Request.GETSIGMASK, self.tid, 8, byref(blocked := c_uint64()))
        ptrace(Request.SETSIGMASK, self.tid, 8, byref(c_uint64(-1)))
        self.set_registers(during)
        yield from self.run_to_call_boundary()
        yield from self.run_to_call_boundary()
        self.set_registers(before)
        ptrace(Request.SETSIGMASK, self.tid, 8, byref(blocked))
