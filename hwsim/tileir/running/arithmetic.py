"""Halide's operators on vectors."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics import ieee
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import B1, F64, FloatFormat, Format, IntFormat
from hwsim.tileir.running import drift, functions
from hwsim.tileir.running.lanes import Lanes, joined, numbers

_COMPARE = {name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_WRAPPING = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}

Step = tuple[str, FloatFormat]
"""A "sum", a "product" or a "constant", and its format."""


class Overflow(Fault):
    """Of an int32 or an int64."""


class Arithmetic:
    """Runs operators. If it `tracks` rounding, it gives results a drift, and notes which steps were not exact."""

    def __init__(self, *, tracks: bool) -> None:
        self.tracks = tracks
        self.performed: set[Step] = set()
        self.rounded: set[Step] = set()
        self.has_overflowed = False

    def rounds_coarser_than(self, other: Arithmetic) -> bool:
        """Whether a sum or product was rounded here in a format that holds less than those `other` does them in."""
        return any(
            not any(kind == done and _holds(format, theirs) for done, theirs in other.performed)
            for kind, format in self.rounded
            if kind != "constant"
        )

    def binary(self, op: str, a: Lanes, b: Lanes) -> Lanes:
        format = a.format
        if op in _WRAPPING and isinstance(format, IntFormat):
            codes = _wrapping(op, a, b, format)
            if a.drift is None and b.drift is None:  # as for nearly every index
                return Lanes(codes, format)
            return Lanes.of(a.with_codes(codes), drift.of_product(a, b) if op == "Mul" else drift.of_sum(a, b))
        if op in _COMPARE:
            return Lanes.of(_compared(op, a, b), drift.of_comparison(a, b))
        if op in ("Min", "And", "Max", "Or"):
            return Lanes.of(_extreme(op in ("Min", "And"), a, b), drift.of_extreme(a, b))
        if op == "SaturatingAdd":
            return drift.applied(partial(functions.apply, "saturating_add", format), a, b)
        if isinstance(format, IntFormat):
            if op == "Div" and format.bits >= 32 and format.signed:
                _refuse_overflow(op, a, b, (a.to_numpy() == format.min) & (b.to_numpy() == -1))
            return drift.applied(partial(_divided, op), a, b)
        return self._on_floats(op, a, b)

    def reduce(self, op: str, values: Lanes, lanes: int) -> Lanes:
        """Adjacent lanes, as a tree. Halide leaves the order open."""
        groups = values.moved(lambda array: array.reshape(len(array), lanes, -1))
        error = self.free_sum_error(numbers(groups), values.format) if op == "Add" and self.tracks else None
        while (width := groups.shape[2]) > 1:
            left, right, odd = (
                groups.moved(partial(_columns, start, width // 2)) for start in (0, width // 2, width // 2 * 2)
            )
            groups = joined([self.binary(op, left, right), odd], partial(np.concatenate, axis=2))
        total = groups.moved(lambda array: array[:, :, 0])
        return Lanes.of(total, drift.total(total.drift, error))

    def free_sum_error(self, terms: Array, format: Format) -> Array | None:
        """Of sums along the last axis whose order is not fixed. They are exact only if every order is."""
        if not isinstance(format, FloatFormat):
            return None
        sizes = np.where(np.isfinite(terms), np.abs(terms), 0)
        last_place = np.ldexp(1.0, np.frexp(sizes.sum(axis=-1))[1] - format.fraction_bits - 1)
        inexact = (sizes % last_place[..., None] != 0).any(axis=-1)
        return self.noted(("sum", format), terms.shape[-1] * last_place * inexact)

    def noted(self, step: Step, errors: Array) -> Array | None:
        """A step's rounding errors, as a drift. An overflow is inexact, but excuses no difference."""
        self.performed.add(step)
        if not (errors > 0).any():
            return None
        self.rounded.add(step)
        self.has_overflowed |= bool(np.isinf(errors).any())
        return np.where(np.isfinite(errors), errors, 0)

    def _on_floats(self, op: str, a: Lanes, b: Lanes) -> Lanes:
        assert isinstance(a.format, FloatFormat)
        step = "sum" if op in ("Add", "Sub") else "product", a.format
        if op == "Div":
            self.performed.add(step)
            return drift.applied(ieee.divide, a, b)
        if op == "Mod":
            floor = Conversion(a.format, a.format, "rmi")
            quotient = drift.applied(lambda x, y: x.with_codes(floor(ieee.divide(x, y).codes)), a, b)
            return self.binary("Sub", a, self.binary("Mul", b, quotient))

        operation, other = ieee.multiply if op == "Mul" else ieee.add, _negated(b) if op == "Sub" else b
        result = operation(a, other)
        if not self.tracks:
            return Lanes.of(result)
        if a.format is F64:  # there is no wider type to compare with
            error = numbers(operation(a, other, "rp")) - numbers(operation(a, other, "rm"))
        elif op == "Mul":  # float64 holds the product exactly
            error = np.abs(numbers(result) - numbers(a) * numbers(b))
        else:
            error = _sum_error(numbers(result), numbers(a), numbers(other))
        inherited = drift.of_product(a, b) if op == "Mul" else drift.of_sum(a, b)
        return Lanes.of(result, drift.total(inherited, self.noted(step, error)))


