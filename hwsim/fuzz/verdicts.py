"""How a trial can end."""

from __future__ import annotations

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
