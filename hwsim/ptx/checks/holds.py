"""The registers that wgmmas hold, and the fences that must precede them.

A compiler does not know that `wgmma.fence` and `wgmma.wait_group` concern registers, so it may move register traffic
to the wrong side of one, which ptxas undoes. In compiled code that is a note. An absent fence or wait is an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hwsim.memory.order.queues import Queues
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.demotions import Demotion
from hwsim.ptx.link.program import Effect, Register, Step
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave
from hwsim.warpgroup.usage import in_flight_message, missing_fence_message

Shape = tuple[int, int, int]


@dataclass(eq=False)
class _Hold:
    """The last wgmmas on some registers. `shape` is None if these are their A. `times` is by warpgroup."""

    registers: frozenset[Register]
    shape: Shape | None
    step: Step
    times: Array
    in_flight: Threads
    unfenced: Threads


class _EarlyTouch(NamedTuple):
    hold: _Hold
    step: Step
    register: Register
    is_before_commit: bool = False


class Holds:
    def __init__(self, wave: Wave[Any]) -> None:
        self._wave, self._findings, self._nobody = wave, wave.setup.findings, wave.axis.nobody
        self._is_compiled = wave.setup.program.is_compiled
        self._queues = Queues(wave.axis.size // 128)
        self._holds: dict[tuple[tuple[Register, ...], Shape | None], _Hold] = {}
        self._touched: dict[Register, tuple[Threads, Step]] = {}  # since the last fence
        self._have_fenced = self._have_fenced_this_group = self._nobody
        self._awaiting_a_wait: dict[_EarlyTouch, Threads] = {}

    def fence(self, threads: Threads) -> None:
        self.give_up_waiting(threads)
        self._have_fenced |= threads
        self._have_fenced_this_group |= threads
        self._forget_touches(threads, list(self._touched))
        for hold in self._holds.values():
            hold.unfenced -= threads

    def touch(self, step: Step, threads: Threads) -> None:
        for hold in self._holds.values():
            held = hold.registers.intersection(step.touches) if hold.in_flight else None
            if held and (early := hold.in_flight & threads):
                touch = _EarlyTouch(hold, step, min(held), early <= self._have_fenced_this_group)
                if self._is_compiled and Effect.PURE in step.effects:
                    self._awaiting_a_wait[touch] = self._awaiting_a_wait.get(touch, self._nobody) | early
                else:
                    self._report_in_flight(touch, early)
        for register in step.touches:
            touchers = self._touched[register][0] | threads if register in self._touched else threads
            self._touched[register] = touchers, step

    def hold(
        self, step: Step, threads: Threads, registers: tuple[Register, ...], shape: Shape | None, time: int
    ) -> None:
        """Wgmmas of one shape may chain on an accumulator, and any may share an A."""
        for register in sorted(self._touched.keys() & registers) if self._touched else ():
            touchers, toucher = self._touched[register]
            if touchers & threads:
                self._report_unfenced(step, touchers & threads, register, toucher.place)
                self._forget_touches(threads, registers)
                break
        if threads - self._have_fenced:
            self._report_unfenced(step, threads - self._have_fenced, registers[0], "the kernel's start")
        if (registers, shape) not in self._holds:
            times = np.zeros_like(self._queues.completed)
            self._holds[registers, shape] = _Hold(frozenset(registers), shape, step, times, self._nobody, self._nobody)
        hold = self._holds[registers, shape]
        for other in self._holds.values():
            if other is not hold and (shape or other.shape) and (other.in_flight or other.unfenced):
                self._check_overlap(step, threads, hold, other)
        hold.step, hold.times[threads.warps[::4] >> 2] = step, time
        hold.in_flight |= threads
        hold.unfenced |= threads

    def commit(self, threads: Threads, time: int) -> None:
        self._queues.commit(threads.warps[::4] >> 2, time)
        self._have_fenced_this_group -= threads

    def wait(self, threads: Threads, pending: int) -> Array:
        """Gives the time up to which each warpgroup's wgmmas are complete."""
        completed = self._queues.wait(threads.warps[::4] >> 2, pending)
        for hold in self._holds.values():
            if hold.in_flight:
                hold.in_flight = threads.axis.flagged((hold.times > self._queues.completed).repeat(128))
        for touch, touchers in list(self._awaiting_a_wait.items()):
            # A touch in the middle of its group makes ptxas run that group in order, whatever the wait leaves pending.
            covered = touchers & threads if touch.is_before_commit else touchers - touch.hold.in_flight
            if covered:
                self._report_in_flight(touch, covered, Demotion.MOVED_BEFORE_WAIT)
                self._awaiting_a_wait[touch] = touchers - covered
        self._awaiting_a_wait = {touch: touchers for touch, touchers in self._awaiting_a_wait.items() if touchers}
        return completed

    def give_up_waiting(self, threads: Threads) -> None:
        """These go on to other work, so the wait that their early touches needed is absent."""
        for touch, touchers in self._awaiting_a_wait.items():
            if touchers & threads:
                self._report_in_flight(touch, touchers & threads)

    def _forget_touches(self, threads: Threads, registers: Sequence[Register]) -> None:
        for register in self._touched.keys() & registers:
            touchers, step = self._touched.pop(register)
            if touchers - threads:
                self._touched[register] = touchers - threads, step

    def _check_overlap(self, step: Step, threads: Threads, hold: _Hold, other: _Hold) -> None:
        if both := hold.registers & other.registers:
            if other.in_flight & threads and not (hold.shape and other.shape):
                self._report_in_flight(_EarlyTouch(other, step, min(both)), other.in_flight & threads)
            elif other.unfenced & threads:
                self._report_unfenced(step, other.unfenced & threads, min(both), other.step.place)

    def _report_in_flight(self, touch: _EarlyTouch, threads: Threads, demotion: Demotion | None = None) -> None:
        hold, step = touch.hold, touch.step
        if demotion is None and self._awaiting_a_wait.get(touch) is None:
            self.give_up_waiting(threads)  # an earlier touch is the better finding
        message = in_flight_message(self._where(step, threads), touch.register.name, hold.step.place, hold.shape)
        self._report("register-in-flight", message, demotion, step.place, hold.step.place)

    def _report_unfenced(self, step: Step, threads: Threads, register: Register, toucher: str) -> None:
        is_excused = self._is_compiled and threads <= self._have_fenced_this_group
        message = missing_fence_message(self._where(step, threads), register.name, toucher)
        self._report(
            "missing-wgmma-fence", message, Demotion.MOVED_PAST_FENCE if is_excused else None, step.place, toucher
        )

    def _report(self, code: str, message: str, demotion: Demotion | None, *places: str) -> None:
        if demotion:
            self._findings.note(code, lambda: demotion.added_to(message), *places)
        else:
            self._findings.report(code, message, *places)

    def _where(self, step: Step, threads: Threads) -> str:
        cta, thread = divmod(int(threads.ids[0]), threads.axis.pitch)
        first = thread // 128 * 4
        return f"{self._wave.name_of(cta)}: {step.place} (warps {first}-{first + 3})"
