"""Instructions in which the lanes of a warp exchange values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array
from hwsim.ptx.cta import Cta
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.program import Run
from hwsim.ptx.site import Site
from hwsim.ptx.threads import Threads, threads_of
from hwsim.ptx.undefined import Origin
from hwsim.warp.exchange import outcome, shuffle_sources

_LANES = np.arange(32)
_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _members(site: Site) -> Callable[[Cta, Threads], Array]:
    """From the last operand, the lanes that take part with each thread, as bits. Exited ones do not."""
    mask = site.step.members = site.control(site.operands[-1])
    site.step.together = 32

    def read(cta: Cta, threads: Threads) -> Array:
        bits = mask.read(cta, threads).astype(np.int64)
        if outside := threads.where(bits >> threads.lane & 1 == 0):
            raise Fault(f"{threads_of(outside)}: the member mask leaves out the executing lane. Add it.")
        return np.asarray(bits & _ballot(threads, True))

    return read


def _ballot(threads: Threads, votes: Array | bool) -> Array:
    """For each thread, the lanes of its warp that vote yes."""
    return np.bincount(threads.warp, np.where(votes, 1 << threads.lane, 0)).astype(np.int64)[threads.warp]


def _across(threads: Threads, values: Array) -> Array:
    """For each thread, the values of its warp, as [thread, lane]."""
    by_warp = np.zeros((threads.warps[-1] + 1, 32), values.dtype)
    by_warp[threads.warp, threads.lane] = values
    return np.asarray(by_warp[threads.warp])


@decodes("shfl sync up|down|bfly|idx b32")
def _shuffle(site: Site) -> Run:
    target, a, b, c, _ = site.count(5)
    (result, in_range), value = site.result_pair(target, 32), site.data(a, 32)
    choosers, members, mode = (site.control(b), site.control(c)), _members(site), site.choice("up|down|bfly|idx")
    origin = Origin(None, site.step.place, "read a lane that has exited or is not in the mask. Narrow the shuffle")

    def choose(cta: Cta, threads: Threads) -> tuple[Array, Array]:
        return shuffle_sources(mode, threads.lane, *(x.read(cta, threads).astype(np.int64) for x in choosers))

    def fetch(cta: Cta, threads: Threads, values: Array, lanes: Array) -> Array:
        whole = np.zeros(32 * cta.warps, values.dtype)
        whole[threads.index] = values
        return np.asarray(whole[32 * threads.warp + lanes])

    def run(cta: Cta, threads: Threads) -> None:
        lanes, valid = choose(cta, threads)
        absent = members(cta, threads) >> lanes & 1 == 0
        cta.write(result, threads, fetch(cta, threads, value.read(cta, threads), lanes))
        cta.write(in_range, threads, valid)
        cta.undefined.mark(result, threads, absent, origin)

    site.step.spread = lambda cta, threads, masks: [fetch(cta, threads, masks[0], choose(cta, threads)[0])]
    return run


@decodes("vote sync all|any|uni pred", "vote sync ballot b32")
def _vote(site: Site) -> Run:
    mode = site.choice("all|any|uni|ballot")
    result = site.result(site.count(3)[0], 32 if mode == "ballot" else 1)
    vote, members = site.control(site.operands[1], 1), _members(site)

    def run(cta: Cta, threads: Threads) -> None:
        voters = members(cta, threads)
        cta.write(result, threads, outcome(mode, _ballot(threads, vote.read(cta, threads)) & voters, voters))

    return run


@decodes("match any|all sync b32|b64")
def _match(site: Site) -> Run:
    result, all_agree = site.result_pair(site.count(3)[0], 32)
    value, members = site.control(site.operands[1], int(site.words[-1][1:])), _members(site)

    def run(cta: Cta, threads: Threads) -> None:
        values, lanes = value.read(cta, threads), members(cta, threads)
        alike = ((_across(threads, values) == values[:, None]) << _LANES).sum(axis=1) & lanes
        cta.write(result, threads, alike if "any" in site else lanes * (alike == lanes))
        cta.write(all_agree, threads, alike == lanes)

    return run


@decodes("redux sync add|min|max u32|s32", "redux sync and|or|xor b32")
def _reduce(site: Site) -> Run:
    result, value, members = site.result(site.count(3)[0], 32), site.control(site.operands[1]), _members(site)
    name = site.choice("|".join(_REDUCTIONS))

    def run(cta: Cta, threads: Threads) -> None:
        values = value.read(cta, threads).view(np.int32 if "s32" in site else np.uint32)
        neutral = values[:, None] * (name not in ("add", "xor"))  # a thread's own value changes none of the others
        taken = np.where(members(cta, threads)[:, None] >> _LANES & 1, _across(threads, values), neutral)
        cta.write(result, threads, _REDUCTIONS[name].reduce(taken, axis=1))

    return run


@decodes("elect sync")
def _elect(site: Site) -> Run:
    """PTX promises only a deterministic choice. This takes the lowest lane."""
    (leader, is_leader), members = site.result_pair(site.count(2)[0], 32), _members(site)

    def run(cta: Cta, threads: Threads) -> None:
        lanes = members(cta, threads)
        lowest = np.bitwise_count((lanes & -lanes) - 1)
        cta.write(leader, threads, lowest)
        cta.write(is_leader, threads, lowest == threads.lane)

    return run


@decodes("activemask b32")
def _active_mask(site: Site) -> Run:
    result = site.result(site.count(1)[0], 32)
    return lambda cta, threads: cta.write(result, threads, _ballot(threads, True))
