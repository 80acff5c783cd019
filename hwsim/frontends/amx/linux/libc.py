"""The C library's calls that Python lacks. Each raises `OSError` if it fails."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import c_int, c_long, c_ulong, c_void_p
from enum import IntEnum


class Call(IntEnum):
    """System calls, by their numbers on x86-64."""

    RT_SIGACTION = 13
    RT_SIGRETURN = 15
    PRCTL = 157
    ARCH_PRCTL = 158


class ArchOption(IntEnum):
    """The first argument of arch_prctl."""

    SET_CPUID = 0x1012
    GET_XCOMP_SUPP = 0x1021
    GET_XCOMP_PERM = 0x1022
    REQ_XCOMP_PERM = 0x1023


def _function(name: str, result: type, *parameters: type) -> Callable[..., int]:
    function = ctypes.CFUNCTYPE(result, *parameters, use_errno=True)((name, ctypes.CDLL(None)))

    def checked(*arguments: object) -> int:
        value: int = function(*arguments)
        if value == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return value

    return checked


ptrace = _function("ptrace", c_long, c_int, c_int, c_void_p, c_void_p)
prctl = _function("prctl", c_int, c_int, c_ulong, c_void_p, c_ulong, c_ulong)
arch_prctl = _function("arch_prctl", c_int, c_int, c_ulong)
process_vm_readv = _function("process_vm_readv", c_long, c_int, c_void_p, c_ulong, c_void_p, c_ulong, c_ulong)
process_vm_writev = _function("process_vm_writev", c_long, c_int, c_void_p, c_ulong, c_void_p, c_ulong, c_ulong)
