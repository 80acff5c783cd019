"""The tcgen05 instructions that a whole warp executes: allocating tensor memory, and its loads, stores and waits."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim.errors import Fault, IllegalInstruction, InvalidInput
from hwsim.memory.order.clocks import Role
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.numerics.lanewise import alu
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.demotions import Demotion
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Origin
from hwsim.ptx.checks.tensor_races import LOADS, STORES, Touch
from hwsim.ptx.instructions.accesses import uniform
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect, Source
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax import tree
from hwsim.tcgen05.address import Address
from hwsim.tcgen05.layouts import TRANSFER_SHAPES
from hwsim.tcgen05.layouts import transfer as layout_of
from hwsim.tcgen05.memory import STRIPS, Area
from hwsim.tcgen05.transfer import UNPACKING_ASSUMPTION, Transfer, transfer

GROUPS = "cta_group::1|cta_group::2"
_SHAPES, _REPEATS = "|".join(TRANSFER_SHAPES), "|".join(f"x{1 << power}" for power in range(8))


def prepare(site: Site) -> int:
    """What every tcgen05 instruction needs. Gives its `cta_group`."""
    if site.target.number not in (100, 103, 110) or not site.target.suffix:
        raise IllegalInstruction(f"it needs .target sm_100a, sm_100f, sm_103a or sm_103f, not {site.target}")
    site.program.roles.add(Role.TENSOR)
    group = site.choice(GROUPS)
    if group and site.program.cta_group not in ("", group):
        raise IllegalInstruction(f"an earlier one has .{site.program.cta_group}. Use one cta_group in the whole kernel")
    site.program.cta_group = group or site.program.cta_group
    return int(group[-1]) if group else 1


def tensor_address(site: Site, operand: tree.Operand) -> Source:
    """Its parts add modulo 2^32."""
    if not isinstance(operand, tree.Address):
        raise InvalidInput("an address in tensor memory must stand in brackets, as in [%r1+16]")
    return site.control(operand.base)


def with_peers(wave: CheckedWave, threads: Threads, ids: Array, cta_group: int) -> Array:
    """The CTA of each of these threads; or for a pair, both its CTAs."""
    ctas = ids // wave.axis.pitch
    if cta_group == 1:
        return ctas
    if wave.axis.ranks % 2:
        raise threads.fault(
            f"cta_group::2 needs pairs of CTAs, but a cluster has {wave.axis.ranks}. Pass cluster=(2, 1, 1)."
        )
    return np.asarray(((ctas & ~1)[:, None] + np.arange(2)).ravel())


@decodes(f"tcgen05.alloc {GROUPS} sync aligned [shared::cta] b32")
def _allocate(site: Site) -> Run:
    cta_group, given, step = prepare(site), site.operands("address columns"), site.step
    pointer, size = site.pointer(given.address), site.control(given.columns)
    use = Use(step.place, True, step=step)
    site.aligned_over(32)

    def note(wave: CheckedWave, threads: Threads, what: str) -> None:
        if threads:
            message = f"{wave.name_of(int(threads.cta[0]))}: {step.place} {what}."
            wave.setup.findings.note(
                "tensor-allocation", partial(Demotion.ALLOCATION_RUNS.added_to, message), step.place
            )

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        memory = wave.tensor_memory
        with_peers(wave, threads, threads.ids[::32], cta_group)
        served, firsts = memory.request(threads, uniform(wave, step, size, threads, 32), cta_group)
        if not served:
            return threads
        columns, last_size = wave.read(size, served), memory.last_size[served.cta]
        note(wave, served.where(memory.has_relinquished[served.cta]), "comes after relinquish_alloc_permit")
        note(wave, served.where((last_size > 0) & (columns > last_size)), "asks for more columns than the one before")
        memory.last_size[served.cta] = columns
        at, *others = wave.locate(pointer, 4, served.where(served.lane == 0))
        if others or at.region.space != "shared" or at.remote:
            raise served.fault("the address must be stored in this CTA's shared memory.")
        data = firsts.astype(np.uint32)[:, None].view(np.uint8)
        _synchronise_warps(wave, served)
        wave.checks.write(use, at, data)
        wave.store(at, data)
        _synchronise_warps(wave, served)
        return threads - served

    return run


def _synchronise_warps(wave: CheckedWave, threads: Threads) -> None:
    """The store is the whole warp's, though one lane stands for it."""
    if wave.checks.are_on:
        wave.checks.ordering.synchronise(threads, np.arange(threads.warps.size).repeat(32), threads.warps.size)


