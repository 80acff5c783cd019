"""Happens-before over one shared memory, by vector clocks.

An *agent* makes accesses in an order of its own: a warp, a queue of asynchronous operations, or the copies that one
mbarrier tracks. Each byte remembers the agent and time of its last write, and of each agent's last read. Each warp
knows a time for every agent, which barriers and waits advance. An access is safe if its warp knows the time of every
access that it conflicts with. So a finding depends on the program's synchronisation, not on one schedule.

A warp has a second clock: what was known to any proxy fence that precedes it. That is why a fence counts anywhere on
the chain from a store to a wgmma.
"""

from __future__ import annotations

from collections import deque
from typing import Literal, NamedTuple

import numpy as np

from hwsim.errors import Unsupported
from hwsim.memory.findings import Findings
from hwsim.numerics.arrays import Array

Kind = Literal["warp", "wgmma", "cp.async", "bulk", "mbarrier"]

_WAITS = {
    "wgmma": "Commit it, and cover it with wgmma.wait_group",
    "cp.async": "Commit it, and cover it with cp.async.wait_group",
    "bulk": "Commit it, and cover it with cp.async.bulk.wait_group",
    "mbarrier": "Wait for its phase of the mbarrier",
}
# A stamp is one int64: time, place in the program, and agent. 0 means never.
_PLACE_SHIFT, _TIME_SHIFT = 15, 34
_AGENT_MASK, _PLACE_MASK = (1 << _PLACE_SHIFT) - 1, (1 << _TIME_SHIFT - _PLACE_SHIFT) - 1
_MIXED = np.int64(-1)
_KNOWN, _FENCED = 0, 1
CHUNK = 16


class Agent(NamedTuple):
    name: str
    kind: Kind
    findings: Findings


class Access(NamedTuple):
    """`warp` issues it, and `agent` does it at `time`. Each address is one byte, or for a wgmma one aligned chunk."""

    place: str
    addresses: Array
    warp: int
    agent: int
    time: int
    writes: bool


