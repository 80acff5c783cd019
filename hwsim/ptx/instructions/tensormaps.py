"""Tensor maps as a kernel sees them: reading one for a copy, editing it, and publishing it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.memory.order.clocks import Role
from hwsim.memory.order.stamps import CHUNK, View
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.accesses import SCOPES, gathered, uniform
from hwsim.ptx.instructions.landing import Receivers
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Pointer
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Address, Operand
from hwsim.warpgroup import map_encoding
from hwsim.warpgroup.boxes import GATHERED_ROWS, Tiling
from hwsim.warpgroup.map_encoding import BYTES_READ, MAP_BYTES, REPLACEABLE, REPLACEABLE_BY_AXIS

_ADDRESS_BYTES = 8
_CHUNKS_READ = np.arange(0, BYTES_READ, CHUNK)


class Boxes(NamedTuple):
    """The copies of some threads whose maps differ at most in their address. `corners` is [thread, axis]."""

    threads: Threads
    tiling: Tiling
    addresses: Array
    corners: Array
    pixel_offsets: Array | None


class BoxOperand:
    """`[map, {x, y}]`, with an im2col load's offsets."""

    def __init__(self, site: Site, operand: Operand, offsets: Operand | None = None) -> None:
        if not isinstance(operand, Address) or operand.coordinates is None:
            raise InvalidInput("it needs a tensor map with coordinates, as in [%rd1, {%r1, %r2}]")
        self._rank, self._pointer = int(site.choice("1d|2d|3d|4d|5d")[0]), site.pointer(operand, "")
        self._gathers, self._is_im2col = (
            bool(site.choice("tile::gather4|tile::scatter4")),
            bool(site.choice("im2col|im2col_no_offs")),
        )
        if self._gathers:
            site.require("sm_100")
            column, *rows = (site.control(each) for each in site.elements(operand.coordinates, 1 + GATHERED_ROWS))
            self._coordinates = [*rows, column]
        else:
            self._coordinates = [site.control(each) for each in site.elements(operand.coordinates, self._rank)][::-1]
        given = () if offsets is None else site.elements(offsets, self._rank - 2)
        self._offsets = [site.control(each, 16) for each in given][::-1]
        queue, role = ("bulk", Role.BULK_READ) if "bulk_group" in site else ("mbarrier", Role.THREAD)
        self._use = Use(site.step.place, False, queue=queue, view=View.MAP_ACQUIRED, step=site.step, role=role)

    def read(self, wave: CheckedWave, threads: Threads) -> Iterator[Boxes]:
        places = _locate_maps(wave, self._pointer, threads)
        for at in places:
            if at.region.pitch:
                raise at.threads.fault(
                    f"a copy cannot read its tensor map from {at.region.name}. Put it in global memory."
                )
        maps = gathered(places).reshape(-1, BYTES_READ)
        while threads:
            is_alike = (maps[:, _ADDRESS_BYTES:] == maps[0, _ADDRESS_BYTES:]).all(axis=1)
            alike = threads.where(is_alike)
            corners = wave.read_all(self._coordinates, alike).view(np.int32).astype(np.int64)
            offsets = wave.read_all(self._offsets, alike).astype(np.int64) if self._offsets else None
            yield Boxes(alike, self._decode(maps[0], alike), maps.view(np.int64)[is_alike, 0], corners, offsets)
            threads, maps = threads - alike, maps[~is_alike]

    def track(self, wave: CheckedWave, threads: Threads, to: Receivers | None = None) -> None:
        """A copy may read its map for as long as it is in flight."""
        senders = np.arange(threads.count) if to is None else to.senders
        authors = None if to is None else to.authors_of(_CHUNKS_READ.size)
        for at in _locate_maps(wave, self._pointer, threads, senders):
            wave.checks.access(self._use, at, authors=None if authors is None else authors[at.part])

    def _decode(self, encoded: Array, threads: Threads) -> Tiling:
        try:
            tiling = map_encoding.decode(encoded[_ADDRESS_BYTES:].tobytes())
        except InvalidInput as error:
            raise threads.fault(f"the bytes that it is given are no valid tensor map: {error}") from None
        if len(tiling.extents) != self._rank:
            raise threads.fault(f"the tensor map has {len(tiling.extents)} axes, not {self._rank}. Pass another.")
        if bool(tiling.im2col) != self._is_im2col:
            raise threads.fault(
                f"the tensor map is {'im2col' if tiling.im2col else 'tiled'}, but the copy is not. Pass another."
            )
        return tiling.gathering if self._gathers else tiling


