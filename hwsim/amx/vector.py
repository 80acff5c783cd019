"""AVX-512's dot products. Its conversions are `hwsim.convert(x, type, variant="x86")`."""

from __future__ import annotations

import numpy as np

from hwsim.accumulate.two_chains import fused_step, widen
from hwsim.errors import InvalidInput
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits_of
from hwsim.numerics.floats import flush, to_integers
from hwsim.numerics.formats import F32, FORMATS, S32


def vdpbf16ps(c: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    """For each f32 lane i of `c`: fma(a[2i], b[2i], fma(a[2i + 1], b[2i + 1], c[i])), so the odd pair comes first.

    Subnormals count as zero and are flushed. Chaining this does not give TDPBF16PS's bits.
    """
    total, left, right = _operands(c, a, b, "f32", "bf16", "bf16")
    x, y, result = widen(left), widen(right), flush(total.codes, F32)
    for first in (1, 0):
        result = fused_step(x[..., first::2], y[..., first::2], result)
    return result.view(np.float32)


def vpdpbusd(c: ArrayLike, a: ArrayLike, b: ArrayLike, *, saturate: bool = False) -> Array:
    """Each s32 lane of `c`, plus four u8 of `a` times four s8 of `b`. It wraps; `saturate` makes it VPDPBUSDS."""
    return _integer_dot(*_operands(c, a, b, "s32", "u8", "s8"), saturate)


def vpdpwssd(c: ArrayLike, a: ArrayLike, b: ArrayLike, *, saturate: bool = False) -> Array:
    """Each s32 lane of `c`, plus two s16 of `a` times two of `b`. It wraps; `saturate` makes it VPDPWSSDS."""
    return _integer_dot(*_operands(c, a, b, "s32", "s16", "s16"), saturate)


def _integer_dot(c: BitArray, a: BitArray, b: BitArray, saturate: bool) -> Array:
    products = (to_integers(a) * to_integers(b)).reshape(*c.shape, 32 // a.format.bits)
    total = to_integers(c) + products.sum(axis=-1)
    return np.asarray(np.clip(total, S32.min, S32.max) if saturate else total).astype(np.int32)


def _operands(c: ArrayLike, a: ArrayLike, b: ArrayLike, *types: str) -> tuple[BitArray, BitArray, BitArray]:
    total, left, right = (
        as_bits_of(x, name, FORMATS[type]) for x, name, type in zip((c, a, b), "cab", types, strict=True)
    )
    per_lane = 32 // left.format.bits
    if not total.shape or not left.shape == right.shape == (*total.shape[:-1], per_lane * total.shape[-1]):
        raise InvalidInput(
            f"c, a and b have shapes {total.shape}, {left.shape} and {right.shape}. "
            f"Pass {'two' if per_lane == 2 else 'four'} {left.format} per {total.format}."
        )
    return total, left, right
