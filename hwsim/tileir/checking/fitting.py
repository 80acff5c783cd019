"""Growing a first guess at the buffers' layouts until a pipeline can run on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import BitArray
from hwsim.tileir.checking.landmarks import Landmarks
from hwsim.tileir.checking.probing import Range, reach, refusals
from hwsim.tileir.ir.nodes import Node
from hwsim.tileir.ir.program import Field, Program
from hwsim.tileir.layouts import Dimension, Layout, variables_of
from hwsim.tileir.limits import MAX_ELEMENTS
from hwsim.tileir.running.expressions import Refusal
from hwsim.tileir.running.lanes import constant

_ROUNDS = 12
_PROBES = 3
"""A round of assertions is cheap. A probe runs the whole pipeline, on buffers that may be growing."""
_PACKED_BYTES = 4
"""AMX's B operand has this many bytes of one column side by side."""


@dataclass
class Guess:
    """One buffer. An extent of 0 means that nothing is yet known to be needed."""

    mins: list[int]
    extents: list[int]
    gaps: list[int]
    """Unused elements after each dimension."""
    alignments: list[int]
    """What each dimension's length in memory is a multiple of."""
    margins: dict[int, int] = field(default_factory=dict)
    """Elements of an input that come before the first one needed."""
    strides: dict[int, int] = field(default_factory=dict)
    """Those that are not derived from the extents."""
    spans: dict[int, int] | None = None
    """If a pipeline has strides built in: how far it reaches in dimension 0, and in each with a stride of its own."""
    pinned: Layout | None = None
    """That of the caller's array."""

    def numbers(self, kind: str) -> list[int] | dict[int, int]:
        """Those that a `Field` of this kind is one of."""
        return self.strides if kind == "stride" else self.mins if kind == "min" else self.extents

    @property
    def layout(self) -> Layout:
        if self.pinned is not None:
            return self.pinned
        extents = [max(1, extent) for extent in self.extents]
        if self.spans is None:
            lengths = [
                -(-(extent + gap) // multiple) * multiple
                for extent, gap, multiple in zip(extents, self.gaps, self.alignments, strict=True)
            ]
        else:
            lengths = [self.spans.get(number, 1) for number in range(len(extents))]
        stored = Layout.of(lengths, {}, self.strides)
        strides = (each.stride for each in stored.dimensions)
        flat_size = None if self.spans is None else max(stored.size, self.spans.get(0, 1))
        return Layout(tuple(map(Dimension, self.mins, extents, strides)), flat_size)


class Fitting:
    """It changes `guesses` and `variables`, but never the `fixed` fields and variables."""

    def __init__(
        self,
        guesses: dict[str, Guess],
        variables: dict[str, BitArray],
        fixed: set[str],
        landmarks: Landmarks,
        arch: str,
    ) -> None:
        self.guesses, self.variables = guesses, variables
        self._fixed, self._landmarks, self._arch = fixed, landmarks, arch
        self._changed: set[str] = set()
        self._constrained: set[str] = set()

    @property
    def layouts(self) -> dict[str, Layout]:
        return {name: guess.layout for name, guess in self.guesses.items()}

    def fit(self, program: Program, settled: Program | None = None) -> None:
        """A `settled` program is satisfied now, and must be in the end. Raises a `Fault` if that cannot be done."""
        pending, objection = [program], None
        probes = dict.fromkeys((program, settled), 0)
        for _ in range(_ROUNDS):
            self._changed.clear()
            probes[pending[0]] += not pending[0].is_guarded
            if probes[pending[0]] > _PROBES:
                break
            is_trusted = settled in (None, pending[0])
            objection = self._satisfy(pending.pop(0), is_trusted=is_trusted)
            if objection is not None and not self._changed:
                raise objection
            for each in (program, settled):
                if each is not None and each not in pending and self._may_need_more(each):
                    pending.append(each)
            if not pending:
                return self._require_room(program)
        raise objection or Fault("out-of-bounds", "the buffers that it reaches grow without end.")

    def _satisfy(self, program: Program, *, is_trusted: bool) -> Refusal | None:
        """One step toward it."""
        assert program.pipeline is not None
        variables = {**self.variables, **variables_of(self.layouts)}
        if program.is_guarded:
            return self._answer(refusals(program, variables, self._arch), program.pipeline.outputs)
        self._cover(program, reach(program, variables, self._arch), is_trusted)
        return None

    def _may_need_more(self, program: Program) -> bool:
        """An assertion may object to any change. Otherwise an input that has grown matters only if its size is used."""
        if program.is_guarded:
            return bool(self._changed)
        if not self._changed.isdisjoint(self.variables):
            return True
        fields = filter(None, map(Field.named, self._changed))
        return any(str(field._replace(kind="extent")) in self._landmarks.structural for field in fields)

    def _answer(self, failed: list[tuple[Node, Refusal]], outputs: tuple[str, ...]) -> Refusal | None:
        """Do what failed assertions ask for. Gives the first."""
        for condition, refusal in failed:
            match refusal.function.removeprefix("halide_error_"), refusal.arguments:
                case "access_out_of_bounds", [str(label), int(number), int(low), int(high), int(first), int(last)]:
                    name = label.split(" ")[-1]
                    start, extent = (str(Field(name, kind, number)) for kind in ("min", "extent"))
                    if name not in outputs and extent in self._fixed | self._constrained:
                        self._move_outputs(condition, outputs, Range(low, high), Range(first, last))
                    elif name not in outputs and low < first and start in self._fixed | self._constrained:
                        self._move_outputs(condition, outputs, Range(low, low), Range(first, first))
                    elif name in self.guesses and number < len(self.guesses[name].mins):
                        self._include(name, number, Range(low, high), is_output=name in outputs)
                case "constraint_violated", [str(name), _, _, int(wanted)]:
                    self._set(name, wanted)
                    self._constrained.add(name)
                case "explicit_bounds_too_small", [_, _, int(low), int(high), _, _]:
                    for name in self._landmarks.sources(condition):
                        if (bounded := Field.named(name)) and bounded.kind != "stride":
                            self._set(name, low if bounded.kind == "min" else high - low + 1)
                case function, [str(name), _, limit] if function.startswith("param_too") and name not in self._fixed:
                    if name in self.variables:
                        self.variables[name] = constant(limit, self.variables[name].format)
                        self._changed.add(name)
        return failed[0][1] if failed else None

    def _move_outputs(self, condition: Node, outputs: tuple[str, ...], needed: Range, held: Range) -> None:
        """An input cannot grow, so shift and shrink the outputs that its assertion mentions."""
        excess = (needed.high - needed.low) - (held.high - held.low)
        shift = held.low - needed.low if needed.low < held.low or excess > 0 else held.high - needed.high
        for name in self._landmarks.sources(condition):
            field = Field.named(name)
            if field is None or field.buffer not in outputs or name in self._changed:
                continue
            guess = self.guesses[field.buffer]
            if field.kind == "min":
                self._set(name, guess.mins[field.dimension] + shift)
            elif field.kind == "extent" and excess > 0:
                extent = guess.extents[field.dimension]
                self._set(name, max(extent - excess, extent // 2))

    def _cover(self, program: Program, ranges: Mapping[str, dict[int, Range]], is_trusted: bool) -> None:
        """Make room for the accesses of a pipeline that has no assertions. One that is not trusted may be at fault."""
        assert program.pipeline is not None
        mins = {name: list(guess.mins) for name, guess in self.guesses.items()}
        for name, reached in ranges.items():
            guess, is_output = self.guesses[name], name in program.pipeline.outputs
            if guess.spans is not None:
                if min(each.low for each in reached.values()) < 0:
                    raise Fault("out-of-bounds", f"it reaches before the start of {name}.")
                guess.spans = {
                    number: max(each.high + 1, guess.spans.get(number, 1)) for number, each in reached.items()
                }
                continue
            if name in self._landmarks.packed and len(guess.mins) > 2:
                reached = _regrouped(reached, _PACKED_BYTES * 8 // program.buffers[name].bits)
            for number, (low, high) in reached.items():
                if number >= len(guess.mins):
                    continue
                extent = Field(name, "extent", number)
                needed = Range(mins[name][number] + low, mins[name][number] + high)
                if not is_output:
                    self._include(name, number, needed, is_output=False)
                elif extent not in program.pipeline.fields and low == 0:
                    self._set(str(extent), high + 1)
                elif is_trusted or self._is_whole_tiles(extent, low, high):
                    self._include(name, number, needed, is_output=True)

    def _is_whole_tiles(self, extent: Field, low: int, high: int) -> bool:
        """Whether an output's overrun is what a schedule that rounds up, or shifts inwards, is allowed."""
        divisors = self._landmarks.divisors.get(str(extent), ())
        return (high - low + 1) in divisors if low < 0 else any((high + 1) % divisor == 0 for divisor in divisors)

    def _include(self, name: str, number: int, needed: Range, *, is_output: bool) -> None:
        """An output keeps its min, since what is computed of it moves with that."""
        guess = self.guesses[name]
        start, extent = guess.mins[number], guess.extents[number]
        min_name, extent_name = (str(Field(name, kind, number)) for kind in ("min", "extent"))
        if extent and start <= needed.low and needed.high < start + extent:
            return
        if is_output:
            self._set(extent_name, max(needed.high + 1 - min(needed.low, start), extent))
            is_met = guess.extents[number] > extent
        else:
            first = min(needed.low, start) if extent else needed.low - guess.margins.get(number, 0)
            end = max(needed.high + 1, start + extent) if extent else needed.high + 1
            self._set(min_name, first)
            self._set(extent_name, max(1, end - guess.mins[number]))
            is_met = guess.mins[number] <= needed.low and needed.high < guess.mins[number] + guess.extents[number]
        if not is_met:
            raise Fault("out-of-bounds", f"it needs {name} from {needed.low} to {needed.high} in dimension {number}.")

    def _set(self, name: str, value: int) -> None:
        field = Field.named(name)
        if field is None or name in self._fixed or field.buffer not in self.guesses:
            return
        guess = self.guesses[field.buffer]
        if field.dimension >= len(guess.mins):
            return
        if field.kind == "extent" and value < 1:
            raise Fault("assertion", f"it needs {name} to be {value}.")
        before = guess.layout
        guess.numbers(field.kind)[field.dimension] = value
        if guess.layout != before:
            self._changed.add(name)

    def _require_room(self, program: Program) -> None:
        assert program.pipeline is not None
        for name, layout in self.layouts.items():
            if layout.size > MAX_ELEMENTS // len(self.guesses):
                raise Fault("out-of-bounds", f"{name} would need {layout.size} elements.")
            if name in program.pipeline.outputs and np.unique(layout.places).size < layout.places.size:
                raise Fault("assertion", f"the strides that it needs make the elements of {name} overlap.")


def _regrouped(reached: dict[int, Range], group: int) -> dict[int, Range]:
    """A tile's row runs through the groups of several columns, so it looks like a long dimension 0."""
    inner, columns = reached[0], reached.get(1, Range(0, 0))
    spilled = Range(columns.low + inner.low // group, columns.high + inner.high // group)
    return {**reached, 0: Range(0, group - 1), 1: spilled}
