"""Wrong outputs that all hold one value. The value says little, so these causes go by where it lies."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.floats import describe
from hwsim.numerics.formats import FloatFormat
from hwsim.testing.diagnosis.case import Case, extent
from hwsim.testing.diagnosis.hypotheses import Cause, Prediction

_PADDING_FIX = "A zero in the other operand does not hide it, since 0 x NaN is NaN: fill the padding with zeros."


def leaked_nans(case: Case) -> Iterator[Prediction]:
    """Never more than a guess: a NaN keeps no trace of where it came from."""
    leaked = case.wrong & np.isnan(case.output_values(case.actual))
    if not leaked.any() or (_is_foreign_nan(case, case.actual[leaked][0]) and _fills_blocks(case, leaked)):
        return
    if leaked.all():
        where, operand = "Every output is NaN", "A or B"
    elif leaked[:, leaked.any(axis=0)].all():
        where, operand = f"Whole columns are NaN, in {extent(leaked)}", "B"
    elif leaked[leaked.any(axis=1)].all():
        where, operand = f"Whole rows are NaN, in {extent(leaked)}", "A"
    else:
        where, operand = f"Outputs in {extent(leaked)} are NaN", "A or B"
    text = f"{where}. Most likely a NaN or infinity in {operand} leaks in from the padding beyond the valid K. "
    text += f"{_PADDING_FIX} An accumulator that is never cleared could do the same."
    yield Prediction(Cause("nan-leak", text), np.where(leaked, case.actual, case.expected), convincing=False)


def unwritten_outputs(case: Case) -> Iterator[Prediction]:
    """A store misses a pattern of rows and columns, or whole blocks. A clamp or a ReLU, say, leaves no such pattern."""
    wrong, code = case.wrong, case.actual[case.wrong][0]
    holds_it = case.actual == code
    value = case.output_values(np.asarray(code))
    if np.count_nonzero(wrong) < 8 or not holds_it[wrong].all() or np.isinf(value):
        return
    if np.isnan(value) and not _is_foreign_nan(case, code):
        return
    if np.abs(value) > 0 and np.ptp(case.expected[wrong]) == 0:
        return  # with constant operands, any mistake gives a constant
    fills_blocks = _fills_blocks(case, holds_it)
    if not (fills_blocks or holds_it[np.ix_(wrong.any(axis=1), wrong.any(axis=0))].all() or holds_it.all()):
        return
    text = f"All wrong outputs are {describe(code, case.output)}, so they may never be stored. "
    text += f"They lie in {extent(wrong)}."
    if value == 0 and not case.c[wrong].any():
        text += " A load that is masked off there would leave the same zeros."
    yield Prediction(Cause("not-stored", text), case.actual, convincing=fills_blocks)


def nans_under_zeros(case: Case) -> str:
    """A note for operands that make NaNs, though the user may think them masked out."""
    if not np.isnan(case.output_values(case.expected)).any():
        return ""
    a, b = case.values(case.a, 0), case.values(case.b, 1)
    for name, ours, other, theirs in (("B", b, "A", a), ("A", a, "B", b)):
        ks = np.flatnonzero(~np.isfinite(ours).all(axis=0) & ~theirs.any(axis=0))
        if ks.size:
            place = f"{name} holds NaN or infinity within k = {ks[0]}..{ks[-1]}, where {other} is 0"
            return f"The right product has NaNs: {place}. {_PADDING_FIX}"
    return ""


def _fills_blocks(case: Case, marked: Array) -> bool:
    """Whether the spoiled blocks are wholly marked, and other blocks are right."""
    return bool(marked[case.spoiled].all() and not case.spoiled.all())


def _is_foreign_nan(case: Case, code: Array) -> bool:
    """Whether the unit cannot have made this NaN, so that it was in the buffer before."""
    format = case.formats[2]
    if case.output is not format or not isinstance(format, FloatFormat):
        return False  # conversions make NaNs of their own
    host_nan = np.full((1, 1), np.nan, format.dtype).view(format.code_dtype)
    return bool(code not in (format.nan_code, case.accumulate(case.a[:1], case.b[:1].T, host_nan).item()))
