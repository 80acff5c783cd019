"""Running the AMX vector sets: a published Granite Rapids run, and Bochs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import hwsim
from conformance.vectors import ROOT
from hwsim.amx import TileConfig, TileUnit
from hwsim.numerics.arrays import Array


def load(name: str) -> dict[str, Array]:
    with np.load(ROOT / "amx" / f"{name}.npz") as file:
        return dict(file)


def recorded_words(engine: str = "numpy") -> tuple[Array, Array]:
    """hwsim's results, and the words that the CPU printed."""
    data = load("hw_recorded")
    ours = hwsim.matmul(data["a"][:, None], data["b"][:, :, None], arch="amx", dtype="bf16", engine=engine)
    return ours.view(np.uint32).ravel(), data["d"]


def emulated_multiplies(engine: str) -> Iterator[tuple[str, int, int]]:
    """For each of Bochs's multiplies: its mnemonic, its outputs, and how many differ. Any NaN will do for a NaN."""
    data = load("emu_tdp")
    for name, (m, k, n), a, b, c, d in zip(*(data[key] for key in ("op", "mkn", "a", "b", "c", "d")), strict=True):
        unit = TileUnit(engine=engine)
        unit.ldtilecfg(TileConfig(rows=(m, m, k), colsb=(4 * n, 4 * k, 4 * n)))
        for tile, contents in enumerate((c, a, b)):
            unit.tileloadd(tile, contents)
        getattr(unit, name.lower())(0, 1, 2)
        ours = unit.data[0].view(np.uint32)
        both_nan = np.isnan(ours.view(np.float32)) & np.isnan(d.view(np.float32)) & name.endswith("PS")
        yield str(name), int(m) * int(n), int(np.count_nonzero((ours != d) & ~both_nan))
