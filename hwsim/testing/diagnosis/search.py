"""`diagnose`. Every hypothesis is tried on a few of the wrong outputs, and the best of them on all."""

from __future__ import annotations

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from hwsim.errors import HwsimError, HwsimWarning, InvalidInput, check_ints
from hwsim.gemm.problem import Options, pose
from hwsim.isa import Instruction
from hwsim.isa.chips import DEFAULT_ARCH, is_amx
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits, as_bits_of
from hwsim.numerics.formats import F16, FloatFormat, TypeLike
from hwsim.testing.comparison import Mismatch
from hwsim.testing.diagnosis import addressing, loops, placement, rounding
from hwsim.testing.diagnosis.case import Case, Cause, Misreading, Prediction

_SAMPLES, _FINALISTS, _BATCH_PRODUCTS = 10, 10, 1 << 22
_LEAST_SHARE, _LEAST_EXPLAINED = 0.25, 8  # below these, chance could do as well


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

    def __str__(self) -> str:
        summary = str(self.mismatch).partition("\n")[0]
        if self.verdict == "correct":
            return f"Correct. {summary}"
        if self.cause is None:
            hint = (
                "Every difference is small enough to be rounding"
                if self.only_rounding
                else "Giving the kernel's tile may help"
            )
            return f"{self.mismatch}\nNo known mistake fits. {hint}."
        if self.verdict == "guess":
            return f"{summary}\nA guess, which explains {self.share:.0%} of them: {self.cause}"
        kind = "A harmless cause" if self.cause.harmless else "This mistake"
        return "\n".join([summary, f"{kind} gives every bit: {self.cause}", *(f"So does: {x}" for x in self.others)])

    __repr__ = __str__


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
    tile: tuple[int, int, int] | None = None,
    previous: ArrayLike | None = None,
) -> Diagnosis:
    """Why `actual` is not `hwsim.matmul(a, b, c, arch, unit, dtype, acc)`. Random operands tell the most.

    Args:
        actual: The kernel's (m, n) output. One narrower than the accumulator is taken to be rounded to nearest.
        tile: The kernel's (m, n, k) tile. By default, the whole problem and the commonest sizes are tried.
        previous: What the accumulator may have held before the kernel, if you suspect that it was not cleared.
    """
    output, sizes = as_bits(actual, "actual"), None if tile is None else check_ints("tile", tile, 3, 8)
    cases = [_case(a, b, output, c, dtype, arch, unit, acc)]
    if acc is None and c is None and output.format is F16 and cases[0].formats[2] is not F16:
        with contextlib.suppress(HwsimError):  # it may have been accumulated in f16, or only stored so
            cases.append(_case(a, b, output, c, dtype, arch, unit, F16))
    if sizes and max(sizes[:2]) * sizes[2] * cases[0].formats[0].bits > 1 << 21:
        raise InvalidInput(f"tile is {sizes}, which is more than shared memory holds. Pass the kernel's own.")
    if previous is not None and np.shape(previous) != output.shape:
        raise InvalidInput(f"previous has shape {np.shape(previous)}. Pass the output's, {output.shape}.")
    found = []
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", HwsimWarning)
        for case in sorted(cases, key=lambda each: np.count_nonzero(each.expected != each.actual)):
            stale = (
                None
                if previous is None or case is not cases[0]
                else as_bits_of(previous, "previous", case.formats[2]).codes
            )
            found.append(_diagnosis(case, sizes, stale))
            if found[-1].verdict in ("correct", "found"):
                return found[-1]
    return max(found, key=lambda each: each.share)


def _diagnosis(case: Case, tile: Any, previous: Array | None) -> Diagnosis:
    wrong = case.actual != case.expected
    mismatch = Mismatch(BitArray(case.actual, case.output), BitArray(case.expected, case.output), wrong)
    if not mismatch:
        return Diagnosis("correct", mismatch)
    only_rounding = bool((np.abs(case.excess) <= case.slack)[wrong].all())
    exact: dict[str, Cause] = {}
    best: tuple[float, Cause | None] = 0.0, None
    for stage in _stages(case, np.argwhere(wrong), tile, previous):
        for cause, predicted in stage:
            agrees = predicted == case.actual
            if agrees.all():
                exact.setdefault(cause.description if cause.code == "other-architecture" else cause.code, cause)
            # Any read of empty memory predicts a zero, and spoiling a right output counts against a cause.
            explained = np.count_nonzero(agrees & wrong & (predicted != 0))
            share = explained / np.count_nonzero(wrong | ~agrees)
            # Two roundings of one sum often agree by chance, so for those only a near match means anything.
            if (
                share > best[0]
                and explained >= _LEAST_EXPLAINED
                and share >= (0.9 if only_rounding or cause.harmless else _LEAST_SHARE)
            ):
                best = share, cause
        if exact:
            first, *others = _ranked(case, list(exact.values()))
            return Diagnosis("found", mismatch, first, 1.0, tuple(others))
    if best[0] < 0.9 and (moved := placement.roughly_moved(case)):
        best = 1.0, moved._replace(description=f"{moved.description} The rounding differs too.")
    return Diagnosis("guess" if best[1] else "unknown", mismatch, best[1], best[0], only_rounding=only_rounding)


