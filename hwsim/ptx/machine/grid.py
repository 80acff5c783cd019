"""Running a whole grid, wave after wave.

A wave normally runs to its end before the next starts. One that polls in vain is set aside, and more are admitted, up
to what the chip could hold. They then take turns. If all are stuck and no more fit, it is a deadlock, as on the chip.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Generic

import numpy as np

from hwsim.errors import Hazard
from hwsim.ptx.link.program import Effect
from hwsim.ptx.machine.scheduler import Pause
from hwsim.ptx.machine.setup import Setup
from hwsim.ptx.machine.wave import Checks, Wave

_TIME_JUMPS = tuple(1 << bits for bits in range(12, 44, 4))
_CTAS_DESCRIBED = 3


class Grid(Generic[Checks]):
    """`start` makes a wave of some clusters, and `end` hears of each that finishes.

    At most `capacity` clusters are resident, in waves of `wave_size`. The cluster `alone` gets a wave to itself.
    """

    def __init__(
        self,
        setup: Setup,
        start: Callable[[range], Wave[Checks]],
        end: Callable[[Wave[Checks]], None],
        capacity: int,
        wave_size: int,
        alone: int | None = None,
    ) -> None:
        self._setup, self._start, self._end = setup, start, end
        self._capacity, self._wave_size, self._alone = capacity, wave_size, alone
        self._waves: deque[Wave[Checks]] = deque()
        self._admitted = self._finished_steps = 0
        self._uncancelled, setup.cancel = setup.geometry.clusters, self._cancel
        if Effect.CANCELS in setup.flow.effects:  # so that even a small grid has requests that are granted
            self._wave_size = min(wave_size, -(-self._uncancelled // 2))

    @property
    def steps(self) -> int:
        """The instructions that all CTAs have issued so far."""
        return self._finished_steps + sum(int(wave.scheduler.steps_by_cta.sum()) for wave in self._waves)

    @property
    def finished_ctas(self) -> int:
        running = sum(wave.scheduler.live.ctas.size for wave in self._waves)
        cancelled = self._setup.geometry.clusters - self._uncancelled
        return (self._admitted + cancelled) * self._setup.geometry.ranks - running

    def run(self) -> Wave[Checks] | None:
        """Gives the wave that came to the breakpoint, if one did."""
        stuck: set[Wave[Checks]] = set()
        time_jumps = list(_TIME_JUMPS)
        while self._waves or self._admit():
            wave = self._waves[0]
            try:
                pause = wave.scheduler.run()
            finally:
                self._setup.sums.settle()
            if pause is Pause.STOPPED:
                return wave
            if pause is Pause.FINISHED or wave.scheduler.has_changed:
                stuck.clear()
            if pause is Pause.FINISHED:
                self._retire(self._waves.popleft())
                continue
            if pause is Pause.STUCK:
                stuck.add(wave)
            self._waves.rotate(-1)
            has_admitted = wave.scheduler.is_polling and self._admit()
            if not has_admitted and len(stuck) == len(self._waves):
                if not self._setup.clock or not time_jumps:
                    raise self._deadlock()
                self._setup.clock += time_jumps.pop(0)  # a loop that reads a clock may give up in time
                stuck.clear()
        return None

    def _admit(self) -> bool:
        ranks, first = self._setup.geometry.ranks, self._admitted
        resident = sum(np.unique(wave.scheduler.live.ctas // ranks).size for wave in self._waves)
        end = min(first + self._wave_size, first + self._capacity - resident, self._uncancelled)
        if self._alone is not None and first <= self._alone < end:
            end = max(first + 1, self._alone)
        if end <= first:
            return False
        self._waves.appendleft(self._start(range(first, end)))
        self._admitted = end
        return True

    def _cancel(self) -> int | None:
        """From the end, since a chip does not take them in the order of launch."""
        if self._uncancelled == self._admitted or self._uncancelled - 1 == self._alone:
            return None
        self._uncancelled -= 1
        return self._uncancelled

    def _retire(self, wave: Wave[Checks]) -> None:
        self._finished_steps += int(wave.scheduler.steps_by_cta.sum())
        self._end(wave)
        wave.close()

    def _deadlock(self) -> Hazard:
        """CTAs that are held up alike are described once."""
        alike: dict[str, list[str]] = {}
        for wave in sorted(self._waves, key=lambda wave: wave.first_cta):
            scheduler = wave.scheduler
            for cta, threads in scheduler.live.split_by(scheduler.live.cta):
                alike.setdefault(scheduler.whereabouts(threads), []).append(wave.name_of(cta))
        groups = [
            f"{names[0]}{f' and {len(names) - 1} more' if len(names) > 1 else ''}: {where}"
            for where, names in list(alike.items())[:_CTAS_DESCRIBED]
        ]
        polls = dict.fromkeys(poll for wave in self._waves for poll in wave.scheduler.idling.polls.values())
        sentences = ["No thread can go on", *groups, *(f"Nothing changes {poll}" for poll in list(polls)[:2])]
        geometry = self._setup.geometry
        unstarted = (self._uncancelled - self._admitted) * geometry.ranks
        if unstarted and any(wave.scheduler.is_polling for wave in self._waves):
            held = f"{geometry.sms} SMs hold {self._capacity * geometry.ranks} of this kernel at once"
            sentences += [
                f"{unstarted} CTAs cannot start, since {held}",
                "Launch no more than that, or wait only for earlier ones",
            ]
        else:
            sentences.append("Check the counts and phases")
        return Hazard("deadlock", ". ".join(sentences) + ".")
