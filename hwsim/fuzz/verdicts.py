"""How a trial can end."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum

Element = tuple[str, tuple[int, ...]]
"""A buffer's name, and an index."""


class Verdict(StrEnum):
    """How a program has fared."""

    PASSED = "passed"
    DECLINED = "declined"
    """The compiler says that it does not take the program."""
    UNSUPPORTED = "unsupported"
    """hwsim cannot run what the compiler has made."""
    WRONG_BITS = "wrong-bits"
    HAZARD = "hazard"
    FAULT = "fault"
    BAD_PTX = "bad-ptx"
    CRASH = "crash"
    HANG = "hang"
    DEVICE_DIFFERS = "device-differs"
    """A real GPU does not do what hwsim has done."""

    @property
    def is_failure(self) -> bool:
        return self not in (Verdict.PASSED, Verdict.DECLINED, Verdict.UNSUPPORTED)


@dataclass(frozen=True)
class Outcome:
    """A `verdict`, with its `cause` in one line and all the `detail`.

    That line is the same wherever the cause shows. Wrong bits have none, and `wrong` has the first few elements.
    """

    verdict: Verdict
    cause: str = ""
    detail: str = ""
    wrong: tuple[Element, ...] = ()


_PARTICULARS = (
    (re.compile(r"\S*/(?=[\w.-]+)"), ""),  # folders
    (re.compile(r"(tensor|memdesc|vector|memref)<.*>"), r"\1<>"),
    (re.compile(r"[\[(][\d, ]+[\])]"), "[N]"),
    (re.compile(r"\b(0x[0-9a-f]+|\d+)\b"), "N"),
)
_LONGEST_CAUSE = 160
_COMPLAINT = re.compile(r"(Assertion .*|LLVM ERROR: .*|Check failed.*)|\b(?:error|fatal) *: (.*)")


def in_general(message: str) -> str:
    """A line of a message, without the numbers, types and paths of one program."""
    for particular, stand_in in _PARTICULARS:
        message = particular.sub(stand_in, message)
    return " ".join(message.split())[:_LONGEST_CAUSE]


def first_complaint(printed: str) -> str:
    """In what LLVM, MLIR or ptxas has printed, if there is one."""
    found = _COMPLAINT.search(printed)
    return in_general(found[1] or found[2]) if found else ""
