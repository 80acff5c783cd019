"""What a run has to tell its user. Each process of the program adds to one log, which `hwsim exec` sums up."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["launch", "error", "note", "warning", "refusal"]
"""Errors and notes are findings in a kernel. A warning is of a call that failed, or of an assumption."""

MARGIN = "========= "
_LONGEST_NAME = 100


class Event(NamedTuple):
    """`subject` is a kernel or a call, and `code` is a hazard's, or a warning's text without its place and numbers."""

    kind: Kind
    subject: str
    message: str = ""
    code: str = ""


class Report:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._logged: set[Event] = set()
        self._shown: set[tuple[str, str]] = set()

    def add(self, event: Event) -> None:
        """The user is told at once, but not twice. Only a kernel's first note or warning with each code is shown."""
        if event in self._logged:
            return
        with self._log.open("a") as log:
            log.write(json.dumps(event) + "\n")
        if event.kind == "launch":
            return
        self._logged.add(event)
        if event.kind != "error" and event.code:
            if (event.subject, event.code) in self._shown:
                return
            self._shown.add((event.subject, event.code))
        title = "cannot run" if event.kind == "refusal" else f"{event.kind} in"
        lines = [f"hwsim: {title} {event.subject}", *(f"    {line}" for line in event.message.splitlines())]
        print("".join(f"{MARGIN}{line}\n" for line in lines), end="", file=sys.stderr, flush=True)

    def events(self) -> list[Event]:
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [Event(*json.loads(line)) for line in lines]


def readable_name(symbol: str) -> str:
    """A C++ kernel's qualified name, without its template and function arguments, which can fill a screen."""
    prefix = re.match(r"_Z(N?)", symbol)
    if not prefix:
        return symbol[:_LONGEST_NAME]
    parts, rest = [], symbol[prefix.end() :]
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:] if prefix[1] else ""
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N")) or symbol[:_LONGEST_NAME]
