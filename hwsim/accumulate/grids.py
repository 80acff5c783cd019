"""Rounding float64 values onto grids, which is all that AMD's steps are made of.

A *unit* is a power of two, and its grid is its multiples. A number's *scale* is 2^e, where e is its exponent. Every
finite value here is exact and far from float64's own limits, so the host's flush modes change nothing, and
infinities and NaNs pass through as IEEE 754 says.
"""

from __future__ import annotations

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import F64, FloatFormat

TINY, HUGE = 2.0**-400, 2.0**300
"""Scales below that of any product, and above."""


def scale_of(values: Array, least: float = TINY) -> Array:
    """Each value's scale, but no less than `least`. An infinity or NaN gets HUGE."""
    return np.clip((np.asarray(values).view(np.int64) & F64.overflow_code).view(np.float64), least, HUGE)


def cut(values: Array, unit: Array) -> Array:
    """Toward zero."""
    return np.asarray(np.trunc(values / unit) * unit)


def down(values: Array, unit: Array) -> Array:
    """Toward minus infinity."""
    return np.asarray(np.floor(values / unit) * unit)


def nearest(values: Array, format: FloatFormat, *, subnormals: bool = True) -> Array:
    """To nearest even in `format`. Without `subnormals`, what is still below the least normal number is a zero."""
    least_normal = 2.0**format.emin
    unit = scale_of(values, least_normal if subnormals else TINY) * 2.0**-format.fraction_bits
    rounded = np.rint(values / unit) * unit
    rounded = overflowing(rounded, 2.0 ** (2 - format.emin))
    return rounded if subnormals else np.where(np.abs(rounded) < least_normal, rounded * 0.0, rounded)


def overflowing(values: Array, limit: float) -> Array:
    """With an infinity for each value whose magnitude reaches `limit`."""
    return np.where(np.abs(values) >= limit, values * np.inf, values)
