"""Running a grid under the checks, as many times as they need (see `checks.attempts`)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from hwsim.errors import Fault, Hazard, HwsimError, LintWarning, warn
from hwsim.ptx.checks.attempts import Attempt, Focus, RunAgain
from hwsim.ptx.checks.observer import CheckedWave, Checks
from hwsim.ptx.host.results import Launch
from hwsim.ptx.host.stopping import Breakpoint
from hwsim.ptx.machine.atomics import DeferredSums
from hwsim.ptx.machine.grid import Grid
from hwsim.ptx.machine.regions import Undo
from hwsim.ptx.machine.setup import Setup
from hwsim.ptx.machine.wave import Wave

_CONFLICTS = ("race", "read-before-wait", "overwritten-in-flight")


@dataclass
class Runner:
    """`capacity` and `wave_size` count clusters. `report` hears how many CTAs have finished."""

    setup: Setup
    capacity: int
    wave_size: int
    seed: int | None
    counts_banks: bool
    breakpoint: Breakpoint | None
    report: Callable[[int], object]

    def run(self) -> Launch:
        focus, findings = Focus(), self.setup.findings
        while True:
            undo, random = Undo(), None if self.seed is None else Random(self.seed)
            setup = replace(
                self.setup,
                random=random,
                undo=None if findings.checks == "off" else undo,
                sums=DeferredSums(),
                printed=[],
            )
            try:
                return replace(self._attempt(setup, focus), printed=_printed(setup))
            except RunAgain:
                undo.restore()
            except HwsimError as error:
                error.printed = _printed(setup)
                raise

    def _attempt(self, setup: Setup, focus: Focus) -> Launch:
        launch, stop = Launch(), self.breakpoint
        attempt = Attempt(setup, focus, launch.banks if self.counts_banks else None)
        if focus.late_places:
            setup.late_steps = frozenset(step.number for step in setup.program.steps if step.place in focus.late_places)
        if stop:
            stop.hits_so_far = 0

        def start(clusters: range) -> CheckedWave:
            stops = stop.is_hit if stop and stop.cluster in clusters else None
            return Wave(setup, clusters, partial(Checks, attempt=attempt), stops)

        def end(wave: CheckedWave) -> None:
            if attempt.postponed:
                raise attempt.postponed
            self.report(grid.finished_ctas)

        grid = Grid(setup, start, end, self.capacity, self.wave_size, stop.cluster if stop else None)
        setup.on_steps = lambda: self.report(grid.finished_ctas)
        try:
            stopped = grid.run()
        except (Hazard, Fault) as error:
            attempt.look_closer()
            if attempt.postponed and getattr(error, "code", None) not in _CONFLICTS:
                raise attempt.postponed from None
            raise
        attempt.look_closer()
        if attempt.postponed:
            raise attempt.postponed
        launch.steps, launch.findings, launch.notes = grid.steps, setup.findings.collected, setup.findings.notes
        if stop and stopped:
            launch.stopped = stop.snapshot(stopped)
        elif stop:
            warn(
                LintWarning,
                f"The launch ran to its end: CTA {stop.cta} did not come to line {stop.line} {stop.hit} times.",
            )
        return launch


def _printed(setup: Setup) -> str:
    return "".join(text for _, text in sorted(setup.printed, key=lambda piece: piece[0]))
