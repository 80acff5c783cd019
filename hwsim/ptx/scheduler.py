"""Which threads run next.

The threads with the lowest step go first, so that those which branched apart meet again and run as one array. The
order decides no finding: the tracker follows only what the program synchronises.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hwsim.errors import Fault, Hazard, HwsimError, Unsupported
from hwsim.ptx.program import Step
from hwsim.ptx.threads import Threads, bits_of, groups_touching, threads_of

if TYPE_CHECKING:
    from hwsim.ptx.cta import Cta

_POLLS = 16
"""Rounds of polling loops after which mbarrier waits time out, in case the loops wait for those threads."""
_TIMEOUTS = 1024
"""How often mbarrier waits may time out with nothing else happening, before that counts as a deadlock."""


@dataclass(eq=False)
class Wait:
    """Threads that stand at step `at` until `cause` wakes them. One that is `patient` never times out."""

    at: int
    bits: int
    cause: object
    patient: bool


class _GiveWay(Exception):
    def __init__(self, done: int) -> None:
        self.done = done


class Scheduler:
    def __init__(self, cta: Cta, steps: list[Step]) -> None:
        self._cta, self._steps = cta, steps
        self.at, self.live = 0, (1 << cta.size) - 1
        self.executed = self.timed_out = self._timeouts = self._polls = 0
        self.polled = False
        self._ready: dict[int, int] = defaultdict(int, {0: self.live})
        self._deferred: dict[int, int] = defaultdict(int)
        self._gathering: dict[int, int] = {}
        self._waits: list[Wait] = []
        self._gave_way: dict[int, int] = defaultdict(int)

    def run(self, max_steps: int, stop: frozenset[int], hit: int) -> Threads | None:
        """To the end; or to the `hit`-th time that threads are about to run a step in `stop`, and then give them."""
        cta, steps, ready = self._cta, self._steps, self._ready
        undefined, holds = cta.undefined, cta.holds
        while ready or self._resume():
            self.at = at = min(ready)
            bits, step = ready.pop(at), steps[at]
            self.executed += 1
            try:
                if self.executed > max_steps:
                    raise Fault(f"still running after {max_steps} steps. If no loop is endless, raise max_steps.")
                active = self._guarded(step, bits) if step.guard else bits
                if at in stop and not (hit := hit - 1):
                    return threads_of(bits)
                bits ^= active
                if active and step.together:
                    active = self._gathered(step, active)
                if active:
                    threads = threads_of(active)
                    if undefined.masks:
                        undefined.carry_through(step, threads)
                    if step.touches:
                        holds.touch(step, threads)
                    bits |= active ^ (step.run(cta, threads) or 0)
            except _GiveWay as giving:
                bits |= giving.done
                self._deferred[at] |= active ^ giving.done
            except Hazard:
                raise
            except HwsimError as error:
                raise type(error)(f"{step.place}, {error}") from None
            if bits:
                ready[at + 1] |= bits
        return None

    def jump(self, bits: int, target: int) -> int:
        """A loop that polls memory lets all others run before it goes round again."""
        gives_way = self.polled and target <= self.at
        self.polled &= not gives_way
        (self._deferred if gives_way else self._ready)[target] |= bits
        return bits

    @property
    def has_others(self) -> bool:
        return bool(self._ready)

    def give_way(self, threads: Threads, done: int = 0) -> None:
        """Before they read unwritten memory, let all others run, and then try this step again but for `done`.

        If one of those writes it, the finding is then the missing wait or barrier, whichever ran first.
        """
        if self.has_others and threads.bits & ~self._gave_way[self.at]:
            self._gave_way[self.at] |= threads.bits
            raise _GiveWay(done)

    def exit(self, bits: int) -> int:
        self.live ^= bits
        self._timeouts = 0
        for at in list(self._gathering):
            self._ready[at] |= self._gathering.pop(at)
        return bits

    def block(self, bits: int, cause: object, *, patient: bool = True) -> int:
        """Once woken, patient threads go on to the next step, and others try this one again."""
        self._waits.append(Wait(self.at, bits, cause, patient))
        return bits

    def wake(self, cause: object) -> None:
        self._timeouts = self.timed_out = 0
        for wait in [wait for wait in self._waits if wait.cause is cause]:
            self._waits.remove(wait)
            self._ready[wait.at + wait.patient] |= wait.bits

    def _guarded(self, step: Step, bits: int) -> int:
        assert step.guard is not None
        threads = threads_of(bits)
        if self._cta.undefined.masks:
            self._cta.undefined.refuse(step, [step.guard], threads)
        active = threads.where(step.guard.read(self._cta, threads))
        if step.aligned and (left_out := groups_touching(active, step.together) & bits & ~active):
            self._diverged(step, active & groups_touching(left_out, step.together), f"{threads_of(left_out)} skip it")
            return active & ~groups_touching(left_out, step.together)
        return active

    def _gathered(self, step: Step, bits: int) -> int:
        """Those whose group is whole. The rest wait for it."""
        bits |= self._gathering.pop(self.at, 0)
        if incomplete := groups_touching(self._missing(step, bits), step.together) & bits:
            if step.members:  # each mask waits only for its own lanes
                masks = step.members.read(self._cta, threads := threads_of(incomplete)) + (threads.warp << 32)
                incomplete = sum(
                    some.bits for _, some in threads.split_by(masks) if self._missing(step, some.bits) & ~bits
                )
            if incomplete:
                self._gathering[self.at] = incomplete
        return bits ^ incomplete

    def _missing(self, step: Step, bits: int) -> int:
        absent = groups_touching(bits, step.together) & ~bits & (-1 if step.aligned else self.live)
        if absent and step.members:
            threads = threads_of(bits)
            which, lanes = np.nonzero(step.members.read(self._cta, threads)[:, None] >> np.arange(32) & 1)
            absent &= bits_of(32 * threads.warp[which] + lanes)
        return absent

    def _resume(self) -> bool:
        """When nothing is ready, find something that can go on. False if all threads have exited."""
        if self._deferred:
            self._ready.update(self._deferred)
            self._deferred.clear()
            self._polls += 1
            if self._polls % _POLLS == 0:
                self._time_out()
        elif self._timeouts < _TIMEOUTS and self._time_out():
            self._timeouts += 1
        elif self.live:
            self._end_divergence()
            return bool(self._ready)
        return bool(self.live)

    def _time_out(self) -> bool:
        impatient = [wait for wait in self._waits if not wait.patient]
        for wait in impatient:
            self._waits.remove(wait)
            self._ready[wait.at] |= wait.bits
            self.timed_out |= wait.bits
        return bool(impatient)

    def _end_divergence(self) -> None:
        on_mbarriers = sum(wait.bits for wait in self._waits if not wait.patient)
        for at, bits in self._gathering.items():
            step, missing = self._steps[at], self._missing(self._steps[at], bits)
            if missing & on_mbarriers:
                continue
            twins = [
                x for x, those in self._gathering.items() if those & missing and self._steps[x].opcode == step.opcode
            ]
            if step.members and twins and step.opcode != "bar.warp.sync":
                raise Unsupported(f"{step.place}: lanes that meet at different {step.opcode} are not modelled.")
            if not (step.members and twins):
                self._diverged(step, bits, self._whereabouts(missing))
                twins = []
            for each in (at, *twins):
                self._ready[each + 1] |= self._gathering.pop(each)
            return
        raise Hazard("deadlock", f"No thread can go on: {self._whereabouts(self.live)}. Check the counts and phases.")

    def _diverged(self, step: Step, bits: int, others: str) -> None:
        group = "warpgroup" if step.together > 32 else "warp"
        message = f"{step.place} is reached by {threads_of(bits)}, but {others}. The {group} must execute it together."
        if self._cta.findings.checks == "off":
            raise Hazard("divergence", message)
        self._cta.findings.report("divergence", message, step.place)

    def _whereabouts(self, bits: int) -> str:
        everyone = (1 << self._cta.size) - 1
        places = [(x.bits, f"wait at {self._steps[x.at].place}, where {x.cause}") for x in self._waits]
        places += [(those, f"stand at {self._steps[at].place}") for at, those in self._gathering.items()]
        places += [(everyone & ~self.live, "have exited"), (~everyone, "are beyond the block's size")]
        return "; ".join(f"{threads_of(those & bits)} {where}" for those, where in places if those & bits)
