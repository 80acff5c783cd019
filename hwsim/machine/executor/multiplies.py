"""The tensor core's multiplies by warps and by warpgroups. All that stand at one are a single batched product."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from hwsim.errors import AssumedWarning, Fault, LintWarning, either
from hwsim.isa import Instruction
from hwsim.isa.sparsity import selected_nibbles
from hwsim.layout import Layout
from hwsim.layout.fragments import scale_threads
from hwsim.layout.registers import to_registers
from hwsim.machine.code import unit_operations as units
from hwsim.machine.code.operands import WARP, WARPGROUP
from hwsim.machine.executor.table import executes
from hwsim.machine.state.accumulators import Chain, Kept
from hwsim.machine.state.events import Accessed, Multiplied
from hwsim.machine.state.profile import SharedOperand
from hwsim.machine.state.threads import Threads
from hwsim.machine.state.wave import Wave
from hwsim.memory.order.stamps import CHUNK, Manner, Queue, View
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FloatFormat
from hwsim.numerics.grouping import distinct
from hwsim.numerics.scaled import SCALE_FORMATS
from hwsim.warp import movmatrix
from hwsim.warpgroup import Descriptor
from hwsim.warpgroup.descriptor import Major
from hwsim.warpgroup.wgmma import from_chunks, negated, reading, rows_and_k

_FETCHING = Manner(reads=True, queue=Queue.WGMMA, view=View.SHARED_FENCED, is_followed=True)
_descriptor = lru_cache(maxsize=1024)(Descriptor.from_bits)


@executes(units.Transpose)
def _transpose(wave: Wave, transpose: units.Transpose, threads: Threads) -> None:
    wave.write(transpose.results[0], threads, transposed(wave.read(transpose.values[0], threads)))


def transposed(words: Array) -> Array:
    return movmatrix(words.reshape(-1, WARP, 1)).ravel()


@executes(units.WarpMultiply)
def _multiply_in_warps(wave: Wave, multiply: units.WarpMultiply, threads: Threads) -> None:
    form, sources = multiply.form, multiply.split(multiply.values)
    words = {name: wave.read_all(each, threads).reshape(-1, WARP, len(each)) for name, each in sources.items()}
    tiles = {name: form.read_registers(name, words[name]) for name in "abc"}
    for name in "ab" if multiply.scale_ids else ():
        codes = chosen_scales(wave, multiply, threads, name, words[f"scale_{name}"].ravel())
        tiles[name] = form.scaled(name, tiles[name], BitArray(codes, SCALE_FORMATS[form.ptx_form.scale_type]))
    nibbles = chosen_nibbles(multiply, words["metadata"]) if form.sparse else None
    product = form.execute(tiles["a"], tiles["b"], tiles["c"], nibbles, wave.setup.engine)
    wave.write_all(multiply.results, threads, to_registers(product, form.layout("d")).reshape(threads.count, -1))


def chosen_nibbles(multiply: units.WarpMultiply, words: Array) -> Array:
    """As [warp, row, chunk]. The registers of the lanes that are not selected may hold anything."""
    return selected_nibbles(words.reshape(-1, WARP), multiply.form.layout("meta"), multiply.selector)


def chosen_scales(wave: Wave, multiply: units.WarpMultiply, threads: Threads, name: str, words: Array) -> Array:
    """The bytes of the threads' words that count: [warp, row, scale] for A, and [warp, scale, column] for B."""
    count, is_a = multiply.form.ptx_form.scales, name == "a"
    byte_ids, thread_ids = (wave.uniform(each, threads, WARP) for each in multiply.scale_ids[0 if is_a else 1])
    for what, ids, legal in (("byte", byte_ids, range(0, 4, count)), ("thread", thread_ids, range(2 if is_a else 4))):
        if np.count_nonzero(is_wrong := (ids >= legal.stop) | (ids % legal.step != 0)):
            message = f"{what}-id-{name} is {ids[is_wrong][0]}. With {count} scales a row, use {either(legal)}."
            raise threads.where(is_wrong.repeat(WARP)).fault("bad-operand", message)
    lanes = scale_threads(name, thread_ids[:, None]) + WARP * np.arange(thread_ids.size)[:, None]
    shifts = 8 * (byte_ids[:, None, None] + np.arange(count))
    scales: Array = (words[lanes][:, :, None] >> shifts).astype(np.uint8)
    return scales if is_a else scales.swapaxes(1, 2)


@executes(units.WarpgroupMultiply)
def _multiply_in_warpgroups(wave: Wave, multiply: units.WarpgroupMultiply, threads: Threads) -> None:
    form, operands, tiles = multiply.form, {}, {}
    for name, matrix in (("a", multiply.a), ("b", multiply.b)):
        if matrix:
            operands[name] = _fetch(wave, multiply, threads, name, matrix)
            tiles[name] = from_chunks(form, name, matrix.major, operands[name].at.read())
        else:
            wave.accumulators.settle(multiply.a_registers, threads)
            words = wave.read_all(multiply.values[len(multiply.results) :], threads)
            tiles[name] = form.read_registers(name, words.reshape(-1, WARPGROUP, words.shape[1]))
    wave.observers.called(Multiplied(threads, operands))
    a, b = (negated(form, name, tiles[name], sign) for name, sign in zip("ab", multiply.signs, strict=True))
    chain = _chain_for(wave, multiply, threads)
    chain.add(a, b)
    if multiply.metadata or not isinstance(form.format("d"), FloatFormat):  # each has its own metadata, or saturates
        chain.result()
    kept = Kept(chain, frozenset(multiply.results), partial(_write_accumulator, wave, multiply, threads))
    wave.accumulators.keep((multiply.results, form.n), threads, kept)


