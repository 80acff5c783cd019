"""Everything that hwsim raises or warns, and the checks that many packages share."""

from __future__ import annotations

import operator
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar

__all__ = [
    "AssumedWarning",
    "Fault",
    "Hazard",
    "HazardWarning",
    "HwsimError",
    "HwsimWarning",
    "IllegalInstruction",
    "InvalidInput",
    "LintWarning",
    "PerformanceWarning",
    "Unsupported",
]

T = TypeVar("T")


class HwsimError(Exception):
    """The base of every hwsim error."""

    printed = ""
    """If it ended a kernel's launch, what `printf` had written by then."""


class InvalidInput(HwsimError, ValueError):
    """An argument has the wrong shape, type, name or range."""


class IllegalInstruction(HwsimError, ValueError):
    """The instruction, or this use of it, does not exist on the chip."""


class Unsupported(HwsimError):
    """Legal on hardware, but not modelled, so any answer would be a guess."""


class Hazard(HwsimError):
    """The order of two accesses is undefined. `code` is stable across releases."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return f"[{self.code}] {self.args[1]}"


class Fault(HwsimError):
    """The hardware would trap."""


class HwsimWarning(UserWarning):
    """The base of every hwsim warning."""


class LintWarning(HwsimWarning):
    """Legal, and obeyed, but probably a mistake."""


class AssumedWarning(HwsimWarning):
    """The result rests on behaviour that nobody has measured or documented."""


class HazardWarning(HwsimWarning):
    """A `Hazard` that `checks="warn"` let pass."""


class PerformanceWarning(HwsimWarning):
    """The result is right, but could come much sooner."""


heard: ContextVar[list[tuple[type[HwsimWarning], str]] | None] = ContextVar("heard", default=None)
"""A list that gets a copy of each warning, whatever Python's filters then do with it."""


def warn(category: type[HwsimWarning], message: str) -> None:
    """Warn, and blame the innermost caller outside hwsim."""
    if (copies := heard.get()) is not None:
        copies.append((category, message))
    warnings.warn(message, category, stacklevel=_outside_caller()[1])


def calling_place() -> str:
    """The file and line of the innermost caller outside hwsim."""
    frame = _outside_caller()[0]
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"  # noqa: PTH119


def _outside_caller() -> tuple[FrameType, int]:
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "hwsim":
        frame, level = frame.f_back, level + 1
    return frame, level


def either(options: Iterable[object]) -> str:
    """Join options as "a, b or c"."""
    *others, last = map(str, options)
    return f"{', '.join(others)} or {last}" if others else last


def unknown_name(what: str, name: object, known: Iterable[str]) -> InvalidInput:
    """The error for a misspelt name, with the nearest known one."""
    import difflib

    names = list(known)
    by_lower_case = {each.lower(): each for each in names}
    nearest = difflib.get_close_matches(str(name)[:80].lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return InvalidInput(f"Unknown {what} {name!r:.80}.{hint} Use {either(names)}.")


def check_choice(what: str, value: Any, options: Sequence[T]) -> T:
    """Return the option that equals `value`, ignoring letter case."""
    if getattr(value, "ndim", 0) == 0 and value in options:
        return options[options.index(value)]
    for option in options:
        if isinstance(value, str) and isinstance(option, str) and value.strip().lower() == option.lower():
            return option
    raise InvalidInput(f"{what} cannot be {value!r:.80}. Use {either(map(repr, options))}.")


def check_type(what: str, value: object, kind: type[T], maker: str) -> T:
    """Return `value` if it is a `kind`, which the call `maker` gives."""
    if not isinstance(value, kind):
        raise InvalidInput(f"{what} is a {type(value).__name__}, not a {kind.__name__}. Get one from {maker}.")
    return value


def check_int(what: str, value: Any, low: int | None = None, high: int | None = None) -> int:
    """Return `value` as an int within `low..high`, both inclusive."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise InvalidInput(f"{what} is {value!r:.80}, a {type(value).__name__}. Pass an integer.")
    if (low is not None and number < low) or (high is not None and number > high):
        bounds = f"from {low} to {high}"
        if low is None or high is None:
            bounds = f"of at least {low}" if high is None else f"of at most {high}"
        raise InvalidInput(f"{what} is {number}. Pass an integer {bounds}.")
    return number


def check_ints(what: str, values: Any, count: int, low: int | None = None) -> tuple[int, ...]:
    """Return a sequence of exactly `count` integers, such as a shape, as a tuple."""
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != count:
        raise InvalidInput(f"{what} is {values!r:.80}. Pass {count} integers.")
    return tuple(check_int(f"{what}[{axis}]", value, low) for axis, value in enumerate(values))
