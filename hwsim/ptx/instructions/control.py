"""Branches, exits, named barriers and fences."""

from __future__ import annotations

import numpy as np

from hwsim.errors import Fault, InvalidInput
from hwsim.ptx.barriers import NamedBarrier
from hwsim.ptx.cta import Cta
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.program import Run
from hwsim.ptx.site import Site
from hwsim.ptx.syntax import Name
from hwsim.ptx.threads import Threads, threads_of

SCOPES = "cta|cluster|gpu|sys"


@decodes("bra [uni]")
def _branch(site: Site) -> Run:
    target = site.label(site.count(1)[0])
    return lambda cta, threads: cta.scheduler.jump(threads.bits, target.step)


@decodes("brx.idx [uni]")
def _indexed_branch(site: Site) -> Run:
    index, table = site.control(site.count(2)[0]), site.label(site.operands[1])
    targets = [site.label(Name(name)) for name in table.targets]

    def run(cta: Cta, threads: Threads) -> int:
        for value, some in threads.split_by(index.read(cta, threads)):
            if value >= len(targets):
                raise Fault(f"{some}: the index {value} is past the {len(targets)} targets.")
            cta.scheduler.jump(some.bits, targets[value].step)
        return threads.bits

    return run


@decodes("ret|exit [uni]")
def _exit(site: Site) -> Run:
    site.count(0)

    def run(cta: Cta, threads: Threads) -> int:
        cta.scheduler.exit(threads.bits)
        for barrier in cta.barriers.values():
            barrier.update()
        return threads.bits

    return run


@decodes("trap|brkpt")
def _trap(site: Site) -> Run:
    def run(cta: Cta, threads: Threads) -> None:
        raise Fault(f"{threads}: the kernel traps here, as a failed assertion does.")

    return run


@decodes("bar|barrier [cta] [sync|arrive] [aligned]", "bar|barrier [cta] red popc|and|or [aligned] u32|pred")
def _barrier(site: Site) -> Run:
    reduction, waits = site.choice("popc|and|or"), "arrive" not in site
    operands = list(site.count(3, 4) if reduction else site.count(2 - waits, 2))
    vote = site.control(operands.pop(), 1) if reduction else None
    result = site.result(operands.pop(0), 32 if reduction == "popc" else 1) if reduction else None
    number, *count = (site.control(operand) for operand in operands)
    site.step.together = 32 if site.words[0] == "bar" or "aligned" in site else 0

    def arrive(cta: Cta, barrier: NamedBarrier, threads: Threads, expected: int | None) -> None:
        if vote and result:

            def finish(votes: int, voters: int) -> None:
                cta.write(result, threads, {"popc": votes, "and": votes == voters, "or": votes > 0}[reduction])

            barrier.votes += int(np.count_nonzero(vote.read(cta, threads)))
            barrier.on_release.append(finish)
        barrier.arrive(threads.bits, expected, waits=waits)

    def run(cta: Cta, threads: Threads) -> int:
        for which, some in threads.split_by(number.read(cta, threads)):
            barrier = cta.barriers.get(which) or cta.barriers.setdefault(which, NamedBarrier(cta, which))
            expected, bits = int(count[0].read(cta, some)[0]) if count else None, some.bits
            while bits:  # those past the count belong to its next use
                warps = threads_of(bits).warps[: barrier.room(expected) if expected else None]
                now = bits & (1 << 32 * warps[-1] + 32) - 1
                arrive(cta, barrier, threads_of(now), expected)
                bits ^= now
        return threads.bits * waits

    return run


@decodes("bar.warp.sync")
def _warp_barrier(site: Site) -> Run:
    site.step.together, site.step.members = 32, site.control(site.count(1)[0])
    return lambda cta, threads: None


@decodes(f"fence [sc|acq_rel|acquire|release] {SCOPES}", "membar cta|gl|sys")
def _fence(site: Site) -> Run:
    return lambda cta, threads: cta.flags.fence(threads.warps)


@decodes("fence.proxy.async [global|shared::cta|shared::cluster]")
def _proxy_fence(site: Site) -> Run:
    return lambda cta, threads: None if "global" in site else cta.ordering.fence_proxy(threads.warps)


@decodes("setmaxnreg inc|dec sync aligned u32")
def _set_register_limit(site: Site) -> Run:
    if site.literal(site.count(1)[0], 24, 256) % 8:
        raise InvalidInput("the count must be a multiple of 8")
    site.require("sm_90a")
    site.aligned_over(128)
    return lambda cta, threads: None


@decodes("nanosleep u32")
def _sleep(site: Site) -> Run:
    def run(cta: Cta, threads: Threads) -> None:
        cta.scheduler.polled = True

    return run


@decodes(
    "fence.mbarrier_init release cluster",
    f"fence.proxy.tensormap::generic acquire|release {SCOPES}",
    "fence.proxy.alias|membar.proxy.alias",
    "prefetch|prefetchu|applypriority|cp.async.bulk.prefetch|griddepcontrol|pmevent ...",
)
def _hint(site: Site) -> Run:
    """These change nothing that is modelled."""
    return lambda cta, threads: None
