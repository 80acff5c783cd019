"""A warp's tensor-core instructions, and the loads and stores of their fragments."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hwsim import wmma
from hwsim.isa import Instruction, instruction
from hwsim.isa.legality import check_legal
from hwsim.isa.sparsity import selected_nibbles
from hwsim.layout import Layout, fragments
from hwsim.layout.registers import from_registers, to_registers
from hwsim.memory.order.stamps import CHUNK
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FORMATS
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.checks.undefined import as_doubts
from hwsim.ptx.instructions.accesses import fill_registers, uniform
from hwsim.ptx.instructions.block_scales import BlockScales
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect, Register, Source
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Operand
from hwsim.warp import movmatrix
from hwsim.wmma.operations import bit_positions


def bound(site: Site, threads: int) -> Instruction:
    """The multiply that this many threads execute together."""
    check_legal(site.step.opcode, site.target)
    op = instruction(site.step.opcode, site.chip.name)
    _ = op.datapath  # refuses what is not modelled
    site.aligned_over(threads)
    return op


def fragment_sources(site: Site, operand: Operand, layout: Layout) -> list[Source]:
    return [site.data(element, layout.register_bits) for element in site.elements(operand, layout.registers)]


def fragment_results(site: Site, operand: Operand, layout: Layout) -> list[Register]:
    return [site.result(element, layout.register_bits) for element in site.elements(operand, layout.registers)]


def spoilt_elements(masks: list[Array], layout: Layout) -> Array:
    """Which elements of each matrix have undefined bits, from the masks of its registers."""
    words = np.stack(masks, axis=1).reshape(-1, layout.threads, len(masks))
    format = FORMATS["b1" if layout.bits == 1 else f"u{layout.bits}"]
    return from_registers(words, layout, format, "it").codes.astype(bool)


def spoilt_registers(is_spoilt: Array, layout: Layout) -> Array:
    """The inverse, as [register, thread]."""
    format = FORMATS[f"u{layout.bits}"]
    marks = BitArray(np.where(is_spoilt, ~format.code_dtype.type(0), format.code_dtype.type(0)), format)
    return to_registers(marks, layout).reshape(-1, layout.registers).T


def _by_warp(values: Array) -> Array:
    return values.reshape(-1, 32, values.shape[-1])


class _Metadata:
    """That of `mma.sp`. The registers of the lanes that are not selected may hold anything."""

    def __init__(self, site: Site, op: Instruction, register: Operand, selector: Operand) -> None:
        self.source, self._layout = site.data(site.unbraced(register), 32), op.layout("meta")
        self._selector = op.check_selector(site.literal(selector, 0, 3))

    def nibbles(self, words: Array) -> Array:
        """As [warp, row, chunk]."""
        return selected_nibbles(words.reshape(-1, 32), self._layout, self._selector)


@decodes("mma|wmma.mma ...")
def _multiply(site: Site) -> Run:
    op, is_scaled = bound(site, 32), "block_scale" in site
    given = site.operands(
        "d a b c" + (" e f" if op.sparse else "") + (" scale_a ids_a scale_b ids_b" if is_scaled else "")
    )
    inputs = {name: fragment_sources(site, getattr(given, name), op.layout(name)) for name in "abc"}
    metadata = _Metadata(site, op, given.e, given.f) if op.sparse else None
    scales = [
        BlockScales(site, op, x, getattr(given, f"scale_{x}"), getattr(given, f"ids_{x}")) for x in "ab" if is_scaled
    ]
    results = fragment_results(site, given.d, op.layout("d"))

    def run(wave: CheckedWave, threads: Threads) -> None:
        a, b, c = (op.read_registers(name, _by_warp(wave.read_all(inputs[name], threads))) for name in "abc")
        if scales:
            a, b = scales[0].applied_to(a, wave, threads), scales[1].applied_to(b, wave, threads)
        nibbles = metadata.nibbles(wave.read(metadata.source, threads)) if metadata else None
        words = to_registers(op.execute(a, b, c, nibbles, wave.setup.engine), op.layout("d"))
        wave.write_all(results, threads, words.reshape(threads.count, -1))

    def spread(wave: CheckedWave, threads: Threads, masks: list[Array]) -> Array:
        """An undefined element spoils its row or column of D."""
        remaining = iter(masks)
        a, b, c = (spoilt_elements([next(remaining) for _ in inputs[name]], op.layout(name)) for name in "abc")
        if metadata:
            c |= metadata.nibbles(next(remaining)).any(axis=-1, keepdims=True)
        if scales:
            c |= scales[0].chosen(wave, threads, next(remaining)).any(axis=-1, keepdims=True)
            c |= scales[1].chosen(wave, threads, next(remaining)).any(axis=-2, keepdims=True)
        return spoilt_registers(a.any(axis=-1, keepdims=True) | b.any(axis=-2, keepdims=True) | c, op.layout("d"))

    site.step.spread = spread
    return run


@lru_cache
def _halves_by_thread(count: int, is_transposed: bool) -> Array:
    """For each 16 bits of a warp's registers, in the order [lane, register, half], where they are among the rows."""
    layout = fragments.matrix_transfer(count, is_transposed)
    return layout.flat_index.ravel()


