"""The mbarrier instructions."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hwsim.errors import Fault, Hazard
from hwsim.memory.ordering import clock_of, joined
from hwsim.numerics.arrays import Array
from hwsim.ptx.cta import Cta
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.program import Run, Step
from hwsim.ptx.site import Pointer, Site
from hwsim.ptx.threads import Threads, threads_of
from hwsim.warpgroup import MBarrier

_WHERE = "[shared|shared::cta|shared::cluster] b64"
_BYTES = 8
_PENDING_SHIFT = 32  # in hwsim's own token, above the phase


def _addresses(
    cta: Cta, step: Step, pointer: Pointer, threads: Threads, *, writes: bool
) -> Iterator[tuple[int, Threads]]:
    """Using a barrier counts as reading it, so that an initialisation must be visible first."""
    for at in cta.spaces.locate(pointer.space, pointer.read(cta, threads), _BYTES, threads):
        if at.region.space != "shared":
            raise Fault(f"{at.threads}: an mbarrier must be in shared memory, not in {at.region.name}.")
        for address, some in at.threads.split_by(at.offsets):
            if cta.checked:
                warps = np.array(some.warps)
                access = cta.ordering.ordinary(step.place, np.full_like(warps, address), _BYTES, warps, writes=writes)
                (cta.ordering.perform if writes else cta.ordering.check)(access)
            yield address, some


def barriers_at(cta: Cta, step: Step, pointer: Pointer, threads: Threads) -> Iterator[tuple[MBarrier, Threads]]:
    for address, some in _addresses(cta, step, pointer, threads, writes=False):
        if address not in cta.mbarriers:
            raise Hazard(
                "unwritten-memory",
                f"{step.place}: {some} use the mbarrier at {address:#x}, which is not initialised. "
                "Put mbarrier.init and a barrier before it.",
            )
        barrier = cta.mbarriers[address]
        phase = barrier.phase
        yield barrier, some
        if barrier.phase != phase:
            cta.scheduler.wake(barrier)


@decodes(f"mbarrier.init {_WHERE}")
def _initialise(site: Site) -> Run:
    pointer, count = site.pointer(site.count(2)[0]), site.control(site.operands[1])

    def run(cta: Cta, threads: Threads) -> None:
        for address, some in _addresses(cta, site.step, pointer, threads, writes=True):
            name = f"the mbarrier at {address:#x}"
            cta.mbarriers[address] = MBarrier(cta.ordering, int(count.read(cta, some)[0]), name, cta.findings)

    return run


@decodes(f"mbarrier.inval {_WHERE}")
def _invalidate(site: Site) -> Run:
    pointer = site.pointer(site.count(1)[0])

    def run(cta: Cta, threads: Threads) -> None:
        for address, _ in _addresses(cta, site.step, pointer, threads, writes=False):
            cta.mbarriers.pop(address, None)

    return run


@decodes(f"mbarrier.expect_tx|mbarrier.complete_tx [relaxed] [cta|cluster] {_WHERE}")
def _count_bytes(site: Site) -> Run:
    pointer, bytes = site.pointer(site.count(2)[0]), site.control(site.operands[1])

    def run(cta: Cta, threads: Threads) -> None:
        for barrier, some in barriers_at(cta, site.step, pointer, threads):
            barrier.update(None, tx=int(bytes.read(cta, some).sum()) * (1 if "expect_tx" in site else -1))

    return run


@decodes(f"mbarrier.arrive|mbarrier.arrive_drop [expect_tx|noComplete] [release|relaxed] [cta|cluster] {_WHERE}")
def _arrive(site: Site) -> Run:
    expects = "expect_tx" in site
    operands = site.count(2 + expects, 3)
    token, pointer = site.result(operands[0], 64), site.pointer(operands[1])
    number = site.control(operands[2] if len(operands) > 2 else 1)

    def run(cta: Cta, threads: Threads) -> None:
        for barrier, some in barriers_at(cta, site.step, pointer, threads):
            total, phase = int(number.read(cta, some).sum()), barrier.phase
            arrivals, tx = (some.count, total) if expects else (total, 0)
            cta.write(token, some, barrier.pending << _PENDING_SHIFT | phase)
            barrier.expected -= arrivals * ("arrive_drop" in site)
            barrier.update(None if "relaxed" in site else cta.ordering.release(some.warps), arrivals, tx)
            if "noComplete" in site and barrier.phase != phase:
                raise Fault(f"{some}: .noComplete completes the phase. Use a plain arrive.")

    return run


@decodes(f"cp.async.mbarrier.arrive [noinc] {_WHERE}")
def _arrive_after_copies(site: Site) -> Run:
    pointer = site.pointer(site.count(1)[0])

    def run(cta: Cta, threads: Threads) -> None:
        for barrier, some in barriers_at(cta, site.step, pointer, threads):
            clock: Array = clock_of(0, 0)
            for warp in some.warps:
                clock = joined(clock, clock_of(cta.cp_async[warp].agent, cta.cp_async[warp].issued))
            barrier.update(clock, some.count * ("noinc" in site))

    return run


@decodes(f"mbarrier.test_wait|mbarrier.try_wait [parity] [acquire|relaxed] [cta|cluster] {_WHERE}")
def _wait(site: Site) -> Run:
    """Both block while anything else can run, as they may on a GPU. They give false only when nothing can."""
    by_parity, (target, address, wanted, *_) = "parity" in site, site.count(3, 4)
    result, pointer, state = (
        site.result(target, 1),
        site.pointer(address),
        site.control(wanted, 32 if by_parity else 64),
    )

    def run(cta: Cta, threads: Threads) -> int:
        scheduler, blocked = cta.scheduler, 0
        for barrier, some in barriers_at(cta, site.step, pointer, threads):
            given = state.read(cta, some)
            complete = given & 1 != barrier.phase % 2 if by_parity else given & 0xFFFFFFFF < barrier.phase
            done = some.where(complete)
            cta.write(result, some, complete)
            if done and "relaxed" not in site:
                cta.ordering.acquire(threads_of(done).warps, barrier.released)
            if waiting := some.bits & ~done & ~scheduler.timed_out:
                blocked |= scheduler.block(waiting, barrier, patient=False)
        scheduler.timed_out &= ~threads.bits
        return blocked

    return run


@decodes("mbarrier.pending_count b64")
def _pending_count(site: Site) -> Run:
    result, token = site.result(site.count(2)[0], 32), site.data(site.operands[1], 64)
    return lambda cta, threads: cta.write(result, threads, token.read(cta, threads) >> _PENDING_SHIFT)