@decodes(f"tcgen05.dealloc {GROUPS} sync aligned b32")
def _free(site: Site) -> Run:
    cta_group, given, step = prepare(site), site.operands("address columns"), site.step
    address, size = site.control(given.address), site.control(given.columns)
    use = Use(step.place, True, queue=STORES, step=step)
    site.aligned_over(32)

    def run(wave: CheckedWave, threads: Threads) -> None:
        memory = wave.tensor_memory
        keys = uniform(wave, step, address, threads, 32).astype(np.uint64) << 32 | uniform(
            wave, step, size, threads, 32
        )
        for key, some in threads.split_by(keys.repeat(32)):
            area, ids = memory.allocation(Address(key >> 32), key & 0xFFFFFFFF), some.ids[::32]
            memory.require(some, some.ctas, area)
            if ids.size > some.ctas.size:
                raise some.fault("several warps free the same columns. Let one warp of the CTA execute it.")
            if wave.checks.are_on:  # any later access is outside the allocation, so this one need not be kept
                races = wave.checks.tensor_races
                touch = Touch(area, np.arange(ids.size).repeat(cta_group), with_peers(wave, some, ids, cta_group))
                races.access(use, races.issuers(some, STORES, needs_fence=False), [touch], is_recorded=False)
            memory.free(some.ctas, area)

    return run


@decodes(f"tcgen05.relinquish_alloc_permit {GROUPS} sync aligned")
def _relinquish(site: Site) -> Run:
    prepare(site)
    site.operands()
    site.aligned_over(32)

    def run(wave: CheckedWave, threads: Threads) -> None:
        wave.tensor_memory.has_relinquished[threads.ctas] = True

    return run


