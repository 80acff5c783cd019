"""Asynchronous copies and reductions, of a thread's few bytes, of a range, or of a tensor's box."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hwsim.machine.code import unit_operations as units
from hwsim.machine.code.addresses import OFFSET_MASK
from hwsim.machine.code.operands import Pointer, Source
from hwsim.machine.executor import mbarriers, tensormaps
from hwsim.machine.executor.accessing import Arrange, announce, gathered, is_float_sum, modify, tell_of_copy, write
from hwsim.machine.executor.table import executes
from hwsim.machine.state.atomics import reduction_of
from hwsim.machine.state.events import Accessed, InRegisters, Moved, Signalled
from hwsim.machine.state.regions import Located
from hwsim.machine.state.threads import Threads
from hwsim.machine.state.wave import Wave
from hwsim.memory.order.stamps import CHUNK, Manner, Queue, Scope, Semantics, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of, element_of
from hwsim.numerics.reductions import check_bulk_reduction
from hwsim.warpgroup.boxes import Pieces, Tiling

_FROM_GLOBAL = Manner(reads=True, queue=Queue.MBARRIER, view=View.GLOBAL_FENCED)
_FROM_SHARED = Manner(reads=True, queue=Queue.MBARRIER, view=View.SHARED_FENCED)
_TO_SHARED = Manner(writes=True, queue=Queue.MBARRIER, view=View.SHARED_FENCED)
_OUT_OF_SHARED = Manner(reads=True, queue=Queue.BULK_READ, view=View.SHARED_FENCED)
_TO_GLOBAL = Manner(writes=True, queue=Queue.BULK_WRITE, view=View.GLOBAL_FENCED)
COPY_READING = Manner(reads=True, queue=Queue.CP_ASYNC)
COPY_WRITING = Manner(writes=True, queue=Queue.CP_ASYNC)
REDUCING = _TO_GLOBAL._replace(reads=True, semantics=Semantics(Scope.GPU))
_REFUSAL = 2, 0, 0, 0


@executes(units.AsyncCopy)
def _copy(wave: Wave, copy: units.AsyncCopy, threads: Threads) -> None:
    """What is not read is zero, and its address need not be valid."""
    width, amounts = copy.width, wave.read(copy.amount, threads)
    (target,) = wave.locate(copy.target, width, threads)
    sizes = np.where(amounts, 0, width) if copy.amount.bits == 1 else amounts
    is_whole = sizes == width
    whole, pieces = threads.where(is_whole), []
    if whole:
        pieces.append((wave.locate(copy.source, width, whole), None if whole is threads else is_whole))
    if whole is not threads and (some := threads.where(sizes != 0) - whole):
        if wrong := threads.where(sizes > width):
            message = f"the source size {sizes[sizes > width][0]} is over the {width} bytes that are copied."
            raise wrong.fault("bad-operand", message)
        if wrong := some.where(wave.addresses(copy.source, some) % width != 0):
            raise wrong.fault("misaligned", f"the source is misaligned. Use a multiple of {width}.")
        is_read = (np.arange(width) < sizes[:, None]) & ~is_whole[:, None]
        rows, bytes = is_read.nonzero()
        addresses = wave.addresses(copy.source, threads)[rows] + bytes
        pieces.append((wave.spaces.locate("global", addresses, 1, some, threads.ids[rows]), is_read))

    def placed(where: Array | None, data: Array) -> Array:
        if where is None:
            return data
        rows = np.zeros((threads.count, width), np.uint8)
        rows[where] = data if where.ndim == 1 else data[:, 0]
        return rows

    sources = [[announce(wave, at, COPY_READING) for at in places] for places, _ in pieces]
    parts = [placed(where, gathered(places)) for places, where in pieces] or [np.zeros((threads.count, width), "u1")]
    data = parts[0] if len(parts) == 1 else parts[0] | parts[1]
    access = write(wave, target, COPY_WRITING, data)
    for each, (_, where) in zip(sources, pieces, strict=True):
        tell_of_copy(wave, each, access, partial(placed, where))


class _Receivers(NamedTuple):
    """One entry for each CTA that a thread's copy goes to. `senders` index the `threads`, whose `ids` follow."""

    threads: Threads
    senders: Array
    ids: Array
    ctas: Array
    offsets: Array
    barriers: Array


