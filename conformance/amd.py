"""What AMD's arithmetic and layouts are compared with, and the evidence that follows."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hwsim
from conformance import mmasim_peer, vectors
from hwsim.evidence import Entry, Level
from hwsim.isa.chips import AMD_CHIPS
from hwsim.numerics.arrays import Array, codes_of
from hwsim.testing.operands import hard_problem

_CARDS = {"gfx942": "MI300X", "gfx1100": "Radeon Pro W7900", "gfx1201": "Radeon AI Pro R9700"}
_PEER = "MMA-Sim 2.1.1"


class KnownAnswer(NamedTuple):
    """One word that a card returned, as AMD publishes it with rocjitsu. Every lane held the same registers."""

    arch: str
    opcode: str
    a: tuple[int, ...]
    b: tuple[int, ...]
    c: int
    d: int

    def model(self, engine: str) -> Array:
        op = hwsim.instruction(self.opcode, self.arch)
        a, b, c, before = (
            np.resize(np.array(words, np.uint32), (op.layout("d").threads, op.layout(name).registers))
            for name, words in zip("abcd", (self.a, self.b, self.c, 0x13579BDF), strict=True)
        )
        return hwsim.mfma.mma(op, a, b, c, d=before, engine=engine)


# fmt: off
KNOWN_ANSWERS = [KnownAnswer(*row) for row in (
    ("gfx1201", "v_wmma_f32_16x16x16_fp8_bf8", (0x013840B8,), (0x407B3C01,), 0xBF000000, 0x486001E0),
    ("gfx1201", "v_wmma_f32_16x16x16_bf8_fp8_w64", (0x013C40BC,), (0x407E3801,), 0xBF000000, 0x44E0EFC1),
    ("gfx1201", "v_wmma_f32_16x16x16_bf8_bf8", (0x7C7C7C7C,), (0,), 0xFFC54321, 0xFFC00A3D),
    ("gfx1201", "v_wmma_bf16_16x16x16_bf16_w64", (0,), (0,), 0x00010001, 0x00010001),
    ("gfx1100", "v_wmma_f16_16x16x16_f16", (0xBC003C00,), (0x42004000,), 0xC0003C00, 0x1357C700),
    ("gfx1100", "v_wmma_f16_16x16x16_f16 op_sel:[0,0,1]", (0xBC003C00,), (0x42004000,), 0xC0003C00, 0xC9009BDF),
    ("gfx1100", "v_wmma_bf16_16x16x16_bf16", (0x80, *[0] * 7), (0x3F80, *[0] * 7), 0x007F007F, 0x13570080),
    ("gfx1100", "v_wmma_i32_16x16x16_iu4 neg_lo:[1,1,0] clamp", (0x88887777, 0), (0x77777777,), 0x7FFFFFF5, 0x7FFFFF1F),
)]
# fmt: on


def vector_files(kind: str) -> list[Path]:
    """`kind` is "recorded", from cards, or "hard", from MMA-Sim."""
    return sorted(vectors.ROOT.glob(f"amd/{kind}/*.npz"))


def instruction_of(path: Path) -> hwsim.Instruction:
    """The one-block 16 x 16 instruction of a file. A shorter K, or one `v_dot2`, is that padded with zeros."""
    arch, unit, a, b, acc, *_ = path.stem.replace("xf32", "tf32").split("-")
    return next(
        op
        for op in (hwsim.instruction(opcode, arch) for opcode in hwsim.isa.opcodes(arch))
        if op.form.operand_types == (a, b, acc, acc)
        and op.opcode.endswith("_1k") == unit.endswith("_1k")
        and op.opcode.endswith("_w64") == unit.endswith("64")
    )


def mismatches(path: Path, engine: str) -> Array:
    """For each case of a file, whether hwsim's bits differ."""
    op = instruction_of(path)
    with np.load(path) as file:
        a, b, c = file["a"][:, None], file["b"][:, :, None], file["c"].view(np.float32)[:, None, None]
        d = hwsim.matmul(a, b, c, unit=op, dtype=(op.format("a"), op.format("b")), engine=engine)
        return np.asarray(codes_of(d).ravel() != file["d"])


