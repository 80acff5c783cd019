"""IEEE 754 fused multiply-add on codes, and the sum and product that follow from it."""

from __future__ import annotations

import numpy as np

from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.floats import Fields, Rounding, bit_length, classes, compose, power_of_two, split, with_specials
from hwsim.numerics.formats import F32, F64, FloatFormat, float_format_of

# An addend this many binades below the other can only act as a sticky bit.
_NEGLIGIBLE = 200


def fma(a: BitArray, b: BitArray, c: BitArray, rounding: Rounding = "rn") -> BitArray:
    """`a * b + c`, rounded once to the format of `c`.

    A NaN operand, 0 * inf and inf - inf give the GPU's NaN. Subnormals are kept. Exact cancellation
    gives +0, or -0 when rounding down.
    """
    format = float_format_of(c.format)
    (fa, ma, ea), (fb, mb, eb), (fc, mc, ec) = map(_normalised, (a, b, c))

    # Work near 1.0, where float64 neither overflows nor underflows and so its errors are recoverable.
    ep = np.where((ma == 0) | (mb == 0), ec, ea + eb)
    ec = np.where(mc == 0, ep, ec)
    scale = np.maximum(ep, ec)
    ma = ma * power_of_two(np.maximum(ep - scale, -_NEGLIGIBLE))
    mc = mc * power_of_two(np.maximum(ec - scale, -_NEGLIGIBLE))
    if F64 in (a.format, b.format):
        nearest, error = _sum_of_three(*_two_product(ma, mb), mc)
    else:
        nearest, error = _two_sum(ma * mb, mc)

    # Three more bits below float64's last place record which side of it the true sum lies on.
    total = split(np.asarray(nearest).view(np.uint64), F64)
    magnitude = (total.significand << 3) + (np.sign(error) * np.sign(nearest)).astype(np.int64)
    product_negative = fa.negative ^ fb.negative
    zero_negative = product_negative | fc.negative if rounding == "rm" else product_negative & fc.negative
    negative = np.where(magnitude == 0, zero_negative, total.negative)
    codes = compose(negative, magnitude, scale + total.exponent - 55, format, rounding)
    if any((fields.nan | fields.infinite).any() for fields in (fa, fb, fc)):
        with np.errstate(invalid="ignore"):
            codes = with_specials(codes, classes(fa) * classes(fb) + classes(fc), format)
    return BitArray(codes, format)


def add(a: BitArray, b: BitArray, rounding: Rounding = "rn") -> BitArray:
    """`a + b`, rounded once to the format of `b`, with special values as in `fma`."""
    format = float_format_of(b.format)
    if rounding == "rn" and a.format is format is F32 and _host_can_add(a.codes) and _host_can_add(b.codes):
        with np.errstate(all="ignore"):
            return from_host(a.to_numpy() + b.to_numpy(), F32)
    return fma(a, one(format), b, rounding)


def multiply(a: BitArray, b: BitArray, rounding: Rounding = "rn") -> BitArray:
    """`a * b`, rounded once to the format of `b`, with special values as in `fma`."""
    format = float_format_of(b.format)
    neutral_zero = np.array(0 if rounding == "rm" else format.sign_bit, format.code_dtype)
    return fma(a, b, BitArray(neutral_zero, format), rounding)


def one(format: FloatFormat) -> BitArray:
    """The constant 1.0."""
    code = (1 - format.emin) << (format.fraction_bits + format.padding_bits)
    return BitArray(np.array(code, format.code_dtype), format)


def from_host(values: Array, format: FloatFormat) -> BitArray:
    """Take over a fresh result of the host's arithmetic, replacing its NaNs by the GPU's."""
    values = np.asarray(values)
    codes = values.view(format.code_dtype)
    nan = np.isnan(values)
    if nan.any():
        codes[nan] = format.nan_code
    return BitArray(codes, format)


def _host_can_add(codes: Array) -> bool:
    """Whether all are zero or at least 2^-100, so that no sum is subnormal and flush modes are moot."""
    doubled_less_one = np.subtract(codes << 1, 1, dtype=np.uint32)  # drops the sign, and wraps zero round
    return bool(doubled_less_one.min(initial=0xFFFFFFFF) >= (27 << 24) - 1)


def _normalised(bits: BitArray) -> tuple[Fields, Array, Array]:
    """The fields, and each finite value as a signed significand in [1, 2), or 0, and an exponent."""
    format = float_format_of(bits.format)
    fields = split(bits.codes, format)
    top = bit_length(fields.significand) - 1
    significand = np.where(fields.negative, -fields.significand, fields.significand) * power_of_two(-top)
    return fields, significand, fields.exponent - format.fraction_bits + top


def _two_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error (Knuth)."""
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def _two_product(x: Array, y: Array) -> tuple[Array, Array]:
    """The rounded product and its exact error (Dekker)."""

    def halves(value: Array) -> tuple[Array, Array]:
        spread = value * (2.0**27 + 1)
        high = spread - (spread - value)
        return high, value - high

    (xh, xl), (yh, yl), product = halves(x), halves(y), x * y
    return product, ((xh * yh - product) + xh * yl + xl * yh) + xl * yl


def _sum_of_three(high: Array, low: Array, addend: Array) -> tuple[Array, Array]:
    """The rounded sum, and a number with the sign of its error (Boldo and Melquiond's rounding to odd)."""
    head, tail = _two_sum(high, addend)
    rest, lost = _two_sum(tail, low)
    rest_code = np.asarray(rest).view(np.int64)
    toward_lost = (np.sign(lost) * np.sign(rest)).astype(np.int64)
    odd_rest = np.where(rest_code & 1, rest_code, rest_code + toward_lost).view(np.float64)
    return _two_sum(head, odd_rest)