def _locate_maps(
    wave: CheckedWave, pointer: Pointer, threads: Threads, which: Array | slice = slice(None)
) -> list[Located]:
    """The chunks of each thread's map that the chip reads."""
    addresses = wave.addresses(pointer, threads)
    if wrong := threads.where(addresses % BYTES_READ != 0):
        raise wrong.fault(f"the tensor map is misaligned. Use a multiple of {BYTES_READ}.")
    chunks = (addresses[which, None] + _CHUNKS_READ).ravel()
    return wave.spaces.locate(pointer.space, chunks, CHUNK, threads, threads.ids[which].repeat(_CHUNKS_READ.size))


@decodes(f"tensormap.replace tile {'|'.join(REPLACEABLE)} [global|shared::cta] b1024 b32|b64")
def _replace_field(site: Site) -> Run:
    site.require("sm_90a")
    field, step = site.choice("|".join(REPLACEABLE)), site.step
    given = site.operands("address axis value", axis=field in REPLACEABLE_BY_AXIS)
    axis = 0 if given.axis is None else site.literal(given.axis, 0, 4)
    pointer, value = site.pointer(given.address), site.control(given.value, 32 if "b32" in site else 64)
    reading, writing = (Use(step.place, writes, step=step) for writes in (False, True))

    def replaced(encoded: Array, new: int) -> bytes:
        number = map_encoding.replaced(int.from_bytes(encoded.tobytes(), "little"), field, axis, new)
        return number.to_bytes(BYTES_READ, "little")

    def run(wave: CheckedWave, threads: Threads) -> None:
        for at in _locate_maps(wave, pointer, threads):
            doubts, values = wave.checks.read(reading, at), wave.read(value, at.threads).tolist()
            maps = b"".join(map(replaced, at.read().reshape(-1, BYTES_READ), values))
            data = np.frombuffer(maps, np.uint8).reshape(-1, CHUNK)
            wave.checks.write(writing, at, data, doubts)
            wave.store(at, data)

    return run


@decodes(f"tensormap.cp_fenceproxy global shared::cta tensormap::generic release {SCOPES} sync aligned")
def _publish(site: Site) -> Run:
    """It is one operation of the whole warp. Here each lane copies one word."""
    given, step = site.operands("target source size"), site.step
    target, source = site.pointer(given.target, "global"), site.pointer(given.source, "shared")
    width = site.literal(given.size, MAP_BYTES, MAP_BYTES) // 32
    reading, writing = (Use(step.place, writes, step=step) for writes in (False, True))
    site.aligned_over(32)
    site.program.views.add(View.MAP_RELEASED)

    def words(wave: CheckedWave, pointer: Pointer, threads: Threads) -> list[Located]:
        uniform(wave, step, pointer.base, threads, 32)
        return wave.spaces.locate(
            pointer.space, wave.addresses(pointer, threads) + width * threads.lane, width, threads
        )

    def meet(wave: CheckedWave, threads: Threads) -> None:
        if wave.checks.are_on:
            wave.checks.ordering.synchronise(threads, np.arange(threads.count) >> 5, threads.warps.size)

    def run(wave: CheckedWave, threads: Threads) -> None:
        checks = wave.checks
        meet(wave, threads)
        for at in words(wave, target, threads):
            (origin,) = words(wave, source, at.threads)
            data, is_read = origin.read(), (at.threads.lane < BYTES_READ // width)[:, None]
            doubts = [doubt._replace(bytes=doubt.bytes & is_read) for doubt in checks.read(reading, origin)]
            checks.write(writing, at, data, doubts)
            wave.store(at, data)
        meet(wave, threads)
        if checks.are_on:
            checks.ordering.fence(threads, None, [View.MAP_RELEASED])

    return run
