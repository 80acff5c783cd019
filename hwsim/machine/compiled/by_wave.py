"""Running a grid under the executor's scheduler, for kernels with mbarriers, clusters, calls or the units' operations.

Lane-wise steps and plain accesses run in machine code, and the others in the executor's handlers. In place of its
checks there are only the CTAs' signatures, and the screen of global memory.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hwsim.machine.code import operations as ops
from hwsim.machine.code import unit_operations as units
from hwsim.machine.code.program import Step
from hwsim.machine.compiled.attempt import Attempt, NoOpenResults
from hwsim.machine.compiled.choosing_routines import loaded
from hwsim.machine.compiled.core import Core
from hwsim.machine.compiled.global_memory import address_of
from hwsim.machine.compiled.handing_over import HandOver, Reason
from hwsim.machine.compiled.operands import Access, Signing, accesses_of, kind_of
from hwsim.machine.compiled.routines.records import PAGE_SHIFT, PageState, View
from hwsim.machine.compiled.routines.signing import MULTIPLIER
from hwsim.machine.compiled.routines.tracking import Tracking, touching_a_page, tracking_entries
from hwsim.machine.compiled.translation import translation_of
from hwsim.machine.executor import HANDLERS
from hwsim.machine.executor.copies import REDUCING
from hwsim.machine.running import printed_by
from hwsim.machine.state import events
from hwsim.machine.state.grid import Grid, Residency
from hwsim.machine.state.regions import Located, Region, Undo
from hwsim.machine.state.setup import Run
from hwsim.machine.state.threads import Threads
from hwsim.machine.state.wave import Wave
from hwsim.memory.order.stamps import Manner
from hwsim.numerics.grouping import distinct_values
from hwsim.threads import Advance, share_out

_LEAST_THREADS_IN_A_WAVE = 1 << 12


def compute_in_machine_code(wave: Wave) -> None:
    """For a wave that runs under all of the executor's checks, none of which hears from that handler."""
    core = Core(wave, translation_of(wave.setup, Signing.OWN_MEMORIES, in_waves=True))
    wave.handlers[ops.Compute] = lambda wave, _, threads: core.run_in_wave(wave.step, threads)


