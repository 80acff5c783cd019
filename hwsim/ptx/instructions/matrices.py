"""The tensor cores' instructions, and the loads and stores of their fragments."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hwsim import wmma
from hwsim.errors import Fault, Hazard, InvalidInput, LintWarning
from hwsim.isa import Instruction, instruction
from hwsim.isa.legality import check_legal
from hwsim.layout import Layout, fragments
from hwsim.layout.registers import from_registers, to_registers
from hwsim.memory.ordering import CHUNK
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FORMATS, FloatFormat
from hwsim.ptx.cta import Cta
from hwsim.ptx.holds import WarpgroupState
from hwsim.ptx.instructions.memory import as_bits, as_bytes, deliver, gathered
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.program import Register, Run, Source, rows_of
from hwsim.ptx.site import Site
from hwsim.ptx.spaces import Located
from hwsim.ptx.syntax import Operand
from hwsim.ptx.threads import Threads, threads_of
from hwsim.warp import movmatrix
from hwsim.warpgroup import Descriptor
from hwsim.warpgroup.wgmma import Wgmma
from hwsim.wmma.operations import bit_positions

_B16 = FORMATS["u16"]
_descriptor = lru_cache(maxsize=1024)(Descriptor.from_bits)


def _bound(site: Site, threads: int) -> Instruction:
    check_legal(site.step.opcode, site.target)
    op = instruction(site.step.opcode, site.chip.name)
    _ = op.datapath  # refuses what is not modelled
    site.aligned_over(threads)
    return op


def _sources(site: Site, operand: Operand, layout: Layout) -> list[Source]:
    return [site.data(element, layout.register_bits) for element in site.elements(operand, layout.registers)]


def _results(site: Site, operand: Operand, layout: Layout) -> list[Register]:
    return [site.result(element, layout.register_bits) for element in site.elements(operand, layout.registers)]


def _by_warp(values: Array) -> Array:
    return values.reshape(-1, 32, values.shape[-1])


def _uniform(site: Site, source: Source, cta: Cta, threads: Threads) -> int:
    values = source.read(cta, threads)
    if np.count_nonzero(differs := values != values[:1]):
        raise Hazard(
            "divergence",
            f"{site.step.place}: {source.register.name} is {int(values[0]):#x} in thread {threads.first}, but "
            f"{int(values[differs][0]):#x} in {threads_of(threads.where(differs))}. It must be the same in all.",
        )
    return int(values[0])


@decodes("mma|wmma.mma ...")
def _multiply(site: Site) -> Run:
    op, (d, *abc) = _bound(site, 32), site.count(4)
    inputs = {name: _sources(site, operand, op.layout(name)) for name, operand in zip("abc", abc, strict=True)}
    results = _results(site, d, op.layout("d"))

    def run(cta: Cta, threads: Threads) -> None:
        a, b, c = (op.read_registers(x, _by_warp(gathered(cta, inputs[x], threads)[0])) for x in "abc")
        words = to_registers(op.execute(a, b, c, None, cta.grid.engine), op.layout("d"))
        deliver(cta, results, threads, words.reshape(threads.count, -1), None, None)

    def spread(cta: Cta, threads: Threads, masks: list[Array]) -> list[Array]:
        """An undefined element spoils its row or column of D."""
        each, spoilt = iter(masks), []
        for name in "abc":
            words, layout = _by_warp(np.stack([next(each) for _ in inputs[name]], axis=1)), op.layout(name)
            spoilt.append(
                from_registers(words, layout, FORMATS["b1" if layout.bits == 1 else f"u{layout.bits}"], name).codes != 0
            )
        a, b, c = spoilt
        d = a.any(axis=-1, keepdims=True) | b.any(axis=-2, keepdims=True) | c
        marks = BitArray(d.astype(op.format("d").code_dtype), op.format("d"))
        return list(to_registers(marks, op.layout("d")).reshape(threads.count, -1).T != 0)

    site.step.spread = spread
    return run


@decodes("wgmma.fence sync [aligned]")
def _fence(site: Site) -> Run:
    site.require("sm_90a")
    site.aligned_over(128)

    def run(cta: Cta, threads: Threads) -> None:
        for warpgroup in cta.holds.of(threads):
            warpgroup.fence()

    return run


@lru_cache(maxsize=64)
def _accumulator_maps(layout: Layout) -> tuple[Array, Array]:
    """Indices from elements as the register file has them, [register, thread, half], to the matrix; and back."""
    elements = np.ascontiguousarray(layout.flat_index.reshape(layout.threads, layout.registers, -1).swapaxes(0, 1))
    return np.argsort(elements, axis=None).reshape(layout.shape), elements


@decodes("wgmma.mma_async ...")
def _warpgroup_multiply(site: Site) -> Run:
    op, step = _bound(site, 128), site.step
    from_shared = len(site.elements(site.count(4, 11)[1])) == 1
    scaled, transposable = (isinstance(op.format("a"), FloatFormat), op.format("a").bits == 16)
    d, a, b, *rest = site.count(4 + 2 * op.sparse + 2 * scaled + transposable * (1 + from_shared))
    accumulator = tuple(_results(site, d, op.layout("d")))
    addends = [Source(register) for register in accumulator]
    fragment = [] if from_shared else [site.control(element) for element in site.elements(a, 4)]
    descriptors = [site.control(operand, 64) for operand in ((a, b) if from_shared else (b,))]
    metadata, selector = (site.control(rest.pop(0)), site.literal(rest.pop(0), 0, 3)) if op.sparse else (None, 0)
    scale_d = site.control(rest.pop(0), 1)
    scale_a, scale_b = (site.literal(rest.pop(0), -1, 1) if scaled else 1 for _ in "ab")
    if not scale_a or not scale_b:
        raise InvalidInput("imm-scale-a and imm-scale-b must be 1 or -1")
    trans_a, trans_b = (
        bool(site.literal(rest.pop(0), 0, 1)) if has else False for has in (transposable and from_shared, transposable)
    )
    held_a, rows = tuple(source.register for source in fragment), rows_of(list(accumulator))
    to_matrix, from_matrix = _accumulator_maps(op.layout("d"))
    step.held = [*accumulator, *held_a]
    step.data = addends
    step.spread = lambda cta, threads, masks: [(mask != 0) & scale_d.read(cta, threads) for mask in masks]

    def issue(cta: Cta, warpgroup: WarpgroupState, together: Threads) -> None:
        threads = threads_of((1 << 128) - 1 << 32 * warpgroup.warps[0])
        operands: list[Descriptor | BitArray] = (
            [op.read_registers("a", gathered(cta, fragment, threads)[0])] if fragment else []
        )
        for source in descriptors:
            operands.append(descriptor := _descriptor(_uniform(site, source, cta, threads)))
            if descriptor.unassigned:
                cta.remark(step, LintWarning, descriptor.stray_bits_complaint() or "")
        wgmma, registers = Wgmma(op, cta.smem), cta.files[32][:, threads.index]
        result = wgmma.run(
            BitArray(registers[rows].view(op.format("d").code_dtype).take(to_matrix), op.format("d")),
            (operands[0], operands[1]),
            bool(_uniform(site, scale_d, cta, threads)),
            (scale_a, scale_b),
            (trans_a, trans_b),
            metadata.read(cta, threads) if metadata else None,
            selector,
            cta.grid.engine,
        )
        for category, message in wgmma.remarks:
            cta.remark(step, category, message)
        if cta.checked:
            access = warpgroup.queue.next_access(step.place, np.concatenate(wgmma.reads), warpgroup.warps)
            if cta.scheduler.has_others and cta.ordering.unwritten(access) is not None:
                cta.scheduler.give_way(threads, done=together.bits % (1 << threads.first))
            warpgroup.hold(step, accumulator, (op.m, op.n, op.k))
            if held_a:
                warpgroup.hold(step, held_a, None)
            cta.ordering.perform(access)
        warpgroup.queue.issued += 1
        registers[rows] = result.codes.take(from_matrix).view(np.uint32)[..., 0]

    def run(cta: Cta, threads: Threads) -> None:
        for warpgroup in cta.holds.of(threads):
            issue(cta, warpgroup, threads)

    return run


def _transfer(site: Site) -> tuple[Layout, Callable[[Cta, Threads], Located]]:
    """The layout of ldmatrix or stmatrix, and where its rows are."""
    loads, count = site.words[0] == "ldmatrix", int(site.choice("x1|x2|x4")[1])
    site.require("sm_75" if loads else "sm_90")
    site.aligned_over(32)
    pointer = site.pointer(site.count(2)[loads])

    def rows(cta: Cta, threads: Threads) -> Located:
        givers = threads_of(threads.where(threads.lane < 8 * count))
        first, *others = cta.spaces.locate(pointer.space, pointer.read(cta, givers), CHUNK, givers)
        if others or first.region.space != "shared":
            raise Fault(f"{givers}: the rows must be in shared memory.")
        cta.traffic.count_banks(site.step, givers, first.offsets, CHUNK)
        return first

    return fragments.matrix_transfer(count, "trans" in site), rows


@decodes("ldmatrix sync aligned m8n8 x1|x2|x4 [trans] [shared|shared::cta] b16")
def _load_matrices(site: Site) -> Run:
    layout, rows = _transfer(site)
    results = _results(site, site.operands[0], layout)

    def spread(halves: Array) -> Array:
        return to_registers(BitArray(halves.reshape(-1, *layout.shape), _B16), layout).reshape(-1, len(results))

    def run(cta: Cta, threads: Threads) -> None:
        data, undefined, origin = cta.traffic.load(site.step, rows(cta, threads), CHUNK)
        masks = as_bits(undefined, _B16.dtype)
        deliver(cta, results, threads, spread(data.view(np.uint16)), None if masks is None else spread(masks), origin)

    return run


@decodes("stmatrix sync aligned m8n8 x1|x2|x4 [trans] [shared|shared::cta] b16")
def _store_matrices(site: Site) -> Run:
    layout, rows = _transfer(site)
    sources = _sources(site, site.operands[1], layout)

    def collect(words: Array) -> Array:
        return np.ascontiguousarray(from_registers(_by_warp(words), layout, _B16, "a").codes).reshape(-1, CHUNK // 2)

    def run(cta: Cta, threads: Threads) -> None:
        words, masks = gathered(cta, sources, threads)
        undefined = None if masks is None else as_bytes(collect(masks))
        cta.traffic.store(site.step, rows(cta, threads), collect(words).view(np.uint8), undefined=undefined)

    return run


@decodes("movmatrix sync aligned m8n8 trans b16")
def _transpose(site: Site) -> Run:
    result, source = site.result(site.count(2)[0], 32), site.data(site.operands[1], 32)
    site.aligned_over(32)
    site.step.spread = lambda cta, threads, masks: [movmatrix(masks[0].reshape(-1, 32, 1)).ravel()]
    return lambda cta, threads: cta.write(
        result, threads, movmatrix(source.read(cta, threads).reshape(-1, 32, 1)).ravel()
    )


@decodes("wmma.load|wmma.store ...")
def _move_fragment(site: Site) -> Run:
    check_legal(site.step.opcode, site.target)
    step, loads, operands = site.step, "load" in site, site.count(2, 3)
    site.aligned_over(32)
    type, order = wmma.FragmentType.of(step.opcode, arch=site.chip.name), site.choice("row|col")
    layout, format = type.layout, type.format
    results = _results(site, operands[0], layout) if loads else []
    sources = [] if loads else _sources(site, operands[1], layout)
    pointer = site.pointer(operands[loads])
    stride = site.control(operands[2] if len(operands) > 2 else layout.shape[order == "row"])
    # Sub-byte elements move a register at a time: each of those holds a run of one row or column.
    width, per_access = (format.bits // 8, 1) if format.bits >= 8 else (4, 32 // format.bits)
    unit = np.dtype(f"u{width}")

    def move(cta: Cta, warp: Threads) -> None:
        _uniform(site, pointer.base, cta, warp)
        start = int(pointer.read(cta, warp)[0])
        positions = bit_positions(str(type), type, order, b"", start % 32, _uniform(site, stride, cta, warp))
        addresses = start - start % 32 + layout.distribute(positions)[:, ::per_access] // 8
        places = [at for column in addresses.T for at in cta.spaces.locate(pointer.space, column, width, warp)]
        if loads:
            data, unwritten, origins = zip(*(cta.traffic.load(step, at, width) for at in places), strict=True)
            origin = next(filter(None, origins), None)
            undefined = (
                np.hstack([np.zeros((32, width), bool) if x is None else x for x in unwritten]) if origin else None
            )
            word = np.dtype(f"uint{layout.register_bits}")
            deliver(cta, results, warp, np.hstack(data).view(word), as_bits(undefined, word), origin)
            return
        words, masks = gathered(cta, sources, warp)
        for i, at in enumerate(places):
            undefined = None if masks is None else as_bytes(masks.view(unit)[:, [i]].copy())
            cta.traffic.store(step, at, words.view(unit)[:, [i]].copy().view(np.uint8), undefined=undefined)

    def run(cta: Cta, threads: Threads) -> None:
        for _, warp in threads.split_by(threads.warp):
            move(cta, warp)

    return run
