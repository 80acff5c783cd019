"""The tcgen05 instructions that one thread puts in its queue: `mma`, `cp`, `shift` and `commit`.

All the threads that stand at one with the same operands are a single batched operation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hwsim.errors import Fault, IllegalInstruction, either
from hwsim.memory.order.clocks import Role
from hwsim.memory.order.stamps import CHUNK, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import turns
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.checks.tensor_races import QUEUE, Touch
from hwsim.ptx.instructions import mbarriers
from hwsim.ptx.instructions.landing import multicast_receivers
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.instructions.tensor_memory import GROUPS, prepare, tensor_address, with_peers
from hwsim.ptx.link.program import Effect, Source
from hwsim.ptx.link.site import Site, items_of
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax import tree
from hwsim.tcgen05 import copies
from hwsim.tcgen05.address import Address
from hwsim.tcgen05.instruction_descriptor import KINDS
from hwsim.tcgen05.layouts import COPY_SHAPES
from hwsim.tcgen05.mma import Form, Operands, mma
from hwsim.tcgen05.operation import Operation, Reading

_PLAIN_KINDS = "|".join(f"kind::{name}" for name, kind in KINDS.items() if not kind.scales)
_SCALED_KINDS = "|".join(f"kind::{name}" for name, kind in KINDS.items() if kind.scales)
_SCALE_SIZES = "scale_vec::1X|scale_vec::2X|scale_vec::4X|block16|block32"
_USES = "fill", "use", "lastuse", "discard"
_A_COLLECTOR = "|".join(f"collector::a::{use}" for use in _USES)
_B_COLLECTORS = "|".join(f"collector::b{number}::{use}" for number in range(4) for use in _USES)


class _Issue:
    """Runs the operation that `plan` makes of the values of `sources`."""

    def __init__(self, site: Site, sources: Sequence[Source], plan: Callable[..., Operation]) -> None:
        step = self._step = site.step
        self._sources, self._plan = sources, plan
        self._fetching = Use(
            step.place, False, queue=QUEUE, view=View.SHARED_FENCED, step=step, role=Role.TENSOR, fills_registers=True
        )
        self._reading, self._writing = (Use(step.place, writes, queue=QUEUE, step=step) for writes in (False, True))
        step.effects = Effect.HANDS_OVER

    def __call__(self, wave: CheckedWave, threads: Threads) -> None:
        for values, alike in self._by_operands(wave, threads):
            try:
                operation = self._plan(*values)
            except Fault as fault:
                raise alike.fault(str(fault)) from None
            for category, message in operation.remarks:
                wave.setup.remark(self._step, category, message)
            for turn in turns(alike.cta // operation.cta_group):
                self._run(wave, alike if turn.size == alike.count else wave.axis.at(alike.ids[turn]), operation)
        wave.scheduler.note_change()

    def _by_operands(self, wave: CheckedWave, threads: Threads) -> Iterator[tuple[list[int], Threads]]:
        values = np.array([wave.read(source, threads) for source in self._sources], np.uint64)
        left = np.ones(threads.count, bool)
        while left.any():
            sample = values[:, left.argmax()]
            is_alike = (values == sample[:, None]).all(axis=0)
            yield sample.tolist(), threads.where(is_alike)
            left &= ~is_alike

    def _run(self, wave: CheckedWave, threads: Threads, operation: Operation) -> None:
        """No two of the threads are of one CTA or pair."""
        memory, ctas = wave.tensor_memory, with_peers(wave, threads, threads.ids, operation.cta_group)
        for area in (*operation.writes, *operation.reads):
            memory.require(threads, ctas, area)
        fetched, doubts = {}, {}
        for name, reading in operation.shared.items():
            fetched[name], doubts[name] = self._fetch(wave, threads, ctas, name, reading)
        if wave.checks.are_on:
            self._check(wave, threads, ctas, operation)
        wave.checks.tensor_doubts.follow(operation, ctas, fetched, doubts)
        operation.run(memory.cells, ctas, fetched, wave.setup.engine)
        for area in operation.writes:
            memory.is_written[ctas[:, None], area.strips] = True

    def _fetch(
        self, wave: CheckedWave, threads: Threads, ctas: Array, name: str, reading: Reading
    ) -> tuple[Array, list[Doubt]]:
        shared, (low, high) = wave.spaces.shared, reading.span
        if low < shared.start or high > shared.end:
            raise threads.fault(
                f"reading through {reading.descriptor}: {name} spans {low:#x}..{high:#x}, outside the kernel's shared "
                f"memory at {shared.start:#x}..{shared.end:#x}. Check the start, LBO and SBO."
            )
        chunks, ids = np.broadcast_to(reading.chunks, (ctas.size, reading.chunks.size)), threads.ids
        at = wave.spaces.shared_at(ctas, chunks, CHUNK, threads, ids.repeat(ctas.size // ids.size))
        doubts = wave.checks.read(self._fetching, at)
        for flags, origin in doubts:  # some rows may be padding that is never stored, but not all
            ruined = threads.where(np.asarray(flags.reshape(ids.size, -1).all(axis=1)))
            if ruined and "mma" in self._step.opcode:
                wave.checks.undefined.report(
                    origin, ruined, "" if origin.code else "it multiplies a value that is open."
                )
        return at.read().reshape(ctas.size, -1, CHUNK), doubts

    def _check(self, wave: CheckedWave, threads: Threads, ctas: Array, operation: Operation) -> None:
        races, which = wave.checks.tensor_races, np.arange(threads.count).repeat(operation.cta_group)
        issuers = races.issuers(threads, QUEUE)
        if only_read := [area for area in operation.reads if area not in operation.writes]:
            races.access(self._reading, issuers, [Touch(area, which, ctas) for area in only_read])
        races.access(self._writing, issuers, [Touch(area, which, ctas) for area in operation.writes])
        for area in operation.reads:
            origin = wave.checks.tensor_doubts.unwritten(self._step, area, ctas)
            if origin and area.steers:
                wave.setup.findings.report("unwritten-memory", origin.story, *origin.places)


@decodes(
    f"tcgen05.mma [sp] {GROUPS} {_PLAIN_KINDS} [ashift] [{_A_COLLECTOR}]",
    f"tcgen05.mma [sp] {GROUPS} {_SCALED_KINDS} block_scale [{_SCALE_SIZES}] [{_A_COLLECTOR}]",
    f"tcgen05.mma.ws [sp] cta_group::1 {_PLAIN_KINDS} [{_B_COLLECTORS}]",
)
def _multiply(site: Site) -> Run:
    """A collector is only permission to keep an operand, which changes no result."""
    cta_group, kind = prepare(site), site.choice(f"{_PLAIN_KINDS}|{_SCALED_KINDS}").removeprefix("kind::")
    is_scaled, lane_masks = "block_scale" in site, [each for each in site.given if items_of(each, "{") is not None]
    given = site.operands(
        f"d a b metadata descriptor disabled scale_a scale_b enable_input_d {_last_operand(site, kind)}",
        metadata="sp" in site,
        disabled=bool(lane_masks) and not is_scaled and "ws" not in site,
        scale_a=is_scaled,
        scale_b=is_scaled,
    )
    a_is_shared = not isinstance(given.a, tree.Address)
    form = Form(
        site.chip, kind, cta_group, "ws" in site, "sp" in site, _block(site, kind), a_is_shared, "ashift" in site
    )
    sources = {
        "d": tensor_address(site, given.d),
        "a": site.control(given.a, 64) if a_is_shared else tensor_address(site, given.a),
        "b": site.control(given.b, 64),
        "descriptor": site.control(given.descriptor),
        "enable_input_d": site.control(given.enable_input_d, 1),
    }
    for name in ("metadata", "scale_a", "scale_b"):
        if getattr(given, name) is not None:
            sources[name] = tensor_address(site, getattr(given, name))
    if getattr(given, "zero_column_mask", None) is not None:
        sources["zero_column_mask"] = site.control(given.zero_column_mask, 64)
    scale_input_d = site.literal(getattr(given, "scale_input_d", None) or 0, 0, 15)
    words = [site.control(word) for word in site.elements(given.disabled, 4 * cta_group)] if given.disabled else []

    def plan(*values: int) -> Operation:
        disabled = sum(word << 32 * index for index, word in enumerate(values[len(sources) :]))
        named = dict(zip(sources, values, strict=False))
        return mma(form, Operands(**named, disabled_lanes=disabled, scale_input_d=scale_input_d))

    return _Issue(site, [*sources.values(), *words], plan)


def _last_operand(site: Site, kind: str) -> str:
    if "ws" in site:
        return "[zero_column_mask]"
    return "[scale_input_d]" if kind in ("f16", "tf32") else ""


def _block(site: Site, kind: str) -> int | None:
    """How many of A's stored elements share a scale."""
    if not KINDS[kind].scales:
        return None
    sizes = {"block32": 32, f"scale_vec::{KINDS[kind].k // 32}X": 32}
    sizes |= {"block16": 16, "scale_vec::4X": 16} if kind == "mxf4nvf4" else {"": 32}
    if (size := site.choice(_SCALE_SIZES)) not in sizes:
        raise IllegalInstruction(f"kind::{kind} needs {either(f'.{name}' for name in sizes if name)}")
    return sizes[size]