class Ordering:
    """Agents 0 to `warps - 1` are the warps."""

    def __init__(self, size: int, warps: list[str], findings: Findings) -> None:
        self.agents = [Agent(name, "warp", findings) for name in warps]
        self._clocks = np.zeros((len(warps), 2, len(warps)), np.int64)
        self._clocks[:, _KNOWN] = np.eye(len(warps), dtype=np.int64)
        self._writes = np.zeros(-(-size // CHUNK) * CHUNK, np.int64)
        self._chunk_writes = np.full(self._writes.size // CHUNK, _MIXED)  # the stamp that a chunk's bytes share
        self._reads: dict[int, Array] = {}
        self._last_read: dict[int, int] = {}
        self._places: dict[str, int] = {}

    def add_agent(self, name: str, kind: Kind, findings: Findings) -> int:
        if len(self.agents) > _AGENT_MASK:
            raise Unsupported(f"One shared memory tracks {_AGENT_MASK} queues and mbarriers at most. Reuse them.")
        self.agents.append(Agent(name, kind, findings))
        if len(self.agents) > self._clocks.shape[2]:
            self._clocks = np.pad(self._clocks, ((0, 0), (0, 0), (0, len(self.agents))))
        return len(self.agents) - 1

    def release(self, warp: int) -> Array:
        """All that the warp has done or knows of, for another to `acquire`."""
        clock: Array = self._clocks[warp].copy()
        self._clocks[warp, _KNOWN, warp] += 1
        return clock

    def acquire(self, warp: int, clock: Array) -> None:
        self._clocks[warp] = joined(self._clocks[warp], clock)

    def learn(self, warp: int, agent: int, time: int) -> None:
        """The warp has waited for `agent` to get this far."""
        self._clocks[warp, _KNOWN, agent] = max(self._clocks[warp, _KNOWN, agent], time)

    def fence_proxy(self, warp: int) -> None:
        self._clocks[warp, _FENCED] = self._clocks[warp, _KNOWN]
        self._clocks[warp, _KNOWN, warp] += 1

    def ordinary(self, place: str, addresses: Array, warp: int, *, writes: bool) -> Access:
        """A load or store that the warp does itself, now."""
        return Access(place, addresses, warp, warp, int(self._clocks[warp, _KNOWN, warp]), writes)

    def check(self, access: Access) -> None:
        """Report what `access` conflicts with."""
        stamps = self._last_writes(access)
        late = self._unknown(access, stamps, _KNOWN)
        self._report(access, stamps, late, earlier_writes=True)
        if access.writes:
            for agent, reads in self._reads.items():
                if self._clocks[access.warp, _KNOWN, agent] < self._last_read[agent]:
                    stamps = reads.take(access.addresses // self._unit(agent))
                    self._report(access, stamps, self._unknown(access, stamps, _KNOWN), earlier_writes=False)
        elif access.agent != access.warp:
            self._check_async_read(access, stamps, late)

    def record(self, access: Access) -> None:
        place = self._places.setdefault(access.place, len(self._places)) & _PLACE_MASK
        stamp = access.time << _TIME_SHIFT | place << _PLACE_SHIFT | access.agent
        if access.writes:
            self._writes[access.addresses], self._chunk_writes[access.addresses // CHUNK] = stamp, _MIXED
            return
        if access.agent not in self._reads:
            self._drop_known_reads()
            self._reads[access.agent] = np.zeros(self._writes.size // self._unit(access.agent), np.int64)
        self._reads[access.agent][access.addresses // self._unit(access.agent)] = stamp
        self._last_read[access.agent] = access.time

    def perform(self, access: Access) -> None:
        self.check(access)
        self.record(access)

    def _unit(self, agent: int) -> int:
        return CHUNK if self.agents[agent].kind == "wgmma" else 1

    def _last_writes(self, access: Access) -> Array:
        """A stamp for each byte; or for each chunk, if the bytes of each share one."""
        if self._unit(access.agent) == 1:
            return self._writes.take(access.addresses)
        chunks = access.addresses // CHUNK
        if (stamps := self._chunk_writes.take(chunks)).min() > _MIXED:
            return stamps
        by_byte = self._writes.reshape(-1, CHUNK).take(chunks, axis=0)
        self._chunk_writes[chunks] = np.where((by_byte == by_byte[:, :1]).all(axis=1), by_byte[:, 0], _MIXED)
        return by_byte.ravel()

    def _drop_known_reads(self) -> None:
        """So that memory does not grow with the agents."""
        known = self._clocks[:, _KNOWN].min(axis=0)
        self._reads = {agent: reads for agent, reads in self._reads.items() if known[agent] < self._last_read[agent]}

    def _unknown(self, access: Access, stamps: Array, clock: int) -> Array:
        return np.asarray(self._clocks[access.warp, clock].take(stamps & _AGENT_MASK) < stamps >> _TIME_SHIFT)

    def _check_async_read(self, access: Access, stamps: Array, late: Array) -> None:
        findings = self.agents[access.agent].findings
        if not stamps.all():
            findings.report(
                "unwritten-memory",
                f"{self._describe(access, stamps == 0)}, which nothing has written. Check the addresses.",
                access.place,
            )
        unfenced = self._unknown(access, stamps, _FENCED)
        if unfenced.any() and (unfenced := unfenced & ~late & (stamps & _AGENT_MASK < len(self._clocks))).any():
            place = self._author(stamps[unfenced][0])[1]
            findings.report(
                "missing-proxy-fence",
                f"{self._describe(access, unfenced)}, which {place} wrote with no proxy fence between. "
                "Put fence.proxy.async after the store.",
                access.place,
                place,
            )

    def _report(self, access: Access, stamps: Array, late: Array, *, earlier_writes: bool) -> None:
        if not late.any():
            return
        agent, place = self._author(stamps[late][0])
        if agent.kind == "warp":
            code = "race"
            cause = f"in {agent.name} {'wrote' if earlier_writes else 'read'} with no barrier between. Put one there"
        else:
            code = "overwritten-in-flight" if access.writes else "read-before-wait"
            cause = f"may still be {'writing' if earlier_writes else 'reading'}. {_WAITS[agent.kind]}"
        agent.findings.report(code, f"{self._describe(access, late)}, which {place} {cause}.", access.place, place)

    def _author(self, stamp: int) -> tuple[Agent, str]:
        return self.agents[stamp & _AGENT_MASK], list(self._places)[stamp >> _PLACE_SHIFT & _PLACE_MASK]

    def _describe(self, access: Access, where: Array) -> str:
        index, byte = divmod(int(where.argmax()), where.size // access.addresses.size)
        warp = f" in {self.agents[access.warp].name}" * (len(self._clocks) > 1)
        verb = "writes" if access.writes else "reads"
        return f"{access.place}{warp} {verb} shared memory at {access.addresses[index] + byte:#x}"


class Queue:
    """Asynchronous operations that are committed in groups, and complete in order."""

    def __init__(self, ordering: Ordering, kind: Kind, findings: Findings) -> None:
        self._ordering, self.agent = ordering, ordering.add_agent(kind, kind, findings)
        self.issued = self.completed = 0
        self._groups: deque[int] = deque()

    def next_access(self, place: str, addresses: Array, warp: int, *, writes: bool = False) -> Access:
        """An access by the operation that is issued next."""
        return Access(place, addresses, warp, self.agent, self.issued + 1, writes)

    def commit(self) -> None:
        """An empty group counts too."""
        self._groups.append(self.issued)

    def wait(self, warp: int, pending: int) -> None:
        while len(self._groups) > pending:
            self.completed = self._groups.popleft()
        self._ordering.learn(warp, self.agent, self.completed)


def joined(first: Array, second: Array) -> Array:
    """The later of two clocks for each agent. An older clock knows fewer agents."""
    narrow, wide = sorted((first, second), key=lambda clock: clock.shape[1])
    result = wide.copy()
    result[:, : narrow.shape[1]] = np.maximum(result[:, : narrow.shape[1]], narrow)
    return result


def clock_of(agent: int, time: int) -> Array:
    """A clock that knows only this."""
    clock = np.zeros((2, agent + 1), np.int64)
    clock[_KNOWN, agent] = time
    return clock


def bytes_at(addresses: Array, width: int) -> Array:
    """Every byte of accesses of one width."""
    return np.ravel(addresses.reshape(-1, 1) + np.arange(width))
