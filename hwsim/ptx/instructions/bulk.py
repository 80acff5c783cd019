"""Bulk copies and reductions, of a range of bytes or of a tensor's box. Each thread issues one of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from hwsim.errors import IllegalInstruction
from hwsim.memory.order.clocks import Role
from hwsim.memory.order.stamps import CHUNK, Scope, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FloatFormat
from hwsim.numerics.lanewise.table import element_of
from hwsim.numerics.reductions import check_bulk_reduction
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.instructions.accesses import read_pieces
from hwsim.ptx.instructions.atomics import REDUCTIONS, TYPES, modify, reduction
from hwsim.ptx.instructions.landing import Landing, Receivers
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.instructions.tensormaps import BoxOperand
from hwsim.ptx.link.program import Pointer, Source
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.atomics import Operation
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Operand

_REPORTING = "mbarrier::complete_tx::bytes"
_LOAD = f"shared::cta|shared::cluster global {_REPORTING} [multicast::cluster] [L2::cache_hint]"
_STORE = "global shared::cta bulk_group [L2::cache_hint]"
_RANKS = "1d|2d|3d|4d|5d"
_STORED_BOX = f"{_RANKS} [tile|tile::scatter4|im2col_no_offs] {_STORE}"


def _optional(site: Site) -> dict[str, bool]:
    return {"mask": "multicast::cluster" in site, "policy": "L2::cache_hint" in site}


def _by_size(wave: CheckedWave, size: Source, threads: Threads) -> Iterator[tuple[Array, Threads]]:
    """The offsets of the chunks that each group of threads copies."""
    for bytes, some in threads.split_by(wave.read(size, threads)):
        if bytes % CHUNK or bytes > wave.spaces.shared.end:
            raise some.fault(f"a bulk copy cannot move {bytes} bytes. Use a multiple of {CHUNK} within shared memory.")
        if bytes:
            yield np.arange(0, bytes, CHUNK), some


def _aligned(offsets: Array, ids: Array, wave: CheckedWave) -> Array:
    """As a column."""
    if (wrong := np.flatnonzero(offsets % CHUNK)).size:
        message = f"the shared address {offsets[wrong[0]]:#x} is misaligned. Use a multiple of {CHUNK}."
        raise wave.axis.at(ids[wrong[0]]).fault(message)
    return offsets[:, None]


class _Load(Landing):
    def __init__(self, site: Site, target: Operand, barrier: Operand, mask: Operand | None) -> None:
        site.require("sm_90")
        super().__init__(site, target, barrier, mask)
        step = site.step
        self._reading = Use(step.place, False, queue="mbarrier", view=View.GLOBAL_FENCED, step=step)
        self._writing = Use(step.place, True, queue="mbarrier", view=View.SHARED_FENCED, step=step)

    def fetch(
        self, wave: CheckedWave, threads: Threads, to: Receivers, addresses: Array, width: int, counts: Array | int
    ) -> Array:
        """Each receiver has `counts` of the pieces at these global addresses."""
        if not addresses.size:
            return np.zeros((0, width), np.uint8)
        places = wave.spaces.locate("global", addresses, width, threads, to.ids.repeat(counts))
        return read_pieces(wave, self._reading, places, to.authors_of(counts))

    def land(
        self,
        wave: CheckedWave,
        threads: Threads,
        to: Receivers,
        chunks: Array,
        data: Array,
        doubts: Sequence[Doubt] = (),
    ) -> None:
        """At the offsets [receiver, chunk]."""
        at = wave.spaces.shared_at(to.ctas, chunks, CHUNK, threads, to.ids)
        wave.checks.write(self._writing, at, data, doubts, to.authors_of(chunks.shape[1]))
        wave.store(at, data)


class _Store:
    """From shared to global memory, as a copy or a reduction."""

    def __init__(self, site: Site, source: Operand) -> None:
        site.require("sm_90")
        site.program.roles |= {Role.BULK_READ, Role.BULK_WRITE}
        step, self._reduction, self._flushes = site.step, site.choice(REDUCTIONS), "tensor" not in site
        self._source, scope = site.pointer(source, "shared"), Scope.GPU if self._reduction else Scope.WEAK
        self._reading = Use(step.place, False, queue="bulk", view=View.SHARED_FENCED, step=step, role=Role.BULK_READ)
        self._writing = Use(step.place, True, scope, "bulk", View.GLOBAL_FENCED, step=step, role=Role.BULK_WRITE)

    def offsets(self, wave: CheckedWave, threads: Threads) -> Array:
        return _own_offsets(wave, self._source, threads)

    def fetch(self, wave: CheckedWave, threads: Threads, chunks: Array) -> tuple[Array, list[Doubt]]:
        at = wave.spaces.shared_at(threads.cta, chunks, CHUNK, threads, threads.ids)
        doubts = wave.checks.read(self._reading, at)
        if wave.checks.are_on:
            threads.write(wave.checks.last_bulk_stores, wave.checks.attempt.history.now)
        return at.read(), doubts

    def put(
        self,
        wave: CheckedWave,
        threads: Threads,
        ids: Array,
        addresses: Array,
        data: Array,
        doubts: list[Doubt],
        type: str,
    ) -> None:
        """`data` is uint8 [piece, byte]. Only a reduction needs its `type`."""
        flushes = self._flushes and type == "f32"
        operation = _bulk_reduction(self._reduction, type, flushes=flushes) if self._reduction else None
        is_sum = self._reduction == "add" and isinstance(element_of(type)[0], FloatFormat)
        for at in wave.spaces.locate("global", addresses, data.shape[1], threads, ids, is_deferred=is_sum):
            its_doubts = [doubt._replace(bytes=doubt.bytes[at.part]) for doubt in doubts]
            if operation:
                wave.checks.undefined.store(self._writing.step, at, its_doubts)
                operands = [data[at.part].view(element_of(type)[0].code_dtype)]
                modify(wave, self._writing, at, operation, operands, is_sum=is_sum)
            else:
                wave.checks.write(self._writing, at, data[at.part], its_doubts)
                wave.store(at, data[at.part])


def _bulk_reduction(name: str, type: str, *, flushes: bool = False) -> Operation:
    check_bulk_reduction(name, type)
    return reduction(name, type, flushes=flushes)


def _own_offsets(wave: CheckedWave, pointer: Pointer, threads: Threads) -> Array:
    return wave.spaces.split_shared(wave.addresses(pointer, threads), threads.ids, may_be_remote=False)[1]


@decodes(f"cp.async.bulk {_LOAD}")
def _load_range(site: Site) -> Run:
    given = site.operands("target source size barrier mask policy", **_optional(site))
    load = _Load(site, given.target, given.barrier, given.mask)
    source, size = site.pointer(given.source, "global"), site.control(given.size)

    def run(wave: CheckedWave, threads: Threads) -> None:
        for chunks, some in _by_size(wave, size, threads):
            to = load.receivers(wave, some)
            addresses = (wave.addresses(source, some)[to.senders, None] + chunks).ravel()
            data = load.fetch(wave, some, to, addresses, CHUNK, chunks.size)
            load.land(wave, some, to, _aligned(to.offsets, to.ids, wave) + chunks, data)
            load.complete(wave, to, CHUNK * chunks.size)

    return run


@decodes(
    f"cp.async.bulk shared::cluster shared::cta {_REPORTING}",
    f"cp.reduce.async.bulk shared::cluster shared::cta {_REPORTING} {REDUCTIONS} b32|u32|s32|u64",
)
def _copy_between_ctas(site: Site) -> Run:
    if site.space != "cluster":
        raise IllegalInstruction("the destination comes first. Use .shared::cluster.shared::cta")
    given, step = site.operands("target source size barrier"), site.step
    load, source, size = (
        _Load(site, given.target, given.barrier, None),
        site.pointer(given.source, "shared"),
        site.control(given.size),
    )
    reading = Use(step.place, False, queue="mbarrier", view=View.SHARED_FENCED, step=step)
    reducing, type = Use(step.place, True, Scope.CLUSTER, "mbarrier", View.SHARED_FENCED, step=step), site.choice(TYPES)
    operation = _bulk_reduction(site.choice(REDUCTIONS), type) if type else None

    def run(wave: CheckedWave, threads: Threads) -> None:
        for chunks, some in _by_size(wave, size, threads):
            to, offsets = load.receivers(wave, some), _aligned(_own_offsets(wave, source, some), some.ids, wave)
            at = wave.spaces.shared_at(some.cta, offsets + chunks, CHUNK, some, some.ids)
            doubts = wave.checks.read(reading, at, to.authors_of(chunks.size))
            targets = _aligned(to.offsets, to.ids, wave) + chunks
            if operation:
                target = wave.spaces.shared_at(to.ctas, targets, CHUNK, some, to.ids)
                operands = [at.read().view(element_of(type)[0].code_dtype)]
                modify(wave, reducing, target, operation, operands, is_sum=False, authors=to.authors_of(chunks.size))
                if doubts:
                    wave.checks.undefined.store(step, target, doubts)
            else:
                load.land(wave, some, to, targets, at.read(), doubts)
            load.complete(wave, to, CHUNK * chunks.size)

    return run


@decodes(f"cp.async.bulk {_STORE}", f"cp.reduce.async.bulk {_STORE} {REDUCTIONS} [noftz] {TYPES}")
def _store_range(site: Site) -> Run:
    given, type = site.operands("target source size policy", **_optional(site)), site.choice(TYPES)
    store, target, size = _Store(site, given.source), site.pointer(given.target, "global"), site.control(given.size)
    if type:
        check_bulk_reduction(site.choice(REDUCTIONS), type)

    def run(wave: CheckedWave, threads: Threads) -> None:
        for chunks, some in _by_size(wave, size, threads):
            data, doubts = store.fetch(wave, some, _aligned(store.offsets(wave, some), some.ids, wave) + chunks)
            addresses = (wave.addresses(target, some)[:, None] + chunks).ravel()
            store.put(wave, some, some.ids.repeat(chunks.size), addresses, data, doubts, type)

    return run


@decodes(f"cp.async.bulk.tensor {_RANKS} [tile|tile::gather4|im2col] {_LOAD} [cta_group::1|cta_group::2]")
def _load_box(site: Site) -> Run:
    given = site.operands("target box barrier offsets mask policy", offsets="im2col" in site, **_optional(site))
    load, box = _Load(site, given.target, given.barrier, given.mask), BoxOperand(site, given.box, given.offsets)

    def run(wave: CheckedWave, threads: Threads) -> None:
        shared = wave.spaces.shared
        for some, tiling, bases, corners, offsets in box.read(wave, threads):
            to = load.receivers(wave, some)
            box.track(wave, some, to)
            chunks = tiling.shared_chunks(to.offsets, shared.start, shared.end)
            taps = None if offsets is None else offsets[to.senders]
            pieces = tiling.pieces(corners[to.senders], stores=False, pixel_offsets=taps)
            counts = np.count_nonzero(pieces.inside, axis=1)
            data = load.fetch(wave, some, to, bases[to.senders].repeat(counts) + pieces.offsets, pieces.width, counts)
            load.land(wave, some, to, chunks, tiling.flipped(chunks, tiling.loaded(pieces, data)))
            load.complete(wave, to, tiling.bytes)

    return run


@decodes(f"cp.async.bulk.tensor {_STORED_BOX}", f"cp.reduce.async.bulk.tensor {_STORED_BOX} {REDUCTIONS}")
def _store_box(site: Site) -> Run:
    given = site.operands("box source policy", **_optional(site))
    store, box = _Store(site, given.source), BoxOperand(site, given.box)

    def run(wave: CheckedWave, threads: Threads) -> None:
        shared = wave.spaces.shared
        for some, tiling, bases, corners, _ in box.read(wave, threads):
            chunks = tiling.shared_chunks(store.offsets(wave, some), shared.start, shared.end)
            pieces = tiling.pieces(corners, stores=True)
            box.track(wave, some)
            data, doubts = store.fetch(wave, some, chunks)
            if pieces.offsets.size:
                counts = np.count_nonzero(pieces.inside, axis=1)
                doubts = [doubt._replace(bytes=tiling.stored(pieces, doubt.bytes)) for doubt in doubts]
                ids, addresses = some.ids.repeat(counts), bases.repeat(counts) + pieces.offsets
                store.put(wave, some, ids, addresses, tiling.stored(pieces, data), doubts, tiling.format.name)

    return run
