"""What all the waves of one launch share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random

from hwsim.errors import HwsimWarning, LintWarning, warn
from hwsim.memory.findings import Findings
from hwsim.ptx.link.flow import Flow, RegisterRows
from hwsim.ptx.link.program import Effect, Program, Step, Variable
from hwsim.ptx.link.special import Geometry
from hwsim.ptx.machine.atomics import DeferredSums
from hwsim.ptx.machine.regions import Region, Undo


@dataclass
class Setup:
    program: Program
    flow: Flow
    rows: RegisterRows
    geometry: Geometry
    regions: Mapping[int, Region]
    """Global, constant and parameter memory, by region number."""
    unset_constants: list[Variable]
    reserved_shared: int
    grid_workspace: int
    findings: Findings
    engine: str
    max_steps: int
    on_steps: Callable[[], object] = lambda: None
    """Called every few hundred steps."""
    cancel: Callable[[], int | None] = lambda: None
    """Gives a cluster that has not started and now never will, if there is one."""
    random: Random | None = None
    late_steps: frozenset[int] = frozenset()
    """The numbers of those that run only when no other can."""
    undo: Undo | None = None
    sums: DeferredSums = field(default_factory=DeferredSums)
    clock: int = 0
    has_used_the_heap: bool = False
    printed: list[tuple[int, str]] = field(default_factory=list)
    """Each piece of text, after the number of its CTA."""
    _remarks: set[tuple[int, str]] = field(default_factory=set)

    @property
    def pitch(self) -> int:
        """The positions that a CTA takes on the thread axis."""
        group = 128 if Effect.USES_WARPGROUP in self.flow.effects else 32
        return -(-self.geometry.block_size // group) * group

    @property
    def shared_end(self) -> int:
        return self.program.dynamic_start + self.geometry.dynamic_shared

    @property
    def has_an_sm_for_each_cta(self) -> bool:
        return self.geometry.clusters * self.geometry.ranks <= self.geometry.sms

    def remark(self, step: Step, category: type[HwsimWarning], message: str) -> None:
        """Warn once for each line."""
        is_wanted = self.findings.checks != "off" or category is not LintWarning
        if is_wanted and (step.line, message) not in self._remarks:
            self._remarks.add((step.line, message))
            warn(category, f"{step.place}: {message}")
