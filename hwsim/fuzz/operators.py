"""The lane-wise operators, on NumPy's arrays.

Floats come as f64, and the reference rounds the result. For one add, multiply, division or root, that equals rounding
once, since f64 has over twice the digits of f32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hwsim.errors import HwsimError
from hwsim.numerics.arrays import Array


class Undefined(HwsimError):
    """The program has a race, undefined behaviour, or more than one right result."""


def require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise Undefined(fault)


def _remainder(x: Array, y: Array) -> Array:
    """With the sign of `x`, as in C."""
    require(y > 0, "an integer divisor is not positive")
    return np.asarray(np.fmod(x, y))


def _quotient(x: Array, y: Array) -> Array:
    return np.asarray(x / y if x.dtype.kind == "f" else (x - _remainder(x, y)) // y)


def _shift(function: np.ufunc) -> Callable[[Array, Array], Array]:
    def shifted(x: Array, count: Array) -> Array:
        require((count >= 0) & (count < 8 * x.itemsize), "a shift is out of range")
        return np.asarray(function(x, count))

    return shifted


def _extreme(function: np.ufunc) -> Callable[[Array, Array], Array]:
    def chosen(x: Array, y: Array) -> Array:
        require((x == x) & (y == y), "compilers differ on the minimum or maximum of a NaN")
        return np.asarray(function(x, y))

    return chosen


OPERATORS: dict[str, Callable[..., Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "floor": np.floor,
    "ceil": np.ceil,
    "sqrt": np.sqrt,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _quotient,
    "rem": _remainder,
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "where": np.where,
}
"""The reference has one more, "fma", which f64 cannot give."""

FOLDS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
"""Those that reductions, scans and atomics apply in any order."""