def _transfer(site: Site, address: Operand) -> tuple[int, Array, Callable[[CheckedWave, Threads], Located]]:
    """The number of matrices of ldmatrix or stmatrix, its `_halves_by_thread`, and where its rows are."""
    count = int(site.choice("x1|x2|x4")[1])
    return count, _halves_by_thread(count, "trans" in site), row_places(site, address, 8 * count)


def row_places(site: Site, address: Operand, count: int) -> Callable[[CheckedWave, Threads], Located]:
    """Finds the rows whose addresses the first `count` lanes of each warp give."""
    pointer = site.pointer(address)
    site.aligned_over(32)

    def rows(wave: CheckedWave, threads: Threads) -> Located:
        givers = threads if count == 32 else threads.where(threads.lane < count)
        at, *others = wave.locate(pointer, CHUNK, givers)
        if others or at.region.space != "shared" or at.remote:
            raise givers.fault("the rows must be in this CTA's shared memory.")
        wave.checks.count_banks(site.step, at)
        return at

    return rows


def _rearranged(data: Array, order: Array, width: int) -> Array:
    """Each warp's bytes, or flags for them, in another order of their pairs, and in rows of `width`."""
    return data.view(np.uint16).reshape(-1, order.size).take(order, axis=1).view(data.dtype).reshape(-1, width)


@decodes("ldmatrix sync aligned m8n8 x1|x2|x4 [trans] [shared|shared::cta] b16")
def _load_matrices(site: Site) -> Run:
    site.require("sm_75")
    given, site.step.effects = site.operands("d address"), Effect.READS
    count, order, rows = _transfer(site, given.address)
    results = [site.result(element, 32) for element in site.elements(given.d, count)]
    use = Use(site.step.place, False, step=site.step, fills_registers=True)

    def run(wave: CheckedWave, threads: Threads) -> None:
        at = rows(wave, threads)
        doubts = [Doubt(_rearranged(flags, order, 4 * count), origin) for flags, origin in wave.checks.read(use, at)]
        fill_registers(wave, results, threads, _rearranged(at.read(), order, 4 * count).view(np.uint32), doubts)

    return run


@decodes("stmatrix sync aligned m8n8 x1|x2|x4 [trans] [shared|shared::cta] b16")
def _store_matrices(site: Site) -> Run:
    site.require("sm_90")
    given = site.operands("address a")
    count, halves, rows = _transfer(site, given.address)
    sources, order = [site.data(element, 32) for element in site.elements(given.a, count)], np.argsort(halves)
    use = Use(site.step.place, True, step=site.step)

    def run(wave: CheckedWave, threads: Threads) -> None:
        at, data = rows(wave, threads), _rearranged(wave.read_all(sources, threads).view(np.uint8), order, CHUNK)
        in_registers = as_doubts(wave.checks.undefined.among(sources, threads, 32))
        wave.checks.write(use, at, data, [Doubt(_rearranged(flags, order, CHUNK), why) for flags, why in in_registers])
        wave.store(at, data)

    return run


