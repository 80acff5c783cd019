"""Starting a program that is traced from its first instruction.

A seccomp filter stops it at the few system calls that the tracer must see, so that all others run at full speed.
"""

from __future__ import annotations

import os
import signal
import struct
from collections.abc import Mapping, Sequence
from ctypes import addressof, create_string_buffer
from typing import NamedTuple, NoReturn

from hwsim.errors import HwsimError, Unsupported
from hwsim.frontends.amx.linux.libc import Call, prctl
from hwsim.frontends.amx.linux.ptrace import Tracee
from hwsim.frontends.session.programs import cannot_run

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 4, 22, 38, 2

# A step of a filter is an opcode, the steps to skip if its test holds and if it fails, and a constant.
_STEP = struct.Struct("HBBI")
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_X86_64 = 0xC000003E
_ALLOW, _TRACE, _SKIP_AND_SUCCEED = 0x7FFF0000, 0x7FF00000, 0x00050000

Watched = Sequence[tuple[Call, int | None]]
"""System calls, each with the first argument that it is watched for, or None for any."""


class Launched(NamedTuple):
    pid: int
    complaints: int
    """A pipe, which closes at the exec. If that fails, the child first writes why."""

    def check(self) -> None:
        """Call it after the process has ended. It raises if the program never started."""
        with open(self.complaints, "rb") as pipe:  # noqa: PTH123
            if complaint := pipe.read():
                raise HwsimError(os.fsdecode(complaint))


def launch(command: Sequence[str], environment: Mapping[str, str], watched: Watched) -> Launched:
    waiting, releasing = os.pipe()
    complaints, complaining = os.pipe()
    if not (pid := os.fork()):
        os.close(releasing)
        _become(command, environment, watched, waiting, complaining)
    os.close(waiting)
    os.close(complaining)
    try:
        Tracee(pid).seize()
        os.write(releasing, b"1")
    except OSError as error:
        raise Unsupported(
            f"hwsim cannot trace the program: {error.strerror}. Run it outside any debugger, and where ptrace is "
            "allowed: kernel.yama.ptrace_scope is at most 1, and a container has --cap-add SYS_PTRACE."
        ) from None
    finally:
        os.close(releasing)
    return Launched(pid, complaints)


def _become(
    command: Sequence[str], environment: Mapping[str, str], watched: Watched, waiting: int, complaining: int
) -> NoReturn:
    """In the child, which must never return into its parent's code."""
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a program would inherit that
            signal.signal(number, signal.SIG_DFL)
        if os.read(waiting, 1):
            _install(_filter_for(watched))
            os.execvpe(command[0], list(command), environment)
    except OSError as error:
        os.write(complaining, os.fsencode(str(cannot_run(command[0], error))))
    except Exception as error:
        os.write(complaining, os.fsencode(f"Cannot run {command[0]!r}: {error}"))
    finally:
        os._exit(2)


def _filter_for(watched: Watched) -> bytes:
    """A process that is not dumpable has memory that its tracer cannot read, so that request is ignored."""
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _ALLOW)]
    rules = [(call, argument, _TRACE) for call, argument in watched]
    for call, argument, verdict in [*rules, (Call.PRCTL, _PR_SET_DUMPABLE, _SKIP_AND_SUCCEED)]:
        on_argument = [] if argument is None else [(_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_EQUAL, 0, 1, argument)]
        steps += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, len(on_argument) + 1, call), *on_argument]
        steps.append((_RETURN, 0, 0, verdict))
    return b"".join(_STEP.pack(*step) for step in [*steps, (_RETURN, 0, 0, _ALLOW)])


def _install(steps: bytes) -> None:
    buffer = create_string_buffer(steps)
    program = struct.pack("HP", len(steps) // _STEP.size, addressof(buffer))
    try:
        prctl(_PR_SET_NO_NEW_PRIVS, 1, None, 0, 0)
        prctl(_PR_SET_SECCOMP, _MODE_FILTER, program, 0, 0)
    except OSError as error:
        raise Unsupported(f"a seccomp filter was refused ({error.strerror}). Use a kernel that has them.") from None
