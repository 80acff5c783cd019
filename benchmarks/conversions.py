"""`hwsim.convert` and `hwsim.audit`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial

import numpy as np

import hwsim
from benchmarks.measure import Ratio, peak_bytes, time_ratio
from hwsim.numerics import format_of
from hwsim.numerics.arrays import Array


def against_ml_dtypes() -> Iterator[Ratio]:
    x = np.random.default_rng(0).standard_normal(1 << 24, np.float32)
    for type in ("bf16", "e4m3"):
        ours, theirs = partial(hwsim.convert, x, type), partial(x.astype, format_of(type).dtype)
        yield time_ratio(f"16M f32 to {type} / ml_dtypes", ours, theirs, 3)


def rounding_trick(u: Array) -> Array:
    rounded: Array = (u + 0x7FFF + (u >> 16 & 1)) >> 16
    return rounded.astype("uint16")


def full_audit() -> Iterator[Ratio]:
    def only_compute() -> None:
        offsets = np.arange(1 << 16, dtype=np.uint32)
        for start in range(0, 1 << 32, len(offsets)):
            codes = offsets + start
            rounding_trick(codes)
            hwsim.convert(codes.view(np.float32), "bf16")

    audit = partial(hwsim.audit, rounding_trick, "f32", "bf16", bits=True)
    yield time_ratio("an audit of 2^32 inputs / the function and `convert` on them", audit, only_compute, 2, rounds=2)
    peak = peak_bytes(f"""import hwsim
Array = None
{inspect.getsource(rounding_trick)}
hwsim.audit(rounding_trick, "f32", "bf16", bits=True)""")
    yield Ratio("whole process of that audit / 1 GB", peak / 1e9, 1, detail=f"{peak >> 20} MiB")
