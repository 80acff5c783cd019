"""From thousands of hypotheses to the few that are worth a whole product, by trying each on `Case.samples`."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hwsim.errors import HwsimError
from hwsim.numerics.arrays import Array
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import Hypothesis, Misreading, Prediction, Reader, Variant

_MOST_OF_A_KIND, _MOST_PARTIAL = 4, 8
_BATCH_ELEMENTS = 1 << 22
_VARIANT_HITS = 0.7  # two roundings of one sum often agree by chance


class _Hits(NamedTuple):
    """How many samples a misreading gives bit for bit, and how many but for rounding."""

    exact: int
    near: int


def predictions(case: Case, hypotheses: list[Hypothesis]) -> Iterator[Prediction]:
    """The whole output of each promising hypothesis, in the order given."""
    finalists = _finalists(case, [each for each in hypotheses if isinstance(each, Misreading)])
    m, n, _ = case.shape
    for hypothesis in hypotheses:
        with contextlib.suppress(HwsimError):
            if isinstance(hypothesis, Prediction):
                yield hypothesis
            elif isinstance(hypothesis, Variant):
                if _is_promising(case, hypothesis):
                    yield Prediction(hypothesis.cause, hypothesis.run(case.a, case.b.T, case.c))
            elif hypothesis in finalists:
                left, right = case.operands(hypothesis, np.arange(m), np.arange(n))
                yield Prediction(hypothesis.cause, case.multiply(left, right.T, case.c))


def _is_promising(case: Case, variant: Variant) -> bool:
    rows, cols = case.samples
    sample = variant.run(case.a[rows, None], case.b[cols, :, None], case.c[rows, cols, None, None]).ravel()
    return sample.dtype == case.actual.dtype and (sample == case.actual[rows, cols]).mean() >= _VARIANT_HITS


def _finalists(case: Case, misreadings: list[Misreading]) -> set[Misreading]:
    """Those that give every sample; failing that, those that give the most. No kind crowds out the rest."""
    near = dict(_near_hits(case, misreadings))
    hits = {each: _Hits(exact, near[each]) for each, exact in _exact_hits(case, list(near))}
    count = len(case.samples[0])
    perfect = [each for each in near if hits[each].exact == count]
    if perfect:
        return set(_few_of_each_kind(perfect))
    # A mistake on top of unknown rounding has no exact hit, but is near every sample when the right product is not.
    is_gross = case.far[case.samples].any()
    partial = [each for each in near if hits[each].exact or (is_gross and hits[each].near == count)]
    partial.sort(key=lambda each: (hits[each].near == count, hits[each].exact), reverse=True)
    return set(_few_of_each_kind(partial)[:_MOST_PARTIAL])


def _few_of_each_kind(misreadings: Iterable[Misreading]) -> list[Misreading]:
    seen: Counter[str] = Counter()
    chosen = []
    for each in misreadings:
        seen[each.cause.code] += 1
        if seen[each.cause.code] <= _MOST_OF_A_KIND:
            chosen.append(each)
    return chosen


def _near_hits(case: Case, misreadings: list[Misreading]) -> Iterator[tuple[Misreading, int]]:
    """A sum in float64 costs far less than the unit's, and rules out nearly all."""
    rows, cols = samples = case.samples
    target = case.output_values(case.actual[samples])
    # The slack is the right product's, and a misreading may meet larger terms.
    tolerance = 2 * case.slack[samples] + np.abs(target) * 2.0 ** -getattr(case.output, "fraction_bits", 64)
    tolerance = np.nan_to_num(tolerance, nan=np.inf)
    target = target - case.values(case.c[samples], 2)

    @lru_cache(maxsize=max(4, 2 * _BATCH_ELEMENTS // (len(rows) * case.shape[2])))
    def values(reader: Reader | None, operand: int) -> Array:
        matrix, indices = (case.b, cols) if operand else (case.a, rows)
        return case.values(reader(indices) if reader else matrix[indices], operand)

    for each in misreadings:
        try:
            sums = np.vecdot(values(each.a, 0), values(each.b, 1))
        except HwsimError:
            continue
        if count := int(np.count_nonzero(np.abs(sums - target) <= tolerance)):
            yield each, count


def _exact_hits(case: Case, misreadings: list[Misreading]) -> Iterator[tuple[Misreading, int]]:
    rows, cols = case.samples
    seen, addends = case.actual[rows, cols], case.c[rows, cols, None, None]
    size = 1 + _BATCH_ELEMENTS // (len(rows) * case.shape[2])
    for start in range(0, len(misreadings), size):
        by_depth = defaultdict(list)
        for each in misreadings[start : start + size]:
            left, right = case.operands(each, rows, cols)
            by_depth[left.shape[1]].append((each, left[:, None], right[:, :, None]))
        for group in by_depth.values():
            members, lefts, rights = zip(*group, strict=True)
            results = case.multiply(np.stack(lefts), np.stack(rights), addends, engine="numpy")
            yield from zip(members, (results[..., 0, 0] == seen).sum(axis=1).tolist(), strict=True)
