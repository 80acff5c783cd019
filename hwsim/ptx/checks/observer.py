"""`Checks`: all that watches one wave."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from hwsim.errors import LintWarning
from hwsim.memory.order.clocks import Role
from hwsim.memory.order.signals import Semantics
from hwsim.memory.order.stamps import View
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.agents import Agents, Use
from hwsim.ptx.checks.attempts import Attempt
from hwsim.ptx.checks.banks import count_banks
from hwsim.ptx.checks.holds import Holds
from hwsim.ptx.checks.lifetimes import Lifetimes
from hwsim.ptx.checks.ordering import Ordering
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.checks.phases import Phases
from hwsim.ptx.checks.races import Races
from hwsim.ptx.checks.tensor_doubts import TensorDoubts
from hwsim.ptx.checks.tensor_races import TensorRaces
from hwsim.ptx.checks.undefined import Undefined
from hwsim.ptx.link.program import Effect, Step
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave


class Checks:
    """Unless they `are_on`, only values that PTX leaves open are followed, and banks counted."""

    def __init__(self, wave: Wave[Checks], attempt: Attempt) -> None:
        self._wave, self.attempt = wave, attempt
        self.are_on, self.sees_every_step = attempt.findings.checks != "off", False
        self.undefined = Undefined(wave, attempt)
        if self.are_on:
            self.agents = Agents(wave, attempt.history)
            self.races, self.ordering = Races(wave, attempt, self.agents), Ordering(wave, self.agents)

    @cached_property
    def holds(self) -> Holds:
        return Holds(self._wave)

    @cached_property
    def tensor_races(self) -> TensorRaces:
        return TensorRaces(self._wave, self.agents)

    @cached_property
    def tensor_doubts(self) -> TensorDoubts:
        return TensorDoubts(self._wave)

    @cached_property
    def phases(self) -> Phases:
        return Phases(self._wave, self.agents)

    @cached_property
    def _lifetimes(self) -> Lifetimes:
        return Lifetimes(self._wave, self.agents, self.phases, self.races.shared_flags)

    @cached_property
    def last_bulk_stores(self) -> Array:
        """By thread, when it last issued a copy out of shared memory."""
        return np.zeros(self._wave.axis.size, np.int32)

    def read(self, use: Use, at: Located, authors: Array | None = None, rows: Array | None = None) -> list[Doubt]:
        """Gives the bytes that are undefined."""
        return self.undefined.in_memory(at) + self.access(use, at, None, authors, rows)

    def write(
        self, use: Use, at: Located, data: Array, doubts: Sequence[Doubt] = (), authors: Array | None = None
    ) -> None:
        """Call it before the store. `doubts` are about `data`."""
        self.undefined.store(use.step, at, doubts)
        self.access(use, at, data, authors)
        if self.are_on and at.region.space == "shared" and self._wave.has_mbarriers:
            self._lint_live_mbarriers(use.step, at)

    def access(
        self, use: Use, at: Located, data: Array | None = None, authors: Array | None = None, rows: Array | None = None
    ) -> list[Doubt]:
        """Only as far as order is concerned."""
        if not self.are_on:
            return []
        doubts = self.races.perform(use, at, data, authors, rows)
        if at.remote:
            self._lifetimes.visit(use, at)
        return doubts

    def before_signal(self, step: Step, at: Located, semantics: Semantics) -> None:
        if self.are_on:
            self.races.before_signal(step, at, semantics)

    def signal(self, step: Step, at: Located, semantics: Semantics, writes: Array | bool) -> None:
        if self.are_on:
            self.races.signal(step, at, semantics, writes)

    def count_banks(self, step: Step, at: Located) -> None:
        if self.attempt.banks is not None:
            count_banks(self.attempt.banks, step, at)

    def before(self, step: Step, standing: Threads, active: Threads) -> None:
        if self.sees_every_step:
            self.undefined.carry_through(step, standing, active)
            self.sees_every_step = self.undefined.is_active
        if step.touches and active and self.are_on:
            self.holds.touch(step, active)

    def synchronised(self, threads: Threads) -> None:
        if self.are_on:
            self.ordering.synchronise(threads, threads.by_cta, threads.ctas.size)

    def arrived(self, barrier: int, threads: Threads) -> None:
        if self.are_on:
            self.ordering.arrive(barrier, threads)

    def completed(self, barrier: int, ctas: Array, waiting: Threads) -> None:
        if self.are_on:
            self.ordering.complete(barrier, ctas, waiting)

    def exited(self, step: Step, threads: Threads) -> None:
        if not self.are_on:
            return
        setup = self._wave.setup
        if Effect.USES_WARPGROUP in setup.flow.effects:
            self.holds.give_up_waiting(threads)
        if self._wave.axis.ranks > 1 or Role.MBARRIER_INIT in setup.program.roles:
            self._lifetimes.exit(step, threads)
        if Role.BULK_READ in setup.program.roles:
            awaited = self.agents.clocks.present.own.get((View.ORDERED, Role.BULK_READ))
            if np.count_nonzero(
                threads.read(self.last_bulk_stores) > (0 if awaited is None else threads.read(awaited))
            ):
                message = (
                    "the CTA ends while a bulk store may still read its shared memory. Add cp.async.bulk.wait_group."
                )
                setup.remark(step, LintWarning, message)

    def _lint_live_mbarriers(self, step: Step, at: Located) -> None:
        barriers, cell = self._wave.mbarriers, max(8, at.width)
        if not np.count_nonzero((barriers.offsets + 8 > at.span[0]) & (barriers.offsets < at.span[1])):
            return
        slots, ctas = np.divmod(barriers.expected.nonzero()[0], self._wave.axis.ctas)
        live = barriers.offsets[slots] + ctas * at.region.pitch
        if (hit := live[np.isin(live // cell, at.offsets // cell)]).size:
            message = f"it overwrites a live mbarrier at {hit[0] % at.region.pitch:#x}. Use mbarrier.inval first."
            self._wave.setup.remark(step, LintWarning, message)


CheckedWave = Wave[Checks]
Run = Callable[[CheckedWave, Threads], Threads | None]
"""Executes a step. It gives the threads that do not go on to the next, if there are any."""
