"""What each thread of a wave knows to have happened.

Every thread is several agents, one for each of its `Role`s. With 128 threads in a cluster:

    agents 0-127      the threads' ordinary accesses
    agents 128-255    their cp.async queues, if the program has any
    agents 256-...    whatever is added later: a warpgroup's wgmmas, an mbarrier's copies

A thread's knowledge has two parts. What it has learnt from others is a row of the table, which it shares with all who
learnt the same. What it knows of its own agents is kept beside that, so a thread's own wait makes no new row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from hwsim.memory.order.stamps import AGENT_MASK, ASYNC_PROXY, Access, History, View
from hwsim.memory.order.table import ClockTable
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct

_ALWAYS = np.iinfo(np.int32).max
_LANES = np.arange(32)


class Role(IntEnum):
    THREAD = 0
    MBARRIER_INIT = 1
    """It is in program order like the first, but `fence.mbarrier_init` publishes it alone."""
    CP_ASYNC = 2
    BULK_READ = 3
    BULK_WRITE = 4
    TENSOR = 5
    """Its queue of tcgen05 operations."""


@dataclass
class Knowledge:
    """Each array has an entry for every thread of the wave."""

    rows: Array
    own: dict[tuple[View, Role], Array]


class Clocks:
    """A wave of `clusters`, numbered from `first_cluster`, that have `members` threads each."""

    def __init__(
        self,
        history: History,
        roles: Sequence[Role],
        views: Sequence[View],
        members: int = 1,
        clusters: int = 1,
        first_cluster: int = 0,
    ) -> None:
        self.history, self.members, self.first_cluster = history, members, first_cluster
        self.first_agent = {role: index * members for index, role in enumerate(roles)}
        self.table = ClockTable(views, len(roles) * members, 4 * clusters + 8)
        self._size = members * clusters
        self._cta_threads = members // max(1, views.count(View.CTA_FENCED))
        self._plain_views = [view for view in views if view <= View.EXECUTED]
        self._in_program_order = [role for role in roles if role <= Role.MBARRIER_INIT]
        self.present = self.new_knowledge()
        for view in self._plain_views:
            for role in self._in_program_order:
                self.present.own[view, role] = np.full(self._size, _ALWAYS, np.int32)

    def new_knowledge(self) -> Knowledge:
        return Knowledge(self.new_rows(self._size), {})

    def new_rows(self, count: int) -> Array:
        """Room for row numbers that stay valid."""
        rows = self.table.in_use[object()] = np.zeros(count, np.int64)
        return rows

    def release(self, threads: Array, groups: Array, count: int, knowledge: Knowledge | None = None) -> Array:
        """For each of `count` groups, a row with all that its threads have done or know of."""
        knowledge, table = knowledge or self.present, self.table
        new = table.join_groups(knowledge.rows[threads], groups, count)
        _, views, agents = table.times.shape
        entries, starts = table.times.reshape(-1), (new * (views * agents))[groups] + threads % self.members
        for (view, role), own in knowledge.own.items():
            where = starts + (table.views[view] * agents + self.first_agent[role])
            if view is View.CTA_FENCED:
                where += self._ranks_of(threads) * agents
            entries[where] = np.maximum(entries[where], np.minimum(own[threads], self.history.now))
        return new

    def acquire(self, threads: Array, rows: Array) -> None:
        self.present.rows[threads] = self.table.join(self.present.rows[threads], rows)

    def complete(self, threads: Array, role: Role, times: Array) -> None:
        """The threads have waited for one of their own queues to get this far."""
        for view in self._plain_views:
            own = self._own(self.present, view, role)
            own[threads] = np.maximum(own[threads], times)

    def learn(self, threads: Array, agents: Array, times: Array) -> None:
        """The threads have waited for agents that they share with others."""
        rows = self.present.rows[threads]
        _, agent_and_time = distinct(times.astype(np.int64) << 20 | agents)
        samples, which = distinct(agent_and_time << 32 | rows)
        self.present.rows[threads] = self.table.with_times(rows[samples], agents[samples], times[samples])[which]

    def fence_proxy(self, threads: Array, target: View, source: View = View.ORDERED) -> None:
        """A fence counts anywhere on the chain from one access to the other, so `target` is knowledge like any."""
        if target not in self.table.views or source not in self.table.views:
            return
        planes = self._ranks_of(threads) if target is View.CTA_FENCED else None
        self.present.rows[threads] = self.table.fenced(self.present.rows[threads], source, target, planes)
        for (view, role), own in list(self.present.own.items()):
            if view is source and role <= Role.CP_ASYNC:
                self._own(self.present, target, role)[threads] = np.minimum(own[threads], self.history.now)

    def remember(self, threads: Array, into: Knowledge, only: Role | None = None) -> None:
        """Copy what the threads know now, or only what they have done in one role."""
        if only is None:
            into.rows[threads] = self.present.rows[threads]
        for (view, role), own in self.present.own.items():
            if only in (None, role):
                self._own(into, view, role)[threads] = np.minimum(own[threads], self.history.now)

    def knows(self, access: Access, index: Array | slice, stamps: Array, view: View, *, local: bool) -> Array:
        """Whether those entries of an access know of these stamps. `local` promises that they are of one cluster."""
        threads = access.threads[index]
        rows = self.present.rows.take(threads) if access.rows is None else access.rows[index]
        asking = threads, rows, stamps, access.rows is None, local
        if view <= View.EXECUTED:
            return self._knows(view, *asking)
        needs_no_fence = stamps & ASYNC_PROXY != 0
        count = np.count_nonzero(needs_no_fence)
        if count == stamps.size:
            return self._knows(View.ORDERED, *asking)
        fenced = self._knows(view, *asking)
        if view is View.SHARED_FENCED and View.CTA_FENCED in self.table.views:
            fenced |= self._knows(View.CTA_FENCED, *asking, None if access.ranks is None else access.ranks[index])
        return np.where(needs_no_fence, self._knows(View.ORDERED, *asking), fenced) if count else fenced

    def knows_in_lockstep(self, access: Access, index: Array, stamps: Array, view: View, *, local: bool) -> Array:
        """The same, if a lane stood for all that ran together with it, as it does in practice."""
        agents, times = stamps & AGENT_MASK, stamps >> self.history.time_shift
        warps = (self.history.clusters_of(stamps) * self.members + agents % self.members) >> 5
        together = self.history.lanes_together(times, warps)
        together[agents >= len(self._in_program_order) * self.members] = 0
        first_lanes = stamps & ~31

        own_lanes = access.threads[index] & 31
        known = self.knows(access, index, first_lanes + own_lanes, view, local=local) & (together >> own_lanes & 1 == 1)
        rest = np.flatnonzero(~known & (together != 0))
        if rest.size:
            samples, which = distinct(distinct(first_lanes[rest])[1] << 32 | access.threads[index[rest]])
            tried = rest[samples]
            mates = (first_lanes[tried, None] + _LANES).ravel()
            each = self.knows(access, index[tried].repeat(32), mates, view, local=local).reshape(-1, 32)
            known[rest] = (each & (together[tried, None] >> _LANES & 1 == 1)).any(axis=1)[which]
        return np.asarray(known)

    def _knows(
        self,
        view: View,
        threads: Array,
        rows: Array,
        stamps: Array,
        with_own: bool,
        local: bool,
        ranks: Array | None = None,
    ) -> Array:
        table, times = self.table, stamps >> self.history.time_shift
        if view is View.EXECUTED and view not in table.views:
            view = View.ORDERED
        if view not in table.views:  # the program has no such fence
            return np.asarray(times == 0)
        _, views, width = table.times.shape
        agents = stamps & AGENT_MASK
        entries = rows * (views * width)
        entries += agents if ranks is None else ranks * width + agents
        known: Array = table.times.reshape(-1)[table.views[view] * width :].take(entries, mode="clip") >= times
        is_near = None
        if not local:
            clusters = self.history.clusters_of(stamps)
            is_near = clusters - self.first_cluster == threads // self.members
            if (far := np.flatnonzero(~is_near)).size:
                known[far] = table.times_elsewhere(rows[far], view, clusters[far], agents[far]) >= times[far]
        if with_own and np.count_nonzero(known) < known.size:
            first_agents = agents - threads % self.members
            for (own_view, role), own in self.present.own.items():
                if own_view is view:
                    is_own = (first_agents == self.first_agent[role]) & (own[threads] >= times)
                    if ranks is not None:
                        is_own &= ranks == self._ranks_of(threads)
                    known |= is_own if is_near is None else is_own & is_near
        return known

    def _ranks_of(self, threads: Array) -> Array:
        return np.asarray(threads % self.members // self._cta_threads)

    def _own(self, knowledge: Knowledge, view: View, role: Role) -> Array:
        if (view, role) not in knowledge.own:
            knowledge.own[view, role] = np.zeros(self._size, np.int32)
        return knowledge.own[view, role]
