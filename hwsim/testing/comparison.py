"""Comparing arrays as bit patterns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hwsim.errors import InvalidInput, check_type
from hwsim.layout import Layout
from hwsim.layout.registers import from_registers
from hwsim.numerics import floats
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits, exact_scalar
from hwsim.numerics.formats import F32, TF32, FloatFormat, Format, TypeLike

_SHOWN = 6


@dataclass(frozen=True, repr=False, eq=False)
class Mismatch:
    """True if any element differs. `differs` marks those."""

    actual: BitArray
    expected: BitArray
    differs: Array
    layout: Layout | None = None

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.differs))

    @property
    def ulps(self) -> Array:
        """For each element, how many values of the type lie between the two; NaN if just one is a NaN."""
        format, codes = self.actual.format, (self.actual.codes, self.expected.codes)
        is_float = isinstance(format, FloatFormat)
        x, y = (floats.rank(each, format) if is_float else floats.to_integers(BitArray(each, format)) for each in codes)  # type: ignore[arg-type]
        with np.errstate(over="ignore"):
            distance = np.asarray(np.maximum(x, y).astype(np.uint64) - np.minimum(x, y).astype(np.uint64), float)
        if not isinstance(format, FloatFormat):
            return distance
        ours, theirs = (floats.is_nan(each, format) for each in codes)
        return np.where(ours | theirs, np.where(ours & theirs, 0, np.nan), distance)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        format = self.actual.format
        if not self:
            return f"All {self.differs.size} {format} elements are equal."
        ulps, unit = self.ulps[self.differs], "ULP" if isinstance(format, FloatFormat) else "units"
        apart = ulps[ulps > 0]
        parts = (
            [f"by {apart.min():.0f} to {apart.max():.0f} {unit}, median {np.median(apart):.0f}"] if apart.size else []
        )
        for count, what in (
            (np.isnan(ulps).sum(), "with a NaN on one side"),
            ((ulps == 0).sum(), "only in a NaN's bits or a zero's sign"),
        ):
            parts += [f"{count} {what}"] * bool(count)
        lines = [f"{self.count} of {self.differs.size} {format} elements differ: {'; '.join(parts)}."]
        for flat in np.flatnonzero(self.differs)[:_SHOWN]:
            index = tuple(map(int, np.unravel_index(flat, self.differs.shape)))
            lines.append(f"{list(index)}{self._holder(index)}")
            lines += [
                f"  {name:<8} {_fields(int(x.codes[index]), format)}"
                for name, x in (("actual", self.actual), ("expected", self.expected))
            ]
        return "\n".join(lines + [f"and {self.count - _SHOWN} more"] * (self.count > _SHOWN))

    __repr__ = __str__

    def _holder(self, index: tuple[int, ...]) -> str:
        if self.layout is None:
            return ""
        (rows, cols), product = self.layout.shape, index[-3] if self.layout.products > 1 else 0
        return ":" + str(self.layout.locate(index[-2] % rows, index[-1] % cols, product)[0]).partition(":")[2]


def compare_bits(
    actual: ArrayLike,
    expected: ArrayLike,
    layout: Layout | None = None,
    *,
    dtype: TypeLike = None,
    nan_payloads: bool = True,
    zero_signs: bool = True,
) -> Mismatch:
    """As `assert_bits_equal`, but it returns what it finds. `hwsim.show` draws that as a map."""
    if layout is not None:
        check_type("layout", layout, Layout, "op.layout('d')")
    layout = layout or getattr(actual, "layout", None) if hasattr(actual, "to_numpy") else layout
    actual, expected = (x.to_numpy() if hasattr(x, "to_numpy") else x for x in (actual, expected))
    if type(expected) in (int, float):
        ours = as_bits(actual, "actual", dtype)
        theirs = ours.with_codes(np.broadcast_to(exact_scalar(expected, "expected", ours.format).codes, ours.shape))
    else:
        theirs, ours = as_bits(expected, "expected", dtype), as_bits(actual, "actual")
        if (
            layout
            and ours.format.name == f"u{layout.register_bits}" != theirs.format.name
            and ours.shape[-2:] == (layout.threads, layout.registers)
        ):
            ours = from_registers(ours.codes, layout, theirs.format, "actual")
        elif dtype is not None:
            ours = as_bits(actual, "actual", dtype)
    if (ours.format, ours.shape) != (theirs.format, theirs.shape):
        hint = " If one holds bit patterns, say so with dtype=." * (
            ours.format != theirs.format and ours.format.bits == theirs.format.bits
        )
        raise _Incomparable(
            f"actual is {ours.shape} of {ours.format}, but expected is {theirs.shape} of {theirs.format}.{hint}"
        )
    if layout and (len(ours.shape) < len(layout.array_shape) or np.mod(ours.shape[-2:], layout.shape).any()):
        raise InvalidInput(
            f"The arrays have shape {ours.shape}, which is not whole tiles of the layout's {layout.shape}."
        )
    format = F32 if ours.format is TF32 else ours.format  # all 32 bits count
    differs = np.asarray(ours.codes != theirs.codes)
    if isinstance(format, FloatFormat):
        if not nan_payloads:
            differs &= ~(floats.is_nan(ours.codes, format) & floats.is_nan(theirs.codes, format))
        if not zero_signs:
            differs &= floats.magnitude_of(ours.codes | theirs.codes, format) != 0
    return Mismatch(BitArray(ours.codes, format), BitArray(theirs.codes, format), differs, layout)


def assert_bits_equal(
    actual: ArrayLike,
    expected: ArrayLike,
    layout: Layout | None = None,
    *,
    dtype: TypeLike = None,
    nan_payloads: bool = True,
    zero_signs: bool = True,
) -> None:
    """Raise `AssertionError` unless both have one type and shape, and the same bits.

    Args:
        layout: Names the thread and register of each difference. With it, `actual` may be raw registers.
        dtype: Marks unsigned integers as bit patterns of this type.
        nan_payloads: If False, any NaN equals any other.
        zero_signs: If False, -0 equals +0.
    """
    __tracebackhide__ = True
    try:
        mismatch = compare_bits(actual, expected, layout, dtype=dtype, nan_payloads=nan_payloads, zero_signs=zero_signs)
    except _Incomparable as error:
        raise AssertionError(str(error)) from None
    if mismatch:
        raise AssertionError(str(mismatch))


class _Incomparable(InvalidInput):
    pass


def _fields(code: int, format: Format) -> str:
    if not isinstance(format, FloatFormat):
        return f"{format.hex(code)} ({np.array(code, format.code_dtype).view(format.dtype)})"
    digits, point = f"{code:0{format.bits}b}", 1 + format.exponent_bits
    return f"{digits[0]} {digits[1:point]} {digits[point:]}  {floats.describe(code, format)}"
