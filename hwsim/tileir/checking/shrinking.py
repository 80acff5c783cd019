"""Making a counterexample small enough to follow by hand."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hwsim.tileir.checking.comparison import Comparison, Outcome
from hwsim.tileir.checking.inputs import Inputs
from hwsim.tileir.running.lanes import constant

_MOST_RUNS = 200
_LEAST_RUNS = 4
_MOST_WORK = 200_000


def shrink(comparison: Comparison, outcome: Outcome, kept: Collection[str]) -> Outcome:
    """Make variables 0, zero ever smaller runs of elements, and make the rest 1, while the difference lasts.

    `kept` are the buffers and variables that must not change.
    """
    best = replace(outcome, inputs=outcome.inputs.made_explicit(outcome.sizes))
    runs_left = min(_MOST_RUNS, max(_LEAST_RUNS, _MOST_WORK // max(1, outcome.work)))

    def attempt(inputs: Inputs) -> bool:
        nonlocal best, runs_left
        runs_left -= 1
        simpler = comparison.differing(inputs) if runs_left >= 0 else None
        best = simpler or best
        return simpler is not None

    for name, value in outcome.inputs.variables.items():
        if name not in kept and value.codes.any():
            attempt(replace(best.inputs, variables={**best.inputs.variables, name: value.with_codes(0 * value.codes)}))
    names = [name for name in best.inputs.buffers if name not in kept]
    for name in names:
        pending = [np.flatnonzero(best.inputs.buffers[name].codes)]
        while pending and runs_left > 0:
            indices = pending.pop()
            if indices.size and not attempt(best.inputs.with_codes(name, indices, 0)) and indices.size > 1:
                pending += np.array_split(indices, 2)
    for name in names:
        bits = best.inputs.buffers[name]
        for index in np.flatnonzero(bits.codes)[:8]:
            attempt(best.inputs.with_codes(name, index, int(constant(1, bits.format).codes[0])))
    return best