def _receivers(wave: Wave, landing: units.Landing, threads: Threads) -> _Receivers:
    spaces, group, senders = wave.spaces, landing.cta_group, np.arange(threads.count)
    if wave.axis.ranks % group:
        raise threads.fault("bad-state", f"cta_group::2 needs pairs of CTAs, but a cluster has {wave.axis.ranks}.")
    at = mbarriers.locate_barriers(wave, landing.barrier, threads)
    addresses = wave.addresses(landing.pointer, threads) & 0xFFFFFFFF
    if landing.mask is None and not landing.goes_to_all:
        ctas, offsets = spaces.split_shared(addresses, threads.ids, may_be_remote=landing.pointer.space != "shared")
        if wrong := threads.where(ctas // group != at.offsets // at.region.pitch // group):
            message = "the mbarrier is in another CTA than the destination. Map both to one rank."
            raise wrong.fault("bad-address", message)
    else:
        senders, ctas = mbarriers.multicast_receivers(wave, threads, landing.mask)
        offsets = addresses[senders] & OFFSET_MASK
        named, barrier_offsets = np.divmod(at.offsets[senders], at.region.pitch)
        # In each pair, the mbarrier is in the CTA whose rank has the parity of the one that was named.
        homes = ctas - ctas % group + named % group
        at = spaces.shared_at(homes, barrier_offsets[:, None], mbarriers.BARRIER_BYTES, threads, threads.ids[senders])
    return _Receivers(threads, senders, at.ids, ctas, offsets, mbarriers.use_barriers(wave, at, Queue.MBARRIER))


def _land(
    wave: Wave, to: _Receivers, offsets: Array, data: Array, manner: Manner, reduction: tuple[str, str]
) -> Accessed:
    """At the offsets [receiver, piece]. `reduction` has its name and type, which are empty for a plain copy."""
    at = wave.spaces.shared_at(to.ctas, offsets, data.shape[1], to.threads, to.ids)
    trackers, (name, type) = to.barriers.repeat(offsets.shape[1]), reduction
    if not name:
        return write(wave, at, manner, data, trackers)
    access = Accessed(at, manner._replace(reads=True, semantics=Semantics(Scope.CLUSTER)), mbarriers=trackers)
    modify(wave, access, reduction_of(name, type), [data.view(element_of(type)[0].code_dtype)])
    return access


def _count_bytes(wave: Wave, to: _Receivers, bytes: int) -> None:
    mbarriers.signal(wave, Signalled(to.ids, to.barriers, Semantics(), Queue.MBARRIER), tx=-bytes)


@executes(units.BulkLoad)
def _load(wave: Wave, load: units.BulkLoad, threads: Threads) -> None:
    if isinstance(load.source, units.Box):
        _load_boxes(wave, load.landing, load.source, threads)
        return
    source = load.source.pointer
    for chunks, some in _by_size(wave, load.source.size, threads):
        to = _receivers(wave, load.landing, some)
        if source.space == "global":
            addresses = (wave.addresses(source, some)[to.senders, None] + chunks).ravel()
            places, manner = (
                wave.spaces.locate("global", addresses, CHUNK, some, to.ids.repeat(chunks.size)),
                _FROM_GLOBAL,
            )
        else:
            places, manner = [_own_chunks(wave, source, some, chunks)], _FROM_SHARED
        sources = [announce(wave, at, manner, to.barriers.repeat(chunks.size)) for at in places]
        targets = _aligned(wave, to.offsets, to.ids, CHUNK) + chunks
        access = _land(wave, to, targets, gathered(places), _TO_SHARED, (load.reduction, load.type))
        tell_of_copy(wave, sources, access, np.asarray)
        _count_bytes(wave, to, CHUNK * chunks.size)


def _load_boxes(wave: Wave, landing: units.Landing, box: units.Box, threads: Threads) -> None:
    shared = wave.spaces.shared
    for some, tiling, bases, corners, taps in tensormaps.read_boxes(wave, box, threads):
        to = _receivers(wave, landing, some)
        tensormaps.announce_maps(wave, box, some, Queue.MBARRIER, to.senders, to.barriers)
        chunks = tiling.shared_chunks(to.offsets, shared.start, shared.end)
        pieces = tiling.pieces(
            corners[to.senders], stores=False, pixel_offsets=None if taps is None else taps[to.senders]
        )
        counts, places, data = pieces.counts, [], np.zeros((0, pieces.width), np.uint8)
        if pieces.offsets.size:
            addresses = bases[to.senders].repeat(counts) + pieces.offsets
            places = wave.spaces.locate("global", addresses, pieces.width, some, to.ids.repeat(counts))
            data = gathered(places)
        sources = [announce(wave, at, _FROM_GLOBAL, to.barriers.repeat(counts)) for at in places]
        arrange = partial(_as_in_shared_memory, tiling, pieces, chunks)
        tell_of_copy(wave, sources, _land(wave, to, chunks, arrange(data), _TO_SHARED, ("", "")), arrange)
        _count_bytes(wave, to, tiling.bytes)


def _as_in_shared_memory(tiling: Tiling, pieces: Pieces, chunks: Array, data: Array) -> Array:
    return tiling.flipped(chunks, tiling.loaded(pieces, data))


@executes(units.BulkStore)
def _store(wave: Wave, store: units.BulkStore, threads: Threads) -> None:
    if isinstance(store.target, units.Range):
        for chunks, some in _by_size(wave, store.target.size, threads):
            source = announce(wave, _own_chunks(wave, store.source, some, chunks), _OUT_OF_SHARED)
            addresses = (wave.addresses(store.target.pointer, some)[:, None] + chunks).ravel()
            _put(wave, store, source, np.asarray, addresses, some.ids.repeat(chunks.size), store.type)
        return
    shared = wave.spaces.shared
    for some, tiling, bases, corners, _ in tensormaps.read_boxes(wave, store.target, threads):
        chunks = tiling.shared_chunks(_own_offsets(wave, store.source, some), shared.start, shared.end)
        pieces = tiling.pieces(corners, stores=True)
        tensormaps.announce_maps(wave, store.target, some, Queue.BULK_READ, np.arange(some.count))
        source = announce(wave, wave.spaces.shared_at(some.cta, chunks, CHUNK, some, some.ids), _OUT_OF_SHARED)
        if pieces.offsets.size:
            counts = pieces.counts
            addresses, ids = bases.repeat(counts) + pieces.offsets, some.ids.repeat(counts)
            _put(wave, store, source, partial(tiling.stored, pieces), addresses, ids, tiling.format.name)


def _put(
    wave: Wave, store: units.BulkStore, source: Accessed, arrange: Arrange, addresses: Array, ids: Array, type: str
) -> None:
    """In global memory. Only a reduction needs its `type`."""
    data, may_wait = arrange(source.at.read()), is_float_sum(store.reduction, type)
    for at in wave.spaces.locate("global", addresses, data.shape[1], source.at.threads, ids, is_deferred=may_wait):
        if store.reduction:
            check_bulk_reduction(store.reduction, type)
            flushes = type == "f32" and isinstance(store.target, units.Range)
            access = Accessed(at, REDUCING)
            operands = [data[at.part].view(element_of(type)[0].code_dtype)]
            modify(wave, access, reduction_of(store.reduction, type, flushes=flushes), operands, may_wait=may_wait)
        else:
            access = write(wave, at, _TO_GLOBAL, data[at.part])
        wave.observers.moved(Moved(source, access, lambda data, part=at.part: arrange(data)[part]))  # type: ignore[misc]


@executes(units.RemoteStore)
def _store_remotely(wave: Wave, store: units.RemoteStore, threads: Threads) -> None:
    if wave.axis.ranks == 1:
        message = "it is undefined unless the cluster has two CTAs or more. Launch with a cluster, or use st or red."
        raise threads.fault("bad-state", message)
    to, sources = _receivers(wave, store.landing, threads), [store.operand] if store.operand else store.values
    data, manner = wave.read_all(sources, threads).view(np.uint8), Manner(writes=True, queue=Queue.MBARRIER)
    offsets = _aligned(wave, to.offsets, to.ids, data.shape[1])
    access = _land(wave, to, offsets, data, manner, (store.reduction, store.type))
    if store.values:
        wave.observers.moved(Moved(InRegisters(threads, dtype_of(sources[0].bits)), access))
    _count_bytes(wave, to, data.shape[1])


@executes(units.CancelCluster)
def _cancel(wave: Wave, cancel: units.CancelCluster, threads: Threads) -> None:
    """The response is four words, as on a GB300: x, y | z << 16, whether a cluster was cancelled, and 0."""
    to, geometry = _receivers(wave, cancel.landing, threads), wave.setup.geometry
    offsets, responses = _aligned(wave, to.offsets, to.ids, CHUNK), np.array([_REFUSAL] * threads.count, np.uint32)
    for response in responses:
        if (cluster := wave.grid.cancel()) is not None:
            x, y, z = geometry.cta_ids(cluster * geometry.ranks)
            response[:] = x, y | (z << 16), 1, 0
    _land(wave, to, offsets, responses[to.senders].view(np.uint8), _TO_SHARED, ("", ""))
    _count_bytes(wave, to, CHUNK)


def _by_size(wave: Wave, size: Source, threads: Threads) -> Iterator[tuple[Array, Threads]]:
    """The offsets of the chunks that each group of threads copies."""
    for bytes, some in threads.split_by(wave.read(size, threads)):
        if bytes % CHUNK or bytes > wave.spaces.shared.end:
            message = f"a bulk copy cannot move {bytes} bytes. Use a multiple of {CHUNK} within shared memory."
            raise some.fault("bad-operand", message)
        if bytes:
            yield np.arange(0, bytes, CHUNK), some


def _aligned(wave: Wave, offsets: Array, ids: Array, unit: int) -> Array:
    """As a column."""
    if (wrong := np.flatnonzero(offsets % unit)).size:
        message = f"the shared address {offsets[wrong[0]]:#x} is misaligned. Use a multiple of {unit}."
        raise wave.axis.at(ids[wrong[0]]).fault("misaligned", message, wave.spaces.shared, int(offsets[wrong[0]]))
    return offsets[:, None]


def _own_offsets(wave: Wave, pointer: Pointer, threads: Threads) -> Array:
    return wave.spaces.split_shared(wave.addresses(pointer, threads), threads.ids, may_be_remote=False)[1]


def _own_chunks(wave: Wave, pointer: Pointer, threads: Threads, chunks: Array) -> Located:
    offsets = _aligned(wave, _own_offsets(wave, pointer, threads), threads.ids, CHUNK)
    return wave.spaces.shared_at(threads.cta, offsets + chunks, CHUNK, threads, threads.ids)