def _every_instruction() -> Iterator[hwsim.Instruction]:
    return (hwsim.instruction(opcode, arch) for arch in AMD_CHIPS for opcode in hwsim.isa.opcodes(arch))


def _against_mmasim(op: hwsim.Instruction, seed: int) -> Array:
    """Where the results differ, among those with no infinity or NaN, of which the two models know different things."""
    mmasim_peer.simulators()
    from mmasim.amd import sim

    peer = sim.MFMA(AMD_CHIPS[op.arch].generation, op.opcode.removeprefix("v_mfma_"))
    a, b, c = hard_problem(seed, (op.format("a"), op.format("b"), op.format("c")), op.m, op.n, op.k)
    ours, theirs = op(a, b, c, engine="numpy"), peer(*map(mmasim_peer.to_torch, (a, b, c))).numpy()
    return np.asarray(codes_of(ours) != codes_of(theirs))[np.isfinite(ours) & np.isfinite(c)]


def triton_positions(op: hwsim.Instruction, operand: str) -> Array | None:
    """The [lane, value, 2] that Triton's AMD back end gives an operand, if it has a layout for this instruction."""
    from triton.experimental.gluon import language as gl

    layout, generation = op.layout(operand), AMD_CHIPS[op.arch].generation
    if layout.products > 1 or (op.unit == "wmma" and layout.warp_threads == 64):
        return None
    theirs: Any
    if op.unit == "mfma":
        bits = op.format("d").bits
        theirs = gl.amd.AMDMFMALayout(int(generation[-1]), [op.m, op.n, op.k], False, [1, 1], element_bitwidth=bits)
    else:
        theirs = gl.amd.AMDWMMALayout(int(generation[-1]) - 2, False, [], instr_shape=[op.m, op.n, op.k])
    if operand in "ab":
        theirs = gl.DotOperandLayout(
            "ab".index(operand), theirs, layout.value_modes[0].size if layout.values > 1 else 1
        )
    view = theirs.format_hardware_view(list(layout.shape)).splitlines()[1:]
    return np.array([ast.literal_eval(f"[{line}]") for line in view if line.strip()]).transpose(1, 0, 2)


def claims() -> Iterator[tuple[str | None, Entry]]:
    """One differing bit stops this."""

    def claim(op: hwsim.Instruction, differ: Array, level: Level, source: str, cases: int) -> tuple[str | None, Entry]:
        if differ.any() or not differ.size:
            raise AssertionError(f"{op!r}: {np.count_nonzero(differ)} of {differ.size} results differ from {source}")
        return op.datapath.behaviour, Entry(level, source, cases)

    for path in vector_files("recorded"):
        op, differ = instruction_of(path), mismatches(path, "numpy")
        one_step = ", one step through v_dot2" if op.arch == "gfx1100" else ""
        yield claim(op, differ, Level.PUBLISHED, f"{_CARDS[op.arch]}, in AMD's rocjitsu{one_step}", differ.size)
    for known in KNOWN_ANSWERS:
        op = hwsim.instruction(known.opcode, known.arch)
        yield claim(op, known.model("numpy") != known.d, Level.PUBLISHED, f"{_CARDS[op.arch]}, in AMD's rocjitsu", 1)
    for path in vector_files("hard"):
        differ = mismatches(path, "numpy")
        yield claim(instruction_of(path), differ, Level.PEER, _PEER, differ.size)

    for seed, op in enumerate(_every_instruction()):
        if op.unit == "mfma" and op.format("d").name != "s32":
            differ = _against_mmasim(op, seed)
            yield claim(op, differ, Level.PEER, _PEER, differ.size)
        source = "AMD's ISA manuals" if op.unit == "mfma" else "the models in AMD's rocjitsu"
        yield op.datapath.behaviour, Entry(Level.DOCUMENTED, source)
        # The calculator is no package, so the tests compare with its formulas, and with Triton's layouts.
        yield op.behaviours.layouts, Entry(Level.PEER, "AMD's matrix instruction calculator")
        yield op.behaviours.addressing, Entry(Level.DOCUMENTED, "AMD's ISA manuals")
