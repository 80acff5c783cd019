"""Instructions in which the lanes of a warp meet, and exchange values."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_

import numpy as np

from hwsim.errors import IllegalInstruction
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Origin
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Meeting, Step
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Operand
from hwsim.warp.exchange import outcome, shuffle_sources

_LANES = np.arange(32)
_CANONICAL_NAN = 0x7FFFFFFF
_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class _Lanes:
    """The threads that execute a collective together, mostly at one step. Operands go by their place in the step."""

    def __init__(self, wave: CheckedWave, met: dict[Step, Threads]) -> None:
        self.wave, self._met, self.threads = wave, met, reduce(or_, met.values())

    def operands(self) -> list[Array]:
        """The last is the lanes that take part with each thread, as bits. Exited ones do not."""
        by_step = [
            [self.wave.read(source, threads) for source in (*step.data, *step.controls)]
            for step, threads in self._met.items()
        ]
        *values, masks = by_step[0] if len(by_step) == 1 else map(self._merged, zip(*by_step, strict=True))
        if outside := self.threads.where(masks >> self.threads.lane & 1 == 0):
            raise outside.fault("the member mask leaves out the executing lane. Add it.")
        return [*values, masks & _ballot(self.threads)]

    def write(self, *results: Array) -> None:
        for step, threads in self._met.items():
            for register, values in zip(step.writes, results, strict=True):
                self.wave.write(register, threads, self._part(values, threads))

    def leave_open(self, is_open: Array, story: str) -> None:
        for step, threads in self._met.items():
            origin = Origin(None, (step.place,), f"{step.place} {story}")
            self.wave.checks.undefined.mark(step.writes[0], threads, self._part(is_open, threads), origin)

    def _merged(self, parts: tuple[Array, ...]) -> Array:
        everywhere = np.zeros(self.threads.axis.size, parts[0].dtype)
        for threads, values in zip(self._met.values(), parts, strict=True):
            threads.write(everywhere, values)
        return self.threads.read(everywhere)

    def _part(self, values: Array, threads: Threads) -> Array:
        return values if threads is self.threads else values[self.threads.read(threads.flags)]


def _collective(site: Site, mask: Operand | None, exchange: Callable[[_Lanes], None]) -> Run:
    """Call it after the other operands are bound. By default, an undefined value spoils its whole warp's results."""
    step = site.step
    step.spread = lambda wave, threads, masks: [_ballot(threads, threads.where(masks[0] != 0)) != 0] * len(step.writes)
    members = site.control(-1 if mask is None else mask)
    if mask is None:  # the old forms wait for nobody
        if site.target.number > 70:
            raise IllegalInstruction("it needs .sync")
        return lambda wave, threads: exchange(_Lanes(wave, {step: threads}))
    step.meeting = Meeting(32, members=members, run_across_lines=lambda wave, met: exchange(_Lanes(wave, met)))
    return lambda wave, threads: exchange(_Lanes(wave, {step: threads}))


def _ballot(threads: Threads, voters: Threads | None = None) -> Array:
    """For each thread, the lanes of its warp that are among the voters. By default, all are."""
    return (threads if voters is None else voters).lanes_by_warp.take(threads.warp)


def _across(threads: Threads, values: Array) -> Array:
    """For each thread, the values of its warp, as [thread, lane]."""
    everywhere = np.zeros(threads.axis.size, values.dtype)
    threads.write(everywhere, values)
    return everywhere.reshape(-1, 32).take(threads.warp, axis=0)


@decodes("bar.warp.sync")
def _warp_barrier(site: Site) -> Run:
    def exchange(lanes: _Lanes) -> None:
        (members,), checks = lanes.operands(), lanes.wave.checks
        if checks.are_on:
            firsts, groups = distinct(lanes.threads.warp << 32 | members)
            checks.ordering.synchronise(lanes.threads, groups, firsts.size)

    return _collective(site, site.operands("mask").mask, exchange)


@decodes("shfl [sync] up|down|bfly|idx b32")
def _shuffle(site: Site) -> Run:
    given, mode = site.operands("d a b c mask", mask="sync" in site), site.choice("up|down|bfly|idx")
    (result, in_range), value = site.result_pair(given.d, 32), site.data(given.a, 32)
    choosers = site.control(given.b), site.control(given.c)

    def choose(threads: Threads, b: Array, c: Array) -> tuple[Array, Array]:
        return shuffle_sources(mode, threads.lane, b.astype(np.int64), c.astype(np.int64))

    def exchange(lanes: _Lanes) -> None:
        values, b, c, members = lanes.operands()
        sources, is_valid = choose(lanes.threads, b, c)
        lanes.write(_fetched(lanes.threads, values, sources), is_valid)
        lanes.leave_open(
            members >> sources & 1 == 0, "read a lane that has exited or is not in the mask. Narrow the shuffle."
        )

    def spread(wave: CheckedWave, threads: Threads, masks: list[Array]) -> list[Array]:
        return [_fetched(threads, masks[0], choose(threads, *(wave.read(each, threads) for each in choosers))[0])]

    in_general, site.step.spread = _collective(site, given.mask, exchange), spread
    if not (isinstance(given.b, int) and isinstance(given.c, int) and given.mask in (-1, 0xFFFFFFFF)):
        return in_general
    fixed_sources, fixed_validity = shuffle_sources(mode, _LANES, np.array(given.b % 32), np.array(given.c % 2**32))

    def run(wave: CheckedWave, threads: Threads) -> None:
        """In nearly every reduction, all warps are whole and do the same."""
        if threads.are_whole_warps:
            wave.write(result, threads, wave.read(value, threads).reshape(-1, 32).take(fixed_sources, axis=1).ravel())
            wave.write(in_range, threads, fixed_validity[None].repeat(threads.warps.size, axis=0).ravel())
        else:
            in_general(wave, threads)

    return run


