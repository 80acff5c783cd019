"""Which threads of a wave run next.

One step runs for all the threads that stand at it, whatever their CTA. The step of lowest rank goes first, so threads
that have branched apart meet again. A loop that polls lets all others run before it goes round again. The order decides
no finding, and tests check that with a random one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np

from hwsim.errors import Fault, Hazard, HwsimError
from hwsim.numerics.arrays import Array
from hwsim.ptx.link.program import Meeting, Source, Step
from hwsim.ptx.machine.accumulators import Accumulators
from hwsim.ptx.machine.idling import Idling
from hwsim.ptx.machine.meetings import Meetings
from hwsim.ptx.machine.observer import Observer
from hwsim.ptx.machine.setup import Setup
from hwsim.ptx.machine.threads import Axis, ThreadFault, Threads

_LOOPS_BEFORE_YIELDING = 4096
_ROUNDS_BEFORE_TIMEOUT = 16
_QUIET_ROUNDS_IN_A_TURN, _ROUNDS_IN_A_TURN = 32, 1024
_FUTILE_TIMEOUTS = 1024
_STEPS_BETWEEN_REPORTS = 256


class Pause(Enum):
    """Why a wave's turn has ended."""

    FINISHED = auto()
    STOPPED = auto()
    """It has come to the launch's breakpoint."""
    POLLING = auto()
    STUCK = auto()
    """Only another wave can get it going again."""


class Cause(Protocol):
    def describe(self, threads: Threads) -> str:
        """What these threads lack."""


class Wait(NamedTuple):
    """Woken threads go on to the next step, or if it `retries`, run this one again."""

    step: Step
    cause: Cause
    retries: bool
    times_out: bool


class Machine(Protocol):
    """What a scheduler needs of its wave."""

    axis: Axis
    registers: list[Array]
    accumulators: Accumulators

    @property
    def checks(self) -> Observer: ...

    def read(self, source: Source, threads: Threads) -> Array: ...

    def name_of(self, cta: int) -> str: ...


class _Breakpoint(Exception):
    pass


