"""tcgen05. Each probe fills shared and tensor memory, runs one instruction, and dumps tensor memory.

The images are raw, so a probe tests its layouts and descriptors too. Those of what is still open name it among their
behaviours, so that a recording settles it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from hwsim.conform.job import Job
from hwsim.conform.probes.writing import Built, Probe, Writer, seed_of, vector
from hwsim.errors import AssumedWarning
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.tcgen05 import Address, InstructionDescriptor, SharedDescriptor, TensorCore, layouts
from hwsim.tcgen05.address import LANES
from hwsim.tcgen05.instruction_descriptor import KINDS
from hwsim.testing.staging import Staged, loaded_core, stage

_STEP = 32  # columns that one ld or st of the harness moves
_Fields = InstructionDescriptor


@dataclass
class _Kernel:
    """`shared` is uint8 [CTA, byte], and `cells` uint32 [CTA, lane, column]. `%tmem` is where the latter lie."""

    chip: Chip
    shared: Array
    cells: Array
    extra: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.group = f"cta_group::{len(self.cells)}"
        arrays = {"shared": self.shared.view(np.uint32).reshape(-1, 4), "cells": self.cells.reshape(-1, _STEP)}
        self.writer = writer = Writer(self.chip.target, {**arrays, "d": np.zeros_like(arrays["cells"]), **self.extra})
        self._columns = max(32, 1 << (self.cells.shape[2] - 1).bit_length())
        self._slot, self._barrier = (writer.compute("add.u32", "%smem", self.shared.shape[1] + x) for x in (0, 8))
        self._first_warp, self._first = (writer.compute("setp.lt.u32", "%thread", x, bits=1) for x in (32, 1))
        alloc = f"tcgen05.alloc.{self.group}.sync.aligned.shared::cta.b32"
        writer.add(
            f"@{self._first_warp} {alloc} [{self._slot}], {self._columns}",
            f"@{self._first} mbarrier.init.shared.b64 [{self._barrier}], 1",
        )
        chunks = self.shared.shape[1] // 16
        for first in range(0, chunks, LANES):
            chunk = writer.compute("add.u32", "%thread", first)
            words = writer.load("shared", writer.compute("mad.lo.u32", "%cta", chunks, chunk))
            writer.add(f"st.shared.v4.b32 [{writer.compute('mad.lo.u32', chunk, 16, '%smem')}], {vector(words)}")
        writer.add("fence.proxy.async")
        self.synchronise()
        writer.add(".reg .b32 %tmem", f"ld.shared.b32 %tmem, [{self._slot}]")
        self.own_lanes = writer.compute("mad.lo.u32", writer.compute("and.b32", "%thread", 96), 1 << 16, "%tmem")
        for address, row in self._steps():
            writer.add(f"tcgen05.st.sync.aligned.32x32b.x{_STEP}.b32 [{address}], {vector(writer.load('cells', row))}")
        writer.add("tcgen05.wait::st.sync.aligned")
        self.synchronise()

    def synchronise(self) -> None:
        barrier = ["barrier.cluster.arrive", "barrier.cluster.wait"] if len(self.cells) > 1 else ["bar.sync 0"]
        self.writer.add("tcgen05.fence::before_thread_sync", *barrier, "tcgen05.fence::after_thread_sync")

    def descriptor(self, bits: int) -> str:
        """A register with one whose addresses count from `%smem`."""
        start = self.writer.compute("bfe.u32", "%smem", 4, 14)
        return self.writer.compute("add.u64", self.writer.compute("cvt.u64.u32", start, bits=64), bits, bits=64)

    def address(self, offset: int) -> str:
        return f"[{self.writer.compute('add.u32', '%tmem', int(offset))}]"

    def issue(self, statement: str) -> None:
        """One thread of the even CTA issues it, and all wait for it."""
        writer = self.writer
        issuer, done, mask = (
            writer.compute("setp.eq.u32", "%id", 0, bits=1),
            writer.new(1),
            writer.compute("mov.b16", 3, bits=16),
        )
        commit = f"tcgen05.commit.{self.group}.mbarrier::arrive::one.shared::cluster"
        commit += (
            f".multicast::cluster.b64 [{self._barrier}], {mask}" if len(self.cells) > 1 else f".b64 [{self._barrier}]"
        )
        writer.add(f"@{issuer} {statement}", f"@{issuer} {commit}", "WAIT:")
        writer.add(f"mbarrier.try_wait.parity.shared.b64 {done}, [{self._barrier}], 0", f"@!{done} bra WAIT")

    def built(self, behaviours: list[str], on_core: Callable[[TensorCore], dict[str, Array] | None]) -> Built:
        """`on_core` does with the Python API what the kernel does in PTX, and gives any further outputs."""
        writer, ctas = self.writer, len(self.cells)
        self.synchronise()
        for address, row in self._steps():
            words = [writer.new() for _ in range(_STEP)]
            writer.add(f"tcgen05.ld.sync.aligned.32x32b.x{_STEP}.b32 {vector(words)}, [{address}]")
            writer.add("tcgen05.wait::ld.sync.aligned")
            writer.store("d", words, row)
        self.synchronise()
        writer.add(f"@{self._first_warp} tcgen05.dealloc.{self.group}.sync.aligned.b32 %tmem, {self._columns}")
        outputs = ["d", *(name for name in self.extra if name == "loaded")]
        core = loaded_core(self.chip.name, self.shared, self.cells)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AssumedWarning)  # the probe is there to settle it
            others = on_core(core) or {}
        expected = {"d": core.cells[:, :, : self.cells.shape[2]].reshape(-1, _STEP), **others}
        about = {"family": "tcgen05", "behaviours": sorted({*behaviours, *core.behaviours})}
        job = writer.job(outputs, ctas, LANES, self.shared.shape[1] + 16, **about)
        job = replace(job, source=job.source.replace(".version 8.7", ".version 8.8"))
        return Built(replace(job, cluster=[2, 1, 1]) if ctas > 1 else job, lambda: expected)

    def _steps(self) -> Iterator[tuple[str, str]]:
        """For each stretch of columns, the warp's address and the thread's row of the array."""
        steps = self.cells.shape[2] // _STEP
        for step in range(steps):
            address = self.writer.compute("add.u32", self.own_lanes, _STEP * step)
            yield address, self.writer.compute("mad.lo.u32", "%id", steps, step)


def probes(chip: Chip) -> Iterator[Probe]:
    return (probe._replace(is_open=any(word in probe.name for word in _GUESSED)) for probe in _probes(chip))


_GUESSED = ("sparse", "-ws", "shift", "fp4", "packed", "lanes-pair")
"""Words in the names of the probes whose results rest on a guess."""


def _probes(chip: Chip) -> Iterator[Probe]:
    for name, fields, options in _multiplies(chip):
        yield Probe(f"tcgen05-mma-{name}", partial(_multiply, chip, name, fields, options))
    for shape in layouts.COPY_SHAPES:
        yield Probe(f"tcgen05-cp-{shape.replace('::', '-')}", partial(_copy, chip, shape, None, 1))
    for name, compressed, ctas in (("pair", None, 2), ("fp6", "b6x16_p32", 1), ("fp4", "b4x16_p64", 1)):
        yield Probe(f"tcgen05-cp-{name}", partial(_copy, chip, "128x256b", compressed, ctas))
    for shape in layouts.TRANSFER_SHAPES:
        for packed in (False, True):
            yield Probe(f"tcgen05-ld-st-{shape}{'-packed' if packed else ''}", partial(_transfer, chip, shape, packed))
    yield Probe("tcgen05-shift", partial(_shift, chip))


def _multiplies(chip: Chip) -> Iterator[tuple[str, InstructionDescriptor, dict[str, Any]]]:
    """Every kind dense and sparse; and then each layout and qualifier, with some kind."""
    types = {"f16": "bf16", "f8f6f4": "e4m3", "mxf8f6f4": "e5m2", "i8": "s8"}
    for kind in (name for name in KINDS if name != "i8" or chip.number == 100):
        fields = _Fields(kind, 128, 32, types.get(kind, next(iter(KINDS[kind].inputs))))
        yield kind, fields, {}
        yield f"{kind}-sparse", replace(fields, sparse=True), {}
        yield f"{kind}-pair", replace(fields, m=256, n=64), {"cta_group": 2, "a_in_tensor_memory": True}
    half, narrow = _Fields("f16", 128, 64, "f16"), _Fields("mxf8f6f4", 128, 48, "e2m1", "e3m2")
    yield "f16-into-f16", replace(half, d="f16", negate_a=True), {}
    yield "transposed", replace(half, transpose_a=True, transpose_b=True, negate_b=True), {}
    yield "transposed-tf32", _Fields("tf32", 128, 64, "tf32", transpose_a=True, transpose_b=True), {}
    yield "transposed-fp8", _Fields("f8f6f4", 128, 128, "e5m2", "e4m3", "f16", transpose_b=True), {}
    yield "transposed-fp4", _Fields("f8f6f4", 128, 128, "e2m1", "e2m3", transpose_a=True, transpose_b=True), {}
    yield "fp4-by-fp6", replace(narrow, scale_a_id=1, scale_b_id=3), {}
    yield "fp4-in-tensor-memory", narrow, {"a_in_tensor_memory": True}
    yield "mxf4-block16", _Fields("mxf4nvf4", 128, 160, "e2m1", scale="ue8m0"), {"block": 16}
    yield "m64", replace(half, m=64), {"lane": 16, "a_in_tensor_memory": True}
    yield "m64-sparse", replace(half, m=64, sparse=True, sparse_selector=1), {}
    yield "pair-m128", half, {"cta_group": 2}
    yield "pair-m128-scaled", _Fields("mxf4", 128, 128, "e2m1", scale_a_id=2), {"cta_group": 2}
    yield "pair-m128-sparse", replace(half, sparse=True), {"cta_group": 2}
    yield "disabled-lanes", half, {"disabled_lanes": range(3, 128, 5), "scale_input_d": 3}
    yield "disabled-lanes-pair", replace(half, m=256), {"cta_group": 2, "disabled_lanes": range(3, 256, 5)}
    yield "no-input-d", half, {"enable_input_d": False}
    yield "ashift", half, {"a_in_tensor_memory": True, "ashift": True}
    for m in (32, 64, 128):
        yield f"ws-m{m}", replace(half, m=m), {"ws": True, "a_in_tensor_memory": m == 64}
    yield "ws-masked", replace(half, m=32), {"ws": True, "zero_column_mask": 0x0003_0283_0102_0100}
    if chip.number == 103:
        for block, scale in ((16, "ue4m3"), (32, "ue8m0")):
            fields = _Fields("mxf4nvf4", 256, 64, "e2m1", scale=scale, scale_a_id=2, k96=True)
            yield f"k96-block{block}", fields, {"cta_group": 2}


def _multiply(chip: Chip, name: str, fields: InstructionDescriptor, options: dict[str, Any]) -> Built:
    placing = {
        key: options[key] for key in ("cta_group", "ws", "block", "a_in_tensor_memory", "lane") if key in options
    }
    staged = stage(seed_of(name), fields, **placing)
    keywords = staged.keywords | {key: value for key, value in options.items() if key not in placing}
    kernel = _Kernel(chip, staged.shared, staged.cells)
    kernel.issue(_mma_statement(kernel, staged, keywords))
    return kernel.built([], lambda core: core.mma(**keywords))


def _mma_statement(kernel: _Kernel, staged: Staged, keywords: dict[str, Any]) -> str:
    fields, given, writer = staged.fields, keywords.get, kernel.writer
    words = [
        "tcgen05.mma",
        "ws" if given("ws") else "",
        "sp" if fields.sparse else "",
        kernel.group,
        f"kind::{fields.kind}",
    ]
    words += ["block_scale", f"block{given('block') or fields.default_block}"] if fields.scale else []
    words += ["ashift"] if given("ashift") else []
    a = (
        kernel.address(keywords["a"])
        if isinstance(keywords["a"], Address)
        else kernel.descriptor(keywords["a"].encode())
    )
    operands = [kernel.address(keywords["d"]), a, kernel.descriptor(keywords["b"].encode())]
    operands += [kernel.address(keywords["metadata"])] if fields.sparse else []
    operands.append(writer.compute("mov.b32", fields.encode()))
    if lanes := sum(1 << lane for lane in given("disabled_lanes", ())):
        shifts = range(0, LANES * len(staged.cells), 32)
        operands.append(vector([writer.compute("mov.b32", lanes >> shift & 0xFFFFFFFF) for shift in shifts]))
    operands += [kernel.address(keywords[name]) for name in ("scale_a", "scale_b") if fields.scale]
    operands.append(writer.compute("setp.eq.u32", 1, int(given("enable_input_d", True)), bits=1))
    operands += [str(given("scale_input_d"))] if given("scale_input_d") else []
    operands += [writer.compute("mov.b64", given("zero_column_mask"), bits=64)] if given("zero_column_mask") else []
    return f"{'.'.join(filter(None, words))} {', '.join(operands)}"


def _noise(name: str, ctas: int = 1) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed_of(name))
    return rng.integers(0, 256, (ctas, 4096), np.uint8), rng.integers(0, 2**32, (ctas, LANES, 2 * _STEP), np.uint32)


def _copy(chip: Chip, shape: str, compressed: str | None, ctas: int) -> Built:
    kernel, source = _Kernel(chip, *_noise(shape, ctas)), SharedDescriptor(0, lbo=128, sbo=256)
    formats = f".b8x16.{compressed}" if compressed else ""
    kernel.issue(
        f"tcgen05.cp.{kernel.group}.{shape}{formats} {kernel.address(8)}, {kernel.descriptor(source.encode())}"
    )
    return kernel.built(["layouts/tcgen05/cp"], lambda core: core.cp(8, source, shape, decompress=compressed))


def _shift(chip: Chip) -> Built:
    kernel = _Kernel(chip, *_noise("shift"))
    kernel.issue(f"tcgen05.shift.{kernel.group}.down {kernel.address(8)}")
    return kernel.built([], lambda core: core.shift(8))


def _transfer(chip: Chip, shape: str, packed: bool) -> Built:
    """It loads from the first stretch of columns, and unless they are packed, stores the registers to the second."""
    lane, split = (0 if shape == "32x32b" else 16), (8 if shape == "16x32bx2" else 0)
    count = 2 * layouts.TRANSFER_SHAPES[shape]
    kernel = _Kernel(chip, *_noise(shape), {"loaded": np.zeros((LANES, count), np.uint32)})
    writer, source, target = kernel.writer, Address.of(lane), Address.of(0, _STEP)
    registers, further = [writer.new() for _ in range(count)], f", {split}" if split else ""
    places = [f"[{writer.compute('add.u32', kernel.own_lanes, int(each))}]{further}" for each in (source, target)]
    writer.add(
        f"tcgen05.ld.sync.aligned.{shape}.x2{'.pack::16b' if packed else ''}.b32 {vector(registers)}, {places[0]}"
    )
    writer.add("tcgen05.wait::ld.sync.aligned")
    writer.store("loaded", registers)
    if not packed:
        writer.add(
            f"tcgen05.st.sync.aligned.{shape}.x2.b32 {places[1]}, {vector(registers)}", "tcgen05.wait::st.sync.aligned"
        )

    def on_core(core: TensorCore) -> dict[str, Array]:
        loaded = core.ld(source, shape, 2, packed=packed, split=split)
        if not packed:
            core.st(target, loaded, shape, split=split)
        return {"loaded": loaded}

    return kernel.built(["layouts/tcgen05/ld-and-st"], on_core)


def unpacking(chip: Chip) -> Job:
    """All of tensor memory is read back, and it started as noise."""
    kernel = _Kernel(chip, *_noise("unpack"), {})
    kernel.writer.add(
        f"tcgen05.st.sync.aligned.32x32b.x2.unpack::16b.b32 [{kernel.own_lanes}], {{%id, %thread}}",
        "tcgen05.wait::st.sync.aligned",
    )
    return kernel.built([], lambda core: None).job