@decodes("movmatrix sync aligned m8n8 trans b16")
def _transpose(site: Site) -> Run:
    given = site.operands("d a")
    result, source = site.result(given.d, 32), site.data(given.a, 32)
    site.aligned_over(32)

    def transposed(words: Array) -> Array:
        return movmatrix(words.reshape(-1, 32, 1)).ravel()

    site.step.spread = lambda wave, threads, masks: [transposed(masks[0])]
    return lambda wave, threads: wave.write(result, threads, transposed(wave.read(source, threads)))


class _FragmentPlaces:
    """Where wmma.load or wmma.store finds each thread's elements."""

    def __init__(self, site: Site, address: Operand, stride: Operand | None) -> None:
        check_legal(site.step.opcode, site.target)
        site.aligned_over(32)
        self._step, self._order = site.step, site.choice("row|col")
        self._type = wmma.FragmentType.of(site.step.opcode, arch=site.chip.name)
        self.layout, (rows, columns) = self._type.layout, self._type.layout.shape
        packed_stride = columns if self._order == "row" else rows
        self._pointer, self._stride = site.pointer(address), site.control(packed_stride if stride is None else stride)
        # Sub-byte elements move a register at a time: each of those holds a run of one row or column.
        bits = self._type.format.bits
        self.width, self._per_access = (bits // 8, 1) if bits >= 8 else (4, 32 // bits)

    def locate(self, wave: CheckedWave, threads: Threads) -> list[Located]:
        """Entries are in the order [thread, access]."""
        uniform(wave, self._step, self._pointer.base, threads, 32)
        starts, strides = (
            wave.addresses(self._pointer, threads)[::32],
            uniform(wave, self._step, self._stride, threads, 32),
        )
        kinds, which = np.unique(strides.astype(np.int64) << 5 | starts % 32, return_inverse=True)
        offsets = np.stack([self._offsets(kind % 32, kind >> 5) for kind in kinds.tolist()])
        addresses = (starts - starts % 32)[:, None, None] + offsets[which]
        ids = threads.ids.repeat(offsets.shape[2])
        return wave.spaces.locate(self._pointer.space, addresses.ravel(), self.width, threads, ids)

    def _offsets(self, start: int, stride: int) -> Array:
        positions = bit_positions(str(self._type), self._type, self._order, b"", start, stride)
        return self.layout.distribute(positions)[:, :: self._per_access] // 8


@decodes("wmma.load ...")
def _load_fragment(site: Site) -> Run:
    given, site.step.effects = site.operands("d address [stride]"), Effect.READS
    places = _FragmentPlaces(site, given.address, given.stride)
    results, word = fragment_results(site, given.d, places.layout), f"uint{places.layout.register_bits}"
    use = Use(site.step.place, False, step=site.step, fills_registers=True)

    def run(wave: CheckedWave, threads: Threads) -> None:
        for at in places.locate(wave, threads):
            count = at.threads.count
            doubts = [Doubt(flags.reshape(count, -1), origin) for flags, origin in wave.checks.read(use, at)]
            fill_registers(wave, results, at.threads, at.read().reshape(count, -1).view(word), doubts)

    return run


@decodes("wmma.store ...")
def _store_fragment(site: Site) -> Run:
    given = site.operands("address a [stride]")
    places = _FragmentPlaces(site, given.address, given.stride)
    sources, use = fragment_sources(site, given.a, places.layout), Use(site.step.place, True, step=site.step)

    def run(wave: CheckedWave, threads: Threads) -> None:
        for at in places.locate(wave, threads):
            data = wave.read_all(sources, at.threads).view(np.uint8).reshape(-1, at.width)
            doubts = as_doubts(wave.checks.undefined.among(sources, at.threads, places.layout.register_bits))
            wave.checks.write(use, at, data, [Doubt(flags.reshape(data.shape), origin) for flags, origin in doubts])
            wave.store(at, data)

    return run
