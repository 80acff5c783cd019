"""Running hwsim's instructions on MMA-Sim (Xie, Wang, Yang and Yang), an independent model."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hwsim.isa import CHIPS
from hwsim.isa.arithmetic import Datapath, datapath_of
from hwsim.isa.chips import Chip
from hwsim.isa.nvidia import dense_forms
from hwsim.isa.opcode import Opcode
from hwsim.numerics.arrays import Array, as_bits
from hwsim.testing.operands import hard_problem

SIDE = 40
"""Each comparison is a SIDE x SIDE product."""

_ARCHES = {70: "Volta", 75: "Turing", 80: "Ampere", 86: "Ampere", 89: "Ada Lovelace", 90: "Hopper"}
_ARCHES |= {100: "Blackwell", 120: "RTX Blackwell"}


@cache
def simulators() -> Any:
    # MMA-Sim builds a C++ file on import, with the ninja that pip put beside this interpreter.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    from mmasim.nv_ptx import sim

    return sim


def to_torch(values: Array) -> Any:
    """A tensor as MMA-Sim takes it: fp6 and fp4 as the bytes of their containers."""
    import torch

    codes = np.array(values.view(f"u{values.itemsize}"), order="C")
    if not hasattr(torch, values.dtype.name):
        return torch.from_numpy(codes << 2 if "float4" in values.dtype.name else codes)
    return torch.from_numpy(codes.view(f"i{values.itemsize}")).view(getattr(torch, values.dtype.name))


def comparisons() -> Iterator[tuple[Datapath, int]]:
    """Each arithmetic that both models have, and how many of its hard results differ."""
    seen = set()
    for chip in CHIPS.values():
        for form in (form for unit in ("tcgen05", "wgmma", "mma") for form in dense_forms(chip, unit)):
            path = datapath_of(form, chip)
            if path not in seen and (peer := _peer(form, chip)):
                seen.add(path)
                yield path, _count_mismatches(path, peer, seed=len(seen))


def _peer(form: Opcode, chip: Chip) -> Any:
    sim, types = simulators(), ".".join(form.types)
    if chip.number not in _ARCHES or form.rounding or form.types[0] == "s32":
        return None
    if form.unit == "tcgen05":
        kind = {"f16": "f16", "bf16": "f16", "tf32": "tf32"}.get(form.types[1], "f8f6f4")
        return sim.TCGen05MMA(_ARCHES[chip.number], f"m64n8k{form.k}.kind::{kind}.{types}")
    try:
        name = ".".join(filter(None, (form.shape, form.kind, types)))
        return (sim.WGMMA if form.unit == "wgmma" else sim.MMA)(_ARCHES[chip.number], name)
    except AssertionError:  # how it says that it lacks a form
        return None


def _count_mismatches(path: Datapath, peer: Any, seed: int) -> int:
    import torch

    a, b, c = hard_problem(seed, (path.a, path.b, path.c), SIDE, SIDE, path.k)
    theirs = peer(to_torch(a), to_torch(b), to_torch(c)).contiguous().view(torch.uint8).numpy().view(path.d.dtype)
    ours = path.rule.apply(
        as_bits(a[None], "a", path.a), as_bits(b[None], "b", path.b), as_bits(c[None], "c"), "numpy"
    )[0]
    differ = ours.codes != theirs.view(path.d.code_dtype)
    if path.d.name == "f64":  # its NaNs are the host's
        differ &= ~(np.isnan(theirs) & np.isnan(ours.to_numpy()))
    return int(np.count_nonzero(differ))
