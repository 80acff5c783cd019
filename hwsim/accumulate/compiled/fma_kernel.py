"""`FmaRule` to nearest even, on the host's own fused multiply-add."""

from __future__ import annotations

import numpy as np
from numba import types
from numba.extending import intrinsic

from hwsim.accumulate.compiled.jit import kernel
from hwsim.numerics.arrays import Array

_fma = intrinsic(lambda typer, a, b, c: (a(a, b, c), lambda context, builder, _, x: builder.fma(*x)))


@kernel((types.float64[:, :, ::1],) * 3)
def _chain(a: Array, b: Array, d: Array) -> None:
    for item in range(d.shape[0]):
        for row in range(d.shape[1]):
            for k in range(a.shape[2]):
                factor = a[item, row, k]
                for column in range(d.shape[2]):
                    d[item, row, column] = _fma(factor, b[item, k, column], d[item, row, column])


def run_chain(a: Array, b: Array, c: Array) -> Array:
    """The chain on float64 values. NaNs come out with the host's payloads."""
    d = np.array(c, order="C")
    _chain(np.array(a, order="C"), np.array(b, order="C"), d)
    return d
