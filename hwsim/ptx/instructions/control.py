"""Branches and exits, and the instructions that change nothing that is modelled."""

from __future__ import annotations

from hwsim.errors import InvalidInput
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Name


@decodes("bra [uni]")
def _branch(site: Site) -> Run:
    target = site.label(site.operands("target").target)
    site.step.targets = [target]
    return lambda wave, threads: wave.scheduler.jump(threads, target.step)


@decodes("brx.idx [uni]")
def _indexed_branch(site: Site) -> Run:
    given = site.operands("index targets")
    index = site.control(given.index)
    targets = site.step.targets = [site.label(Name(name)) for name in site.label(given.targets).targets]

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        for value, some in threads.split_by(wave.read(index, threads)):
            if value >= len(targets):
                raise some.fault(f"the index {value} is past the {len(targets)} targets.")
            wave.scheduler.jump(some, targets[value].step)
        return threads

    return run


@decodes("ret|exit [uni]")
def _exit(site: Site) -> Run:
    site.operands()
    site.step.effects = Effect.ENDS

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        wave.exit(threads)
        return threads

    return run


@decodes("trap|brkpt")
def _trap(site: Site) -> Run:
    site.step.effects = Effect.ENDS

    def run(wave: CheckedWave, threads: Threads) -> None:
        raise threads.fault("the kernel traps here.")

    return run


@decodes("setmaxnreg inc|dec sync aligned u32")
def _set_register_limit(site: Site) -> Run:
    """Triton's partitions of one warp reach it on different lines, which ptxas and the chip accept."""
    if site.literal(site.operands("count").count, 24, 256) % 8:
        raise InvalidInput("the count must be a multiple of 8")
    site.require("sm_90a")
    site.aligned_over(32)
    return lambda wave, threads: None


@decodes(
    "nanosleep u32",
    "fence.proxy.alias|membar.proxy.alias",
    "prefetch|prefetchu|discard|applypriority|cp.async.bulk.prefetch|griddepcontrol|pmevent ...",
)
def _hint(site: Site) -> Run:
    site.step.effects = Effect.PURE
    return lambda wave, threads: None
