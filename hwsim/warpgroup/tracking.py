"""Hazards in one shared memory, for the Python API.

Its one thread, the program, stands for all: calls run in order, as if with barriers between. An asynchronous operation
takes effect as it is issued, and is held to be in flight until a wait covers it.
"""

from __future__ import annotations

import math
from bisect import bisect_right

import numpy as np

from hwsim.memory.findings import Findings
from hwsim.memory.order import wording
from hwsim.memory.order.clocks import Clocks, Role
from hwsim.memory.order.queues import Queues
from hwsim.memory.order.shadow import Conflicts, Inspection, Shadow
from hwsim.memory.order.stamps import AGENT_MASK, ASYNC_PROXY, CHUNK, Access, History, Kind, Scope, View
from hwsim.numerics.arrays import Array

ONLY = np.zeros(1, np.int64)
"""The index of the one thread, or of the one queue or barrier in its table."""
THE_PROGRAM = 0
_IN_ORDER = "tcgen05", "tcgen05.st"


class Tracker:
    """`findings` gets the hazards between the program's own accesses. By default, they are raised."""

    def __init__(self, size: int, findings: Findings | None = None, *, reports_unwritten: bool = True) -> None:
        self._reports_unwritten = reports_unwritten
        self.history = History()
        self._clocks = Clocks(self.history, [Role.THREAD], [View.ORDERED, View.SHARED_FENCED])
        self._shadow = Shadow(size, self.history, Scope.CTA)
        self._findings = {THE_PROGRAM: findings or Findings("error")}

    def add_agent(self, findings: Findings) -> int:
        """A queue or an mbarrier. Hazards that concern it go to `findings`."""
        agent = self._clocks.table.add_agents(1)
        self._findings[agent] = findings
        return agent

    def learn(self, agent: int, time: int) -> None:
        self._clocks.table.tidy()
        self._clocks.learn(ONLY, np.array([agent]), np.array([time]))

    def fence_proxy(self) -> None:
        self._clocks.table.tidy()
        self._clocks.fence_proxy(ONLY, View.SHARED_FENCED)

    def check(self, kind: Kind, addresses: Array, width: int, agent: int = THE_PROGRAM) -> Inspection | None:
        """Report what an access conflicts with. It counts as made only after `record`."""
        if not addresses.size:
            return None
        author = agent | (ASYNC_PROXY if kind.queue in ("wgmma", "bulk", "mbarrier", "tcgen05") else 0)
        span, program = (int(addresses.min()), int(addresses.max()) + width), np.zeros_like(addresses)
        access = Access(kind, self.history.tick(kind), addresses, width, span, program, program + author)
        inspection = self._shadow.inspect(access, self._clocks)
        for conflicts in inspection.conflicts:
            if kind.queue in _IN_ORDER:
                conflicts = conflicts.where(conflicts.stamps & AGENT_MASK != agent)
            self._report(access, conflicts, agent)
        if inspection.unwritten is not None and kind.queue and self._reports_unwritten:
            entry, byte = np.argwhere(inspection.unwritten)[0]
            message = f"{self._story(kind, addresses[entry] + byte)}, which nothing has written. Check the addresses."
            self._findings[agent].report("unwritten-memory", message, kind.place)
        return inspection

    def record(self, inspection: Inspection | None) -> None:
        if inspection is not None:
            inspection.overwritten.clear()  # they have been reported, and one thread has no replicas
            self._shadow.record(inspection)

    def perform(self, kind: Kind, addresses: Array, width: int, agent: int = THE_PROGRAM) -> None:
        self.record(self.check(kind, addresses, width, agent))

    def describe(self, address: int) -> str:
        return f"shared memory at {address:#x}"

    def _story(self, kind: Kind, address: int) -> str:
        return f"{kind.place} {'writes' if kind.writes else 'reads'} {self.describe(address)}"

    def _report(self, access: Access, conflicts: Conflicts, agent: int) -> None:
        later = access.kind
        is_ordered = self._clocks.knows(access, conflicts.entry, conflicts.stamps, View.ORDERED, local=True)
        for some, words in ((~is_ordered, wording.unordered), (is_ordered, wording.unfenced)):
            if some.any():
                stamp, address = int(conflicts.stamps[some][0]), conflicts.offsets[some][0]
                earlier = self.history.kind_of(stamp)
                code, cause = words(earlier, later)
                findings = self._findings[agent if words is wording.unfenced else stamp & AGENT_MASK]
                message = f"{self._story(later, address)}, which {earlier.place} {cause}."
                findings.report(code, message, later.place, earlier.place)


class Queue:
    """A warpgroup's asynchronous operations of one kind: "wgmma", "cp.async" or "bulk"."""

    def __init__(self, tracker: Tracker, name: str, findings: Findings) -> None:
        self._tracker, self._name, self._agent = tracker, name, tracker.add_agent(findings)
        self._groups = Queues(1)
        self._times_in_flight: list[int] = []
        self.issued = 0

    @property
    def completed(self) -> int:
        return self.issued - len(self._times_in_flight)

    def issue(self, place: str, addresses: Array, width: int = CHUNK) -> None:
        """Only cp.async writes shared memory. The others read it, through the async proxy."""
        writes = self._name == "cp.async"
        kind = Kind(place, writes, queue=self._name, view=View.ORDERED if writes else View.SHARED_FENCED)
        self._tracker.perform(kind, addresses, width, self._agent)
        self._times_in_flight.append(self._tracker.history.now)
        self.issued += 1

    def commit(self) -> None:
        self._groups.commit(ONLY, self._tracker.history.now)

    def wait(self, pending: int) -> None:
        (time,) = self._groups.wait(ONLY, min(pending, 2**62)).tolist()
        del self._times_in_flight[: bisect_right(self._times_in_flight, time)]
        self._tracker.learn(self._agent, time)


def pieces(start: int, size: int) -> tuple[Array, int]:
    """A range of bytes as aligned accesses, and their width."""
    width = math.gcd(start, size, CHUNK)
    return np.arange(start, start + size, width), width
