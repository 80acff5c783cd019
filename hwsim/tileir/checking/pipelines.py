"""The trials of two whole pipelines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from hwsim.errors import Fault, Unsupported
from hwsim.tileir.checking import aims
from hwsim.tileir.checking.blame import first_store
from hwsim.tileir.checking.comparison import Comparison, Outcome
from hwsim.tileir.checking.inputs import Inputs
from hwsim.tileir.checking.races import new_race
from hwsim.tileir.checking.searching import TRIALS, Search, always_faults
from hwsim.tileir.checking.setups import PipelineGenerator, Setup, Unpacking
from hwsim.tileir.checking.values import LEVELS, WIDE_LEVELS, Level, edge_levels
from hwsim.tileir.checking.verdict import Counterexample, Verdict
from hwsim.tileir.ir.nodes import Node, nodes_under

_LEVELS = (LEVELS[2], LEVELS[0], LEVELS[1], Level(1000, scale=-0.075), LEVELS[3])
"""Real pipelines are seldom exact, so all take turns. The fourth gives f32 images fractions between -1 and 1."""
_TRIALS_PER_SETUP = 3
_SETUPS_PER_TRIAL = 4
_ANY_SETUP = 2
"""The first number that is neither the plainest nor surely ragged."""
_SPECIAL_TRIALS = 3
_MOST_LISTED = 6
_MOST_WORK = 1_500_000
"""About half a minute."""
_TRIALS_PER_UNUSUAL = 6


class PipelineSearch(Search):
    generator: PipelineGenerator

    def __init__(self, comparison: Comparison, generator: PipelineGenerator) -> None:
        super().__init__(comparison, generator)
        self.kept |= generator.landmarks.structural | generator.landmarks.thresholds.keys()
        self._setups: list[Setup] = []
        self._work = 0
        self._unreached = {
            side: [node for node in nodes_under(program.terms) if node.stores]
            for side, program in (("before", comparison.before), ("after", comparison.after))
        }

    def run(self, trials: int | None) -> Verdict:
        verdict = Verdict(exact=False)
        passed: list[Outcome] = []
        undecided = 0
        for number, aim in enumerate(self._plan(verdict, trials)):
            outcome = self._trial(verdict.trials) if aim is None else self._trial(number, aim)
            self._note_runs(verdict, outcome)
            if aim is None:
                self._work += outcome.work
                verdict.trials += 1
                verdict.exact |= outcome.exact
                undecided += outcome.is_undecided
            if outcome.difference:
                return self.refuted(verdict, outcome)
            if aim is not None or number % _TRIALS_PER_SETUP == 0:
                verdict.error = new_race(self.comparison, outcome)
                if verdict.error:
                    return verdict
            passed = [*passed, outcome][:3]
        if self.concluded(verdict, passed, self._unusual_inputs(verdict), _SPECIAL_TRIALS):
            _refuse_if_undecided(verdict, undecided)
            self._refuse_untried_branches()
            verdict.notes += self._caveats()
            verdict.layout_counterexample = self._with_unpacked_operands()
        return verdict

    def refuted(self, verdict: Verdict, outcome: Outcome) -> Verdict:
        cast = next(iter(outcome.after.expressions.unfit_casts), None) if outcome.after else None
        if cast and not outcome.before.expressions.unfit_casts:
            verdict.notes += (f"line {cast.form.line} of after casts a float that does not fit, which gives any value",)
        return super().refuted(verdict, outcome)

    def explained(self, outcome: Outcome) -> Counterexample:
        return replace(outcome.counterexample(), first_store=first_store(self.comparison, outcome))

    def _plan(self, verdict: Verdict, trials: int | None) -> Iterator[aims.Aim | None]:
        """The aim of each trial. Those with none are counted, and by default a large pipeline gets fewer of them.

        The aimed ones come next, and then up to as many of the first kind again while some store has not run.
        """
        wanted = trials or TRIALS

        def is_spent() -> bool:
            return trials is None and self._work > _MOST_WORK and verdict.trials >= len(_LEVELS)

        while verdict.trials < wanted and not is_spent():
            yield None
        yield from aims.around_turns(self.generator.landmarks, self.generator.pinned)[: verdict.trials]
        while verdict.trials < 2 * wanted and any(self._unreached.values()) and not is_spent():
            yield None
        if verdict.trials < wanted:
            verdict.notes += ("the pipelines are large, so it stopped early. For more, pass trials",)

    def _trial(self, number: int, aim: aims.Aim | None = None) -> Outcome:
        """Values on which `before` faults, or on which a float overflows, are drawn again."""
        first_fault, overflowed = None, None
        for attempt in range(_SETUPS_PER_TRIAL):
            if aim is not None:
                setup = self.generator.setup(_ANY_SETUP, aim=aim)
            elif attempt > 0 or number % _TRIALS_PER_SETUP == 0:
                setup = self.generator.setup(number // _TRIALS_PER_SETUP + attempt)
            else:
                setup = self._setups[-1]
            for turn in range(len(_LEVELS)):
                try:
                    outcome = self.comparison.outcome(
                        self.generator.filled(setup, _LEVELS[(number + turn) % len(_LEVELS)])
                    )
                except Fault as fault:
                    first_fault = first_fault or fault
                    continue
                if aim is None:
                    self._setups.append(setup)
                if outcome.error or not outcome.has_overflowed:
                    return outcome
                overflowed = outcome
        if overflowed is not None:
            return overflowed
        assert first_fault is not None
        raise always_faults(first_fault)

    def _unusual_inputs(self, verdict: Verdict) -> Iterator[Inputs]:
        """Wide values, edges, and a far corner. Fewer trials bring fewer of these."""
        generator, count = self.generator, max(1, verdict.trials // _TRIALS_PER_UNUSUAL)
        for level in WIDE_LEVELS if verdict.exact else WIDE_LEVELS[:count]:
            yield generator.filled(self._setups[generator.rng.integers(len(self._setups))], level)
        for number, level in enumerate(edge_levels(generator.landmarks.edges)[:count]):
            if number % _TRIALS_PER_SETUP == 0:
                setup = generator.setup(_ANY_SETUP, aim=aims.roomy(generator.output_ranks, generator.landmarks))
            yield generator.filled(setup, level)
        if verdict.trials >= TRIALS:
            setup = generator.setup(_ANY_SETUP, aim=aims.far(generator.output_ranks, generator.landmarks))
            yield generator.filled(setup, LEVELS[1])

    def _refuse_untried_branches(self) -> None:
        landmarks = self.generator.landmarks
        for turn in landmarks.turns:
            if turn.block is None or not aims.is_too_large(turn, landmarks, self.generator.pinned):
                continue
            stores = {node for node in nodes_under([turn.block]) if node.stores}
            for side, unreached in self._unreached.items():
                if stores and stores.issubset(unreached):
                    raise Unsupported(
                        f"The branch at line {turn.block.form.line} of {side} runs only at sizes too large to try by "
                        f"default, so hwsim cannot tell. Pin {' and '.join(turn.constants)}, with variables= or --var."
                    )

    def _note_runs(self, verdict: Verdict, outcome: Outcome) -> None:
        notes = dict.fromkeys(verdict.notes)
        for side, run in (("before", outcome.before), ("after", outcome.after)):
            if run is None:
                continue
            self._unreached[side] = [node for node in self._unreached[side] if node not in run.executed]
            notes |= dict.fromkeys(f"in {side}, {note}" for note in run.notes)
            if outcome.difference and (load := next(iter(run.memory.uninitialised_loads), None)):
                note = f"line {load.form.line} of {side} loads elements of {load.buffer_name} that nothing stored"
                notes[note] = None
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


def _refuse_if_undecided(verdict: Verdict, undecided: int) -> None:
    if 2 * undecided > verdict.trials:
        raise Unsupported(
            f"In {undecided} of {verdict.trials} trials the results differ much, but no more than rounding could "
            "explain, so hwsim cannot tell. Pin inputs whose sums are exact, or compare the stages one by one."
        )
    if undecided:
        verdict.notes += (f"{undecided} of the trials say nothing, since rounding could explain their differences",)


def _lines(nodes: list[Node]) -> str:
    listed = ", ".join(str(node.form.line) for node in nodes[:_MOST_LISTED])
    more = f" and {len(nodes) - _MOST_LISTED} more" if len(nodes) > _MOST_LISTED else ""
    return f"{'lines' if len(nodes) > 1 else 'line'} {listed}{more}"