def _fetched(threads: Threads, values: Array, lanes: Array) -> Array:
    everywhere = np.zeros(threads.axis.size, values.dtype)
    threads.write(everywhere, values)
    return np.asarray(everywhere.take(32 * threads.warp + lanes))


@decodes("vote [sync] all|any|uni pred", "vote [sync] ballot b32")
def _vote(site: Site) -> Run:
    given, mode = site.operands("d a mask", mask="sync" in site), site.choice("all|any|uni|ballot")
    site.result(given.d, 32 if mode == "ballot" else 1)
    site.data(given.a, 1)

    def exchange(lanes: _Lanes) -> None:
        votes, members = lanes.operands()
        lanes.write(outcome(mode, _ballot(lanes.threads, lanes.threads.where(votes)) & members, members))

    return _collective(site, given.mask, exchange)


@decodes("match any|all sync b32|b64")
def _match(site: Site) -> Run:
    given = site.operands("d a mask")
    site.result_pair(given.d, 32)
    site.data(given.a, 32 if "b32" in site else 64)

    def exchange(lanes: _Lanes) -> None:
        values, members = lanes.operands()
        alike = ((_across(lanes.threads, values) == values[:, None]) << _LANES).sum(axis=1) & members
        lanes.write(alike if "any" in site else np.where(alike == members, members, 0), alike == members)

    return _collective(site, given.mask, exchange)


@decodes("redux sync add|min|max u32|s32", "redux sync and|or|xor b32")
def _reduce(site: Site) -> Run:
    given, name = site.operands("d a mask"), site.choice("|".join(_REDUCTIONS))
    site.result(given.d, 32)
    site.data(given.a, 32)

    def exchange(lanes: _Lanes) -> None:
        codes, members = lanes.operands()
        values = codes.view(np.int32 if "s32" in site else np.uint32)
        neutral = 0 if name in ("add", "xor") else values[:, None]  # a thread's own value changes none of the others
        taken = np.where(members[:, None] >> _LANES & 1, _across(lanes.threads, values), neutral)
        lanes.write(_REDUCTIONS[name].reduce(taken, axis=1))

    return _collective(site, given.mask, exchange)


@decodes("redux sync min|max [abs] [NaN] f32")
def _reduce_floats(site: Site) -> Run:
    if not site.target.suffix or site.target.number // 10 != 10:
        raise IllegalInstruction(f"it needs .target sm_100a, sm_100f, sm_103a or sm_103f, not {site.target}")
    given, is_max = site.operands("d a mask"), "max" in site
    site.result(given.d, 32)
    site.data(given.a, 32)
    neutral = -(2**31) if is_max else _CANONICAL_NAN

    def exchange(lanes: _Lanes) -> None:
        codes, members = lanes.operands()
        bits = _across(lanes.threads, codes.view(np.int32)) & (_CANONICAL_NAN if "abs" in site else -1)
        is_member, is_nan = members[:, None] >> _LANES & 1 == 1, np.isnan(bits.view(np.float32))
        keys = np.where(is_member & ~is_nan, _ordered(bits), neutral)
        best = keys.max(axis=1) if is_max else keys.min(axis=1)
        gives_nan = (is_member & is_nan).any(axis=1) if "NaN" in site else best == neutral
        lanes.write(np.where(gives_nan, _CANONICAL_NAN, _ordered(best)))

    return _collective(site, given.mask, exchange)


def _ordered(bits: Array) -> Array:
    """Between the bits of floats and int32s of the same order, either way. -0 comes before +0."""
    return np.asarray(bits ^ bits >> 31 & 0x7FFFFFFF)


@decodes("elect sync")
def _elect(site: Site) -> Run:
    """PTX promises only a deterministic choice. This takes the lowest lane."""
    given = site.operands("d mask")
    site.result_pair(given.d, 32)

    def exchange(lanes: _Lanes) -> None:
        (members,) = lanes.operands()
        lowest = np.bitwise_count((members & -members) - 1)
        lanes.write(lowest, lowest == lanes.threads.lane)

    return _collective(site, given.mask, exchange)


@decodes("activemask b32")
def _active_mask(site: Site) -> Run:
    result = site.result(site.operands("d").d, 32)
    return lambda wave, threads: wave.write(result, threads, _ballot(threads))
