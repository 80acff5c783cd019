"""A CTA's shared memory exists only from its start until its last thread exits."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hwsim.memory.order.clocks import Role
from hwsim.memory.order.flags import Flags
from hwsim.memory.order.stamps import AGENT_MASK, View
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


class _Visits(NamedTuple):
    """As [CTA, thread of its cluster], when and where one step last reached into that CTA."""

    times: Array
    offsets: Array


class Lifetimes:
    def __init__(self, wave: Wave[Any], agents: Agents, phases: Phases, flags: Flags) -> None:
        self._wave, self._agents, self._phases, self._clocks = wave, agents, phases, agents.clocks
        self._flags = flags
        self._known_at_exit = self._clocks.new_rows(wave.axis.ctas)
        self._visits: dict[tuple[Use, int], _Visits] = {}

    def visit(self, use: Use, at: Located) -> None:
        """An access to other CTAs' shared memory. A copy is over when its mbarrier says so."""
        axis, clocks = self._wave.axis, self._clocks
        ctas = at.offsets // at.region.pitch
        samples, _ = distinct(at.ids * axis.ctas + ctas)
        samples = samples[ctas[samples] != at.ids[samples] // axis.pitch]
        threads, ctas, offsets = at.ids[samples], ctas[samples], at.offsets[samples]
        rows = clocks.present.rows[threads]
        samples, _ = distinct(rows * axis.ctas + ctas)
        has_started = self._known(rows[samples], View.EXECUTED).reshape(-1, axis.ranks, axis.pitch).max(axis=2) > 0
        is_early = ~has_started[np.arange(samples.size), ctas[samples] % axis.ranks]
        is_late = self._wave.scheduler.live.counts_by_cta[ctas] == 0
        if is_late.any():
            self._report(use.place, threads[is_late][0], ctas[is_late][0], f"has exited. {_WAIT_FOR_THE_CLUSTER}")
        elif is_early.any():
            cause = "may not have started. Put barrier.cluster.arrive and .wait before the access."
            self._report(use.place, threads[samples[is_early][0]], ctas[samples[is_early][0]], cause)
        if not use.queue or use.is_commit:
            self._remember(use, threads, ctas, offsets)

    def _remember(self, use: Use, threads: Array, ctas: Array, offsets: Array) -> None:
        """Each mbarrier is kept apart: a wait for one of them does not show that an arrival on another is over."""
        members = self._clocks.members
        barriers = offsets % self._wave.spaces.shared.pitch if use.is_on_mbarrier else np.zeros_like(offsets)
        for barrier in barriers[distinct(barriers)[0]].tolist():
            if (use, barrier) not in self._visits:
                self._visits[use, barrier] = _Visits(*np.zeros((2, self._wave.axis.ctas, members), np.int32))
            visits, some = self._visits[use, barrier], barriers == barrier
            entries = ctas[some], threads[some] % members
            visits.times[entries], visits.offsets[entries] = self._agents.history.now, offsets[some]

    def exit(self, step: Step, threads: Threads) -> None:
        clocks, ctas = self._clocks, threads.ctas
        clocks.table.tidy()
        known = clocks.release(threads.ids, threads.by_cta, ctas.size)
        self._known_at_exit[ctas] = clocks.table.join(self._known_at_exit[ctas], known)
        ended = ctas[self._wave.scheduler.live.counts_by_cta[ctas] == 0]
        if ended.size and self._wave.has_mbarriers:
            self._check_copies(step, ended)
        for (use, _), visits in self._visits.items() if ended.size else ():
            # A commit arrives some time after its thread has moved on, so to know of the thread proves nothing.
            known_times = 0 if use.is_commit else self._known(self._known_at_exit[ended], View.ORDERED)
            late = np.argwhere(known_times < visits.times[ended])
            ctas, members = ended[late[:, 0]], late[:, 1]
            if use.is_on_mbarrier and ctas.size:
                barriers = self._wave.mbarriers.at(visits.offsets[ctas, members])
                is_unseen = visits.times[ctas, members] > self._phases.seen_until(barriers)
                ctas, members = ctas[is_unseen], members[is_unseen]
            for cta, member in zip(ctas.tolist(), members.tolist(), strict=True):
                self._judge_visit(use, cta, member, int(visits.times[cta, member]), int(visits.offsets[cta, member]))

    def _check_copies(self, step: Step, ctas: Array) -> None:
        if late := self._phases.copies_in_flight(ctas, self._known_at_exit[ctas]):
            wave, (barrier, time) = self._wave, late
            place = self._agents.history.kinds[time].place
            message = (
                f"{wave.name_of(barrier % wave.axis.ctas)}: it ends at {step.place} while {place} may still be writing "
                f"its shared memory. Wait for that phase of {wave.mbarriers.name_of(barrier)} first."
            )
            if self._is_only_a_prefetch(barrier % wave.axis.ctas):
                wave.setup.findings.note("cta-lifetime", lambda: Demotion.LAST_PREFETCH.added_to(message), place)
            else:
                wave.setup.findings.report("cta-lifetime", message, place)

    def _is_only_a_prefetch(self, cta: int) -> bool:
        """A CTA that has never waited for an mbarrier is no pipeline. In a cluster, the copy might signal a peer."""
        wave = self._wave
        its_barriers = np.arange(wave.mbarriers.offsets.size) * wave.axis.ctas + cta
        is_pipeline = wave.setup.program.is_compiled and self._phases.seen_until(its_barriers).any()
        return bool(is_pipeline and wave.axis.ranks == 1 and wave.setup.has_an_sm_for_each_cta)

    def _judge_visit(self, use: Use, cta: int, member: int, time: int, offset: int) -> None:
        """The CTA has ended, and none of its threads was ordered after this access."""
        axis, history, row = self._wave.axis, self._agents.history, self._known_at_exit[cta]
        ordered = self._known(row, View.ORDERED)
        thread = cta // axis.ranks * self._clocks.members + member
        sightings = self._flags.sightings_at(offset + self._wave.spaces.shared.base) if use.writes else None
        if sightings:
            stamp = self._agents.threads(np.array([thread]), use.role) + (time << history.time_shift)
            if sightings.were_seen(stamp, lambda reads: ordered[reads & AGENT_MASK] >= reads >> history.time_shift)[0]:
                return
        demotion = self._excuse_for(use, row, member, time)
        self._report(use.place, thread, cta, f"may have exited by then. {_WAIT_FOR_THE_CLUSTER}", demotion)

    def _excuse_for(self, use: Use, row: Array, member: int, time: int) -> Demotion | None:
        """Why such an access is only a note, given the row that the CTA knew when it ended."""
        ordered, executed = self._known(row, View.ORDERED), self._known(row, View.EXECUTED)
        if use.is_commit:
            if self._known(row, View.EXECUTED, Role.TENSOR)[member] >= time:
                return Demotion.LATE_ARRIVAL
            return Demotion.COMMIT_UNAWAITED if executed[member] >= time else None
        pitch, of_its_warp = self._wave.axis.pitch, slice(member & ~31, member + 32 & ~31)
        if ordered[of_its_warp].max() >= time:
            return Demotion.LOCKSTEP
        if use.is_on_mbarrier and executed.reshape(-1, pitch)[member // pitch].max() >= time:
            return Demotion.LATE_ARRIVAL
        if not use.writes and executed[of_its_warp].max() >= time:
            return Demotion.WEAK_HAND_BACK
        return None

    def _known(self, rows: Array, view: View, role: Role = Role.THREAD) -> Array:
        """How far each row knows every thread of its cluster, or one queue of each."""
        table, first = self._clocks.table, self._clocks.first_agent[role]
        return np.asarray(table.times[rows, table.views.get(view, 0), first : first + self._clocks.members])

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
