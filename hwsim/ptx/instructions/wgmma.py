"""The wgmma instructions. All the warpgroups that stand at one are a single batched product."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from hwsim.errors import AssumedWarning, Fault, InvalidInput, LintWarning
from hwsim.isa import Instruction
from hwsim.layout import Layout
from hwsim.memory.order.stamps import CHUNK, View
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FloatFormat
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.instructions.accesses import uniform
from hwsim.ptx.instructions.matrices import bound, fragment_results, fragment_sources, spoilt_elements, spoilt_registers
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect, Source
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.accumulators import Kept
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Operand
from hwsim.warpgroup import Descriptor
from hwsim.warpgroup.wgmma import Reading, from_chunks, negated, reading

_descriptor = lru_cache(maxsize=1024)(Descriptor.from_bits)


def _prepare(site: Site) -> None:
    site.require("sm_90a")
    site.aligned_over(128)


@decodes("wgmma.fence sync [aligned]")
def _fence(site: Site) -> Run:
    _prepare(site)
    site.operands()
    site.step.effects |= Effect.DRAINS  # DeepGEMM reads its scales before it, for that reason
    return lambda wave, threads: wave.checks.holds.fence(threads) if wave.checks.are_on else None


@decodes("wgmma.commit_group sync [aligned]")
def _commit(site: Site) -> Run:
    _prepare(site)
    site.operands()

    def run(wave: CheckedWave, threads: Threads) -> None:
        if wave.checks.are_on:
            wave.checks.holds.commit(threads, wave.checks.attempt.history.now)

    return run


@decodes("wgmma.wait_group sync [aligned]")
def _wait(site: Site) -> Run:
    _prepare(site)
    pending = site.literal(site.operands("pending").pending)

    def run(wave: CheckedWave, threads: Threads) -> None:
        if wave.checks.are_on:
            wave.checks.ordering.finish_wgmmas(threads, wave.checks.holds.wait(threads, pending))

    return run


class _SharedOperand:
    """A or B, read through a descriptor."""

    def __init__(self, site: Site, op: Instruction, name: str, descriptor: Operand, transposes: Operand | None) -> None:
        self._op, self._name, self._step, self._descriptor = op, name, site.step, site.control(descriptor, 64)
        self._is_transposed = transposes is not None and site.literal(transposes, 0, 1) == 1
        self._use = Use(
            site.step.place, False, queue="wgmma", view=View.SHARED_FENCED, step=site.step, fills_registers=True
        )

    def read(self, wave: CheckedWave, threads: Threads) -> tuple[BitArray, list[Doubt]]:
        """Each warpgroup's matrix. The doubts have a flag for each of A's rows, or of B's columns."""
        descriptors, leaders = uniform(wave, self._step, self._descriptor, threads, 128), threads.ids[::128]
        samples, which = distinct(descriptors)
        plans = [self._plan(wave, bits, threads) for bits in descriptors[samples].tolist()]
        chunks = np.stack([plan.chunks for plan in plans])[which]
        at = wave.spaces.shared_at(threads.cta[::128], chunks, CHUNK, threads, leaders)
        doubts = []
        if wave.checks.are_on:
            # Each warp reads its own quarter of A, but all of B.
            agents, readers = wave.checks.agents, 32 if self._name == "a" else 128
            rows = agents.known_to_all(threads, readers).repeat(chunks.shape[1] * readers // 128)
            doubts = wave.checks.read(self._use, at, agents.warpgroups(leaders >> 7).repeat(chunks.shape[1]), rows)
        k_axis = 2 if self._name == "a" else 1
        doubts = [
            Doubt(self._matrices(flags * np.uint8(1)).codes.max(axis=k_axis) > 0, origin) for flags, origin in doubts
        ]
        return self._matrices(at.read()), doubts

    def _matrices(self, chunks: Array) -> BitArray:
        return from_chunks(self._op, self._name, "MN" if self._is_transposed else "K", chunks)

    def _is_only_shifted(self, descriptor: Descriptor) -> bool:
        """CUTLASS aligns its tiles to 128 bytes and no further, so an H100 must swizzle them by absolute address."""
        on_a_boundary = replace(descriptor, start=descriptor.start & ~0x380)
        return not reading(self._op, self._name, on_a_boundary, "MN" if self._is_transposed else "K").assumption

    def _plan(self, wave: CheckedWave, bits: int, threads: Threads) -> Reading:
        descriptor, shared, operand = _descriptor(bits), wave.spaces.shared, self._name.upper()
        plan = reading(self._op, self._name, descriptor, "MN" if self._is_transposed else "K")
        if descriptor.unassigned:
            wave.setup.remark(self._step, LintWarning, descriptor.stray_bits_complaint() or "")
        if plan.assumption and not (wave.setup.program.is_compiled and self._is_only_shifted(descriptor)):
            message = f"Reading {operand} through this descriptor assumes {plan.assumption}."
            wave.setup.remark(self._step, AssumedWarning, message)
        if plan.span[0] < shared.start or plan.span[1] > shared.end:
            raise Fault(
                f"reading through {descriptor}: {operand} spans {plan.span[0]:#x}..{plan.span[1]:#x}, outside the "
                f"kernel's shared memory at {shared.start:#x}..{shared.end:#x}. Check the start, LBO and SBO."
            )
        return plan


@decodes("wgmma.mma_async ...")
class _Multiply:
    def __init__(self, site: Site) -> None:
        op = self._op = bound(site, 128)
        a_is_shared = len(site.given) > 1 and len(site.elements(site.given[1])) == 1
        is_float, may_transpose = isinstance(op.format("a"), FloatFormat), op.format("a").bits == 16
        given = site.operands(
            "d a b sp_meta sp_sel scale_d scale_a scale_b trans_a trans_b",
            sp_meta=op.sparse,
            sp_sel=op.sparse,
            scale_a=is_float,
            scale_b=is_float,
            trans_a=may_transpose and a_is_shared,
            trans_b=may_transpose,
        )
        step = self._step = site.step
        self._accumulator = tuple(fragment_results(site, given.d, op.layout("d")))
        self._members, self._key = frozenset(self._accumulator), (self._accumulator, op.n)
        step.data = [Source(register) for register in self._accumulator]
        self._fragment = [] if a_is_shared else fragment_sources(site, given.a, op.layout("a"))
        self._a = _SharedOperand(site, op, "a", given.a, given.trans_a) if a_is_shared else None
        self._b, self._scale_d = _SharedOperand(site, op, "b", given.b, given.trans_b), site.control(given.scale_d, 1)
        self._metadata = site.control(site.unbraced(given.sp_meta)) if op.sparse else None
        self._selector = op.check_selector(site.literal(given.sp_sel, 0, 3)) if op.sparse else 0
        self._scales = [site.literal(scale, -1, 1) if is_float else 1 for scale in (given.scale_a, given.scale_b)]
        if 0 in self._scales:
            raise InvalidInput("imm-scale-a and imm-scale-b must be 1 or -1")
        self._held_a = tuple(source.register for source in self._fragment)
        step.held, step.spread = [*self._accumulator, *self._held_a], self._spread

    def __call__(self, wave: CheckedWave, threads: Threads) -> None:
        op, step = self._op, self._step
        wave.accumulators.settle(self._held_a, threads)
        if self._a:
            a, spoilt_rows = self._a.read(wave, threads)
        else:
            a, spoilt_rows = op.read_registers("a", wave.read_all(self._fragment, threads).reshape(-1, 128, 4)), []
        b, spoilt_columns = self._b.read(wave, threads)
        if wave.checks.are_on:
            holds, now = wave.checks.holds, wave.checks.attempt.history.now
            holds.hold(step, threads, self._accumulator, (op.m, op.n, op.k), now)
            if self._held_a:
                holds.hold(step, threads, self._held_a, None, now)

        c = self._read_accumulator(wave, threads)
        c.codes[~uniform(wave, step, self._scale_d, threads, 128)] = 0
        a, b = negated(op, "a", a, self._scales[0]), negated(op, "b", b, self._scales[1])
        d, write_back = self._product(wave, threads, a, b, c), partial(self._write_accumulator, wave, threads)
        wave.accumulators.keep(self._key, threads, Kept(d, self._members, write_back))
        for flags, origin in spoilt_rows:
            self._spoil(wave, threads, Doubt(flags[:, :, None], origin))
        for flags, origin in spoilt_columns:
            self._spoil(wave, threads, Doubt(flags[:, None, :], origin))

    def _product(self, wave: CheckedWave, threads: Threads, a: BitArray, b: BitArray, c: BitArray) -> Array:
        op, engine = self._op, wave.setup.engine
        if self._metadata is None:
            return op.execute(a, b, c, None, engine).codes
        by_warpgroup = wave.read(self._metadata, threads).reshape(-1, 128)
        return op.execute(a, b, c, op.read_metadata(by_warpgroup, self._selector), engine).codes

    def _read_accumulator(self, wave: CheckedWave, threads: Threads) -> BitArray:
        format, (to_matrix, _) = self._op.format("d"), _accumulator_maps(self._op.layout("d"))
        if (kept := wave.accumulators.take(self._key, threads)) is not None:
            return BitArray(kept, format)
        wave.accumulators.settle(self._accumulator, threads)
        words = np.empty((threads.count // 128, len(self._accumulator), 128), np.uint32)
        for index, register in enumerate(self._accumulator):
            words[:, index] = threads.read(wave.registers[register.slot]).reshape(-1, 128)
        return BitArray(words.reshape(len(words), -1).view(format.code_dtype).take(to_matrix, axis=1), format)

    def _write_accumulator(self, wave: CheckedWave, threads: Threads, d: Array) -> None:
        _, from_matrix = _accumulator_maps(self._op.layout("d"))
        words = d.reshape(len(d), -1).take(from_matrix, axis=1).view(np.uint32)
        for index, register in enumerate(self._accumulator):
            wave.write(register, threads, words[:, index].ravel())

    def _spoil(self, wave: CheckedWave, threads: Threads, doubt: Doubt) -> None:
        """Some rows or columns may be padding that is never stored. All of them cannot be."""
        is_spoilt = np.broadcast_to(doubt.bytes, (len(doubt.bytes), self._op.m, self._op.n))
        if ruined := threads.where(doubt.bytes.all(axis=(1, 2)).repeat(128)):
            wave.checks.undefined.report(
                doubt.origin, ruined, "" if doubt.origin.code else "it multiplies a value that is open."
            )
        else:
            masks = spoilt_registers(is_spoilt, self._op.layout("d")).T
            wave.checks.undefined.mark_all(self._accumulator, threads, masks, doubt.origin._replace(is_copy=False))

    def _spread(self, wave: CheckedWave, threads: Threads, masks: list[Array]) -> Array:
        count, op = len(self._accumulator), self._op
        from_c = np.where(wave.read(self._scale_d, threads), masks[:count], 0)
        if not self._fragment:
            return from_c
        rows = spoilt_elements(masks[count:], op.layout("a")).any(axis=2, keepdims=True)
        return from_c | spoilt_registers(rows.repeat(op.n, axis=2), op.layout("d"))


@lru_cache(maxsize=64)
def _accumulator_maps(layout: Layout) -> tuple[Array, Array]:
    """Indices from a warpgroup's elements in the order [register, thread, half] to the matrix; and back."""
    elements = (
        layout.flat_index.reshape(layout.threads, layout.registers, -1).swapaxes(0, 1).reshape(layout.registers, -1)
    )
    return np.argsort(elements, axis=None).reshape(layout.shape), elements
