"""What threads learn from barriers, and from waits for their own queues."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hwsim.memory.order.clocks import Role
from hwsim.memory.order.queues import Queues
from hwsim.memory.order.signals import Semantics
from hwsim.memory.order.stamps import AGENT_MASK, Scope, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.agents import Agents
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave


class Ordering:
    def __init__(self, wave: Wave[Any], agents: Agents) -> None:
        self._wave, self._agents, self._clocks = wave, agents, agents.clocks
        self._at_barrier: dict[int, Array] = {}  # by its number, what has arrived in each CTA
        self._at_cluster_barrier: Array | None = None  # by the parity of the phase, and then by CTA
        self._queues: dict[Role, Queues] = {}

    def synchronise(self, threads: Threads, groups: Array, count: int) -> None:
        """Each of `count` groups meets at a barrier of its own."""
        self._clocks.table.tidy()
        threads.write(self._clocks.present.rows, self._clocks.release(threads.ids, groups, count)[groups])

    def arrive(self, barrier: int, threads: Threads) -> None:
        clocks = self._clocks
        clocks.table.tidy()
        if barrier not in self._at_barrier:
            self._at_barrier[barrier] = clocks.new_rows(threads.axis.ctas)
        arrived, ctas = self._at_barrier[barrier], threads.ctas
        arrived[ctas] = clocks.table.join(arrived[ctas], clocks.release(threads.ids, threads.by_cta, ctas.size))

    def complete(self, barrier: int, ctas: Array, waiting: Threads) -> None:
        """The waiting have learnt nothing since they arrived, so the barrier's clock holds all that they know."""
        arrived = self._at_barrier[barrier]
        if waiting:
            self._clocks.acquire(waiting.ids, arrived[waiting.cta])
        arrived[ctas] = 0

    def arrive_in_cluster(self, threads: Threads, semantics: Semantics) -> None:
        """The next phase can start before all have waited for this one, but not the one after."""
        clocks, table, axis, send = self._clocks, self._clocks.table, threads.axis, self._agents.signals.send
        table.tidy()
        if self._at_cluster_barrier is None:
            self._at_cluster_barrier = clocks.new_rows(2 * axis.ctas).reshape(2, -1)
        arrived, parity = self._at_cluster_barrier, self._wave.cluster_barrier.phase.repeat(axis.ranks) & 1
        samples, groups = distinct(threads.ids // clocks.members)
        peers = (threads.cta[samples, None] // axis.ranks * axis.ranks + np.arange(axis.ranks)).ravel()
        news = [(peers, send(threads.ids, groups, samples.size, semantics, Scope.CLUSTER).repeat(axis.ranks))]
        if not semantics.releases:  # an earlier fence may reach only their own CTA
            news.append((threads.ctas, send(threads.ids, threads.by_cta, threads.ctas.size, semantics, Scope.CTA)))
        for ctas, rows in news:
            arrived[parity[ctas], ctas] = table.join(arrived[parity[ctas], ctas], rows)

    def pass_cluster_barrier(self, threads: Threads) -> None:
        assert self._at_cluster_barrier is not None
        last_phase = self._wave.cluster_barrier.phase[threads.cta // threads.axis.ranks] - 1
        self._clocks.acquire(threads.ids, self._at_cluster_barrier[last_phase & 1, threads.cta])

    def fence(
        self, threads: Threads, semantics: Semantics | None, views: Sequence[View] = (), only: Role | None = None
    ) -> None:
        """Between threads if it has `semantics`, and to the proxies that `views` stand for."""
        self._clocks.table.tidy()
        if semantics and semantics.acquires:
            self._agents.signals.fence(threads.ids, semantics._replace(releases=False))
        for view in views:
            self._clocks.fence_proxy(
                threads.ids, view, View.MAP_RELEASED if view is View.MAP_ACQUIRED else View.ORDERED
            )
        if semantics and semantics.releases:
            self._agents.signals.fence(threads.ids, semantics._replace(acquires=False), only)

    def commit(self, threads: Threads, role: Role) -> None:
        self._queue(role).commit(threads.ids, self._agents.history.now)

    def wait(self, threads: Threads, role: Role, pending: int) -> None:
        self._clocks.complete(threads.ids, role, self._queue(role).wait(threads.ids, pending))

    def finish_wgmmas(self, threads: Threads, times: Array) -> None:
        """A wgmma is the whole warpgroup's, so its end also tells that all four warps have issued it."""
        clocks, table = self._clocks, self._clocks.table
        table.tidy()
        agents = self._agents.warpgroups(threads.warps[::4] >> 2) & AGENT_MASK
        clocks.learn(threads.ids, agents.repeat(128), times.repeat(128))
        if View.EXECUTED in table.views:
            rows = threads.read(clocks.present.rows)
            samples, _ = distinct(rows)  # they are new, and each belongs to one warpgroup's number
            members = (threads.ids[samples] % clocks.members & ~127)[:, None] + np.arange(128)
            entries = rows[samples, None], table.views[View.EXECUTED], members
            table.times[entries] = np.maximum(table.times[entries], times[samples >> 7, None])

    def _queue(self, role: Role) -> Queues:
        if role not in self._queues:
            self._queues[role] = Queues(self._wave.axis.size)
        return self._queues[role]
