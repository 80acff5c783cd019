"""When a fragment's registers were last touched, and which wgmmas may still be using them."""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

from hwsim.errors import calling_place
from hwsim.memory.findings import Findings
from hwsim.memory.ordering import Queue

now = count(1).__next__
"""Puts fences and accesses in order, whichever warpgroup they belong to."""


class Use(NamedTuple):
    """A wgmma's hold on registers. `shape` is its (m, n, k) if they are its accumulator, and None if they are its A."""

    queue: Queue
    number: int
    place: str
    shape: tuple[int, int, int] | None
    findings: Findings

    @property
    def in_flight(self) -> bool:
        return self.queue.completed < self.number

    def report(self, place: str, what: str) -> None:
        self.findings.report(
            "register-in-flight",
            f"{place} uses {what}, which {self.place} may still hold as its {'accumulator' if self.shape else 'A'}. "
            "Commit that, and cover it with wgmma.wait_group.",
            place,
            self.place,
        )


def report_missing_fence(findings: Findings, place: str, what: str, toucher: str) -> None:
    findings.report(
        "missing-wgmma-fence",
        f"{place} uses {what}, which {toucher} accessed with no wgmma.fence since. Put one before the wgmma.",
        place,
        toucher,
    )


class Usage:
    def __init__(self) -> None:
        self._use: Use | None = None
        self._used_at, self._touched_at, self._toucher = 0, now(), calling_place()

    def touch(self) -> None:
        place = calling_place()
        if self._use and self._use.in_flight:
            self._use.report(place, "a fragment")
        self._touched_at, self._toucher = now(), place

    def check(self, use: Use, fenced_at: int) -> None:
        """Wgmmas of one shape may chain on an accumulator, and any may share an A."""
        what, last = "its accumulator" if use.shape else "its A", self._use
        if last and last.in_flight and (last.queue is not use.queue or bool(last.shape) != bool(use.shape)):
            last.report(use.place, what)
        if self._touched_at > fenced_at:
            report_missing_fence(use.findings, use.place, what, self._toucher)
        elif last and last.shape != use.shape and self._used_at > fenced_at:
            report_missing_fence(use.findings, use.place, what, last.place)

    def hold(self, use: Use) -> None:
        self._use, self._used_at = use, now()
