"""Hazards in tensor memory, for the Python API. The program is one thread, with one in-order queue."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hwsim.memory.findings import Findings
from hwsim.memory.order.stamps import CHUNK, Kind, View
from hwsim.numerics.arrays import Array
from hwsim.tcgen05.memory import STRIPS, Area, describe_strip
from hwsim.warpgroup.tracking import THE_PROGRAM, Tracker


class _StripTracker(Tracker):
    """Its addresses are strips, CTA after CTA."""

    def describe(self, address: int) -> str:
        return describe_strip(address) + (" of the odd CTA" if address >= STRIPS else "")


class TensorOrdering:
    """A load is complete at once, since the program has its values."""

    def __init__(self, shared: Sequence[Tracker], findings: Findings) -> None:
        self._tensor = _StripTracker(len(shared) * STRIPS, findings, reports_unwritten=False)
        self._queue_in = {tracker: tracker.add_agent(findings) for tracker in (*shared, self._tensor)}
        self._stores = self._tensor.add_agent(findings)

    def fetch(self, tracker: Tracker, place: str, chunks: Array) -> None:
        """The queue reads shared memory."""
        kind = Kind(place, writes=False, queue="tcgen05", view=View.SHARED_FENCED)
        tracker.perform(kind, chunks, CHUNK, self._queue_in[tracker])

    def access(self, place: str, ctas: Array, area: Area, *, writes: bool, queue: str | None) -> None:
        agent = {"tcgen05": self._queue_in[self._tensor], "tcgen05.st": self._stores, None: THE_PROGRAM}[queue]
        strips = np.add.outer(ctas * STRIPS, area.strips[:: area.run_length]).ravel()
        self._tensor.perform(Kind(place, writes, queue=queue), strips, area.run_length, agent)

    def wait_for_stores(self) -> None:
        self._tensor.learn(self._stores, self._tensor.history.now)

    def commit(self) -> Callable[[], None]:
        """Gives what to call once all that is in the queue now is known to be complete."""
        times = {tracker: tracker.history.now for tracker in self._queue_in}

        def learn() -> None:
            for tracker, time in times.items():
                tracker.learn(self._queue_in[tracker], time)

        return learn
