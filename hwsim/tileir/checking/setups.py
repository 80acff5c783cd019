"""The inputs of two whole pipelines: parameters, and buffers of sizes, mins and strides that both can run on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from hwsim.errors import Fault, InvalidInput
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.formats import B1, FloatFormat, Format
from hwsim.tileir.checking.aims import Aim
from hwsim.tileir.checking.fitting import Fitting, Guess
from hwsim.tileir.checking.inputs import Generator, Inputs
from hwsim.tileir.checking.landmarks import Landmarks
from hwsim.tileir.checking.values import LEVELS, Level, draw_values
from hwsim.tileir.ir.program import Field, Program
from hwsim.tileir.ir.spans import IllTyped
from hwsim.tileir.layouts import Layout, layout_of, read_fields
from hwsim.tileir.running.lanes import constant

T = TypeVar("T")
Unpacking = Literal["gaps", "mins"]
_ATTEMPTS = 12
_AIMED = 4
"""Of the attempts."""
_LARGEST_SIZE = 1 << 10
"""Of the constants that a size is compared with, larger ones are tried only as an `Aim`."""
_MOST_OUTPUT = 1 << 14
"""Elements, unless the pipeline needs more."""


class Setup(NamedTuple):
    variables: dict[str, BitArray]
    layouts: dict[str, Layout]


class PipelineGenerator(Generator):
    """`refusal` is the first objection that only `after` had to a setup."""

    def __init__(
        self,
        sides: Sequence[Program],
        both: Program,
        buffers: dict[str, Any],
        variables: dict[str, Any],
        seed: int,
        arch: str,
    ) -> None:
        self._sides, self._arch = sides, arch
        self._are_guarded = all(side.is_guarded for side in sides)
        self._pipelines = [side.pipeline for side in sides if side.pipeline is not None]
        self._pinned_fields = read_fields(self._pipelines, variables)
        parameters = {name: value for name, value in variables.items() if Field.named(name) not in self._pinned_fields}
        super().__init__(both, buffers, parameters, seed)
        if self.extents:
            name = next(iter(self.extents))
            raise InvalidInput(
                f"A length does not size a pipeline's {name}. Pass an array, or pin {name}.extent.0 and so on."
            )
        self.landmarks = Landmarks(*sides)
        self.refusal: Fault | None = None
        self._outputs = {name for pipeline in self._pipelines for name in pipeline.outputs}
        self._ranks = {
            name: max(each.ranks.get(name, 0) for each in self._pipelines)
            for pipeline in self._pipelines
            for name in pipeline.ranks
        }
        self._pinned_layouts: dict[str, Layout] = {}
        for name, shape in self.pinned_shapes.items():
            layout = layout_of(name, shape, self._ranks[name], self._pinned_fields)
            self._ranks[name] = len(layout.dimensions)
            self._pinned_layouts[name] = layout
            self._pinned_fields |= layout.fields(name)
        beyond = (field for field in self._pinned_fields if field.dimension >= self._ranks[field.buffer])
        self.unused_pins += map(str, beyond)
        self.pinned = {*self.pinned_variables, *map(str, self._pinned_fields)}
        self.output_ranks = {name: rank for name, rank in self._ranks.items() if name in self._outputs}

    def setup(self, number: int, unpacking: Unpacking | None = None, aim: Aim | None = None) -> Setup:
        """The first is the plainest, and the second is ragged. AMX's B operands are packed, but for `unpacking`.

        The `aim` is given up if the pipelines refuse it.

        Raises `before`'s objection if it takes no setup. If `after` takes none, the setup is one that it fails on.
        """
        objection, for_before = None, None
        for attempt in range(_ATTEMPTS):
            is_plain = (number == 0 and attempt == 0) or attempt >= _ATTEMPTS - 2 or unpacking is not None
            raggedness = 0 if attempt % 2 else 1 if number == 1 else 0.6
            fitting = self._first_guess(unpacking, is_plain, raggedness, aim if aim and attempt < _AIMED else {})
            try:
                fitting.fit(self._sides[0])
            except Fault as fault:
                objection = objection or fault
                continue
            for_before = Setup(dict(fitting.variables), fitting.layouts)
            try:
                fitting.fit(self._sides[1], settled=self._sides[0])
            except (Fault, IllTyped) as fault:
                if isinstance(fault, IllTyped) or not self._sides[1].is_guarded:  # a mistake, and no refusal
                    return for_before
                self.refusal = self.refusal or fault
                continue
            return Setup(fitting.variables, fitting.layouts)
        if for_before is not None:
            return for_before
        assert objection is not None
        raise objection.reworded(f"before fails on all sizes tried: {objection} Pin some with buffers= or variables=.")

    def filled(self, setup: Setup, level: Level) -> Inputs:
        """With new contents, and new values for the parameters that no size depends on. Gaps are 0."""
        buffers = {}
        for name, format in self.program.buffers.items():
            layout = setup.layouts[name]
            places = layout.places.ravel()
            buffers[name] = BitArray.zeros((layout.size,), format)
            pinned = self.pinned_buffers.get(name)
            buffers[name].codes[places] = (pinned or draw_values(self.rng, level, format, places.size)).codes
        variables = {
            name: value if self._is_settled(name) else draw_values(self.rng, level, value.format, 1)
            for name, value in setup.variables.items()
        }
        return Inputs(buffers, variables, frozenset(buffers), layouts=setup.layouts)

    def _is_settled(self, name: str) -> bool:
        return name in self.pinned_variables or name in self.landmarks.structural or name in self.landmarks.thresholds

    def _first_guess(self, unpacking: Unpacking | None, is_plain: bool, raggedness: float, aim: Aim) -> Fitting:
        variables = {
            name: constant(aim[name], type.format) if name in aim else self._parameter(name, type.format, is_plain)
            for name, type in self.program.variables.items()
            if type.format
        }
        fixed = set(self.pinned)
        if self._are_guarded:  # then outputs can be shrunk to fit an input's size
            aimed = filter(None, map(Field.named, aim))
            fixed |= {str(field) for field in aimed if field.kind == "extent" and field.buffer not in self._outputs}
        guesses: dict[str, Guess] = {}
        for name in sorted(self._ranks, key=lambda each: each not in self._outputs):
            extents = self._extents(name, next(iter(guesses.values()), None), is_plain, raggedness, aim)
            guess = guesses[name] = Guess([0] * len(extents), extents, [0] * len(extents), [1] * len(extents))
            fixed |= self._place(name, guess, is_plain, aim)
            if unpacking == "gaps" and name in self.landmarks.packed and len(extents) > 2:
                guess.gaps[0] = 4
            elif unpacking == "mins" and name in self.landmarks.packed and len(extents) > 1:
                guess.mins[1] = -1
                fixed.discard(str(Field(name, "min", 1)))  # an assertion may put it back
        for field, value in self._pinned_fields.items():
            if field.dimension < self._ranks[field.buffer]:
                guesses[field.buffer].numbers(field.kind)[field.dimension] = value
        return Fitting(guesses, variables | self.pinned_variables, fixed, self.landmarks, self._arch)

    def _parameter(self, name: str, format: Format, is_plain: bool) -> BitArray:
        """Small, since it may be a radius or a split's factor; or at a constant that it is compared with."""
        most = _LARGEST_SIZE if name in self.landmarks.structural else math.inf
        thresholds = sorted(each for each in self.landmarks.thresholds.get(name, ()) if abs(each) <= most)
        if format is B1:
            return constant(int(self.rng.integers(2)), format)
        if is_plain:
            return constant(1, format)
        if thresholds and self.rng.random() < 0.6:
            return constant(self._pick(thresholds) + self._pick([0, 0, 1, -1]), format)
        if name not in self.landmarks.structural:
            return draw_values(self.rng, self._pick(LEVELS[1:3]), format, 1)
        return constant(
            self._pick([0.5, 1, 2, 3] if isinstance(format, FloatFormat) else [-1, 0, 1, 2, 2, 3, 4, 5, 8]), format
        )

    def _extents(self, name: str, first_output: Guess | None, is_plain: bool, raggedness: float, aim: Aim) -> list[int]:
        """One to three tiles, and by some chance a ragged end. An input's stay open, unless the pipeline uses them."""
        extents, least = [], []
        for number in range(self._ranks[name]):
            field = str(Field(name, "extent", number))
            tile = self.landmarks.tile(field)
            thresholds = {int(each) for each in self.landmarks.thresholds.get(field, ()) if 1 < each <= _LARGEST_SIZE}
            # Less than a tile is often not allowed, and only an assertion can say so.
            least.append(max(1 if self._are_guarded else tile, int(aim.get(field, 1))))
            if field in aim:
                extents.append(least[-1])
            elif name not in self._outputs and field not in self.landmarks.structural:
                extents.append(0)
            elif first_output and number < len(first_output.extents) and tile == 1 and self.rng.random() < 0.7:
                extents.append(first_output.extents[number])
            elif is_plain:
                extents.append(2 * tile)
            elif thresholds and self.rng.random() < 0.3:
                extents.append(self._pick(sorted(thresholds)) + self._pick([0, 1, tile]))
            elif tile == 1:
                extents.append(int(self.rng.integers(1, 13)))
            else:
                ragged = int(self.rng.integers(1, tile)) if self.rng.random() < raggedness else 0
                extents.append(int(self.rng.integers(1, 4)) * tile + ragged)
        return self._within_budget(extents, least)

    def _within_budget(self, extents: list[int], least: list[int]) -> list[int]:
        """One dimension, at random, is the last to shrink."""
        extents = [extent and max(extent, floor) for extent, floor in zip(extents, least, strict=True)]
        spared = self.rng.integers(max(1, len(extents)))
        while math.prod(max(1, extent) for extent in extents) > _MOST_OUTPUT:
            shrinkable = [number for number, extent in enumerate(extents) if extent >= 2 * max(2, least[number])]
            if not shrinkable:
                break
            largest = max(shrinkable, key=lambda number: (number != spared, extents[number]))
            extents[largest] //= 2
        return extents

    def _place(self, name: str, guess: Guess, is_plain: bool, aim: Aim) -> set[str]:
        """Choose mins and gaps. Gives the mins that must stay at 0."""
        users = [pipeline for pipeline in self._pipelines if name in pipeline.ranks]
        asked = frozenset.intersection(*(pipeline.fields for pipeline in users))
        rank, is_packed, fixed = len(guess.extents), name in self.landmarks.packed, set()
        is_guarded = all(pipeline.is_guarded for pipeline in users)
        if rank == 0 and not is_guarded:  # a scalar, or all of its layout is built in
            guess.spans = {}
        for number in range(rank):
            start, stride = Field(name, "min", number), Field(name, "stride", number)
            if is_packed or start not in asked:
                fixed.add(str(start))
            elif str(start) in aim:
                tile = self.landmarks.tile(str(start))
                guess.mins[number] = int(aim[str(start)]) // tile * tile
            elif not is_plain and guess.extents[number] and self.rng.random() < 0.5:
                guess.mins[number] = self.landmarks.tile(str(start)) * int(self.rng.integers(-2, 6))
            elif not is_plain and self.rng.random() < 0.4:
                guess.margins[number] = self.landmarks.tile(str(start)) * int(self.rng.integers(1, 4))

            if is_packed and (number == 0 or (number == 1 and rank > 2)):
                continue
            has_gaps = stride in asked and not is_plain and self.rng.random() < 0.5
            if number == 0 and stride in asked and aim.get(str(stride), 0) > 0:
                guess.strides[0] = int(aim[str(stride)])
            elif number == 0:
                guess.strides |= {0: self._pick([2, 3])} if has_gaps else {}
            elif stride in asked:
                guess.alignments[number - 1] = self.landmarks.tile(str(stride))
                guess.gaps[number - 1] = int(self.rng.integers(1, 9)) if has_gaps else 0
            elif not is_guarded:
                if stride not in self._pinned_fields and any(stride in pipeline.fields for pipeline in users):
                    raise InvalidInput(f"One side has {stride} built in, and no assertion says as what. Pin it.")
                guess.spans = {}
        guess.pinned = self._pinned_layouts.get(name)
        return fixed

    def _pick(self, options: Sequence[T]) -> T:
        return options[int(self.rng.integers(len(options)))]