def _sum_error(result: Array, a: Array, b: Array) -> Array:
    """Even float64 drops an addend that is far smaller than the other, so the larger is taken off first."""
    is_first_larger = np.abs(a) >= np.abs(b)
    larger, smaller = np.where(is_first_larger, a, b), np.where(is_first_larger, b, a)
    return np.asarray(np.abs((result - larger) - smaller))


def _columns(start: int, count: int, array: Array) -> Array:
    return array[:, :, start : start + count]


def _ordered(bits: BitArray) -> Array:
    return bits.to_numpy() if isinstance(bits.format, IntFormat) else numbers(bits)


def _compared(op: str, a: BitArray, b: BitArray) -> BitArray:
    return BitArray(_COMPARE[op](_ordered(a), _ordered(b)).view(np.uint8), B1)


def _extreme(is_least: bool, a: BitArray, b: BitArray) -> BitArray:
    return a.with_codes(np.where((_ordered(a) < _ordered(b)) == is_least, a.codes, b.codes))


def _holds(wide: FloatFormat, narrow: FloatFormat) -> bool:
    return wide.fraction_bits >= narrow.fraction_bits and wide.exponent_bits >= narrow.exponent_bits


def _negated(bits: BitArray) -> BitArray:
    return bits.with_codes(bits.codes ^ (1 << (bits.format.bits - 1)))


def _divided(op: str, a: BitArray, b: BitArray) -> BitArray:
    return a.with_codes(_euclidean(op, a.to_numpy(), b.to_numpy()).view(a.codes.dtype))


def _euclidean(op: str, a: Array, b: Array) -> Array:
    """The remainder is never negative, and division by zero gives 0."""
    if b.size == 1 and b.item() > 0:
        return np.asarray(a // b if op == "Div" else a % b)
    quotient, remainder = np.divmod(a, np.where(b == 0, 1, b))
    return np.where(b == 0, 0, quotient + (remainder < 0) if op == "Div" else remainder - b * (remainder < 0))


def _wrapping(op: str, a: BitArray, b: BitArray, format: IntFormat) -> Array:
    """Only Int32 and Int64 may not wrap."""
    codes: Array = _WRAPPING[op](a.codes, b.codes)
    if format.signed and format.bits >= 32:
        signed = format.dtype
        x, y, result = a.codes.view(signed), b.codes.view(signed), codes.view(signed)
        if format.bits == 32:
            _refuse_overflow(op, a, b, _WRAPPING[op](x, y, dtype=np.int64) != result)
        else:  # a wrapped result is off by a multiple of 2^64, which float64 cannot miss
            _refuse_overflow(op, a, b, np.abs(_WRAPPING[op](x, y, dtype=np.float64) - result) >= 2.0**63)
    return codes


def _refuse_overflow(op: str, a: BitArray, b: BitArray, overflows: Array) -> None:
    if np.count_nonzero(overflows):
        x, y = (each.flat[overflows.argmax()] for each in np.broadcast_arrays(a.to_numpy(), b.to_numpy()))
        raise Overflow(
            "bad-operand", f"{op} of {x} and {y} overflows Int{a.format.bits}, which is undefined. Widen it."
        )
