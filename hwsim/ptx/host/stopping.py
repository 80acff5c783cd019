"""Stopping a launch before a line, to look at one CTA."""

from __future__ import annotations

from typing import Any

from hwsim.errors import InvalidInput, check_int
from hwsim.memory import Memory
from hwsim.ptx.host.results import Snapshot, Stop
from hwsim.ptx.host.shapes import triple
from hwsim.ptx.link.program import Program, Step
from hwsim.ptx.link.special import Geometry
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave


class Breakpoint:
    """It watches the wave that has only `cluster`, for one attempt."""

    def __init__(self, stop: Stop, name: str, program: Program, geometry: Geometry) -> None:
        self.line, self.hit = check_int("The line to stop at", stop.line, 1), check_int("hit", stop.hit, 1)
        lines = {step.line for step in program.steps if step.line}
        if self.line not in lines:
            nearest = min(sorted(lines), key=lambda line: abs(line - self.line), default=0)
            raise InvalidInput(f"No instruction of {name} starts on line {self.line}. The nearest is on {nearest}.")
        x, y, z = geometry.grid
        self.cta = triple("cta", stop.cta, (x - 1, y - 1, z - 1), 0)
        self.cluster, self._rank = divmod(geometry.cta_number(self.cta), geometry.ranks)
        self.hits_so_far = 0

    def is_hit(self, step: Step, threads: Threads) -> bool:
        if step.line == self.line and threads.counts_by_cta[self._rank]:
            self.hits_so_far += 1
        return self.hits_so_far == self.hit

    def snapshot(self, wave: Wave[Any]) -> Snapshot:
        region, step, standing = wave.spaces.shared, wave.scheduler.step, wave.scheduler.standing
        shared = Memory(region.end, "shared memory")
        shared.bytes[:] = region.bytes[self._rank * region.pitch :][: region.end]
        for variable in wave.setup.program.variables:
            if variable.space == "shared" and variable.name not in shared.allocations:
                is_alias = shared.allocation_at(variable.address) is not None
                size = 0 if is_alias else variable.size or shared.size - variable.address
                shared.allocate(size, align=1, name=variable.name, address=variable.address)
        wave.accumulators.settle(wave.setup.program.registers, wave.axis.everyone)
        first = self._rank * wave.axis.pitch
        visible = step.scope.visible_registers().items()
        registers = {name: wave.registers[each.slot][first : first + wave.axis.block].copy() for name, each in visible}
        return Snapshot(step.line, self.cta, standing.ids[standing.cta == self._rank] - first, registers, shared)
