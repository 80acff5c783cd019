"""A chain of fused multiply-adds to nearest even, on the host's own fused multiply-add."""

from __future__ import annotations

import numpy as np
from numba import types
from numba.extending import intrinsic

from hwsim.accumulate.compiled.jit import helper, kernel
from hwsim.numerics.arrays import Array

_fma = intrinsic(lambda typer, a, b, c: (a(a, b, c), lambda context, builder, _, x: builder.fma(*x)))


@helper
def _chain(a: Array, b: Array, d: Array) -> None:
    for item in range(d.shape[0]):
        for row in range(d.shape[1]):
            for k in range(a.shape[2]):
                factor = a[item, row, k]
                for column in range(d.shape[2]):
                    d[item, row, column] = _fma(factor, b[item, k, column], d[item, row, column])


@kernel((types.float64[:, :, ::1],) * 3)
def _double_chain(a: Array, b: Array, d: Array) -> None:
    _chain(a, b, d)


@kernel((types.float32[:, :, ::1],) * 3)
def _single_chain(a: Array, b: Array, d: Array) -> None:
    _chain(a, b, d)


def run_chain(a: Array, b: Array, c: Array) -> Array:
    """The chain on float64 or float32 values. NaNs come out with the host's payloads."""
    d = np.array(c, order="C")
    chain = _double_chain if d.dtype == np.float64 else _single_chain
    chain(np.array(a, order="C"), np.array(b, order="C"), d)
    return d
