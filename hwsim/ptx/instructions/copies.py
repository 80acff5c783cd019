"""cp.async, bulk copies, TMA and tensor maps; and the commit and wait of every kind of group."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from hwsim.errors import Fault, InvalidInput
from hwsim.memory.ordering import CHUNK, Access, Queue
from hwsim.numerics.arrays import Array
from hwsim.ptx.cta import Cta
from hwsim.ptx.instructions.control import SCOPES
from hwsim.ptx.instructions.mbarriers import barriers_at
from hwsim.ptx.instructions.memory import L2_HINTS
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.program import Register, Run
from hwsim.ptx.site import Pointer, Site
from hwsim.ptx.syntax import Address, Name, Operand
from hwsim.ptx.tensormaps import ENCODING
from hwsim.ptx.threads import Threads, threads_of
from hwsim.ptx.traffic import check_writable
from hwsim.warpgroup import TensorMap, copies

_TO_SHARED = "shared::cta|shared::cluster global mbarrier::complete_tx::bytes [L2::cache_hint]"
_TO_GLOBAL = "global shared::cta bulk_group [L2::cache_hint]"
_TILED = "1d|2d|3d|4d|5d [tile]"


@decodes(f"cp.async ca|cg shared|shared::cta global {L2_HINTS}")
def _copy(site: Site) -> Run:
    hinted, step = "L2::cache_hint" in site, site.step
    operands = site.count(3 + hinted, 4 + hinted)
    target, source, width = site.pointer(operands[0], "shared"), site.pointer(operands[1], "global"), operands[2]
    if not isinstance(width, int) or width not in ((16,) if "cg" in site else (4, 8, 16)):
        raise InvalidInput("it copies 4, 8 or 16 bytes, and with .cg only 16")
    extra = operands[3] if len(operands) > 3 + hinted else width
    ignores = isinstance(extra, Name) and isinstance(symbol := site.symbol(extra), Register) and symbol.bits == 1
    amount = site.control(extra, 1 if ignores else 32)

    def fetch(cta: Cta, threads: Threads) -> Array:
        """What is not read is zero, and its address need not be valid."""
        sizes = ~amount.read(cta, threads) * width if ignores else amount.read(cta, threads)
        addresses, data, whole = source.read(cta, threads), np.zeros((threads.count, width), np.uint8), sizes == width
        if bits := threads.where(whole):
            (rows,) = whole.nonzero()
            for at in cta.spaces.locate("global", addresses[rows], width, threads_of(bits)):
                if at.threads is threads:
                    return at.read(width)
                data[rows[at.part]] = at.read(width)
        for row in np.flatnonzero(~whole & (sizes != 0)).tolist() if bits != threads.bits else ():
            one = threads_of(1 << int(threads.ids[row]))
            if sizes[row] > width:
                raise Fault(f"{one}: the source size {sizes[row]} is over the {width} bytes that are copied.")
            data[row, : sizes[row]] = cta.spaces.span("global", int(addresses[row]), int(sizes[row]), width, one)[1]
        return data

    def run(cta: Cta, threads: Threads) -> None:
        (at,) = cta.spaces.locate("shared", target.read(cta, threads), width, threads)
        data, time = fetch(cta, threads), cta.ordering.tick()
        if cta.checked:  # the warps' queues are numbered in a row
            agents = cta.cp_async[0].agent + threads.warp
            cta.ordering.perform(Access(step.place, at.offsets, width, threads.warp, agents, time, writes=True))
        cta.cp_async_threads |= threads.bits
        for warp in threads.warps:
            cta.cp_async[warp].issued = time
        at.write(data)
        cta.traffic.count_banks(step, threads, at.offsets, width)

    return run


def _group_step(site: Site, queues: Callable[[Cta, Threads], list[tuple[int, Queue]]]) -> Run:
    """`queues` gives each with its warp."""
    commits, waits = "wait_group" not in site, "commit_group" not in site
    pending = site.literal(site.count(1)[0]) if "wait_group" in site else len(site.count(0))

    def run(cta: Cta, threads: Threads) -> None:
        for warp, queue in queues(cta, threads):
            if commits:
                queue.commit()
            if waits:
                queue.wait(warp, pending)

    return run


@decodes("cp.async.commit_group|cp.async.wait_group|cp.async.wait_all")
def _copy_group(site: Site) -> Run:
    """A warp has one queue, so a wait counts once all of its lanes with copies in flight have waited."""

    def queues(cta: Cta, threads: Threads) -> list[tuple[int, Queue]]:
        others = 0 if "commit_group" in site else cta.cp_async_threads & ~threads.bits
        if "commit_group" not in site:
            cta.cp_async_threads = others
        return [(warp, cta.cp_async[warp]) for warp in threads.warps if not others >> 32 * warp & 0xFFFFFFFF]

    return _group_step(site, queues)


@decodes("cp.async.bulk.commit_group", "cp.async.bulk.wait_group [read]")
def _bulk_group(site: Site) -> Run:
    return _group_step(site, lambda cta, threads: [(x // 32, q) for x, q in cta.bulk.items() if threads.bits >> x & 1])


@decodes("wgmma.commit_group|wgmma.wait_group sync [aligned]")
def _wgmma_group(site: Site) -> Run:
    site.require("sm_90a")
    site.aligned_over(128)
    return _group_step(
        site,
        lambda cta, threads: [
            (warp, each.queue)
            for each in cta.holds.of(threads)
            for warp in each.warps[: 4 if "wait_group" in site else 1]
        ],
    )


def _each(threads: Threads) -> Iterator[Threads]:
    """Every thread that executes a bulk copy issues one of its own."""
    return (threads_of(1 << thread) for thread in threads.ids.tolist())


def _one(pointer: Pointer, cta: Cta, thread: Threads) -> int:
    return int(pointer.read(cta, thread)[0])


def _load_chunks(site: Site, cta: Cta, thread: Threads, barrier: Pointer, chunks: Array, data: Array) -> None:
    cta.spaces.span("shared", int(chunks.min()), CHUNK, CHUNK, thread)
    for mbarrier, _ in barriers_at(cta, site.step, barrier, thread):
        copies.bulk_load(cta.smem, site.step.place, thread.warps[0], chunks, data, mbarrier)


def _stored_chunks(site: Site, cta: Cta, thread: Threads, chunks: Array) -> Array:
    if thread.first not in cta.bulk:
        cta.bulk[thread.first] = Queue(cta.ordering, "bulk", cta.findings, f"warp {thread.warps[0]}")
    return copies.bulk_store(cta.smem, site.step.place, thread.warps[0], chunks, cta.bulk[thread.first])


@decodes(f"cp.async.bulk {_TO_SHARED}", f"cp.async.bulk {_TO_GLOBAL}")
def _bulk_copy(site: Site) -> Run:
    site.require("sm_90")
    stores = "bulk_group" in site
    operands = site.count(4 - stores + ("L2::cache_hint" in site))
    shared, outside = site.pointer(operands[stores], "shared"), site.pointer(operands[not stores], "global")
    size, barrier = site.control(operands[2]), None if stores else site.pointer(operands[3], "shared")

    def run(cta: Cta, threads: Threads) -> None:
        for thread in _each(threads):
            bytes = int(size.read(cta, thread)[0])
            chunks = copies.contiguous(cta.smem, _one(shared, cta, thread), bytes)
            region, data = cta.spaces.span("global", _one(outside, cta, thread), bytes, CHUNK, thread)
            if barrier:
                _load_chunks(site, cta, thread, barrier, chunks, data)
            else:
                check_writable(region)
                data[:] = _stored_chunks(site, cta, thread, chunks)

    return run


def _box(site: Site, operand: Operand) -> Callable[[Cta, Threads], tuple[TensorMap, list[int]]]:
    if not isinstance(operand, Address) or operand.coordinates is None:
        raise InvalidInput("it needs a tensor map with coordinates, as in [%rd1, {%r1, %r2}]")
    rank, pointer = int(site.choice("1d|2d|3d|4d|5d")[0]), site.pointer(operand, "")
    coordinates = [site.control(element) for element in site.elements(operand.coordinates, rank)]

    def read(cta: Cta, thread: Threads) -> tuple[TensorMap, list[int]]:
        tensor_map = cta.grid.tensor_maps.at(pointer.space, _one(pointer, cta, thread), thread)
        if len(tensor_map.box) != rank:
            raise Fault(f"{thread}: the tensor map has {len(tensor_map.box)} axes, not {rank}. Pass another.")
        return tensor_map, [int(source.read(cta, thread).view(np.int32)[0]) for source in reversed(coordinates)]

    return read


@decodes(f"cp.async.bulk.tensor {_TILED} {_TO_SHARED}", f"cp.async.bulk.tensor {_TILED} {_TO_GLOBAL}")
def _tensor_copy(site: Site) -> Run:
    site.require("sm_90")
    stores = "bulk_group" in site
    operands = site.count(3 - stores + ("L2::cache_hint" in site))
    shared, box = site.pointer(operands[stores], "shared"), _box(site, operands[not stores])
    barrier = None if stores else site.pointer(operands[2], "shared")

    def run(cta: Cta, threads: Threads) -> None:
        for thread in _each(threads):
            tensor_map, corner = box(cta, thread)
            chunks = tensor_map.shared_chunks(_one(shared, cta, thread), cta.smem.size)
            if barrier:
                _load_chunks(site, cta, thread, barrier, chunks, tensor_map.read(corner))
            else:
                tensor_map.check_store(corner)
                tensor_map.write(corner, _stored_chunks(site, cta, thread, chunks))

    return run


@decodes(f"tensormap.replace tile {'|'.join(ENCODING.names or ())} [global|shared::cta] b1024 b32|b64")
def _replace_field(site: Site) -> Run:
    field = site.choice("|".join(ENCODING.names or ()))
    assert ENCODING.fields is not None
    dtype, offset = ENCODING.fields[field][:2]
    operands, width = site.count(3 if dtype.shape else 2), dtype.base.itemsize
    offset += width * site.literal(operands[1], 0, 4) if dtype.shape else 0
    pointer, value = site.pointer(operands[0]), site.control(operands[-1], 8 * width)

    def run(cta: Cta, threads: Threads) -> None:
        for at in cta.spaces.locate(pointer.space, pointer.read(cta, threads) + offset, width, threads):
            cta.traffic.store(site.step, at, value.read(cta, at.threads)[:, None].copy().view(np.uint8))

    return run


@decodes(f"tensormap.cp_fenceproxy global shared::cta tensormap::generic release {SCOPES} sync aligned")
def _publish_tensor_map(site: Site) -> Run:
    target, source = site.pointer(site.count(3)[0], "global"), site.pointer(site.operands[1], "shared")
    size = site.literal(site.operands[2], ENCODING.itemsize, ENCODING.itemsize)
    site.aligned_over(32)

    def run(cta: Cta, threads: Threads) -> None:
        for _, warp in threads.split_by(threads.warp):
            region, data = cta.spaces.span("global", _one(target, cta, warp), size, size, warp)
            check_writable(region)
            data[:] = cta.spaces.span("shared", _one(source, cta, warp), size, size, warp)[1]

    return run
