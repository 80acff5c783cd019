"""Halide's lane-wise functions. Those on integers are worked out exactly, and then wrap or saturate."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from hwsim.numerics import ieee
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import B1, F32, F64, FORMATS, FloatFormat, Format, IntFormat
from hwsim.tileir.running.lanes import cast, constant, from_numbers, numbers


def _shifted(x: Array, left: Array) -> Array:
    """A negative distance shifts right."""
    most = 128 if x.dtype == object else 63
    return np.asarray((x << np.clip(left, 0, most)) >> np.clip(-left, 0, most))


def _rounded_shift(x: Array, left: Array) -> Array:
    return np.asarray(_shifted(x, left) + np.where(left < 0, _shifted(x, left + 1) & 1, 0))


def _quotient_toward_zero(a: Array, b: Array) -> Array:
    size = abs(a) // np.where(b == 0, 1, abs(b))
    return np.where(b == 0, 0, np.where((a < 0) != (b < 0), -size, size))


_WRAPPING: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "absd": lambda a, b: abs(a - b),
    "halving_add": lambda a, b: (a + b) >> 1,
    "halving_sub": lambda a, b: (a - b) >> 1,
    "rounding_halving_add": lambda a, b: (a + b + 1) >> 1,
    "sorted_avg": lambda a, b: (a + b) >> 1,
    "div_round_to_zero": _quotient_toward_zero,
    "mod_round_to_zero": lambda a, b: np.where(b == 0, 0, a - b * _quotient_toward_zero(a, b)),
    **dict.fromkeys(("shift_left", "widening_shift_left"), _shifted),
    **dict.fromkeys(("shift_right", "widening_shift_right"), lambda x, right: _shifted(x, -right)),
    "rounding_shift_left": _rounded_shift,
    "rounding_shift_right": lambda x, right: _rounded_shift(x, -right),
}
_SATURATING: dict[str, Callable[..., Any]] = {
    "saturating_add": np.add,
    "saturating_sub": np.subtract,
    "saturating_cast": lambda x: x,
    "mul_shift_right": lambda a, b, right: _shifted(a * b, -right),
    "rounding_mul_shift_right": lambda a, b, right: _rounded_shift(a * b, -right),
}
_ON_CODES: dict[str, Callable[..., Any]] = {
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_not": np.invert,
    "popcount": np.bitwise_count,
    "count_trailing_zeros": lambda codes: np.bitwise_count(~codes & (codes - 1)),
    "count_leading_zeros": lambda codes: np.bitwise_count(~_smeared(codes)),
}
_IN_DOUBLES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("exp", "log", "pow", "sqrt", "floor", "ceil", "trunc", "abs")},
    "round": np.rint,
    "absd": lambda a, b: np.abs(a - b),
    "fast_inverse": np.reciprocal,
    "fast_inverse_sqrt": lambda x: 1 / np.sqrt(x),
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "is_finite": np.isfinite,
}


def apply(name: str, result: Format, *operands: BitArray) -> BitArray:
    if name in _ON_CODES:
        return from_numbers(_ON_CODES[name](*(operand.codes for operand in operands)), result)
    if name == "lerp":
        return _lerp(*operands)
    if name in ("extract_bits", "concat_bits"):
        words = [operand.codes.astype(object) for operand in operands]
        if name == "extract_bits":
            whole = _shifted(words[0], -numbers(operands[1]).astype(object))
        else:
            whole = reduce(lambda high, low: high << operands[0].format.bits | low, reversed(words))
        return BitArray(from_numbers(whole, FORMATS[f"u{max(8, result.bits)}"]).codes, result)
    if name == "saturating_cast" and (isinstance(result, FloatFormat) or isinstance(operands[0].format, FloatFormat)):
        return _saturated_cast(operands[0], result)
    if isinstance(operands[0].format, FloatFormat):
        return from_numbers(_IN_DOUBLES[name](*map(numbers, operands)), result)

    fits_64_bits = (
        all(operand.format.bits <= (16 if "mul" in name else 32) for operand in operands) and result.bits < 64
    )
    exact = np.broadcast_arrays(
        *(numbers(operand).astype(np.int64 if fits_64_bits else object) for operand in operands)
    )
    if name in _WRAPPING:
        return from_numbers(_WRAPPING[name](*exact), result)
    assert isinstance(result, IntFormat)
    return from_numbers(np.minimum(np.maximum(_SATURATING[name](*exact), result.min), result.max), result)


def _smeared(codes: Array) -> Array:
    """With every bit below the highest set."""
    for step in range((8 * codes.itemsize - 1).bit_length()):
        codes = codes | codes >> (1 << step)
    return codes


def _saturated_cast(value: BitArray, result: Format) -> BitArray:
    """A cast to an integer saturates anyway. A float type's limits are its infinities, but for f16's."""
    if result.name == "f16":
        return from_numbers(np.clip(numbers(value).astype(np.float64), -65504, 65504), result)
    return cast(value, result)


def _lerp(zero: BitArray, one: BitArray, weight: BitArray) -> BitArray:
    """An integer weight is a fraction of its type's largest value. Integers round to nearest."""
    format = zero.format
    if format is B1:
        half = 0.5 if isinstance(weight.format, FloatFormat) else (1 << weight.format.bits - 1) - 1
        return zero.with_codes(np.where(numbers(weight) > half, one.codes, zero.codes))
    if isinstance(format, FloatFormat):
        share = cast(weight, format)
        if isinstance(weight.format, IntFormat):
            share = ieee.divide(share, constant(weight.format.max, format))
        rest = ieee.add(constant(1, format), share.with_codes(share.codes ^ format.sign_bit))
        return ieee.add(ieee.multiply(zero, rest), ieee.multiply(one, share))

    whole = (1 << format.bits) - 1
    if isinstance(weight.format, IntFormat):
        parts = numbers(weight).astype(object) * whole // weight.format.max
    else:
        scaling = F64 if format.bits >= 32 else weight.format if weight.format.bits > 16 else F32
        scaled = ieee.multiply(cast(weight, scaling), constant(whole, scaling))
        parts = numbers(cast(scaled, FORMATS[f"u{format.bits}"])).astype(object)
    low, high = numbers(zero).astype(object), numbers(one).astype(object)
    return from_numbers((low * (whole - parts) + high * parts + whole // 2) // whole, format)
