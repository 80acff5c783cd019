"""The kernels that real compilers made, from a folder of PTX files and their launches.json."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hwsim.conform.job import Job
from hwsim.conform.probes.launches import read_launches
from hwsim.conform.probes.writing import Built, Probe, seed_of
from hwsim.files import read_text
from hwsim.gemm import matmul
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import IntFormat, format_of

FOLDER = Path(__file__).parents[3] / "conformance" / "kernels"
"""Where they are in a checkout."""
_RESULTS = ("d", "roots", "histogram", "partials", "flags")
"""The arrays that start as zeros, and are read back."""


def probes(chip: Chip, folder: Path = FOLDER) -> Iterator[Probe]:
    index = folder / "launches.json"
    for name, launch in (read_launches(index) if index.exists() else {}).items():
        source = read_text(folder / f"{name}.ptx")
        if chip.number == 90 or (chip.number >= 80 and re.search(r"\.target sm_80\b", source)):
            yield Probe(f"kernel-{name}", partial(_kernel, chip, name, source, launch))


def _kernel(chip: Chip, name: str, source: str, launch: dict[str, Any]) -> Built:
    rng, arrays = np.random.default_rng(seed_of(name)), {}
    for key, (type, *shape) in launch["arrays"].items():
        format = format_of(type)
        low, high = (-128, 128) if format.bits == 8 else (1, 1000)
        values = rng.integers(low, high, shape) if isinstance(format, IntFormat) else rng.standard_normal(shape)
        arrays[key] = (np.zeros(shape) if key in _RESULTS else values).astype(format.dtype)
    outputs, about = [key for key in arrays if key in _RESULTS], {"behaviours": ["kernels/compiled"]}
    settings = {key: value for key, value in launch.items() if key != "arrays"}
    job = Job(source, arrays, outputs=outputs, about=about, **settings)

    def expected() -> dict[str, Array]:
        a, b = (arrays[x] if x in arrays else arrays[f"{x}.T"].T for x in "ab")
        unit = "wgmma" if "wgmma" in source else "wmma" if "wmma.mma" in source else "mma"
        return {"d": matmul(a, b, arch=chip.name, unit=unit, dtype="tf32" if a.dtype == np.float32 else None)}

    is_gemm, splits_k = "b" in arrays or "b.T" in arrays, "partials" in arrays
    return Built(job, expected if is_gemm and not splits_k else None)
