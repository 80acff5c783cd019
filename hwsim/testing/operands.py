"""Seeded operands that reach the corners of a dot product, built field by field."""

from __future__ import annotations

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import E4M3, UE8M0, FloatFormat, Format
from hwsim.numerics.scaled import UE8M0_BIAS


def hard_codes(rng: np.random.Generator, format: Format, rows: int, length: int, *, centre: int | None = None) -> Array:
    """Codes in which each row has a character of its own.

    A row's exponents cluster, tightly or loosely, around the middle or an end of the range. Some rows
    are mostly zero, some have the largest significands and one sign, and a few have infinities and NaNs.
    """
    shape = (rows, length)
    if not isinstance(format, FloatFormat):
        codes = rng.integers(0, 1 << format.bits, shape, np.uint64)
        extreme = rng.choice(np.array([(1 << format.bits) - 1, 1 << format.bits >> 1], np.uint64), (rows, 1))
        nudged = (extreme - rng.integers(0, 1 + (1 << format.bits >> 18), shape, np.uint64)) & ((1 << format.bits) - 1)
        return np.where(rng.random((rows, 1)) < 0.3, nudged, codes).astype(format.code_dtype)

    def per_row(*options: float) -> Array:
        return np.asarray(rng.choice(options, (rows, 1)))

    def chance(*odds: float) -> Array:
        return np.asarray(rng.random(shape) < per_row(*odds))

    top, bias = (1 << format.exponent_bits) - 1, 1 - format.emin
    middle = per_row(bias, bias, bias, bias, bias // 2, 3 * bias // 2, 0, top - 1) if centre is None else bias + centre
    exponent = np.clip(np.rint(middle + per_row(0, 1, 2, 6, top / 3) * rng.standard_normal(shape)), 0, top)
    ones = (1 << format.fraction_bits) - 1
    fraction = rng.integers(0, ones + 1, shape)
    fraction = np.where(chance(0, 0, 0.3, 1), rng.choice([0, 1, ones], shape), fraction)
    fraction = np.where(chance(0, 0, 0, 0, 1), ones, fraction)

    size = (exponent.astype(np.uint64) << format.fraction_bits | fraction.astype(np.uint64)) << format.padding_bits
    size = np.where(chance(0, 0, 0, 0.2, 0.9), 0, np.minimum(size, format.max_code))
    specials = np.array([format.overflow_code] * 3 + [format.sign_bit - 1, format.overflow_code | 1], np.uint64)
    size = np.where(chance(*[0] * 9, min(0.3, 1.5 / max(1, length))), rng.choice(specials, shape), size)
    padding = rng.integers(0, 1 << format.padding_bits, shape, np.uint64)
    sign = chance(0.5, 0.5, 0.5, 0, 1).astype(np.uint64) << (format.bits - 1)
    if format.specials == "fnuz":  # where -0 would be one more NaN
        sign *= size != 0
    return np.asarray(sign | size | padding).astype(format.code_dtype)


def hard_scales(rng: np.random.Generator, format: Format, rows: int, blocks: int) -> Array:
    """Block scales, as values. Each row's lie close together or far apart, and a few are NaN. None is zero."""
    middle, nan = (UE8M0_BIAS, 0xFF) if format is UE8M0 else (E4M3.one_code, 0x7F)
    centres = rng.choice([middle] * 5 + [middle // 2, 3 * middle // 2], (rows, 1))
    codes = np.rint(centres + rng.choice([0, 1, 4, 16, 40], (rows, 1)) * rng.standard_normal((rows, blocks)))
    codes = np.where(rng.random(codes.shape) < 0.02 / blocks, nan, np.clip(codes, 0 if format is UE8M0 else 1, nan - 1))
    return codes.astype(np.uint8).view(format.dtype)


def hard_problem(
    seed: int, formats: tuple[Format, Format, Format], m: int, n: int, k: int
) -> tuple[Array, Array, Array]:
    """A (m, k), B (k, n) and C (m, n), as values. In some outputs, pairs of products cancel exactly."""
    rng = np.random.default_rng(seed)
    a_format, b_format, c_format = formats
    a, b = hard_codes(rng, a_format, m, k), hard_codes(rng, b_format, n, k)
    if isinstance(a_format, FloatFormat) and k > 1:
        pairs = rng.integers(1, k // 2 + 1)
        first = a[::3, : 2 * pairs : 2]
        has_opposite = (first != 0) | (a_format.specials != "fnuz")
        a[::3, 1 : 2 * pairs : 2] = np.where(has_opposite, first ^ a_format.sign_bit, first)
        b[::2, 1 : 2 * pairs : 2] = b[::2, : 2 * pairs : 2]
    return (a.view(a_format.dtype), b.T.view(b_format.dtype), hard_codes(rng, c_format, m, n).view(c_format.dtype))
