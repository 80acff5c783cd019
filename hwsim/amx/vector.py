"""AVX512-BF16's dot product. Its conversion is `hwsim.convert(x, "bf16", variant="vcvtneps2bf16")`."""

from __future__ import annotations

import numpy as np

from hwsim.accumulate.two_chains import fused_step, widen
from hwsim.errors import InvalidInput
from hwsim.numerics.arrays import Array, ArrayLike, as_bits_of
from hwsim.numerics.floats import flush
from hwsim.numerics.formats import BF16, F32


def vdpbf16ps(c: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    """For each f32 lane i of `c`: fma(a[2i], b[2i], fma(a[2i + 1], b[2i + 1], c[i])), so the odd pair comes first.

    Subnormals count as zero and are flushed. Chaining this does not give TDPBF16PS's bits.
    """
    total, left, right = as_bits_of(c, "c", F32), as_bits_of(a, "a", BF16), as_bits_of(b, "b", BF16)
    if not total.shape or not left.shape == right.shape == (*total.shape[:-1], 2 * total.shape[-1]):
        raise InvalidInput(
            f"c, a and b have shapes {total.shape}, {left.shape} and {right.shape}. Pass two bf16 per f32."
        )
    x, y, result = widen(left), widen(right), flush(total.codes, F32)
    for first in (1, 0):
        result = fused_step(x[..., first::2], y[..., first::2], result)
    return result.view(np.float32)
