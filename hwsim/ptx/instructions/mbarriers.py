"""The mbarrier instructions. Using a barrier counts as reading it, so its initialisation must be visible first."""

from __future__ import annotations

import numpy as np

from hwsim.errors import Hazard
from hwsim.memory.order.clocks import Role
from hwsim.memory.order.mbarriers import MAX_COUNT
from hwsim.memory.order.stamps import View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import running_totals
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.accesses import semantics_of
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect, Pointer
from hwsim.ptx.link.site import SINK, Site
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads

BARRIER_BYTES = 8
_WHERE = "[shared|shared::cta|shared::cluster] b64"
_PENDING_SHIFT = 32  # in hwsim's own token, above the phase


def barrier_use(site: Site, *, writes: bool = False, role: Role = Role.THREAD, queue: str | None = None) -> Use:
    site.program.views.add(View.EXECUTED)
    site.program.roles.add(Role.MBARRIER_INIT)
    return Use(site.step.place, writes, queue=queue, step=site.step, role=role, is_on_mbarrier=True)


def locate_barriers(wave: CheckedWave, pointer: Pointer, threads: Threads) -> Located:
    places = wave.locate(pointer, BARRIER_BYTES, threads)
    for at in places:
        if at.region.space != "shared":
            raise at.threads.fault(f"an mbarrier must be in shared memory, not in {at.region.name}.")
    return places[0]


def use_barriers(wave: CheckedWave, use: Use, at: Located) -> Array:
    """Gives their numbers. A copy's use of its barrier is over when the copy is."""
    barriers, checks = wave.mbarriers, wave.checks
    numbers = barriers.at(at.offsets)
    is_dead = (barriers.expected | barriers.phase == 0)[numbers]
    if np.count_nonzero(is_dead):
        number = numbers[is_dead][0]
        users = wave.axis.at(at.ids[numbers == number])
        raise Hazard(
            "unwritten-memory",
            f"{wave.name_of(int(users.cta[0]))}: {use.place}: {users} use {barriers.name_of(number)}, which is not "
            "initialised. Put mbarrier.init and a barrier before it.",
        )
    if checks.are_on:
        is_copy = use.queue == "mbarrier"
        checks.access(use, at, authors=checks.agents.mbarriers(numbers, is_async_proxy=False) if is_copy else None)
    return numbers


def count(wave: CheckedWave, use: Use, numbers: Array, arrivals: Array | int = 0, tx: Array | int = 0) -> Array:
    """Gives the barriers whose phase this completes."""
    completed = wave.mbarriers.count(numbers, arrivals, tx)
    if completed.size and wave.checks.are_on:
        wave.checks.phases.complete(use, completed)
    return completed


def _reset(wave: CheckedWave, use: Use, at: Located, counts: Array) -> None:
    data, numbers = counts.astype(np.int64)[:, None].view(np.uint8), wave.mbarriers.at(at.offsets)
    wave.checks.access(use, at, data)
    wave.checks.undefined.store(use.step, at, [])
    wave.store(at, data)
    wave.mbarriers.initialise(numbers, counts)
    if wave.checks.are_on:
        wave.checks.phases.initialise(numbers)


@decodes(f"mbarrier.init {_WHERE}")
def _initialise(site: Site) -> Run:
    given, use = site.operands("address count"), barrier_use(site, writes=True, role=Role.MBARRIER_INIT)
    pointer, expected = site.pointer(given.address), site.control(given.count)

    def run(wave: CheckedWave, threads: Threads) -> None:
        counts = wave.read(expected, threads)
        is_wrong = (counts == 0) | (counts > MAX_COUNT)
        if wrong := threads.where(is_wrong):
            raise wrong.fault(f"the mbarrier's count is {counts[is_wrong][0]}. Use one from 1 to {MAX_COUNT}.")
        _reset(wave, use, locate_barriers(wave, pointer, threads), counts)

    return run


@decodes(f"mbarrier.inval {_WHERE}")
def _invalidate(site: Site) -> Run:
    pointer, use = site.pointer(site.operands("address").address), barrier_use(site, writes=True)
    return lambda wave, threads: _reset(wave, use, locate_barriers(wave, pointer, threads), np.zeros_like(threads.ids))


@decodes(f"mbarrier.expect_tx|mbarrier.complete_tx [relaxed] [cta|cluster] {_WHERE}")
def _count_bytes(site: Site) -> Run:
    given, use, sign = site.operands("address bytes"), barrier_use(site), 1 if "expect_tx" in site else -1
    pointer, bytes = site.pointer(given.address), site.control(given.bytes)

    def run(wave: CheckedWave, threads: Threads) -> None:
        numbers = use_barriers(wave, use, locate_barriers(wave, pointer, threads))
        if wave.checks.are_on:
            wave.checks.phases.arrive(threads.ids, numbers)
        count(wave, use, numbers, tx=sign * wave.read(bytes, threads).astype(np.int64))

    return run


