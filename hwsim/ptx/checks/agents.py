"""A wave's clocks, with the agents that its program needs and their names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim.memory.order.clocks import Clocks, Role
from hwsim.memory.order.signals import Signals
from hwsim.memory.order.stamps import AGENT_MASK, ASYNC_PROXY, CLUSTER_SHIFT, History, Kind, View
from hwsim.numerics.arrays import Array
from hwsim.ptx.link.program import Effect, Step
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave


@dataclass(frozen=True, eq=False, kw_only=True)
class Use(Kind):
    """A way in which one step touches memory. One that `fills_registers` matters only if their values do."""

    step: Step
    role: Role = Role.THREAD
    fills_registers: bool = False
    is_on_mbarrier: bool = False
    width: int = 1
    """Of a strong write, whose address is a multiple of it."""

    @property
    def is_commit(self) -> bool:
        """Whether it is tcgen05.commit's arrival on an mbarrier."""
        return self.is_on_mbarrier and self.role is Role.TENSOR


class Agents:
    """An *author* is an agent together with its cluster, as a stamp has them."""

    def __init__(self, wave: Wave[Any], history: History) -> None:
        self._wave, self.history = wave, history
        program, axis = wave.setup.program, wave.axis
        self._everyone, self._members = axis.everyone, axis.pitch * axis.ranks
        views = sorted({View.ORDERED, *program.views, *([View.EXECUTED] if wave.setup.flow.polls else [])})
        if View.CTA_FENCED in views:
            views += [View.CTA_FENCED] * (axis.ranks - 1)
        roles = sorted({Role.THREAD, *program.roles})
        self.clocks = Clocks(history, roles, views, self._members, len(wave.clusters), wave.clusters.start)
        self.signals = Signals(self.clocks)
        self._clusters = np.arange(wave.clusters.start, wave.clusters.stop) << CLUSTER_SHIFT
        self._threads = (self._clusters[:, None] + np.arange(self._members)).ravel()
        has_warpgroups = Effect.USES_WARPGROUP in wave.setup.flow.effects
        self._first_warpgroup = self.clocks.table.add_agents(self._members // 128 if has_warpgroups else 0)
        self.first_transfer = self.clocks.table.add_agents(2 * self._members // 32 if Role.TENSOR in roles else 0)
        self._first_mbarrier = self.clocks.table.agents

    def tick(self, use: Use) -> int:
        self.clocks.table.tidy()
        standing = self._wave.scheduler.standing
        first_warp = self.clocks.first_cluster * self._members >> 5
        return self.history.tick(use, None if standing.are_whole_warps else (first_warp, standing.lanes_by_warp))

    def threads(self, ids: Array, role: Role) -> Array:
        """The authors that these threads are in a role."""
        authors = self._threads if self._everyone.is_all and ids is self._everyone.ids else self._threads[ids]
        offset = self.clocks.first_agent[role] + (ASYNC_PROXY if role >= Role.BULK_READ else 0)
        return authors + offset if offset else authors

    def warpgroups(self, numbers: Array) -> Array:
        """The authors of the wgmmas of these warpgroups of the wave."""
        clusters, within = np.divmod(numbers, self._members // 128)
        return np.asarray(self._clusters[clusters] + (self._first_warpgroup + ASYNC_PROXY) + within)

    def transfers(self, warps: Array, *, stores: bool) -> Array:
        """The authors of these warps' loads from tensor memory, or of their stores to it."""
        clusters, within = np.divmod(warps, self._members // 32)
        return np.asarray(self._clusters[clusters] + 2 * within + self.first_transfer + int(stores))

    def known_to_all(self, threads: Threads, size: int) -> Array:
        """For each warp (32) or warpgroup (128), a row with what all its threads know. It lasts for one access."""
        self.clocks.table.tidy()
        rows = self.clocks.table.meet(threads.read(self.clocks.present.rows).reshape(-1, size))
        self.clocks.table.in_use[Agents] = rows
        return rows

    def mbarriers(self, numbers: Array, *, is_async_proxy: bool = True) -> Array:
        """The authors of the copies that these mbarriers track."""
        axis, table = self._wave.axis, self.clocks.table
        table.add_agents(self._first_mbarrier + self._wave.mbarriers.offsets.size * axis.ranks - table.agents)
        slots, ctas = np.divmod(numbers, axis.ctas)
        agents = self._first_mbarrier + slots * axis.ranks + ctas % axis.ranks
        return np.asarray(self._clusters[ctas // axis.ranks] + agents + (ASYNC_PROXY if is_async_proxy else 0))

    def describe(self, stamp: int) -> tuple[str, str]:
        """Its agent, and that one's CTA."""
        axis, agent = self._wave.axis, stamp & AGENT_MASK
        cluster = int(self.history.clusters_of(np.asarray(stamp)))
        if agent >= self._first_mbarrier:
            slot, rank = divmod(agent - self._first_mbarrier, axis.ranks)
            is_here = cluster in self._wave.clusters
            name = self._wave.mbarriers.name_of(slot * axis.ctas) if is_here else "an mbarrier"
        elif agent >= self.first_transfer:
            rank, number = divmod((agent - self.first_transfer) // 2, axis.pitch // 32)
            name = f"warp {number}"
        elif agent >= self._first_warpgroup:
            rank, number = divmod(agent - self._first_warpgroup, axis.pitch // 128)
            name = f"warps {4 * number}-{4 * number + 3}"
        else:
            rank, thread = divmod(agent % self._members, axis.pitch)
            name = f"thread {thread}, warp {thread >> 5}"
        return name, self._wave.name_of((cluster - self._wave.clusters.start) * axis.ranks + rank)