def run_by_wave(attempt: Attempt, residency: Residency, progress: Callable[[int], object]) -> None:
    setup, threads = attempt.setup, attempt.threads
    clusters, ranks = setup.geometry.clusters, setup.geometry.ranks
    size = clusters
    if threads > 1:
        least = 1 if attempt.is_forced else -(-_LEAST_THREADS_IN_A_WAVE // (setup.pitch * ranks))
        size = min(residency.wave_size, max(least, -(-clusters // threads)))
    parts = [range(start, min(start + size, clusters)) for start in range(0, clusters, size)]

    def work(part: range, advance: Advance) -> None:
        attempt.check_host()
        _Part(attempt, residency._replace(only=part), advance).run()

    share_out(work, iter(parts), min(threads, len(parts)), progress)


class _Part(Undo):
    """Some clusters, in as many waves as it takes. It stands in for their `Undo`."""

    def __init__(self, attempt: Attempt, residency: Residency, advance: Advance) -> None:
        self._attempt = attempt
        self._advance = advance
        self._run = Run(HANDLERS, None, frozenset(), self)
        self._watches: list[_Watch] = []
        self._ctas_done = self._steps = self._work = 0
        # A witness reports what is wrong, and the attempt keeps the budget.
        setup = replace(attempt.setup, budget=None, ledger=attempt.setup.ledger.that_raises())
        self._grid = Grid(setup, self._run, residency, self._observe, self._report)

    def run(self) -> None:
        try:
            for _ in self._grid.run_waves():
                for watch in [watch for watch in self._watches if watch.is_over]:
                    self._watches.remove(watch)
                    assert self._attempt.signatures is not None
                    self._attempt.signatures.ravel()[watch.ctas] = watch.core.signatures
                    ranks = self._attempt.setup.geometry.ranks
                    self._attempt.account(0, 0, range(watch.ctas[0] // ranks, watch.ctas[-1] // ranks + 1))
        finally:
            self._grid.close()
        self._attempt.printed += printed_by(self._run)

    def save(self, at: Located) -> None:
        """An atomic is announced only after it has been made."""
        for watch in self._watches:
            if not watch.is_over and watch.core.wave.axis is at.threads.axis:
                watch.before_writing(at)

    def _observe(self, wave: Wave) -> list[events.Observer]:
        watch = _Watch(
            Core(wave, self._attempt.translation, self._attempt.memory, threading.get_ident()), self._attempt
        )
        self._watches.append(watch)
        return [watch.core.bounds, watch]

    def _report(self, ctas_done: int) -> None:
        steps, work = self._grid.steps, self._run.work
        self._attempt.account(steps - self._steps, work - self._work, range(0))
        self._advance(ctas_done - self._ctas_done)
        self._ctas_done, self._steps, self._work = ctas_done, steps, work


class _Watch(NoOpenResults):
    def __init__(self, core: Core, attempt: Attempt) -> None:
        self.core = core
        self._attempt = attempt
        self._wave = wave = core.wave
        self.ctas = wave.cta_numbers
        self._views: dict[tuple[Step, Region, Manner, int], View] = {}
        core.states["cta_number"] = self.ctas
        core.states["global_first"] = core.states["global_now"] = self.ctas * core.machine.stamps_per_cta + 1
        wave.handlers[ops.Compute] = self._compute
        wave.handlers |= dict.fromkeys((ops.Load, ops.Store, units.AsyncCopy), self._access)

    @property
    def is_over(self) -> bool:
        return not vars(self._wave)

    def before(self, step: Step, standing: Threads, active: Threads) -> None:
        core = self.core
        if active and core.entries[step.number].signed:
            core.machine.active = active.address
            core.in_each_cta(core.machine.sign, step)
        if active and isinstance(step.operation, ops.Discard | ops.HeapAllocate | ops.HeapFree):
            raise HandOver(Reason.RARE_MEMORY)
        self._attempt.has_released |= bool(active) and isinstance(step.operation, ops.ReleaseDependents)

    def accessed(self, access: events.Accessed) -> None:
        at, manner, core, step = access.at, access.manner, self.core, self._wave.step
        if at.region.space == "const" and self._wave.setup.unset_constants:
            raise HandOver(Reason.RARE_MEMORY)
        if at.region.space == "shared" and isinstance(step.operation, units.BulkLoad | units.BulkStore):
            self._sign_size_of(at)
        if at.region.space != "global" or not (view := self._view_of(at, manner)).pages:
            return
        is_unordered = manner.queue.is_async or (isinstance(step.operation, ops.Load) and step.operation.is_constant)
        tracking = Tracking(kind_of(manner), at.width, core.translation.cells.in_global, None, is_unordered)
        offsets, threads = (np.ascontiguousarray(each, np.int64) for each in (at.offsets, at.ids))
        arrays = address_of(offsets), address_of(threads), offsets.size, address_of(core.states)
        routine = loaded(tracking_entries, tracking).call
        if status := routine(core.address, core.entry_address(step), ctypes.addressof(view), *arrays):
            raise core.give_up(status)

    def moved(self, move: events.Moved) -> None:
        store = move.target
        if isinstance(store, events.Accessed) and isinstance(self._wave.step.operation, ops.Store):
            assert store.data is not None
            if not np.array_equal(store.at.read(), store.data):
                raise HandOver(Reason.UNEQUAL_REPLICAS)

    def synchronised(self, event: events.Synchronisation) -> None:
        """A barrier of a whole CTA starts an epoch."""
        if isinstance(event, events.Met) and isinstance(self._wave.step.operation, ops.Barrier):
            first, now, machine = self.core.states["global_first"], self.core.states["global_now"], self.core.machine
            has_room = now + 2 * (machine.pitch + 1) <= first + machine.stamps_per_cta
            now[has_room & (event.threads.counts_by_cta == self._wave.axis.block)] += machine.pitch + 1

    def before_writing(self, at: Located) -> None:
        operation = self._wave.step.operation
        if isinstance(operation, ops.Atomic) or (isinstance(operation, units.BulkStore) and operation.reduction):
            manner = operation.manner if isinstance(operation, ops.Atomic) else REDUCING
            view = ctypes.addressof(self._view_of(at, manner))
            for page in distinct_values(at.offsets >> PAGE_SHIFT).tolist():
                loaded(touching_a_page).call(view, page, PageState.WRITTEN)

    def _sign_size_of(self, at: Located) -> None:
        """A tensor map's contents say how much shared memory its copy takes, and no operand does."""
        signatures, ctas = self.core.signatures, at.threads.ctas
        first, end = at.ids.searchsorted(self._wave.axis.pitch * np.stack([ctas, ctas + 1]))  # the ids are in order
        pieces = (end - first).astype(np.uint64)
        signatures[ctas] = (signatures[ctas] ^ pieces) * MULTIPLIER

    def _view_of(self, at: Located, manner: Manner) -> View:
        key = self._wave.step, at.region, manner, at.width
        if key not in self._views:
            self._views[key] = self._attempt.memory.view_of(at.region, key[0], manner, at.width, self.core.worker)
        return self._views[key]

    def _compute(self, wave: Wave, _: ops.Compute, threads: Threads) -> None:
        self.core.run_in_wave(wave.step, threads)

    def _access(self, wave: Wave, operation: ops.Move | units.AsyncCopy, threads: Threads) -> None:
        accesses = accesses_of(operation)
        if getattr(operation, "pattern", None) or any(map(self._needs_the_executor, accesses)):
            HANDLERS[type(operation)](wave, operation, threads)
            return
        self.core.run_in_wave(wave.step, threads)
        if accesses[-1].manner.writes:
            wave.scheduler.note_change()

    def _needs_the_executor(self, access: Access) -> bool:
        """It may poll, reach another CTA, or be on the stack."""
        space, wave = access.pointer.space, self._wave
        may_be_remote = wave.axis.ranks > 1 and space in ("", "shared", "cluster")
        may_be_on_stack = wave.setup.program.stack_pointer and space in ("", "local")
        return bool(access.manner.scope or may_be_remote or may_be_on_stack)