def _ranked(case: Case, causes: list[Cause]) -> list[Cause]:
    """A harmless cause comes first. Then, if every value is there, a wrong store is simpler than a wrong read."""
    stores = [x for x in causes if x.code.startswith("permuted") or x.code == "register-layout"]
    simplest = stores[:1] if stores and stores[0].code != "permuted-elements" and placement.is_permutation(case) else []
    kept = [x for x in causes if x not in stores[1:] and (x.code != "permuted-elements" or len(causes) == 1)]
    return sorted(
        kept,
        key=lambda cause: (
            not cause.harmless,
            cause.code != "transposed" or "output" not in cause.description,
            cause not in simplest,
        ),
    )


def _case(
    a: ArrayLike,
    b: ArrayLike,
    actual: BitArray,
    c: ArrayLike | None,
    dtype: TypeLike,
    arch: str,
    unit: Any,
    acc: TypeLike,
) -> Case:
    problem = pose(a, b, c, dtype, Options(arch, unit, acc, None, 1, False, None, None))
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
    options = {"arch": arch, "unit": unit}
    return Case(left, right.T, addend, actual.codes, (path.a, path.b, path.d), actual.format, options, path.k)


def _stages(case: Case, wrong: Array, tile: Any, previous: Array | None) -> Iterator[Iterator[Prediction]]:
    """Within a stage the more specific come first. Other tilings are tried only while nothing fits."""
    rows, cols = wrong[np.random.default_rng(0).choice(len(wrong), min(_SAMPLES, len(wrong)), replace=False)].T
    tilings = [] if is_amx(case.options["arch"]) else addressing.tilings(case, tile)
    layouts = [addressing.misreadings(case, sizes) for sizes in tilings]
    yield chain(
        _other_sums(case, rows, cols),
        _other_operands(case, rows, cols, chain(loops.misreadings(case, rows, cols), *layouts[:1])),
        loops.stale_accumulators(case, previous),
        placement.predictions(case),
    )
    yield from (_other_operands(case, rows, cols, hypotheses) for hypotheses in layouts[1:])


def _other_sums(case: Case, rows: Array, cols: Array) -> Iterator[Prediction]:
    for variant in rounding.variants(case):
        with contextlib.suppress(HwsimError):  # not every chip has these types
            sample = variant.run(case.a[rows, None], case.b[cols, :, None], case.c[rows, cols, None, None]).ravel()
            if sample.dtype == case.actual.dtype and (sample == case.actual[rows, cols]).mean() >= 0.8:
                yield Prediction(variant.cause, variant.run(case.a, case.b.T, case.c))


def _other_operands(case: Case, rows: Array, cols: Array, hypotheses: Iterator[Misreading]) -> Iterator[Prediction]:
    seen, addends, scored = case.actual[rows, cols], case.c[rows, cols, None, None], []
    while batch := list(islice(hypotheses, 1 + _BATCH_PRODUCTS // (_SAMPLES * case.a.shape[1]))):
        by_depth = defaultdict(list)
        for hypothesis in batch:
            left, right = case.operands(hypothesis, rows, cols)
            by_depth[left.shape[1]].append((hypothesis, left[:, None], right[:, :, None]))
        hits: dict[Misreading, int] = {}
        for group in by_depth.values():
            members, lefts, rights = zip(*group, strict=True)
            results = case.multiply(np.stack(lefts), np.stack(rights), addends, engine="numpy")
            hits.update(zip(members, (results[..., 0, 0] == seen).sum(axis=1).tolist(), strict=True))
        scored += [(hits[hypothesis], hypothesis) for hypothesis in batch if hits[hypothesis]]
    for hypothesis in _finalists(scored):
        left, right = case.operands(hypothesis, np.arange(len(case.a)), np.arange(len(case.b)))
        yield Prediction(hypothesis.cause, case.multiply(left, right.T, case.c))


def _finalists(scored: list[tuple[int, Misreading]]) -> list[Misreading]:
    """The most hits first, but no kind crowds out the rest. A bare wrong number comes after any reason for it."""
    seen: dict[str, int] = defaultdict(int)
    chosen = []
    for _, hypothesis in sorted(scored, key=lambda pair: (-pair[0], pair[1].cause.code == "stride-wrong")):
        seen[hypothesis.cause.code] += 1
        chosen += [hypothesis] * (seen[hypothesis.cause.code] <= 4)
    return chosen[:_FINALISTS]
