"""The trials of two whole pipelines."""

from __future__ import annotations

from dataclasses import replace
from typing import get_args

from hwsim.errors import Fault, Unsupported
from hwsim.tileir.checking.blame import first_store
from hwsim.tileir.checking.comparison import Comparison, Outcome
from hwsim.tileir.checking.inputs import LEVELS, WIDE_LEVELS, Inputs, Level
from hwsim.tileir.checking.searching import TRIALS, Search, always_faults
from hwsim.tileir.checking.setups import PipelineGenerator, Setup, Unpacking
from hwsim.tileir.checking.verdict import Counterexample, Verdict
from hwsim.tileir.ir.nodes import Node, nodes_under

_LEVELS = (LEVELS[2], LEVELS[0], LEVELS[1], Level(1000, scale=-0.075), LEVELS[3])
"""Real pipelines are seldom exact, so all take turns. The fourth gives f32 images fractions between -1 and 1."""
_TRIALS_PER_SETUP = 3
_SETUPS_PER_TRIAL = 4
_SPECIAL_TRIALS = 3
_MOST_LISTED = 6
_MOST_WORK = 1_500_000
"""About half a minute."""


class PipelineSearch(Search):
    generator: PipelineGenerator

    def __init__(self, comparison: Comparison, generator: PipelineGenerator) -> None:
        super().__init__(comparison, generator)
        self.kept |= generator.landmarks.structural | generator.landmarks.thresholds.keys()
        self._setups: list[Setup] = []
        self._unreached = {
            side: [node for node in nodes_under(program.terms) if node.stores]
            for side, program in (("before", comparison.before), ("after", comparison.after))
        }

    def run(self, trials: int | None) -> Verdict:
        """While a store has not run, it goes on for up to as many trials again. By default, a large one stops early."""
        verdict, passed, undecided, work = Verdict(exact=False), list[Outcome](), 0, 0
        wanted = trials or TRIALS
        while verdict.trials < (2 * wanted if any(self._unreached.values()) else wanted):
            if trials is None and work > _MOST_WORK and verdict.trials >= len(_LEVELS):
                verdict.notes += ("the pipelines are large, so it stopped early. For more, pass trials",)
                break
            outcome = self._trial(verdict.trials)
            work += outcome.work
            verdict.trials += 1
            verdict.exact |= outcome.exact
            self._note_runs(verdict, outcome)
            if outcome.difference:
                return self.refuted(verdict, outcome)
            undecided += outcome.is_undecided
            passed = [*passed, outcome][:3]
        if 2 * undecided > verdict.trials:
            raise Unsupported(
                f"In {undecided} of {verdict.trials} trials the results differ much, but no more than rounding could "
                "explain, so hwsim cannot tell. Pin inputs whose sums are exact, or compare the stages one by one."
            )
        if undecided:
            verdict.notes += (f"{undecided} of the trials say nothing, since rounding could explain their differences",)
        # Wide values count only where they are exact, and they seldom are if small ones were not.
        if self.concluded(verdict, passed, WIDE_LEVELS if verdict.exact else (), _SPECIAL_TRIALS):
            verdict.notes += self._caveats()
            verdict.layout_counterexample = self._with_unpacked_operands()
        return verdict

    def draw(self, level: Level) -> Inputs:
        return self.generator.filled(self._setups[self.generator.rng.integers(len(self._setups))], level)

    def explained(self, outcome: Outcome) -> Counterexample:
        return replace(outcome.counterexample(), first_store=first_store(self.comparison, outcome))

    def _trial(self, number: int) -> Outcome:
        """Values on which `before` faults, or on which a float overflows, are drawn again."""
        first_fault, overflowed = None, None
        for attempt in range(_SETUPS_PER_TRIAL):
            is_new = attempt > 0 or number % _TRIALS_PER_SETUP == 0
            setup = self.generator.setup(number // _TRIALS_PER_SETUP + attempt) if is_new else self._setups[-1]
            for turn in range(len(_LEVELS)):
                try:
                    outcome = self.comparison.outcome(
                        self.generator.filled(setup, _LEVELS[(number + turn) % len(_LEVELS)])
                    )
                except Fault as fault:
                    first_fault = first_fault or fault
                    continue
                self._setups.append(setup)
                if outcome.exact or not any(
                    run and run.arithmetic.has_overflowed for run in (outcome.before, outcome.after)
                ):
                    return outcome
                overflowed = outcome
        if overflowed is not None:
            return overflowed
        assert first_fault is not None
        raise always_faults(first_fault)

    def _note_runs(self, verdict: Verdict, outcome: Outcome) -> None:
        notes = dict.fromkeys(verdict.notes)
        for side, run in (("before", outcome.before), ("after", outcome.after)):
            if run is None:
                continue
            self._unreached[side] = [node for node in self._unreached[side] if node not in run.executed]
            notes |= dict.fromkeys(f"in {side}, {note}" for note in run.notes)
            if outcome.difference and (load := next(iter(run.memory.uninitialised_loads), None)):
                notes[f"line {load.form.line} of {side} loads elements of {load.buffer_name} that nothing stored"] = (
                    None
                )
        verdict.notes = tuple(notes)

    def _with_unpacked_operands(self) -> Counterexample | None:
        """Halide's AMX lowering ignores the mins of B and the stride of its columns, and asserts nothing about them."""
        for unpacking in get_args(Unpacking) if self.generator.landmarks.packed else ():
            try:
                setup = self.generator.setup(0, unpacking)
            except Fault:
                continue
            if outcome := self.comparison.differing(self.generator.filled(setup, LEVELS[2])):
                layouts = {name: setup.layouts[name] for name in sorted(self.generator.landmarks.packed)}
                fields = (each for name, layout in layouts.items() for each in layout.unusual_fields(name).items())
                return replace(outcome.counterexample(), inputs=", ".join(f"{x} = {value}" for x, value in fields))
        return None

    def _caveats(self) -> tuple[str, ...]:
        notes = [
            f"no trial ran the stores of {side} at {_lines(nodes)}" for side, nodes in self._unreached.items() if nodes
        ]
        if self.generator.refusal is not None:
            notes.append(
                f"some inputs were left out, since only after refuses them: {self.generator.refusal}".rstrip(".")
            )
        return tuple(notes)


def _lines(nodes: list[Node]) -> str:
    listed = ", ".join(str(node.form.line) for node in nodes[:_MOST_LISTED])
    more = f" and {len(nodes) - _MOST_LISTED} more" if len(nodes) > _MOST_LISTED else ""
    return f"{'lines' if len(nodes) > 1 else 'line'} {listed}{more}"
