"""The value of an expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hwsim.numerics import floats, ieee
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import B1, F32, F64, FloatFormat, Format, IntFormat


@dataclass(frozen=True, eq=False)
class Lanes(BitArray):
    """Codes as [row, lane]. `drift` bounds how far rounding may have moved each, and is None if it moved none."""

    drift: Array | None = None

    @classmethod
    def of(cls, bits: BitArray, drift: Array | None = None) -> Lanes:
        return cls(bits.codes, bits.format, None if drift is None else np.broadcast_to(drift, bits.shape))

    @property
    def bound(self) -> Array:
        return np.zeros(self.shape) if self.drift is None else self.drift

    def moved(self, move: Callable[[Array], Array]) -> Lanes:
        """With the lanes or rows rearranged."""
        return Lanes(move(self.codes), self.format, None if self.drift is None else move(self.drift))

    def rows(self, picks: Array) -> Lanes:
        return self if len(self.codes) == 1 else self.moved(lambda array: array[picks])


def joined(values: Sequence[Lanes], join: Callable[[list[Array]], Array]) -> Lanes:
    """Values of one format, rearranged into one."""
    codes = join([value.codes for value in values])
    if all(value.drift is None for value in values):
        return Lanes(codes, values[0].format)
    return Lanes(codes, values[0].format, join([value.bound for value in values]))


def numbers(bits: BitArray) -> Array:
    """The values, exactly, in a type that NumPy can compare."""
    if isinstance(bits.format, IntFormat):
        return bits.to_numpy().astype(np.uint64 if bits.format.name == "u64" else np.int64)
    if bits.format is F32 and ieee.host_is_ieee():
        return bits.to_numpy().astype(np.float64)
    return floats.to_float64(bits)


def cast(bits: BitArray, target: Format) -> BitArray:
    """To nearest even, or toward zero into an integer. Integers wrap, and a boolean is one of one bit."""
    if target is B1:
        is_true = numbers(bits) >= 1 if isinstance(bits.format, FloatFormat) else (bits.codes & 1) == 1
        return BitArray(is_true.view(np.uint8), B1)
    if isinstance(bits.format, IntFormat) and isinstance(target, IntFormat):
        return BitArray(bits.to_numpy().astype(target.code_dtype), target)
    if target in (F32, F64) and bits.format.bits <= target.bits and ieee.host_is_ieee():  # at most one rounding
        return BitArray(numbers(bits).astype(target.dtype).view(target.code_dtype), target)
    conversion = Conversion(bits.format, target, "rz" if isinstance(target, IntFormat) else "rn")
    return BitArray(conversion.fastest_step(0)(bits.codes).astype(target.code_dtype), target)


def from_numbers(values: Array, format: Format) -> BitArray:
    """As `cast`, from float64 or from integers of any size."""
    if values.dtype == np.float64:
        if format is F32 and ieee.host_is_ieee():
            return ieee.from_host(values.astype(np.float32), F32)
        return cast(BitArray(np.ascontiguousarray(values).view(np.uint64), F64), format)
    if isinstance(format, FloatFormat):
        return from_numbers(values.astype(np.float64), format)
    if values.dtype == object:
        values = values & (1 << format.bits) - 1
    codes = values.astype(format.code_dtype)
    return BitArray(codes & 1 if format is B1 else codes, format)


def constant(value: float, format: Format) -> BitArray:
    return from_numbers(np.array([value], np.float64 if isinstance(format, FloatFormat) else object), format)
