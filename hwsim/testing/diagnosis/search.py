"""`diagnose`: from the user's arrays to a verdict."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hwsim.errors import HwsimError, HwsimWarning, InvalidInput, check_ints
from hwsim.gemm.problem import Options, pose
from hwsim.gemm.scaled import Scales
from hwsim.isa import Instruction
from hwsim.isa.chips import DEFAULT_ARCH
from hwsim.numerics.arrays import ArrayLike, BitArray, as_bits, as_bits_of
from hwsim.numerics.formats import F16, FloatFormat, TypeLike
from hwsim.testing.comparison import Mismatch
from hwsim.testing.diagnosis import catalogue, constants, screening
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import Cause, Hypothesis
from hwsim.testing.diagnosis.judging import Fit, judge
from hwsim.testing.diagnosis.units import units_of


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """`verdict` is "correct", "found" (`cause` gives the output bit for bit), "guess" or "unknown".

    `share` is the part of the wrong outputs that the cause explains. `others` give the same bits as the cause.
    """

    verdict: str
    mismatch: Mismatch
    cause: Cause | None = None
    share: float = 0.0
    others: tuple[Cause, ...] = ()
    only_rounding: bool = False
    """Whether every difference is small enough to be rounding, where nothing gives the very bits."""
    note: str = ""
    """What is amiss in the operands themselves, whatever the verdict."""

    def __str__(self) -> str:
        return "\n".join(filter(None, [*self._lines(), self.note]))

    __repr__ = __str__

    def _lines(self) -> list[str]:
        summary = str(self.mismatch).partition("\n")[0]
        if self.verdict == "correct":
            return [f"Correct. {summary}"]
        if self.cause is None and self.only_rounding:
            return [str(self.mismatch), "No known mistake fits. Every difference is small enough to be rounding."]
        if self.cause is None:
            return [str(self.mismatch), "No known mistake fits. Giving the kernel's tile may help."]
        if self.verdict == "guess":
            return [summary, f"A guess, which explains {self.share:.0%} of them: {self.cause}"]
        kind = "A harmless cause" if self.cause.harmless else "This mistake"
        return [summary, f"{kind} gives every bit: {self.cause}", *(f"So does: {other}" for other in self.others)]


def diagnose(
    a: ArrayLike,
    b: ArrayLike,
    actual: ArrayLike,
    c: ArrayLike | None = None,
    arch: str = DEFAULT_ARCH,
    unit: str | Instruction | None = None,
    dtype: TypeLike = None,
    acc: TypeLike = None,
    *,
    scale_a: ArrayLike | None = None,
    scale_b: ArrayLike | None = None,
    kind: str | None = None,
    tile: tuple[int, int, int] | None = None,
    previous: ArrayLike | None = None,
) -> Diagnosis:
    """Why `actual` is not `hwsim.matmul(a, b, c, arch, unit, dtype, acc)`. Random operands tell the most.

    Args:
        actual: The kernel's (m, n) output. One narrower than the accumulator is taken to be rounded to nearest.
        scale_a: With `scale_b` and `kind`, block scales as for `matmul`: those that you meant, not as they were stored.
        tile: The kernel's (m, n, k) tile. By default, the whole problem and the commonest sizes are tried.
        previous: What the accumulator may have held before the kernel, if you suspect that it was not cleared.
    """
    output, sizes = as_bits(actual, "actual"), None if tile is None else check_ints("tile", tile, 3, 8)
    scales = Scales(scale_a, scale_b, kind)
    cases = [_case(a, b, output, c, dtype, arch, unit, acc, scales)]
    if acc is None and c is None and output.format is F16 and cases[0].formats[2] is not F16:
        with contextlib.suppress(HwsimError):  # it may have been accumulated in f16, or only stored so
            cases.append(_case(a, b, output, c, dtype, arch, unit, F16, scales))
    if sizes and max(sizes[:2]) * sizes[2] * cases[0].formats[0].bits > 1 << 21:
        raise InvalidInput(f"tile is {sizes}, which is more than shared memory holds. Pass the kernel's own.")
    if previous is not None and np.shape(previous) != output.shape:
        raise InvalidInput(f"previous has shape {np.shape(previous)}. Pass the output's, {output.shape}.")
    if previous is not None:
        cases[0] = replace(cases[0], previous=as_bits_of(previous, "previous", cases[0].formats[2]).codes)
    found = []
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", HwsimWarning)
        cases = [replace(case, tile=sizes) for case in cases]
        for case in sorted(cases, key=lambda each: np.count_nonzero(each.wrong)):
            found.append(replace(_diagnosis(case), note=constants.nans_under_zeros(case)))
            if found[-1].verdict in ("correct", "found"):
                return found[-1]
    return max(found, key=lambda each: each.share)


def _diagnosis(case: Case) -> Diagnosis:
    mismatch = Mismatch(BitArray(case.actual, case.output), BitArray(case.expected, case.output), case.wrong)
    if not mismatch:
        return Diagnosis("correct", mismatch)
    fits: list[Fit] = []
    for last_resort in (False, True):
        predictions = screening.predictions(case, list(_hypotheses(case, last_resort)))
        fits += filter(None, (judge(case, prediction) for prediction in predictions))
        if proven := [fit for fit in fits if fit.proven]:
            first, *others = _distinct_causes(proven)
            return Diagnosis("found", mismatch, first, 1.0, tuple(others))
    only_rounding = not case.far.any()
    if not fits:
        return Diagnosis("unknown", mismatch, only_rounding=only_rounding)
    best = max(fits, key=lambda fit: (fit.share, not fit.confined))
    return Diagnosis("guess", mismatch, best.cause, best.share, only_rounding=only_rounding)


def _hypotheses(case: Case, last_resort: bool) -> Iterator[Hypothesis]:
    for family in catalogue.families_for(case, last_resort=last_resort):
        with contextlib.suppress(HwsimError):  # it cannot be posed for these shapes or types
            yield from family.hypotheses(case)


def _distinct_causes(fits: list[Fit]) -> list[Cause]:
    """The first of each kind, and harmless ones before the rest. What holds everywhere beats what holds in a slice."""
    simplest = [fit for fit in fits if not fit.confined] or fits
    by_kind: dict[str, Cause] = {}
    for cause in (fit.cause for fit in simplest):
        if cause.code == "other-architecture":
            by_kind.setdefault(cause.description, cause)
        elif cause.code.startswith("permuted") or cause.code == "register-layout":
            if cause.code != "permuted-elements" or not by_kind:  # it only restates what another cause implies
                by_kind.setdefault("store", cause)
        else:
            by_kind.setdefault(cause.code, cause)
    return sorted(by_kind.values(), key=lambda cause: not cause.harmless)


def _case(
    a: ArrayLike,
    b: ArrayLike,
    actual: BitArray,
    c: ArrayLike | None,
    dtype: TypeLike,
    arch: str,
    unit: Any,
    acc: TypeLike,
    scales: Scales,
) -> Case:
    problem = pose(a, b, c, dtype, Options(arch, unit, acc, None, 1, False, None, None, scales=scales))
    if (
        len(problem.result_shape) != 2
        or actual.shape != problem.result_shape
        or not problem.a.codes.size * problem.b.codes.size
    ):
        raise InvalidInput(
            f"actual has shape {actual.shape}, and a @ b has {problem.result_shape}. Pass three 2-D matrices that fit."
        )
    path = problem.schedule.datapath
    if actual.format is not path.d and not (
        isinstance(actual.format, FloatFormat) and actual.format.bits < path.d.bits
    ):
        raise InvalidInput(
            f"actual is {actual.format}, but the product is {path.d}. Pass it in that type, or a narrower float."
        )
    left, right, addend = (x.codes.reshape(x.shape[-2:]) for x in (problem.a, problem.b, problem.c))
    formats, options = (path.a, path.b, path.d), {"arch": arch, "unit": unit}
    units = units_of(arch, unit, formats)
    if scales.are_given:  # the operands carry their scales from here on, so only the rule is needed
        options = {"arch": arch, "rule": path.rule}
    return Case(left, right.T, addend, actual.codes, formats, actual.format, options, path.k, units)
