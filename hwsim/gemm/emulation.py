"""An f32 GEMM made of several narrower ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from hwsim.errors import check_choice
from hwsim.gemm.problem import Options, Problem, pose
from hwsim.numerics import floats, ieee
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits_of
from hwsim.numerics.formats import F32
from hwsim.numerics.tricks import SPLITS


def emulate_f32(
    name: str, a: ArrayLike, b: ArrayLike, c: ArrayLike | None, options: Options, run: Callable[[Problem], BitArray]
) -> Array:
    """`a @ b + c` through the split of this name."""
    split = SPLITS[check_choice("emulate", name, tuple(SPLITS))]
    a_parts, b_parts = split(as_bits_of(a, "a", F32)), split(as_bits_of(b, "b", F32))
    problems = [
        pose(a_parts[i], b_parts[j], c if split.chained else None, split.format, options) for i, j in split.products
    ]
    check_choice("acc", problems[0].schedule.datapath.d.name, (F32.name,))
    if split.chained:
        return run(_interleaved(problems)).to_numpy().reshape(problems[0].result_shape)

    small = reduce(ieee.add, map(run, problems[:-1]))
    total = ieee.add(small.with_codes(np.where(floats.is_nan(small.codes, F32), 0, small.codes)), run(problems[-1]))
    whole = pose(a_parts[0], b_parts[0], c, split.format, options)
    return (total if c is None else ieee.add(total, whole.c)).to_numpy().reshape(whole.result_shape)


def _interleaved(problems: list[Problem]) -> Problem:
    """One problem whose instructions take turns among these."""
    first, step = problems[0], problems[0].schedule.datapath.k

    def along_last_axis(parts: list[Array]) -> BitArray:
        padded = [BitArray(part, first.a.format).padded(-1, step).codes for part in parts]
        *outer, k = padded[0].shape
        stacked = np.stack([part.reshape(*outer, k // step, step) for part in padded], axis=-2)
        return BitArray(stacked.reshape(*outer, len(parts) * k), first.a.format)

    a = along_last_axis([problem.a.codes for problem in problems])
    b = along_last_axis([problem.b.codes.swapaxes(-1, -2) for problem in problems])
    schedule = first.schedule.repeating(len(problems))
    return Problem(a, b.with_codes(b.codes.swapaxes(-1, -2)), first.c, schedule, first.result_shape)
