"""When a fragment's registers were last touched, and which wgmmas may still be using them."""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

from hwsim.errors import calling_place
from hwsim.memory.findings import Findings
from hwsim.warpgroup.tracking import Queue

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
        message = in_flight_message(place, what, self.place, self.shape)
        self.findings.report("register-in-flight", message, place, self.place)


def in_flight_message(place: str, what: str, wgmma: str, shape: tuple[int, int, int] | None) -> str:
    return (
        f"{place} uses {what}, which {wgmma} may still hold as its {'accumulator' if shape else 'A'}. "
        "Commit that, and cover it with wgmma.wait_group."
    )


def missing_fence_message(place: str, what: str, toucher: str) -> str:
    return f"{place} uses {what}, which {toucher} accessed with no wgmma.fence since. Put one before the wgmma."


def _report_missing_fence(findings: Findings, place: str, what: str, toucher: str) -> None:
    findings.report("missing-wgmma-fence", missing_fence_message(place, what, toucher), place, toucher)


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
            _report_missing_fence(use.findings, use.place, what, self._toucher)
        elif last and last.shape != use.shape and self._used_at > fenced_at:
            _report_missing_fence(use.findings, use.place, what, last.place)

    def hold(self, use: Use) -> None:
        self._use, self._used_at = use, now()