@decodes(f"mbarrier.arrive|mbarrier.arrive_drop [expect_tx|noComplete] [release|relaxed] [cta|cluster] {_WHERE}")
def _arrive(site: Site) -> Run:
    expects, use, semantics = "expect_tx" in site, barrier_use(site), semantics_of(site, "release", "cta")
    given = site.operands("state address count" if expects else "state address [count]")
    token = None if given.state == SINK else site.result(given.state, 64)
    pointer, amount = site.pointer(given.address), site.control(1 if given.count is None else given.count)
    site.step.effects = Effect.HANDS_OVER

    def arrive_in_one_phase(wave: CheckedWave, threads: Threads) -> Threads:
        """Gives those that belong to a later phase."""
        barriers, amounts = wave.mbarriers, wave.read(amount, threads).astype(np.int64)
        at = locate_barriers(wave, pointer, threads)
        arrivals, tx = (np.ones_like(amounts), amounts) if expects else (amounts, 0)
        numbers = barriers.at(at.offsets)
        earlier = running_totals(arrivals, numbers) - arrivals
        if later := threads.where((earlier > 0) & (earlier >= barriers.pending[numbers])):
            return later | arrive_in_one_phase(wave, threads - later)
        use_barriers(wave, use, at)
        if token:
            wave.write(token, threads, barriers.pending[numbers] - earlier << _PENDING_SHIFT | barriers.phase[numbers])
        if "arrive_drop" in site:
            np.subtract.at(barriers.expected, numbers, arrivals)
        if wave.checks.are_on:
            wave.checks.phases.arrive(threads.ids, numbers, semantics)
        if count(wave, use, numbers, arrivals, tx).size and "noComplete" in site:
            raise threads.fault(".noComplete completes the phase. Use a plain arrive.")
        return later

    def run(wave: CheckedWave, threads: Threads) -> None:
        while threads:
            threads = arrive_in_one_phase(wave, threads)

    return run


@decodes(f"cp.async.mbarrier.arrive [noinc] {_WHERE}")
def _arrive_after_copies(site: Site) -> Run:
    pointer = site.pointer(site.operands("address").address)
    use = barrier_use(site, queue="mbarrier")
    site.program.roles.add(Role.CP_ASYNC)

    def run(wave: CheckedWave, threads: Threads) -> None:
        numbers = use_barriers(wave, use, locate_barriers(wave, pointer, threads))
        if wave.checks.are_on:
            wave.checks.phases.track_cp_async(threads.ids, numbers)
        count(wave, use, numbers, 1 if "noinc" in site else 0)

    return run


@decodes(f"mbarrier.test_wait|mbarrier.try_wait [parity] [acquire|relaxed] [cta|cluster] {_WHERE}")
def _wait(site: Site) -> Run:
    """Both block while anything else can run, as they may on a GPU. They give false only when nothing can."""
    given, by_parity = site.operands("d address phase [time]"), "parity" in site
    result, pointer = site.result(given.d, 1), site.pointer(given.address)
    wanted = site.control(given.phase, 32 if by_parity else 64)
    use, semantics, site.step.effects = barrier_use(site), semantics_of(site, "acquire", "cta"), Effect.READS

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        scheduler, at = wave.scheduler, locate_barriers(wave, pointer, threads)
        if at.remote:
            raise threads.fault("a thread can wait only on an mbarrier of its own CTA.")
        numbers, phases = use_barriers(wave, use, at), wave.read(wanted, threads)
        current = wave.mbarriers.phase[numbers]
        is_complete = phases & 1 != current & 1 if by_parity else phases & 0xFFFFFFFF < current
        passing = threads.where(is_complete)
        failing = (threads - passing) & scheduler.timed_out
        blocked = threads - passing - failing
        scheduler.timed_out -= threads
        if failing:
            wave.write(result, failing, 0)
        if blocked:
            wave.mbarriers.block(blocked, numbers[threads.read(blocked.flags)])
        if passing:
            wave.write(result, passing, 1)
        if passing and wave.checks.are_on and wave.setup.flow.is_used(site.step):  # else it might as well have failed
            wave.checks.phases.observe(use, passing.ids, numbers[is_complete], semantics, by_parity=by_parity)
        return blocked

    return run


@decodes("mbarrier.pending_count b64")
def _pending_count(site: Site) -> Run:
    given, site.step.effects = site.operands("d state"), Effect.PURE
    result, token = site.result(given.d, 32), site.data(given.state, 64)
    return lambda wave, threads: wave.write(result, threads, wave.read(token, threads) >> _PENDING_SHIFT)