class _Transfers:
    """What a load and a store share."""

    def __init__(self, site: Site, address: tree.Operand, split: tree.Operand | None, queue: str) -> None:
        prepare(site)
        site.aligned_over(32)
        self._step, self._address, self._queue = site.step, tensor_address(site, address), queue
        self.is_packed = "pack::16b" in site or "unpack::16b" in site
        shape, repeats = site.choice(_SHAPES), int(site.choice(_REPEATS)[1:])
        self.registers = layout_of(shape, repeats).lane.shape[1]
        self._plan = partial(
            transfer, shape, repeats, self.is_packed, 0 if split is None else site.literal(split, 0, 511)
        )
        self.use = Use(site.step.place, queue == STORES, queue=queue, step=site.step)

    def plans(self, wave: CheckedWave, threads: Threads) -> list[tuple[Transfer, Touch]]:
        """Each plan that some of the warps have. A touch's issuers count the warps."""
        ctas, warps = np.divmod(threads.warps, wave.axis.pitch // 32)
        keys = uniform(wave, self._step, self._address, threads, 32).astype(np.int64) << 2 | warps & 3
        samples, which = distinct(keys)
        plans = []
        for number, key in enumerate(keys[samples].tolist()):
            plan, issuers = self._plan(Address(key >> 2), key & 3), np.flatnonzero(which == number)
            area = _area_of(plan, threads, which == number)
            if wave.tensor_memory.outsider(ctas[issuers], area):
                wave.tensor_memory.require(threads.where((which == number).repeat(32)), ctas[issuers], area)
            plans.append((plan, Touch(area, issuers, ctas[issuers])))
        return plans


def _area_of(plan: Transfer, threads: Threads, has_it: Array) -> Area:
    try:
        return plan.area
    except Fault as fault:
        raise threads.where(has_it.repeat(32)).fault(str(fault)) from None


@decodes(
    f"tcgen05.ld sync aligned {_SHAPES} {_REPEATS} [pack::16b] b32",
    f"tcgen05.ld.red sync aligned 32x32b|16x32bx2 {_REPEATS[3:]} min|max [abs] [NaN] f32",
    f"tcgen05.ld.red sync aligned 32x32b|16x32bx2 {_REPEATS[3:]} min|max u32|s32",
)
def _load(site: Site) -> Run:
    given, step = site.operands("d reduced address split", reduced="red" in site, split="16x32bx2" in site), site.step
    transfers = _Transfers(site, given.address, given.split, LOADS)
    results = [site.result(element, 32) for element in site.elements(given.d, transfers.registers)]
    reduced = site.result(given.reduced, 32) if "red" in site else None
    if reduced and site.target.number == 100:
        raise IllegalInstruction(f"it needs .target sm_103a or sm_103f, not {site.target}")
    step.effects = Effect.READS

    def gathered(cells: Array, threads: Threads, plans: list[tuple[Transfer, Touch]]) -> Array:
        """As [thread, register]."""
        by_register = np.zeros((len(results), threads.warps.size, 32), np.uint32)
        for plan, touch in plans:
            by_register[:, touch.issuers] = plan.load(cells, touch.ctas).transpose(2, 0, 1)
        return by_register.reshape(len(results), -1).T

    def doubts(
        wave: CheckedWave, threads: Threads, plans: list[tuple[Transfer, Touch]]
    ) -> Iterator[tuple[Array, Origin]]:
        checks, touches = wave.checks, [touch for _, touch in plans]
        if checks.are_on:
            races = checks.tensor_races
            for warps, strips, origin in races.access(transfers.use, races.issuers(threads, LOADS), touches):
                yield _racing(plans, warps, strips, (threads.warps.size, 32, len(results))), origin
            for touch in touches:
                checks.tensor_doubts.unwritten(step, touch.area, touch.ctas)
        for plan, touch in plans:
            for masks, origin in checks.tensor_doubts.within(touch.area, touch.ctas):
                yield gathered(masks, threads, [(plan, touch)]), origin

    def run(wave: CheckedWave, threads: Threads) -> None:
        plans = transfers.plans(wave, threads)
        values = gathered(wave.tensor_memory.cells, threads, plans)
        wave.write_all(results, threads, values)
        if reduced:
            wave.write(reduced, threads, _reduction(site, values))
        for masks, origin in doubts(wave, threads, plans):
            wave.checks.undefined.mark_all(results, threads, masks, origin)
            if reduced:
                wave.checks.undefined.mark(reduced, threads, np.asarray(masks.any(axis=1)), origin)

    return run


def _racing(plans: list[tuple[Transfer, Touch]], warps: Array, strips: Array, shape: tuple[int, int, int]) -> Array:
    """Which [thread, register] come from these strips of these warps."""
    is_racing, flags = np.zeros((shape[0], STRIPS), bool), np.zeros(shape, bool)
    is_racing[warps[:, None], strips] = True
    for plan, touch in plans:
        flags[touch.issuers] = (
            is_racing[touch.issuers][:, plan.strips].reshape(-1, *shape[1:], 1 + plan.packed).any(axis=3)
        )
    return flags.reshape(-1, shape[2])


def _reduction(site: Site, values: Array) -> Array:
    """Of each thread's own registers."""
    opcode = ".".join(filter(None, map(site.choice, ("min|max", "NaN", "f32|u32|s32"))))
    values = values & 0x7FFFFFFF if "abs" in site else values
    while values.shape[1] > 1:
        values = alu(opcode, values[:, ::2], values[:, 1::2]).view(np.uint32)
    return values[:, 0]


@decodes(f"tcgen05.st sync aligned {_SHAPES} {_REPEATS} [unpack::16b] b32")
def _store(site: Site) -> Run:
    given, step = site.operands("address split a", split="16x32bx2" in site), site.step
    transfers = _Transfers(site, given.address, given.split, STORES)
    sources = [site.data(element, 32) for element in site.elements(given.a, transfers.registers)]
    high_halves = Origin(None, (step.place,), f"{step.place}: {UNPACKING_ASSUMPTION}. Load it with .pack::16b.")

    def run(wave: CheckedWave, threads: Threads) -> None:
        memory, checks, plans = wave.tensor_memory, wave.checks, transfers.plans(wave, threads)
        values = wave.read_all(sources, threads).reshape(-1, 32, len(sources))

        def stores_the_same(warps: Array, partners: Array | None) -> Array:
            others = np.empty_like(values)
            for plan, touch in plans:
                others[touch.issuers] = plan.load(memory.cells, touch.ctas)
            return np.asarray(
                (values[warps] == (others[warps] if partners is None else values[partners])).all(axis=(1, 2))
            )

        if checks.are_on:
            races, touches = checks.tensor_races, [touch for _, touch in plans]
            races.access(transfers.use, races.issuers(threads, STORES), touches, stores_the_same=stores_the_same)
        undefined = checks.undefined.among(sources, threads, 32)
        for plan, (area, warps, ctas) in plans:
            plan.store(memory.cells, ctas, values[warps])
            memory.is_written[ctas[:, None], area.strips] = True
            stores = {high_halves: partial(plan.store, registers=np.uint32(0), high_half=0xFFFF)} if plan.packed else {}
            if undefined:
                stores[undefined[1]] = partial(plan.store, registers=undefined[0].reshape(values.shape)[warps])
            checks.tensor_doubts.store(area, ctas, stores, clear=partial(plan.store, registers=np.uint32(0)))
        wave.scheduler.note_change()

    return run


@decodes("tcgen05.wait::ld|tcgen05.wait::st sync aligned")
def _wait(site: Site) -> Run:
    prepare(site)
    site.operands()
    site.aligned_over(32)
    queue = LOADS if "wait::ld" in site else STORES
    return lambda wave, threads: wave.checks.tensor_races.wait(threads, queue) if wave.checks.are_on else None


@decodes("tcgen05.fence::before_thread_sync|tcgen05.fence::after_thread_sync")
def _fence(site: Site) -> Run:
    """ptxas emits nothing for either, so both are implied. Strict checks look for the second."""
    prepare(site)
    site.operands()

    def run(wave: CheckedWave, threads: Threads) -> None:
        if wave.checks.are_on and "fence::after_thread_sync" in site:
            wave.checks.tensor_races.fence(threads)

    return run