class Scheduler:
    """`step` is the one that is running, and `standing` the threads at it, whatever their guard."""

    def __init__(self, wave: Machine, setup: Setup, stops: Callable[[Step, Threads], bool] | None) -> None:
        self._wave, self._setup, self._stops = wave, setup, stops
        self._steps, self._ranks, self._nobody = setup.program.steps, setup.flow.ranks, wave.axis.nobody
        self.step, self.standing, self.live = self._steps[0], self._nobody, wave.axis.everyone
        self.steps_by_cta = np.zeros(wave.axis.ctas, np.int64)
        self.idling, self.has_changed = Idling(setup.flow, wave.registers), False
        self.polled = self.timed_out = self._regrouping = self._nobody
        self._ready: dict[int, Threads] = {0: self.live}
        self._woken: list[int] = []
        self._yielded: dict[int, Threads] = {}
        self._waits: dict[Wait, Threads] = {}
        self._meetings = Meetings(wave.read)
        self._executed = self._next_report = self._loops = 0

    def run(self) -> Pause:
        """One turn."""
        self.has_changed = False
        self.idling.forget()
        round = 0
        while True:
            round += 1
            try:
                self._run_until_idle()
            except _Breakpoint:
                return Pause.STOPPED
            if not self.live:
                return Pause.FINISHED
            self.has_changed |= not self.idling.is_quiet
            is_stuck = self.idling.end_round((frozenset(self._yielded.items()), frozenset(self._waits.items())))
            if is_stuck or (not self._yielded and self.idling.quiet_rounds > _FUTILE_TIMEOUTS):
                return Pause.STUCK
            if round >= (_QUIET_ROUNDS_IN_A_TURN if self.idling.quiet_rounds else _ROUNDS_IN_A_TURN):
                return Pause.POLLING
            self._start_round(times_out=self.idling.quiet_rounds > 0 or round % _ROUNDS_BEFORE_TIMEOUT == 0)

    @property
    def is_polling(self) -> bool:
        """Whether it may be waiting for CTAs of another wave."""
        return bool(self._yielded)

    def jump(self, threads: Threads, target: int) -> Threads:
        yields = False
        if self._ranks[target] <= self._ranks[self.step.number]:
            self._loops += 1
            yields = bool(self.polled & threads) or self._loops % _LOOPS_BEFORE_YIELDING == 0
            self.polled -= threads
        _add(self._yielded if yields else self._ready, target, threads)
        return threads

    def exit(self, threads: Threads) -> None:
        self.live -= threads
        self.note_change()
        for step in list(self._meetings.early):  # they may have waited for these
            _add(self._ready, step.number, self._meetings.early.pop(step))

    def note_change(self) -> None:
        self.idling.is_quiet = False

    def block(self, threads: Threads, cause: Cause, *, retries: bool = False, times_out: bool = False) -> Threads:
        if threads:
            wait = Wait(self.step, cause, retries, times_out)
            self._waits[wait] = self._waits.get(wait, self._nobody) | threads
        return threads

    def waiting_for(self, cause: Cause) -> Threads:
        waiting = self._nobody
        for wait, threads in self._waits.items():
            if wait.cause is cause:
                waiting |= threads
        return waiting

    def wake(self, cause: Cause, threads: Threads) -> None:
        """Those that retry go first, so that they see the very phase that woke them."""
        for wait in [wait for wait in self._waits if wait.cause is cause]:
            waiting = self._waits.pop(wait)
            if waiting - threads:
                self._waits[wait] = waiting - threads
            if woken := waiting & threads:
                _add(self._ready, wait.step.number if wait.retries else wait.step.number + 1, woken)
                if wait.retries:
                    self._woken.append(wait.step.number)

    def regroup(self, threads: Threads) -> None:
        """Let the lanes of these threads' warps meet again before others run, as they would during a slow operation."""
        self._regrouping = threads.whole(32)

    def whereabouts(self, threads: Threads) -> str:
        """Where these threads of one CTA are held up."""
        return "; ".join(f"{some} {where}" for some, where in self._places(threads))

    def _places(self, threads: Threads) -> Iterator[tuple[Threads, str]]:
        for wait, waiting in self._waits.items():
            if some := waiting & threads:
                yield some, f"wait at {wait.step.place}, where {wait.cause.describe(some)}"
        for step, early in self._meetings.early.items():
            if some := early & threads:
                yield some, f"stand at {step.place}"
        for number, looping in self._yielded.items():
            if some := looping & threads:
                yield some, f"go round the loop from line {self._steps[number].line}"
        everyone = self._wave.axis.everyone
        for some, where in (
            (threads & everyone - self.live, "have exited"),
            (threads - everyone, "are beyond the block"),
        ):
            if some:
                yield some, where

    def _run_until_idle(self) -> None:
        if not self._ready:
            self._start_round(times_out=True)
        while self._ready or self._end_divergence():
            number, threads, most = self._choose()
            try:
                self._run_straight(number, threads, most)
            except Hazard:
                raise
            except HwsimError as error:
                cta = error.cta if isinstance(error, ThreadFault) else int(self.standing.ctas[0])
                kind = Fault if isinstance(error, ThreadFault) else type(error)
                raise kind(f"{self._wave.name_of(cta)}: {self.step.place}, {error}") from None

    def _choose(self) -> tuple[int, Threads, int]:
        """A step, the threads to run it, and how many steps they may run at most."""
        while self._woken:
            if (number := self._woken.pop()) in self._ready:
                return number, self._ready.pop(number), 1
        if self._regrouping:
            parts = [number for number, threads in self._ready.items() if threads & self._regrouping]
            if len(parts) > 1:
                number = min(parts, key=self._ranks.__getitem__)
                return number, self._ready.pop(number), len(self._steps)
            self._regrouping = self._nobody
        if (random := self._setup.random) is None:
            number = min(self._ready.keys() - self._setup.late_steps or self._ready, key=self._ranks.__getitem__)
            return number, self._ready.pop(number), len(self._steps)
        number = random.choice(sorted(self._ready))
        threads = self._ready.pop(number)
        is_chosen = np.array([random.random() < 0.5 for _ in threads.lanes_by_warp])
        chosen = threads.where(is_chosen[threads.warp]) or threads
        _add(self._ready, number, threads - chosen)
        return number, chosen, random.choice((1, 4, 64))

    def _run_straight(self, first: int, threads: Threads, most: int) -> None:
        """As long as the threads stay together, and meet no others."""
        wave, observer, ready, steps = self._wave, self._wave.checks, self._ready, self._steps
        self.standing = staying = threads
        most = 1 if self._setup.late_steps else most
        for number in range(first, first + most):
            self.step = step = steps[number]
            if self._stops and self._stops(step, threads):
                raise _Breakpoint
            if step.touches:
                wave.accumulators.settle(step.touches, threads)
            if step.guard or step.meeting:
                staying = self._run_selectively(step, threads)
            else:
                if observer.sees_every_step or step.touches:
                    observer.before(step, threads, threads)
                if leaving := step.run(wave, threads):
                    staying = threads - leaving
            if staying is not threads or steps[number + 1].starts_block or number + 1 in ready or self._woken:
                break
        _add(ready, number + 1, staying)
        self._count(first, number + 1, threads)

    def _run_selectively(self, step: Step, threads: Threads) -> Threads:
        """Run a step for those whose guard holds and whose group has met. Gives who goes on to the next."""
        wave, active = self._wave, threads
        if step.guard:
            active = threads.where(wave.read(step.guard, threads))
            if step.meeting and step.meeting.is_aligned and active is not threads:
                active = self._evenly_guarded(step, step.meeting, active, threads - active)
        skipping = threads - active
        if active and step.meeting:
            active = self._meetings.join(step, step.meeting, active, self.live)
            self.standing = active | skipping or threads
        if wave.checks.sees_every_step or step.touches:
            wave.checks.before(step, self.standing, active)
        leaving = step.run(wave, active) if active else None
        self.standing = threads
        staying = skipping | (active - leaving if leaving else active)
        return threads if staying == threads else staying

    def _evenly_guarded(self, step: Step, meeting: Meeting, active: Threads, skipping: Threads) -> Threads:
        if split := active & skipping.whole(meeting.size):
            some = split.of_first_cta
            self._report_divergence(step, meeting, some, f"{skipping & some.whole(meeting.size)} skip it")
        return active - split

    def _count(self, first: int, end: int, threads: Threads) -> None:
        self.steps_by_cta[threads.ctas] += end - first
        self._executed += end - first
        if self.idling.is_quiet:
            self.idling.steps.update(self._steps[first:end])
        if self._executed >= self._next_report:
            self._next_report = self._executed + _STEPS_BETWEEN_REPORTS
            self._setup.on_steps()
        limit = self._setup.max_steps
        if self._executed > limit and (late := threads.where(self.steps_by_cta[threads.cta] > limit)):
            raise late.fault(f"still running after {limit} steps. If no loop is endless, raise max_steps.")

    def _start_round(self, *, times_out: bool) -> None:
        """An mbarrier wait may give false at any time. It does so only when nothing else seems to help."""
        for wait in [wait for wait in self._waits if wait.times_out] if times_out or not self._yielded else ():
            self.timed_out |= self._waits[wait]
            _add(self._ready, wait.step.number, self._waits.pop(wait))
        for number in list(self._yielded):
            _add(self._ready, number, self._yielded.pop(number))
        if not self._ready:
            stuck = self.live.of_first_cta
            where = self.whereabouts(stuck)
            cta = self._wave.name_of(int(stuck.cta[0]))
            raise Hazard("deadlock", f"{cta}: No thread can go on: {where}. Check the counts and phases.")

    def _end_divergence(self) -> bool:
        """When nothing is ready, deal with threads whose group can never meet. Gives whether any go on."""
        if not self._meetings.early:
            return False
        if met := self._meetings.across_lines(self.live):
            self._pass_together(met)
            return True
        may_move = self._nobody
        for threads in (*self._yielded.values(), *(threads for wait, threads in self._waits.items() if wait.times_out)):
            may_move |= threads
        axis = self._wave.axis
        is_still = may_move.counts_by_cta.reshape(-1, axis.ranks).sum(axis=1) == 0
        still = axis.of_ctas(is_still.repeat(axis.ranks))
        for step, early in self._meetings.early.items():
            if step.meeting and (stuck := early & still):
                self._force_on(step, step.meeting, stuck)
                return True
        return False

    def _pass_together(self, met: dict[Step, Threads]) -> None:
        wave = self._wave
        for step, threads in met.items():
            self.step, self.standing = step, threads
            wave.accumulators.settle(step.touches, threads)
            wave.checks.before(step, threads, threads)
            _add(self._ready, step.number + 1, threads)
        if self.step.meeting and self.step.meeting.run_across_lines:
            self.step.meeting.run_across_lines(wave, met)

    def _force_on(self, step: Step, meeting: Meeting, stuck: Threads) -> None:
        """It is a finding, after which they skip the step."""
        some, missing = stuck.of_first_cta, self._meetings.missing(meeting, stuck, self.live)
        self._report_divergence(step, meeting, some, self.whereabouts(missing & some.whole(meeting.size)))
        self._meetings.leave(step, stuck)
        _add(self._ready, step.number + 1, stuck)

    def _report_divergence(self, step: Step, meeting: Meeting, threads: Threads, others: str) -> None:
        group = "warpgroup" if meeting.size > 32 else "warp"
        message = (
            f"{self._wave.name_of(int(threads.cta[0]))}: {step.place} is reached by {threads}, but {others}. "
            f"The {group} must execute it together."
        )
        if self._setup.findings.checks == "off":
            raise Hazard("divergence", message)
        self._setup.findings.report("divergence", message, step.place)


def _add(places: dict[int, Threads], number: int, threads: Threads) -> None:
    if threads:
        places[number] = places[number] | threads if number in places else threads