@decodes(
    f"tcgen05.cp {GROUPS} 128x256b|4x256b|128x128b|64x128b|32x128b [warpx2::02_13|warpx2::01_23|warpx4] "
    "[b8x16] [b6x16_p32|b4x16_p64]"
)
def _copy(site: Site) -> Run:
    cta_group, given = prepare(site), site.operands("address descriptor")
    words = site.choice("128x256b|4x256b|128x128b|64x128b|32x128b"), site.choice("warpx2::02_13|warpx2::01_23|warpx4")
    if (shape := ".".join(filter(None, words))) not in COPY_SHAPES:
        raise IllegalInstruction(f"it needs {either(f'.{each}' for each in COPY_SHAPES)}")
    compressed = copies.COMPRESSED_BITS.get(site.choice("b6x16_p32|b4x16_p64"))
    if bool(compressed) != ("b8x16" in site):
        raise IllegalInstruction("to decompress, it needs both formats, as in .b8x16.b4x16_p64")
    sources = tensor_address(site, given.address), site.control(given.descriptor, 64)
    return _Issue(
        site, sources, lambda address, bits: copies.copy(cta_group, shape, compressed, Address(address), bits)
    )


@decodes(f"tcgen05.shift {GROUPS} down")
def _shift(site: Site) -> Run:
    cta_group, address = prepare(site), tensor_address(site, site.operands("address").address)
    return _Issue(site, [address], lambda bits: copies.shift(cta_group, Address(bits)))


