"""Happens-before over one shared memory, by vector clocks.

An *agent* makes accesses in an order of its own: a warp, a queue of asynchronous operations, or the copies that one
mbarrier tracks. Memory remembers the agent and time of its last write, and of each agent's last read. Each warp
knows a time for every agent, which barriers and waits advance. An access is safe if its warp knows the time of every
access that it conflicts with. So a finding depends on the program's synchronisation, not on one schedule.

A warp has a second clock: what was known to any proxy fence that precedes it. That is why a fence counts anywhere on
the chain from a store to a wgmma.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from hwsim.errors import Unsupported
from hwsim.memory.findings import Findings
from hwsim.numerics.arrays import Array

Kind = Literal["warp", "wgmma", "cp.async", "bulk", "mbarrier"]
Warps = int | Sequence[int] | Array

_WAITS = {
    "wgmma": "Commit it, and cover it with wgmma.wait_group",
    "cp.async": "Commit it, and cover it with cp.async.wait_group",
    "bulk": "Commit it, and cover it with cp.async.bulk.wait_group",
    "mbarrier": "Wait for its phase of the mbarrier",
}
# A stamp is one int64: time, place in the program, whether the access is strong, and agent. 0 means never.
_STRONG, _PLACE_SHIFT, _TIME_SHIFT = 1 << 14, 15, 33
_AGENT_MASK, _PLACE_MASK = _STRONG - 1, (1 << _TIME_SHIFT - _PLACE_SHIFT) - 1
_ALWAYS = 1 << 62
_KNOWN, _FENCED = 0, 1
CHUNK = 16


class Agent(NamedTuple):
    name: str
    kind: Kind
    findings: Findings


class Access(NamedTuple):
    """`width` bytes at each aligned address, which `warp` issues and `agent` does at `time`.

    `warp` and `agent` may be arrays, with one entry for each address. A range of warps issues all of it together.
    Two `strong` accesses (atomic or volatile) never race, nor does a store of what is there already (`unchanged`).
    """

    place: str
    addresses: Array
    width: int
    warp: int | range | Array
    agent: int | Array
    time: int
    writes: bool
    strong: bool = False
    unchanged: Array | None = None


class Ordering:
    """The first agents are the warps. Memory is tracked in cells as wide as the narrowest access so far."""

    def __init__(self, size: int, warps: list[str], findings: Findings) -> None:
        self.agents = [Agent(name, "warp", findings) for name in warps]
        self._clocks = np.zeros((len(warps), 2, len(warps)), np.int64)
        self._clocks[:, _KNOWN] = _ALWAYS * np.eye(len(warps), dtype=np.int64)
        self._now, self._cell = 1, CHUNK
        self._writes = np.zeros(-(-size // CHUNK), np.int64)
        self._warp_reads = np.zeros((len(warps), self._writes.size), np.int64)
        self._async_reads: dict[int, Array] = {}
        self._last_read = np.zeros(len(warps), np.int64)
        self._is_generic = np.ones(len(warps), bool)
        self._places: dict[str, int] = {}

    def add_agent(self, name: str, kind: Kind, findings: Findings) -> int:
        agent = len(self.agents)
        if agent > _AGENT_MASK:
            raise Unsupported(f"One shared memory tracks {_AGENT_MASK} queues and mbarriers at most. Reuse them.")
        self.agents.append(Agent(name, kind, findings))
        if agent == self._last_read.size:
            self._clocks = np.concatenate([self._clocks, np.zeros_like(self._clocks)], axis=2)
            self._last_read, self._is_generic = (np.pad(x, (0, agent)) for x in (self._last_read, self._is_generic))
        self._is_generic[agent] = kind == "cp.async"
        return agent

    def tick(self) -> int:
        """The present time, which then passes."""
        self._now += 1
        return self._now - 1

    def release(self, warps: Warps) -> Array:
        """All that the warps have done or know of, for others to `acquire`."""
        clock: Array = self._clocks[np.atleast_1d(warps)].max(axis=0)
        clock[_KNOWN, warps] = self.tick()
        return clock

    def acquire(self, warps: Warps, clock: Array) -> None:
        known = warps, slice(None), slice(clock.shape[1])
        self._clocks[known] = np.maximum(self._clocks[known], clock)

    def learn(self, warp: int, agent: int, time: int) -> None:
        """The warp has waited for `agent` to get this far."""
        self._clocks[warp, _KNOWN, agent] = max(self._clocks[warp, _KNOWN, agent], time)

    def fence_proxy(self, warps: Warps) -> None:
        self._clocks[warps, _FENCED] = self._clocks[warps, _KNOWN]
        self._clocks[warps, _FENCED, warps] = self.tick()

    def ordinary(self, place: str, addresses: Array, width: int, warp: int | Array, *, writes: bool) -> Access:
        """A load or store that each warp does itself, now."""
        return Access(place, addresses, width, warp, warp, self._now, writes)

    def check(self, access: Access) -> None:
        """Report what `access` conflicts with."""
        cells, clocks = self._cells(access), self._clocks_of(access)
        stamps = self._writes.take(cells)
        if isinstance(access.agent, int) and not self._is_generic[access.agent] and not access.writes:
            self._check_async_read(access, clocks, stamps)
            return
        self._check_known(access, clocks, stamps, earlier_writes=True)
        if access.writes:
            for agent in (clocks[:, _KNOWN].min(axis=0) < self._last_read).nonzero()[0].tolist():
                reads = self._warp_reads[agent] if agent < len(self._clocks) else self._async_reads[agent]
                self._check_known(access, clocks, reads.take(cells), earlier_writes=False)

    def record(self, access: Access) -> None:
        cells, place = self._cells(access), self._places.setdefault(access.place, len(self._places)) & _PLACE_MASK
        agent = access.agent if isinstance(access.agent, int) else access.agent[:, None]
        stamp = access.time << _TIME_SHIFT | place << _PLACE_SHIFT | access.strong * _STRONG | agent
        if access.writes:
            self._writes[cells] = stamp
            return
        if not isinstance(agent, int) or agent < len(self._clocks):
            self._warp_reads[agent, cells] = stamp
        else:
            if agent not in self._async_reads:
                self._drop_known_reads()
                self._async_reads[agent] = np.zeros_like(self._writes)
            self._async_reads[agent][cells] = stamp
        self._last_read[agent] = access.time

    def perform(self, access: Access) -> None:
        self.check(access)
        self.record(access)

    def unwritten(self, access: Access) -> Array | None:
        """Which of its bytes nothing has written, as [address, byte]; None if there are none."""
        cells = self._cells(access)
        stamps = self._writes.take(cells)
        return None if np.count_nonzero(stamps) == stamps.size else np.repeat(stamps == 0, self._cell, axis=1)

    def forget(self, access: Access) -> None:
        """Its bytes count as unwritten again, since what it stored was undefined."""
        cells = self._cells(access)
        self._writes[cells] = 0

    def _cells(self, access: Access) -> Array:
        """As [address, cell]."""
        if access.width < self._cell:
            parts, self._cell = self._cell // access.width, access.width
            self._writes, self._warp_reads = self._writes.repeat(parts), self._warp_reads.repeat(parts, axis=1)
            self._async_reads = {agent: reads.repeat(parts) for agent, reads in self._async_reads.items()}
        first = access.addresses[:, None] >> self._cell.bit_length() - 1
        return first if access.width == self._cell else first + np.arange(access.width // self._cell)

    def _clocks_of(self, access: Access) -> Array:
        """One that holds for the whole access, or else every warp's."""
        if isinstance(access.warp, range):
            return np.asarray(self._clocks[access.warp.start : access.warp.stop].min(axis=0, keepdims=True))
        return self._clocks[access.warp, None] if isinstance(access.warp, int) else self._clocks

    def _drop_known_reads(self) -> None:
        """So that memory does not grow with the agents."""
        self._last_read[self._clocks[:, _KNOWN].min(axis=0) >= self._last_read] = 0
        self._async_reads = {agent: reads for agent, reads in self._async_reads.items() if self._last_read[agent]}

    def _check_async_read(self, access: Access, clocks: Array, stamps: Array) -> None:
        safe = np.where(self._is_generic, clocks[0, _FENCED], clocks[0, _KNOWN])
        unsafe = safe.take(stamps & _AGENT_MASK) < stamps >> _TIME_SHIFT
        findings = self.agents[int(access.agent)].findings
        if (
            np.count_nonzero(unsafe)
            and (unfenced := unsafe & ~self._check_known(access, clocks, stamps, earlier_writes=True)).any()
        ):
            place = self._author(stamps[unfenced][0])[1]
            findings.report(
                "missing-proxy-fence",
                f"{self._describe(access, unfenced)}, which {place} wrote with no proxy fence between. "
                "Put fence.proxy.async after the store.",
                access.place,
                place,
            )
        if np.count_nonzero(stamps) < stamps.size:
            findings.report(
                "unwritten-memory",
                f"{self._describe(access, stamps == 0)}, which nothing has written. Check the addresses.",
                access.place,
            )

    def _check_known(self, access: Access, clocks: Array, stamps: Array, *, earlier_writes: bool) -> Array:
        """Report the stamps that the issuing warp does not know of, and say which they are."""
        agents = stamps & _AGENT_MASK
        rows = np.asarray(access.warp)[:, None] * clocks[0].size if len(clocks) > 1 else 0
        late: Array = clocks.take(rows + agents) < stamps >> _TIME_SHIFT  # _KNOWN starts each warp's row
        if not np.count_nonzero(late):
            return late
        if access.strong:
            late &= stamps & _STRONG == 0
        if earlier_writes and access.unchanged is not None:
            late &= ~access.unchanged[:, None] | (agents >= len(self._clocks))
        if late.any():
            agent, place = self._author(stamps[late][0])
            if agent.kind == "warp":
                code, cause = "race", f"{'wrote' if earlier_writes else 'read'} with no barrier between. Put one there"
            else:
                code = "overwritten-in-flight" if access.writes else "read-before-wait"
                cause = f"may still be {'writing' if earlier_writes else 'reading'}. {_WAITS[agent.kind]}"
                cause += ", before a barrier if another warp waits" * (len(self._clocks) > 1)
            who = f"{place} ({agent.name})" if len(self._clocks) > 1 else place
            agent.findings.report(code, f"{self._describe(access, late)}, which {who} {cause}.", access.place, place)
        return late

    def _author(self, stamp: int) -> tuple[Agent, str]:
        return self.agents[stamp & _AGENT_MASK], list(self._places)[stamp >> _PLACE_SHIFT & _PLACE_MASK]

    def _describe(self, access: Access, where: Array) -> str:
        index, cell = divmod(int(where.argmax()), where.shape[1])
        if isinstance(warp := access.warp, range):
            who = f"warps {warp[0]}-{warp[-1]}"
        else:
            who = self.agents[warp if isinstance(warp, int) else warp[index]].name
        verb, address = "writes" if access.writes else "reads", access.addresses[index] + cell * self._cell
        return f"{access.place}{f' ({who})' * (len(self._clocks) > 1)} {verb} shared memory at {address:#x}"


class Queue:
    """Asynchronous operations that are committed in groups, and complete in order."""

    def __init__(self, ordering: Ordering, kind: Kind, findings: Findings, owner: str = "the program") -> None:
        self._ordering, self.agent = ordering, ordering.add_agent(owner, kind, findings)
        self.issued = self.completed = 0
        self._groups: deque[int] = deque()

    def next_access(
        self, place: str, addresses: Array, warp: int | range, width: int = CHUNK, *, writes: bool = False
    ) -> Access:
        """An access by the operation that is issued next."""
        return Access(place, addresses, width, warp, self.agent, self.issued + 1, writes)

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


def pieces(start: int, size: int) -> tuple[Array, int]:
    """A range of bytes as aligned accesses, and their width."""
    width = math.gcd(start, size, CHUNK)
    return np.arange(start, start + size, width), width
