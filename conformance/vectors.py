"""Readers for the vector sets that are kept outside the repository, at $HWSIM_VECTORS."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import hwsim
from hwsim.conform.published import DotProducts
from hwsim.layout import Layout
from hwsim.numerics import format_of
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of, operation_of

ROOT = Path(os.environ.get("HWSIM_VECTORS") or Path(__file__).resolve().parents[2] / "shared" / "vectors")


def gpu_result_files() -> list[Path]:
    return sorted(ROOT.glob("gpu-dot-products/*/*/d_*.txt"))


def hard_files() -> list[Path]:
    return sorted(ROOT.glob("hard-dot-products/*.npz"))


def read_hard_results(path: Path) -> DotProducts:
    """One file of MMA-Sim's results."""
    arch, unit, a, b, acc = path.stem.split("-")
    with np.load(path) as file:
        arrays = (file[name].view(format_of(type).dtype) for name, type in zip("abcd", (a, b, acc, acc), strict=True))
        return DotProducts(arch, unit, (a, b, acc), *arrays)


def smem_cases() -> Iterator[tuple[dict[str, Any], Array]]:
    """CuTe's tiles, each with the address of every element."""
    with np.load(ROOT / "layouts/smem_addr.npz") as tables:
        for case in json.loads((ROOT / "layouts/smem_cases.json").read_text(encoding="utf-8")):
            yield case, tables[case["name"]]


def fragment_tables() -> Iterator[tuple[str, hwsim.Instruction, Array, Array]]:
    """CuTe's wgmma and mma tables: a name, an instruction, and hwsim's and CuTe's [thread, value, 2]."""
    with np.load(ROOT / "layouts/fragments.npz") as tables:
        for name, table in tables.items():
            if match := re.fullmatch(r"mma_(\w+)_([ABC])", name):
                op = hwsim.instruction(_mma_opcode(match[1]))
                layout = op.layout(match[2].lower())
                lanes = tables["mma_m8n8k4_f16_lanes"] if layout.products > 1 else np.arange(32)
                for product in range(layout.products):
                    ours = layout.coords[layout.product_of_thread == product]
                    right_lanes = (layout.product_of_thread[lanes + 4 * product] == product).all()
                    yield name, op, ours if right_lanes else ours[:0], table
            elif name.startswith("wgmma_"):
                yield name, *_wgmma_table(name, table)


def _mma_opcode(words: str) -> str:
    return f"mma.sync.aligned.{words.replace('_', '.')}{'.and.popc' * ('b1' in words)}"


def _wgmma_table(name: str, table: Array) -> tuple[hwsim.Instruction, Array, Array]:
    *_, operand, detail = name.split("_")
    if operand == "D":
        op = hwsim.instruction(f"wgmma.mma_async.sync.aligned.m64{detail}k16.f32.f16.f16")
        return op, op.layout("d").coords, table
    sparse, bits = "_sp_" in name, format_of(detail).bits
    k, d = (1 + sparse) * 256 // bits, "s32" if detail == "s8" else "f32"
    op = hwsim.instruction(f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.m64n8k{k}.{d}.{detail}.{detail}")
    if operand == "E":  # CuTe lists every logical element that a nibble covers
        return op, _widened(op.layout("meta"), 2 if detail == "tf32" else 4), table
    return op, op.layout("a").coords, table[:, ::2] // (1, 2) if sparse else table


def _widened(layout: Layout, chunk: int) -> Array:
    within = np.arange(chunk)[:, None] * (0, 1)
    return np.asarray(layout.coords[:, :, None] * (1, chunk) + within).reshape(layout.threads, -1, 2)


def gb300_conversions() -> Iterator[tuple[str, Array, Array]]:
    """Each `cvt` opcode that a GB300's digests attest, with hwsim's results and the card's."""
    with np.load(ROOT / "gb300-cvt/cvt.npz") as file:
        words = [file[name] for name in "xyzw"]
        for opcode in (name for name in file if name.startswith("cvt")):
            widths = operation_of(opcode).operands
            sources = [*words[: len(widths) - 1], file["r"]] if ".rs." in opcode else words
            operands = (source.astype(dtype_of(bits)) for source, bits in zip(sources, widths, strict=False))
            yield opcode, hwsim.alu(opcode, *operands), file[opcode]
