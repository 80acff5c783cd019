"""Why a value cannot be relied on."""

from __future__ import annotations

from typing import NamedTuple

from hwsim.numerics.arrays import Array

UNSPECIFIED = "unspecified-value"
"""The code of a value that PTX leaves open, but for which hwsim has a likely one. Using it is a note."""


class Origin(NamedTuple):
    """`story` says what happened at `places`. Without a hazard's `code`, PTX just leaves the value open."""

    code: str | None
    places: tuple[str, ...]
    story: str
    may_steer: bool = False
    """A time may decide how long a loop sleeps, with no note."""
    is_copy: bool = False
    """The bits are those of unwritten memory, and have only been moved since."""


class Doubt(NamedTuple):
    """The bytes of an access, as [entry, byte], that are undefined."""

    bytes: Array
    origin: Origin
