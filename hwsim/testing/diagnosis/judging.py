"""How much a predicted output proves.

A confident wrong cause is worse than none, so a cause is *proven* only if

1. it gives every bit of the output, or of all the blocks that have a wrong output, and
2. chance could hardly have done so, with thousands of hypotheses tried.

One output that is off by one unit, a sheet of zeros, or the few values that constant operands give, prove nothing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.testing.diagnosis.case import Case, extent
from hwsim.testing.diagnosis.hypotheses import Cause, Prediction

_PROOF_BITS = 20
_LEAST_EXPLAINED = 8
_LEAST_SHARE, _LEAST_ROUNDING_SHARE = 0.25, 0.9


class Fit(NamedTuple):
    """`share` is the part of the wrong outputs that the cause explains. It is `confined` if only a slice has it."""

    cause: Cause
    share: float
    proven: bool = False
    confined: bool = False


def judge(case: Case, prediction: Prediction) -> Fit | None:
    """None if the prediction is no better than chance."""
    cause, predicted, convincing = prediction
    agrees = predicted == case.actual
    if agrees.all():
        if convincing is None and _surprise(case, case.wrong.size) < _PROOF_BITS:
            return Fit(cause.with_remark("But so few different values could match by chance."), 1.0)
        return Fit(cause, 1.0, proven=convincing is not False)
    if convincing is None and agrees[case.spoiled].all() and np.count_nonzero(case.wrong) >= _LEAST_EXPLAINED:
        proven = _surprise(case, int(case.spoiled.sum())) >= _PROOF_BITS
        return Fit(cause.with_remark(f"This happens only in {extent(case.spoiled)}."), 1.0, proven, confined=True)
    if np.count_nonzero(case.far) >= _LEAST_EXPLAINED and _differs_by_rounding(case, predicted):
        return Fit(cause.with_remark("The rounding differs too."), 1.0)
    return _partial_fit(case, prediction, agrees)


def _partial_fit(case: Case, prediction: Prediction, agrees: Array) -> Fit | None:
    explains = agrees & case.wrong
    if prediction.convincing is None:
        explains &= prediction.output != 0  # any read of empty memory predicts a zero
    explained = int(np.count_nonzero(explains))
    share = explained / int(np.count_nonzero(case.wrong | ~agrees))  # spoiling a right output counts against it
    # Two roundings of one sum often agree by chance, so for those only a near match means anything.
    least = _LEAST_ROUNDING_SHARE if prediction.cause.harmless or not case.far.any() else _LEAST_SHARE
    return Fit(prediction.cause, share) if explained >= _LEAST_EXPLAINED and share >= least else None


def _differs_by_rounding(case: Case, predicted: Array) -> bool:
    error = np.abs(case.output_values(predicted) - case.output_values(case.actual))
    # A wide slack would excuse anything, so the prediction must also be far better than the right product.
    is_better = np.nansum(error) * 16 <= np.nansum(np.abs(case.excess)) or np.isnan(case.excess).any()
    return bool(is_better and ((error <= 2 * case.slack) | (predicted == case.actual)).all())


def _surprise(case: Case, outputs: int) -> float:
    """About how many bits a blind guess must get right to give the wrong ones among so many outputs."""
    values = case.output_values(case.actual)
    telling = case.wrong & np.isfinite(values) & (values != 0)
    firsts = np.unique(case.actual[telling], return_index=True)[1]  # a value that repeats tells nothing new
    actual, expected = (codes[telling][firsts].astype(np.uint64) for codes in (case.actual, case.expected))
    # Count the distance in steps of the lowest bit in use, since round numbers are easy to hit.
    in_use = actual | expected
    steps = (np.maximum(actual, expected) - np.minimum(actual, expected)) / (in_use & -in_use)
    which_outputs = math.log2(outputs / np.count_nonzero(case.wrong))
    return float(np.minimum(np.log2(2 * steps) + which_outputs, _PROOF_BITS / 2).sum())
