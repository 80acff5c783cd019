"""How far rounding may have moved each lane, for comparing programs whose sums are not exact.

An operation's drift is its own rounding error, and what its operands' drifts can do to it. Sums and products have a
formula for the latter. Any other function is tried at the corners of its operands' ranges.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FloatFormat, IntFormat
from hwsim.tileir.running.lanes import Lanes, from_numbers, numbers


def total(first: Array | None, second: Array | None) -> Array | None:
    if first is None or second is None:
        return second if first is None else first
    return np.asarray(first + second)


def of_sum(a: Lanes, b: Lanes) -> Array | None:
    return total(a.drift, b.drift)


def of_product(a: Lanes, b: Lanes) -> Array | None:
    if a.drift is None and b.drift is None:
        return None
    return _unbounded_if_nan(a.bound * (sizes(b) + b.bound) + b.bound * sizes(a))


def of_extreme(a: Lanes, b: Lanes) -> Array | None:
    return None if a.drift is None and b.drift is None else np.maximum(a.bound, b.bound)


def of_comparison(a: Lanes, b: Lanes) -> Array | None:
    """1 where it could have gone the other way."""
    reach = of_sum(a, b)
    if reach is None:
        return None
    gap = np.abs(numbers(a).astype(np.float64) - numbers(b))
    return np.asarray((gap <= reach) & (reach > 0), np.float64)


def of_choice(condition: Lanes, chosen: Lanes, other: Lanes) -> Array | None:
    if condition.drift is None and chosen.drift is None and other.drift is None:
        return None
    either = np.abs(numbers(chosen).astype(np.float64) - numbers(other)) + np.maximum(chosen.bound, other.bound)
    return np.where(
        condition.bound > 0, _unbounded_if_nan(either), np.where(condition.codes, chosen.bound, other.bound)
    )


def applied(function: Callable[..., BitArray], *operands: Lanes) -> Lanes:
    result = function(*operands)
    return Lanes.of(result, at_corners(function, result, *operands))


def at_corners(function: Callable[..., BitArray], result: BitArray, *operands: Lanes) -> Array | None:
    if all(operand.drift is None for operand in operands):
        return None
    centre, spread = numbers(result).astype(np.float64), np.zeros(result.shape)
    for corner in itertools.product(*map(_ends, operands)):
        moved = numbers(function(*corner)).astype(np.float64)
        is_same = (moved == centre) | (np.isnan(moved) & np.isnan(centre))
        spread = np.maximum(spread, np.where(is_same, 0, _unbounded_if_nan(np.abs(moved - centre))))
    return spread


def sizes(bits: BitArray) -> Array:
    return np.abs(numbers(bits).astype(np.float64))


def _ends(value: Lanes) -> list[BitArray]:
    if value.drift is None:
        return [value]
    centre, reach = numbers(value).astype(np.float64), value.drift
    if isinstance(value.format, FloatFormat):  # a last place more, since the ends are rounded to nearest
        reach = reach + np.abs(centre) * 2.0**-value.format.fraction_bits
    ends = [centre - reach, centre + reach]
    if isinstance(value.format, IntFormat):
        ends = [np.clip(end, value.format.min, value.format.max) for end in ends]
    is_moved = (value.drift > 0) & np.isfinite(centre)
    return [value.with_codes(np.where(is_moved, from_numbers(end, value.format).codes, value.codes)) for end in ends]


def _unbounded_if_nan(bound: Array) -> Array:
    return np.where(np.isnan(bound), np.inf, bound)
