"""`FragmentedArray` and layout tables."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from tensor_layouts.atoms_nv import gmma_c_layout

import hwsim
from benchmarks.measure import Ratio, time_ratio
from hwsim.warpgroup import FragmentedArray


def hundred_times(job: Callable[..., object], *arguments: object) -> None:
    for _ in range(100):
        job(*arguments)


def fragment_arithmetic() -> Iterator[Ratio]:
    arrays = list(np.random.default_rng(0).standard_normal((2, 64, 256), np.float32))
    fragments = [FragmentedArray.from_numpy(array) for array in arrays]
    for operation in (operator.add, operator.mul):
        ours, theirs = (partial(hundred_times, operation, *operands) for operands in (fragments, arrays))
        yield time_ratio(f"100 x {operation.__name__} of 64 x 256 f32 fragments / NumPy", ours, theirs, 20, rounds=20)


def layout_table() -> Iterator[Ratio]:
    ours = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16").layout("d")

    def theirs() -> object:
        layout = gmma_c_layout(256)
        return [[layout(thread, value) for value in range(128)] for thread in range(128)]

    # `replace` makes a new layout, which has no table cached.
    yield time_ratio(
        "tensor-layouts / hwsim, for the table of a 64 x 256 accumulator",
        theirs,
        lambda: replace(ours).coords,
        100,
        at_least=True,
    )
