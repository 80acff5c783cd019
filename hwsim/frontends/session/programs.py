"""What holds for every program under `hwsim exec`: how it starts, is interrupted and ends."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import NamedTuple

from hwsim.errors import InvalidInput
from hwsim.frontends.session.report import Event
from hwsim.frontends.session.summary import Summary

SECONDS_TO_TIDY_UP = 2.0
"""After which a program that was interrupted is killed."""


class Ending(NamedTuple):
    """`status` is the program's own, as a shell gives it: 128 and the number of a signal that ended it."""

    status: int
    summary: Summary

    @classmethod
    def of(cls, status: int, summary: Summary) -> Ending:
        """From a status as Python gives it, which is negative for a signal."""
        return cls(128 - status if status < 0 else status, summary)


def cannot_run(program: str, error: OSError) -> InvalidInput:
    hint = f" Did you mean ./{program}?" if "/" not in program and Path(program).is_file() else ""
    return InvalidInput(f"Cannot run {program}: {error.strerror}.{hint}")


def ended_by_signal(program: str, number: int) -> Event:
    return Event("warning", program, f"A signal ended it: {signal.strsignal(number)}.")


def interruptions() -> list[signal.Signals]:
    """The signals that end a run. One that hwsim's caller has ignored, as nohup does, stays so."""
    return [each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]


def needs_passing_on(number: int) -> bool:
    """A program in the foreground has had a Ctrl-C itself."""
    return number != signal.SIGINT or not _is_in_foreground()


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
