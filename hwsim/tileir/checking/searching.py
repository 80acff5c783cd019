"""The trials of two terms, or lists of terms."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hwsim.errors import Fault
from hwsim.tileir.checking.comparison import Comparison, Outcome
from hwsim.tileir.checking.inputs import Generator, Inputs
from hwsim.tileir.checking.landmarks import Landmarks
from hwsim.tileir.checking.shrinking import shrink
from hwsim.tileir.checking.values import LEVELS, WIDE_LEVELS, Level, edge_levels, special_codes
from hwsim.tileir.checking.verdict import Counterexample, Verdict

TRIALS = 30
_DRAWS_PER_TRIAL = 50
_SPECIAL_TRIALS = 12


class Search:
    def __init__(self, comparison: Comparison, generator: Generator) -> None:
        self.comparison, self.generator = comparison, generator
        self.kept = {*generator.pinned_buffers, *generator.pinned_variables}
        self._levels = list(LEVELS)  # those that have not proved inexact

    def run(self, trials: int | None) -> Verdict:
        verdict = Verdict()
        passed: list[Outcome] = []
        while verdict.trials < (trials or TRIALS):
            outcome = self._trial(verdict.trials)
            verdict.trials, verdict.exact = verdict.trials + 1, verdict.exact and outcome.exact
            if outcome.after is not None:
                verdict.notes = verdict.notes if verdict.trials > 1 else tuple(outcome.after.notes)
                for name, indices in outcome.extra_reads():
                    verdict.extra_reads.setdefault(name, indices)
            if outcome.difference:
                return self.refuted(verdict, outcome)
            passed = [*passed, outcome][:3]
        edges = edge_levels(Landmarks(self.comparison.before, self.comparison.after).edges)
        draws = map(self.generator.draw, (*WIDE_LEVELS, *edges) * 2)
        return self.concluded(verdict, passed, draws, _SPECIAL_TRIALS)

    def concluded(self, verdict: Verdict, passed: list[Outcome], draws: Iterable[Inputs], specials: int) -> Verdict:
        """After trials on these `draws` of unusual values, and some on infinities and NaNs."""
        for inputs in draws:
            outcome = self.comparison.differing(inputs)
            if outcome is not None and not outcome.has_overflowed:  # Halide lets a rewrite assume no overflow
                return self.refuted(verdict, outcome)
        verdict.special_counterexample = self._with_special_values(passed, specials)
        return verdict

    def refuted(self, verdict: Verdict, outcome: Outcome) -> Verdict:
        outcome = shrink(self.comparison, outcome, self.kept)
        verdict.counterexample, verdict.error = self.explained(outcome), outcome.error
        name = outcome.difference and outcome.difference.buffer
        if name and name not in self.comparison.before.buffers:
            verdict.notes += (f"only after uses {name!r}. If its contents do not matter, pass scratch=[{name!r}]",)
        return verdict

    def explained(self, outcome: Outcome) -> Counterexample:
        return outcome.counterexample()

    def _trial(self, number: int) -> Outcome:
        """Inputs that `before` can run on, and exactly if at all possible."""
        first_fault = None
        for draw in range(_DRAWS_PER_TRIAL):
            level = self._levels[(number + draw) % len(self._levels)]
            try:
                outcome = self.comparison.outcome(self.generator.draw(level, plain=number == draw == 0))
            except Fault as fault:
                first_fault = first_fault or fault
                continue
            if outcome.exact or outcome.error or len(self._levels) == 1:
                return outcome
            self._levels.remove(level)
            # If no level is exact, ordinary values say more than nearly all zeros.
            if self._levels == [LEVELS[-1]] and not self._is_exact_at(self._levels[0], outcome):
                self._levels = [LEVELS[2]]
        assert first_fault is not None
        raise always_faults(first_fault)

    def _is_exact_at(self, level: Level, outcome: Outcome) -> bool:
        try:
            return self.comparison.outcome(replace(outcome.inputs, level=level)).exact
        except Fault:
            return False

    def _with_special_values(self, passed: list[Outcome], trials: int) -> Counterexample | None:
        """Plant one infinity or NaN at a time: first where only `after` reads, then anywhere that is read."""
        for number in range(trials):
            base = passed[number % len(passed)]
            assert base.after is not None
            read = (
                (name, np.flatnonzero(b.reads | base.after.buffers[name].reads))
                for name, b in base.before.buffers.items()
            )
            places = [*base.extra_reads(), *read]
            places = [(name, at) for name, at in places if at.size and special_codes(base.before.buffers[name].format)]
            if not places:
                continue
            name, indices = places[number // 3 % len(places)]
            code = special_codes(base.before.buffers[name].format)[number % 3]
            outcome = self.comparison.differing(
                base.inputs.made_explicit(base.sizes).with_codes(name, self.generator.rng.choice(indices, 1), code)
            )
            if outcome is not None:
                return shrink(self.comparison, outcome, self.kept).counterexample()
        return None


def always_faults(fault: Fault) -> Fault:
    return fault.reworded(f"before faults on all inputs tried. {fault} Or pin buffers= or variables=.")
