"""The barriers of a CTA and a cluster."""

from __future__ import annotations

from hwsim.memory.order.stamps import View
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.accesses import semantics_of
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect, Meeting
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.barriers import NAMED_BARRIERS
from hwsim.ptx.machine.threads import Threads


@decodes("bar|barrier [cta] [sync|arrive] [aligned]", "bar|barrier [cta] red popc|and|or [aligned] u32|pred")
def _named_barrier(site: Site) -> Run:
    reduction, waits = site.choice("popc|and|or"), "arrive" not in site
    if reduction:
        given = site.operands("d barrier [count] vote")
        result, vote = site.result(given.d, 32 if reduction == "popc" else 1), site.control(given.vote, 1)
    else:
        given = site.operands("barrier [count]" if waits else "barrier count")
    number, count = site.control(given.barrier), None if given.count is None else site.control(given.count)
    site.step.effects = Effect.DRAINS
    if site.words[0] == "bar" or "aligned" in site:
        site.step.meeting = Meeting(32, is_aligned=True)

    if waits and not reduction and count is None and given.barrier in range(NAMED_BARRIERS):
        return lambda wave, threads: wave.named_barrier(given.barrier).synchronise(threads)

    def arrive(wave: CheckedWave, threads: Threads, which: int) -> None:
        def tally(told: Threads, ayes: Array, voters: Array) -> None:
            wave.write(result, told, {"popc": ayes, "and": ayes == voters, "or": ayes > 0}[reduction])

        if which >= NAMED_BARRIERS:
            raise threads.fault(f"there is no barrier {which}. Use one from 0 to {NAMED_BARRIERS - 1}.")
        counts = None if count is None else wave.read(count, threads)
        ballot = (threads.where(wave.read(vote, threads)), tally) if reduction else None
        wave.named_barrier(which).arrive(threads, counts, waits=waits, vote=ballot)

    def run(wave: CheckedWave, threads: Threads) -> Threads | None:
        for which, some in list(threads.split_by(wave.read(number, threads))):
            arrive(wave, some, which)
        return threads if waits else None

    return run


def _prepare_cluster_barrier(site: Site) -> None:
    site.operands()
    site.require("sm_90")
    site.program.views.add(View.EXECUTED)
    if "aligned" in site:
        site.step.meeting = Meeting(32, is_aligned=True)


@decodes("barrier.cluster.arrive [release|relaxed] [aligned]")
def _arrive_in_cluster(site: Site) -> Run:
    _prepare_cluster_barrier(site)
    semantics = semantics_of(site, "release", "cluster")
    if semantics.releases:
        site.step.effects = Effect.DRAINS

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        arriving = wave.cluster_barrier.before_arriving.admit(threads)
        if arriving and wave.checks.are_on:
            wave.checks.ordering.arrive_in_cluster(arriving, semantics)
        wave.cluster_barrier.arrive(arriving)
        return threads - arriving

    return run


@decodes("barrier.cluster.wait [acquire] [aligned]")
def _wait_for_cluster(site: Site) -> Run:
    _prepare_cluster_barrier(site)

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        passing = wave.cluster_barrier.wait(threads)
        if passing and wave.checks.are_on:
            wave.checks.ordering.pass_cluster_barrier(passing)
        return threads - passing

    return run
