"""What threads learn from mbarriers, and whether a wait is sure to see the phase that it is meant for.

A wait names its phase only by parity. So it must be ordered after the end of the phase before, or it could pass too
early; and before some arrival of the phase after, or it could miss its own and hang.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hwsim.memory.order.clocks import Role
from hwsim.memory.order.signals import Semantics
from hwsim.memory.order.stamps import AGENT_MASK, Scope, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.agents import Agents, Use
from hwsim.ptx.checks.demotions import Demotion
from hwsim.ptx.machine.wave import Wave

_RELAXED = Semantics(Scope.CLUSTER)
# The rows that each barrier has. Arrivals from its own CTA are kept apart from those from others.
_GATHERED = {Scope.CTA: 0, Scope.CLUSTER: 1}
_RELEASED = {Scope.CTA: 2, Scope.CLUSTER: 3}
_BEFORE_RELEASED = 4  # the arrivals up to the last phase but one
# Its times.
_LAST_COPY, _COMPLETED, _COPY_BEFORE, _COMPLETED_BEFORE, _COPY_COMPLETED, _SEEN_UNTIL = range(6)


class Phases:
    def __init__(self, wave: Wave[Any], agents: Agents) -> None:
        self._wave, self._agents, self._clocks, self._table = wave, agents, agents.clocks, agents.clocks.table
        self._is_strict = wave.setup.findings.checks == "strict"
        self._rows: Array = np.zeros((0, 5), np.int64)
        self._times: Array = np.zeros((0, 6), np.int64)
        self._waits: Array = np.zeros((0, wave.axis.pitch), np.int32)  # when each thread saw the last phase end

    def initialise(self, barriers: Array) -> None:
        if lacking := self._wave.mbarriers.phase.size - len(self._rows):
            grown = (np.pad(each, ((0, lacking), (0, 0))) for each in (self._rows, self._times, self._waits))
            self._rows, self._times, self._waits = grown
            self._table.in_use[Phases] = self._rows
        self._rows[barriers] = self._times[barriers, :_SEEN_UNTIL] = self._waits[barriers] = 0

    def arrive(self, threads: Array, barriers: Array, semantics: Semantics = _RELAXED) -> None:
        axis = self._wave.axis
        is_near = barriers % axis.ctas == threads // axis.pitch
        for reach, some in ((Scope.CTA, is_near), (Scope.CLUSTER, ~is_near)):
            if Scope.WEAK < semantics.scope < reach and not self._is_strict:  # after a fence, any arrival will do
                semantics = _RELAXED
            if np.count_nonzero(some):
                samples, groups = distinct(barriers[some])
                sent = self._agents.signals.send(threads[some], groups, samples.size, semantics, reach)
                self._gather(barriers[some][samples], reach, sent)

    def track_copies(self, threads: Array, barriers: Array) -> None:
        """Their completion publishes nothing but themselves."""
        self._times[barriers, _LAST_COPY] = self._agents.history.now
        self.arrive(threads, barriers, Semantics(Scope.WEAK))

    def track_cp_async(self, threads: Array, barriers: Array) -> None:
        """The phase also waits for the threads' earlier cp.async."""
        clocks = self._clocks
        samples, groups = distinct(barriers)
        sent = self._agents.signals.send(threads, groups, samples.size, Semantics(Scope.WEAK), Scope.CTA)
        rows = self._table.copies(sent)
        copiers = clocks.first_agent[Role.CP_ASYNC] + threads % clocks.members
        for view in (View.ORDERED, View.EXECUTED):
            self._table.times[rows[groups], self._table.views[view], copiers] = self._agents.history.now
        self._gather(barriers[samples], Scope.CTA, rows)

    def track_tensor_queue(self, threads: Array, barriers: Array) -> None:
        """A commit arrives after the thread's tcgen05 operations, and so after all that the thread knew."""
        clocks = self._clocks
        rows = clocks.release(threads, np.arange(threads.size), threads.size)
        queues = clocks.first_agent[Role.TENSOR] + threads % clocks.members
        self._gather(barriers, Scope.CTA, self._table.with_times(rows, queues, self._agents.history.now))

    def complete(self, use: Use, barriers: Array) -> None:
        rows, times, table = self._rows, self._times, self._table
        near, far = (rows[barriers, column] for column in _GATHERED.values())
        self._check_waits_are_over(use, barriers, near, far)
        rows[barriers, _BEFORE_RELEASED] = table.join(*(rows[barriers, column] for column in _RELEASED.values()))
        times[barriers, _COMPLETED_BEFORE] = times[barriers, _COMPLETED]
        times[barriers, _COPY_BEFORE] = times[barriers, _COPY_COMPLETED]
        times[barriers, _COMPLETED] = now = self._agents.history.now
        times[barriers, _COPY_COMPLETED] = times[barriers, _LAST_COPY]
        agents = self._agents.mbarriers(barriers) & AGENT_MASK
        rows[barriers, _RELEASED[Scope.CTA]] = table.with_times(near, agents, now)
        rows[barriers, _RELEASED[Scope.CLUSTER]] = far

    def observe(self, use: Use, threads: Array, barriers: Array, semantics: Semantics, *, by_parity: bool) -> None:
        """The threads have seen the last phase complete."""
        if by_parity:
            self._check_waits_are_not_early(use, threads, barriers)
        self._times[barriers, _SEEN_UNTIL] = self._times[barriers, _COMPLETED]
        self._waits[barriers, threads % self._wave.axis.pitch] = self._agents.history.now
        if not self._is_strict:  # a CTA's shared memory has no cache that could be stale
            semantics = semantics._replace(scope=Scope.CLUSTER)
        for reach, column in _RELEASED.items():
            self._agents.signals.receive(threads, self._rows[barriers, column], semantics, reach)

    def seen_until(self, barriers: Array) -> Array:
        """When the last phase ended that any wait has seen."""
        return np.asarray(self._times[barriers, _SEEN_UNTIL])

    def copies_in_flight(self, ctas: Array, rows: Array) -> tuple[int, int] | None:
        """A barrier of these CTAs whose last copy the CTA's row does not know to be complete, and that copy's time."""
        barriers = np.arange(0, len(self._rows), self._wave.axis.ctas)[:, None] + ctas
        agents = self._agents.mbarriers(barriers) & AGENT_MASK
        copied = self._times[barriers, _LAST_COPY]
        is_late = self._table.times[rows, self._table.views[View.EXECUTED], agents] < copied
        return (int(barriers[is_late][0]), int(copied[is_late][0])) if np.count_nonzero(is_late) else None

    def _gather(self, barriers: Array, reach: Scope, rows: Array) -> None:
        entries = barriers, _GATHERED[reach]
        self._rows[entries] = self._table.join(self._rows[entries], rows)

    def _check_waits_are_over(self, use: Use, barriers: Array, near: Array, far: Array) -> None:
        axis, table, waits = self._wave.axis, self._table, self._waits[barriers]
        self._waits[barriers] = 0
        executed = table.times[:, table.views[View.EXECUTED], : self._clocks.members].reshape(
            -1, axis.ranks, axis.pitch
        )
        ranks = barriers % axis.ranks
        known = np.maximum(executed[near, ranks], executed[far, ranks])
        if not np.count_nonzero(known < waits):
            return
        known_of_warp = known.reshape(barriers.size, -1, 32).max(axis=2).repeat(32, axis=1)
        is_apart = known_of_warp < waits
        in_time = ((waits > 0) & (known >= waits)).reshape(barriers.size, -1, 32).any(axis=2).repeat(32, axis=1)
        is_late, demotion = known < waits, None
        if (is_apart & ~in_time).any():
            is_late = is_apart & ~in_time
        else:
            demotion = Demotion.SPLIT_WAIT if is_apart.any() else Demotion.LOCKSTEP
        entry, thread = np.argwhere(is_late)[0]
        wait = self._agents.history.kinds[waits[entry, thread]].place
        self._report(
            int(barriers[entry]),
            f"{use.place} completes a phase of {{}}, and nothing makes it wait until {wait} (thread {thread}, warp "
            f"{thread >> 5}) has seen the phase before. That wait can then miss its phase, and hang. "
            "Let the waiters arrive on a barrier that this phase's arrivals wait for.",
            demotion,
            use.place,
            wait,
        )

    def _check_waits_are_not_early(self, use: Use, threads: Array, barriers: Array) -> None:
        table, executed = self._table, self._table.views[View.EXECUTED]
        rows, agents = self._clocks.present.rows[threads], self._agents.mbarriers(barriers) & AGENT_MASK
        known = table.times[rows, executed, agents]
        unsure = np.flatnonzero(known < self._times[barriers, _COMPLETED_BEFORE])
        if not unsure.size:
            return
        # It may know of all that made the phase complete, without having waited for it.
        members = self._clocks.members
        arrivals = table.times[self._rows[barriers[unsure], _BEFORE_RELEASED], executed, :members]
        arrivals[np.arange(unsure.size), threads[unsure] % members] = 0
        is_early = (table.times[rows[unsure], executed, :members] < arrivals).any(axis=1)
        is_early |= known[unsure] < self._times[barriers[unsure], _COPY_BEFORE]
        if not is_early.any():
            return
        early = unsure[is_early]
        is_alone = ~np.isin(threads[early] >> 5, np.delete(threads, early) >> 5)
        index = early[is_alone.argmax()]
        thread = threads[index] % self._wave.axis.pitch
        self._report(
            int(barriers[index]),
            f"{use.place} (thread {thread}, warp {thread >> 5}) waits for a phase of {{}}, and nothing makes it wait "
            "for the phase before. It can then pass two phases early. Wait for every phase, or check the parity.",
            None if is_alone.any() else Demotion.LOCKSTEP,
            use.place,
        )

    def _report(self, barrier: int, template: str, demotion: Demotion | None, *places: str) -> None:
        wave, findings = self._wave, self._wave.setup.findings
        message = f"{wave.name_of(barrier % wave.axis.ctas)}: {template.replace('{}', wave.mbarriers.name_of(barrier))}"
        if demotion:
            findings.note("phase-overrun", lambda: demotion.added_to(message), *places)
        else:
            findings.report("phase-overrun", message, *places)
