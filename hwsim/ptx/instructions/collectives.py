"""Instructions in which the lanes of a warp exchange values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Origin
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Meeting
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Operand
from hwsim.warp.exchange import outcome, shuffle_sources

_LANES = np.arange(32)
_ALL_LANES = 0xFFFFFFFF
_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _members(site: Site, operand: Operand) -> Callable[[CheckedWave, Threads], Array]:
    """The lanes that take part with each thread, as bits. Exited ones do not."""
    mask = site.control(operand)
    site.step.meeting = Meeting(32, members=mask)

    def read(wave: CheckedWave, threads: Threads) -> Array:
        bits = wave.read(mask, threads)
        if not _is_every_lane(operand) and (outside := threads.where(bits >> threads.lane & 1 == 0)):
            raise outside.fault("the member mask leaves out the executing lane. Add it.")
        return np.asarray(bits & _ballot(threads))

    return read


def _is_every_lane(mask: Operand) -> bool:
    return mask in (-1, _ALL_LANES)


def _ballot(threads: Threads, voters: Threads | None = None) -> Array:
    """For each thread, the lanes of its warp that are among the voters. By default, all are."""
    return (threads if voters is None else voters).lanes_by_warp.take(threads.warp)


def _across(threads: Threads, values: Array) -> Array:
    """For each thread, the values of its warp, as [thread, lane]."""
    everywhere = np.zeros(threads.axis.size, values.dtype)
    threads.write(everywhere, values)
    return everywhere.reshape(-1, 32).take(threads.warp, axis=0)


@decodes("shfl sync up|down|bfly|idx b32")
def _shuffle(site: Site) -> Run:
    given, mode = site.operands("d a b c mask"), site.choice("up|down|bfly|idx")
    (result, in_range), value = site.result_pair(given.d, 32), site.data(given.a, 32)
    choosers, members = (site.control(given.b), site.control(given.c)), _members(site, given.mask)
    story = f"{site.step.place} read a lane that has exited or is not in the mask. Narrow the shuffle."
    origin = Origin(None, (site.step.place,), story)
    is_fixed = isinstance(given.b, int) and isinstance(given.c, int) and _is_every_lane(given.mask)
    if is_fixed:
        fixed_lanes, fixed_validity = shuffle_sources(mode, _LANES, np.array(given.b % 32), np.array(given.c % 2**32))

    def choose(wave: CheckedWave, threads: Threads) -> tuple[Array, Array]:
        return shuffle_sources(mode, threads.lane, *(wave.read(each, threads).astype(np.int64) for each in choosers))

    def fetch(threads: Threads, values: Array, lanes: Array) -> Array:
        everywhere = np.zeros(threads.axis.size, values.dtype)
        threads.write(everywhere, values)
        return np.asarray(everywhere.take(32 * threads.warp + lanes))

    def run(wave: CheckedWave, threads: Threads) -> None:
        if is_fixed and threads.are_whole_warps:  # as in nearly every reduction
            wave.write(result, threads, wave.read(value, threads).reshape(-1, 32).take(fixed_lanes, axis=1).ravel())
            wave.write(in_range, threads, fixed_validity[None].repeat(threads.warps.size, axis=0).ravel())
            return
        lanes, is_valid = choose(wave, threads)
        is_absent = members(wave, threads) >> lanes & 1 == 0
        wave.write(result, threads, fetch(threads, wave.read(value, threads), lanes))
        wave.write(in_range, threads, is_valid)
        wave.checks.undefined.mark(result, threads, is_absent, origin)

    site.step.spread = lambda wave, threads, masks: [fetch(threads, masks[0], choose(wave, threads)[0])]
    return run


@decodes("vote sync all|any|uni pred", "vote sync ballot b32")
def _vote(site: Site) -> Run:
    given, mode = site.operands("d a mask"), site.choice("all|any|uni|ballot")
    result = site.result(given.d, 32 if mode == "ballot" else 1)
    vote, members = site.control(given.a, 1), _members(site, given.mask)

    def run(wave: CheckedWave, threads: Threads) -> None:
        voters, ayes = members(wave, threads), _ballot(threads, threads.where(wave.read(vote, threads)))
        wave.write(result, threads, outcome(mode, ayes & voters, voters))

    return run


@decodes("match any|all sync b32|b64")
def _match(site: Site) -> Run:
    given = site.operands("d a mask")
    result, all_agree = site.result_pair(given.d, 32)
    value, members = site.control(given.a, 32 if "b32" in site else 64), _members(site, given.mask)

    def run(wave: CheckedWave, threads: Threads) -> None:
        values, lanes = wave.read(value, threads), members(wave, threads)
        alike = ((_across(threads, values) == values[:, None]) << _LANES).sum(axis=1) & lanes
        wave.write(result, threads, alike if "any" in site else np.where(alike == lanes, lanes, 0))
        wave.write(all_agree, threads, alike == lanes)

    return run


@decodes("redux sync add|min|max u32|s32", "redux sync and|or|xor b32")
def _reduce(site: Site) -> Run:
    given, name = site.operands("d a mask"), site.choice("|".join(_REDUCTIONS))
    result, value, members = site.result(given.d, 32), site.control(given.a), _members(site, given.mask)

    def run(wave: CheckedWave, threads: Threads) -> None:
        values = wave.read(value, threads).view(np.int32 if "s32" in site else np.uint32)
        neutral = 0 if name in ("add", "xor") else values[:, None]  # a thread's own value changes none of the others
        taken = np.where(members(wave, threads)[:, None] >> _LANES & 1, _across(threads, values), neutral)
        wave.write(result, threads, _REDUCTIONS[name].reduce(taken, axis=1))

    return run


@decodes("elect sync")
def _elect(site: Site) -> Run:
    """PTX promises only a deterministic choice. This takes the lowest lane."""
    given = site.operands("d mask")
    (leader, is_leader), members = site.result_pair(given.d, 32), _members(site, given.mask)

    def run(wave: CheckedWave, threads: Threads) -> None:
        lanes = members(wave, threads)
        lowest = np.bitwise_count((lanes & -lanes) - 1)
        wave.write(leader, threads, lowest)
        wave.write(is_leader, threads, lowest == threads.lane)

    return run


@decodes("activemask b32")
def _active_mask(site: Site) -> Run:
    result = site.result(site.operands("d").d, 32)
    return lambda wave, threads: wave.write(result, threads, _ballot(threads))
