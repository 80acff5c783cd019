"""fp8 results of an RTX 4060 and of cuBLASLt on an H100, from the test data of mmaemu (Xun Ding and others)."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np

import hwsim
from conformance import vectors
from hwsim.evidence import Entry, Level
from hwsim.numerics.arrays import Array, codes_of

CUBLASLT_TILE = 128


def files() -> list[Path]:
    return sorted(vectors.ROOT.glob("fp8-gpu/*.npz"))


def mismatches(path: Path, engine: str, split_tile: int | None = CUBLASLT_TILE) -> Array:
    """For each output of a file, whether hwsim's bits differ."""
    arch, kind, a_type, b_type, _ = path.stem.split("-")
    with np.load(path) as file:
        a, b, types = file["a"], file["b"], (a_type, b_type)
        if kind == "mma":
            unit = f"mma.sync.aligned.m16n8k{min(32, a.shape[-1])}.row.col.f32.{a_type}.{b_type}.f32"
            d = hwsim.matmul(a, b, file["c"].view(np.float32), arch, unit, types, engine=engine)
        else:
            # The files give a slice's length. Any number of slices that yields it will do.
            slices, promote_every = -(-a.shape[-1] // int(file["slice_k"])), int(file["promote_every"]) or None
            total = hwsim.matmul(
                a,
                b,
                None,
                arch,
                "wgmma",
                types,
                engine=engine,
                promote_every=promote_every,
                split_k=slices,
                split_tile=split_tile,
            )
            d = hwsim.alu("fma.rn.f32", codes_of(total), codes_of(file["alpha"]), 0)
        return np.asarray(codes_of(d) != file["d"])


def added_to(table: dict[str, Entry]) -> dict[str, Entry]:
    """The rows that these results bear out, with their sources beside the table's. One differing bit stops this."""
    cases: Counter[tuple[str, str]] = Counter()
    for path in files():
        differ = mismatches(path, "numpy")
        if differ.any():
            raise AssertionError(f"{path}: {np.count_nonzero(differ)} results differ")
        if "-mma-" in path.name:
            cases["arithmetic/sm_89/mma/fp8/f32", "RTX 4060"] += differ.size
        else:
            cases["arithmetic/sm_90/wgmma/fp8/f32", "H100"] += differ.size
            cases["gemm/sm_90/cublaslt/fp8", "H100"] += differ.size
    rows = {}
    for (behaviour, card), count in cases.items():
        rows[behaviour] = Entry(Level.PUBLISHED, f"{card}, in mmaemu", count)
        if held := table.get(behaviour):
            rows[behaviour] = Entry(Level.PUBLISHED, f"{held.source}; {card}, in mmaemu", held.cases + count)
    return rows