@decodes(f"tcgen05.commit {GROUPS} mbarrier::arrive::one [shared::cluster] [multicast::cluster] b64")
def _commit(site: Site) -> Run:
    """It is in the queue itself, so a wait for a later one covers its use of its mbarrier too."""
    prepare(site)
    given, use = (
        site.operands("barrier mask", mask="multicast::cluster" in site),
        mbarriers.barrier_use(site, role=Role.TENSOR, queue=QUEUE),
    )
    pointer, mask = site.pointer(given.barrier), None if given.mask is None else site.control(given.mask, 16)
    site.step.effects = Effect.HANDS_OVER

    def run(wave: CheckedWave, threads: Threads) -> None:
        at = mbarriers.locate_barriers(wave, pointer, threads)
        if mask is not None:
            senders, ctas = multicast_receivers(wave, threads, mask)
            offsets = at.offsets[senders, None] % at.region.pitch
            at = wave.spaces.shared_at(ctas, offsets, mbarriers.BARRIER_BYTES, threads, threads.ids[senders])
        numbers = mbarriers.use_barriers(wave, use, at)
        for turn in turns(numbers):  # each arrival may belong to a later phase than the one before
            if wave.checks.are_on:
                wave.checks.phases.track_tensor_queue(at.ids[turn], numbers[turn])
            mbarriers.count(wave, use, numbers[turn], 1)
        wave.scheduler.regroup(threads)  # Mosaic GPU's other lanes wait, in another branch, for a phase that this ends

    return run
