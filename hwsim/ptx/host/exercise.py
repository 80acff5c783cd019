"""`Exercise`: what launches have done of a kernel, by lines of source. It can be sent to another process."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hwsim.findings.record import Frame
from hwsim.machine.code import operations as ops
from hwsim.machine.code import unit_operations as units
from hwsim.machine.code.program import Program, Step
from hwsim.machine.observers.banks import BankUse
from hwsim.machine.state.profile import Profile, SharedOperand

_DESCRIPTORS_KEPT = 32


class Multiply(NamedTuple):
    """One instruction on one line, however often that is unrolled.

    `opcode` is as `hwsim.instruction` takes it. tcgen05 has its `accumulator` instead: the keywords of that layout.
    """

    frame: Frame | None
    opcode: str
    accumulator: tuple[tuple[str, int], ...] = ()


class Conflict(NamedTuple):
    ways: int
    opcode: str


@dataclass(eq=False)
class Exercise:
    """`lines` has each one with an instruction, and whether any of them ran. `opcodes` are those that ran."""

    kernel: str
    arch: str
    lines: dict[Frame, bool] = field(default_factory=dict)
    conflicts: dict[Frame, Conflict] = field(default_factory=dict)
    multiplies: dict[Multiply, dict[SharedOperand, None]] = field(default_factory=dict)
    opcodes: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, kernel: str, arch: str, program: Program, profile: Profile, banks: Iterable[BankUse]) -> Exercise:
        exercise = cls(kernel, arch)
        ran = {number for first, end in profile.runs for number in range(first, end)}
        exercise.opcodes = {step.place.instruction for step in program.steps if step.number in ran}
        for step in program.steps:
            for frame in _users_frames(step):
                exercise.lines[frame] = exercise.lines.get(frame, False) or step.number in ran
            if step.number in ran and (multiply := multiply_at(step, profile)):
                exercise._add_operands(multiply, profile.operands.get(step, ()))
        places = {step.place.line: step.place for step in program.steps}
        for use in banks:
            if use.worst and (line := places[use.line].users_frame):
                exercise._add_conflict(line, Conflict(int(use.worst.ways), use.opcode))
        return exercise

    def absorb(self, other: Exercise) -> bool:
        """Gives whether the other had anything new."""
        before = self._extent
        self.opcodes |= other.opcodes
        for frame, has_run in other.lines.items():
            self.lines[frame] = self.lines.get(frame, False) or has_run
        for frame, conflict in other.conflicts.items():
            self._add_conflict(frame, conflict)
        for multiply, operands in other.multiplies.items():
            self._add_operands(multiply, operands)
        return self._extent != before

    @property
    def _extent(self) -> tuple[int, ...]:
        """Each of these can only grow."""
        ways = sum(conflict.ways for conflict in self.conflicts.values())
        operands = sum(map(len, self.multiplies.values()))
        return len(self.lines), sum(self.lines.values()), ways, len(self.multiplies), operands

    def _add_conflict(self, frame: Frame, conflict: Conflict) -> None:
        self.conflicts[frame] = max(conflict, self.conflicts.get(frame, conflict))

    def _add_operands(self, multiply: Multiply, operands: Iterable[SharedOperand]) -> None:
        seen = self.multiplies.setdefault(multiply, {})
        for operand in operands:
            if len(seen) < _DESCRIPTORS_KEPT:
                seen[operand] = None


def _users_frames(step: Step) -> Iterator[Frame]:
    """A compiler gives the kernel's return the line of whatever it likes."""
    if not isinstance(step.operation, ops.Exit):
        yield from (frame for frame in step.place.frames if frame.line and not (frame.is_nvidias or frame.is_tritons))


def multiply_at(step: Step, profile: Profile) -> Multiply | None:
    operation, frame = step.operation, step.place.users_frame
    if isinstance(operation, units.WarpMultiply | units.WarpgroupMultiply):
        return Multiply(frame, operation.form.opcode)
    if mma := profile.tensor_multiplies.get(step):
        return Multiply(frame, step.place.instruction, tuple(mma.accumulator_shape.items()))
    return None
