"""A CTA's shared memory exists only from its start until its last thread exits."""

from __future__ import annotations

from typing import Any

import numpy as np

from hwsim.memory.order.stamps import View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.agents import Agents, Use
from hwsim.ptx.checks.demotions import Demotion
from hwsim.ptx.checks.phases import Phases
from hwsim.ptx.link.program import Step
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave

_WAIT_FOR_THE_CLUSTER = "Put barrier.cluster.arrive and .wait before the exit."


class Lifetimes:
    def __init__(self, wave: Wave[Any], agents: Agents, phases: Phases) -> None:
        self._wave, self._agents, self._phases, self._clocks = wave, agents, phases, agents.clocks
        self._known_at_exit = self._clocks.new_rows(wave.axis.ctas)
        self._last_visits: Array | None = None  # by CTA, when each thread of its cluster last reached into it

    def visit(self, use: Use, at: Located) -> None:
        """An access to other CTAs' shared memory. An asynchronous one is over when its mbarrier says so."""
        axis, clocks = self._wave.axis, self._clocks
        ctas = at.offsets // at.region.pitch
        samples, _ = distinct(at.ids * axis.ctas + ctas)
        samples = samples[ctas[samples] != at.ids[samples] // axis.pitch]
        threads, ctas = at.ids[samples], ctas[samples]
        rows = clocks.present.rows[threads]
        samples, _ = distinct(rows * axis.ctas + ctas)
        has_started = self._executed(rows[samples]).reshape(-1, axis.ranks, axis.pitch).max(axis=2) > 0
        is_early = ~has_started[np.arange(samples.size), ctas[samples] % axis.ranks]
        is_late = self._wave.scheduler.live.counts_by_cta[ctas] == 0
        if is_late.any():
            self._report(use.place, threads[is_late][0], ctas[is_late][0], f"has exited. {_WAIT_FOR_THE_CLUSTER}")
        elif is_early.any():
            cause = "may not have started. Put barrier.cluster.arrive and .wait before the access."
            self._report(use.place, threads[samples[is_early][0]], ctas[samples[is_early][0]], cause)
        if not use.queue:
            if self._last_visits is None:
                self._last_visits = np.zeros((axis.ctas, clocks.members), np.int32)
            self._last_visits[ctas, threads % clocks.members] = self._agents.history.now

    def exit(self, step: Step, threads: Threads) -> None:
        clocks, ctas = self._clocks, threads.ctas
        clocks.table.tidy()
        known = clocks.release(threads.ids, threads.by_cta, ctas.size)
        self._known_at_exit[ctas] = clocks.table.join(self._known_at_exit[ctas], known)
        ended = ctas[self._wave.scheduler.live.counts_by_cta[ctas] == 0]
        if ended.size and self._wave.has_mbarriers:
            self._check_copies(step, ended)
        if ended.size and self._last_visits is not None:
            self._check_visitors(ended, self._last_visits[ended])

    def _check_copies(self, step: Step, ctas: Array) -> None:
        if late := self._phases.copies_in_flight(ctas, self._known_at_exit[ctas]):
            wave, (barrier, time) = self._wave, late
            place = self._agents.history.kinds[time].place
            message = (
                f"{wave.name_of(barrier % wave.axis.ctas)}: it ends at {step.place} while {place} may still be writing "
                f"its shared memory. Wait for that phase of {wave.mbarriers.name_of(barrier)} first."
            )
            wave.setup.findings.report("cta-lifetime", message, place)

    def _check_visitors(self, ctas: Array, visits: Array) -> None:
        axis, members = self._wave.axis, self._clocks.members
        known = self._executed(self._known_at_exit[ctas])
        late = np.argwhere(known < visits)
        for index in distinct(visits[known < visits])[0]:
            entry, member = late[index]
            use, time = self._agents.history.kinds[visits[entry, member]], visits[entry, member]
            demotion = None
            if known[entry].reshape(-1, 32)[member >> 5].max() >= time:
                demotion = Demotion.LOCKSTEP
            elif (
                isinstance(use, Use)
                and use.is_on_mbarrier
                and known[entry].reshape(-1, axis.pitch)[member // axis.pitch].max() >= time
            ):
                demotion = Demotion.LATE_ARRIVAL
            thread = ctas[entry] // axis.ranks * members + member
            self._report(use.place, thread, ctas[entry], f"may have exited by then. {_WAIT_FOR_THE_CLUSTER}", demotion)

    def _executed(self, rows: Array) -> Array:
        """How far each row knows every thread of its cluster to have come."""
        table = self._clocks.table
        return np.asarray(table.times[rows, table.views.get(View.EXECUTED, 0), : self._clocks.members])

    def _report(self, place: str, thread: int, target: int, cause: str, demotion: Demotion | None = None) -> None:
        wave = self._wave
        cta, number = divmod(int(thread), wave.axis.pitch)
        message = (
            f"{wave.name_of(cta)}: {place} (thread {number}, warp {number >> 5}) reaches the shared memory of "
            f"{wave.name_of(int(target))}, which {cause}"
        )
        if demotion:
            wave.setup.findings.note("cta-lifetime", lambda: demotion.added_to(message), place)
        else:
            wave.setup.findings.report("cta-lifetime", message, place)
