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
from hwsim.numerics.formats import UE8M0, IntFormat, format_of
from hwsim.numerics.packing import unpack

FOLDER = Path(__file__).parents[3] / "conformance" / "kernels"
"""Where they are in a checkout."""
_RESULTS = ("d", "roots", "histogram", "partials", "flags")
"""The arrays that start as zeros, and are read back."""


def probes(chip: Chip, folder: Path = FOLDER) -> Iterator[Probe]:
    index = folder / "launches.json"
    for name, launch in (read_launches(index) if index.exists() else {}).items():
        source = read_text(folder / f"{name}.ptx")
        if _runs_on(chip, source):
            yield Probe(f"kernel-{name}", partial(_kernel, chip, name, source, launch))


def _runs_on(chip: Chip, source: str) -> bool:
    """A target with a suffix is for one chip alone."""
    target = re.search(r"\.target sm_(\d+)([af]?)", source)
    if target is None:
        return True  # loading it will say what is wrong
    return chip.number == int(target[1]) or (chip.number > int(target[1]) and not target[2])


def _kernel(chip: Chip, name: str, source: str, launch: dict[str, Any]) -> Built:
    rng, arrays = np.random.default_rng(seed_of(name)), {}
    for key, (type, *shape) in launch["arrays"].items():
        format = format_of(type)
        low, high = (-128, 128) if format.bits == 8 else (1, 1000)
        values = rng.integers(low, high, shape) if isinstance(format, IntFormat) else rng.standard_normal(shape)
        if key.startswith("scale_"):
            values = 2.0 ** (3 * values) if format is UE8M0 else np.abs(values) + 2**-9
        arrays[key] = (np.zeros(shape) if key in _RESULTS else values).astype(format.dtype)
    outputs, about = [key for key in arrays if key in _RESULTS], {"behaviours": ["kernels/compiled"]}
    settings = {key: value for key, value in launch.items() if key != "arrays"}
    job = Job(source, arrays, outputs=outputs, about=about, **settings)

    def expected() -> dict[str, Array]:
        a, b = (arrays[x] if x in arrays else arrays[f"{x}.T"].T for x in "ab")
        unit = next((name for name in ("tcgen05", "wgmma", "wmma") if f"{name}.mma" in source), "mma")
        if "scale_a" in arrays:
            a, b = (unpack(a, "e2m1"), unpack(b.T, "e2m1").T) if a.dtype == np.uint8 else (a, b)
            return {"d": matmul(a, b, arch=chip.name, scale_a=arrays["scale_a"], scale_b=arrays["scale_b.T"].T)}
        return {"d": matmul(a, b, arch=chip.name, unit=unit, dtype="tf32" if a.dtype == np.float32 else None)}

    is_gemm, splits_k = "b" in arrays or "b.T" in arrays, "partials" in arrays
    return Built(job, expected if is_gemm and not splits_k else None)