def _chain_for(wave: Wave, multiply: units.WarpgroupMultiply, threads: Threads) -> Chain:
    form, keeps_c, nibbles = multiply.form, wave.uniform(multiply.scale_d, threads, WARPGROUP), None
    earlier = wave.accumulators.take((multiply.results, form.n), threads)
    if multiply.metadata:
        nibbles = form.read_metadata(wave.read(multiply.metadata, threads).reshape(-1, WARPGROUP), multiply.selector)
    elif earlier and earlier.form == form.opcode and keeps_c.all():
        return earlier
    codes = earlier.result().codes if earlier else _read_accumulator(wave, multiply, threads)
    codes[~keeps_c] = 0
    execute = partial(form.execute, nibbles=nibbles, engine=wave.setup.engine)
    return Chain(form.opcode, execute, BitArray(codes, form.format("d")))


def _fetch(
    wave: Wave, multiply: units.WarpgroupMultiply, threads: Threads, name: str, matrix: units.SharedMatrix
) -> Accessed:
    descriptors = wave.uniform(matrix.descriptor, threads, WARPGROUP)
    samples, which = distinct(descriptors)
    chunks = np.stack([_chunks_of(wave, multiply, name, matrix, bits) for bits in descriptors[samples].tolist()])
    if len(chunks) > 1:
        chunks = chunks[which]
    at = wave.spaces.shared_at(threads.cta[::WARPGROUP], chunks, CHUNK, threads, threads.ids[::WARPGROUP])
    wave.observers.accessed(access := Accessed(at, _FETCHING, operand=name))
    return access


@lru_cache(maxsize=1024)
def _operand(form: Instruction, name: str, bits: int, major: Major) -> SharedOperand:
    (rows, k), format = rows_and_k(form, name), form.format(name)
    shape, type = ((rows, k), format.name) if format.bits >= 8 else ((rows, k // 8), "u8")
    return SharedOperand(name.upper(), _descriptor(bits), shape, type, major)


def _chunks_of(
    wave: Wave, multiply: units.WarpgroupMultiply, name: str, matrix: units.SharedMatrix, bits: int
) -> Array:
    descriptor, shared, setup = _descriptor(bits), wave.spaces.shared, wave.setup
    chunks, (low, high), assumption = reading(multiply.form, name, descriptor, matrix.major)
    setup.profile.add_operand(wave.step, _operand(multiply.form, name, bits, matrix.major))
    if descriptor.unassigned:
        setup.remark(wave.step, LintWarning, descriptor.stray_bits_complaint() or "")
    if assumption and setup.program.compiler:
        # CUTLASS aligns its tiles to 128 bytes and no further, so an H100 must swizzle them by absolute address.
        on_a_boundary = replace(descriptor, start=descriptor.start & ~0x380)
        assumption = reading(multiply.form, name, on_a_boundary, matrix.major).assumption and assumption
    if assumption:
        setup.remark(wave.step, AssumedWarning, f"Reading {name.upper()} through this descriptor assumes {assumption}.")
    if low < shared.start or high > shared.end:
        raise outside_shared_memory(wave, descriptor, name.upper(), low, high)
    return chunks


def outside_shared_memory(wave: Wave, descriptor: object, name: str, low: int, high: int) -> Fault:
    shared = wave.spaces.shared
    return Fault(
        "out-of-bounds",
        f"reading through {descriptor}: {name} spans {low:#x}..{high:#x}, outside the kernel's shared memory at "
        f"{shared.start:#x}..{shared.end:#x}. Check the start, LBO and SBO.",
    )


def _read_accumulator(wave: Wave, multiply: units.WarpgroupMultiply, threads: Threads) -> Array:
    format, registers = multiply.form.format("d"), multiply.results
    wave.accumulators.settle(registers, threads)
    words = np.empty((threads.count // WARPGROUP, len(registers), WARPGROUP), np.uint32)
    for index, register in enumerate(registers):
        words[:, index] = threads.read(wave.registers[register.slot]).reshape(-1, WARPGROUP)
    to_matrix, _ = _accumulator_maps(multiply.form.layout("d"))
    return np.asarray(words.reshape(len(words), -1).view(format.code_dtype).take(to_matrix, axis=1))


def _write_accumulator(wave: Wave, multiply: units.WarpgroupMultiply, threads: Threads, d: Array) -> None:
    _, from_matrix = _accumulator_maps(multiply.form.layout("d"))
    words = d.reshape(len(d), -1).take(from_matrix, axis=1).view(np.uint32)
    for index, register in enumerate(multiply.results):
        wave.write(register, threads, words[:, index].ravel())


@lru_cache(maxsize=64)
def _accumulator_maps(layout: Layout) -> tuple[Array, Array]:
    """Indices from a warpgroup's elements in the order [register, thread, half] to the matrix; and back."""
    by_thread = layout.flat_index.reshape(layout.threads, layout.registers, -1)
    elements = by_thread.swapaxes(0, 1).reshape(layout.registers, -1)
    return np.argsort(elements, axis=None).reshape(layout.shape), elements
