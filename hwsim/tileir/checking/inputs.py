"""The inputs of one trial: generated as far as the terms reach, or pinned by the caller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hwsim.errors import Fault, InvalidInput, check_int, unknown_name
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FORMATS, FloatFormat, Format
from hwsim.tileir.arguments import read_values, read_variables
from hwsim.tileir.checking.values import LEVELS, WIDE_LEVELS, Level, draw_values
from hwsim.tileir.ir.program import Program
from hwsim.tileir.layouts import Layout
from hwsim.tileir.limits import MAX_ELEMENTS
from hwsim.tileir.running.buffers import Buffer
from hwsim.tileir.running.lanes import cast


@dataclass(frozen=True)
class Inputs:
    """Buffers that are not `fixed` go on as far as they are accessed: at random, or with zeros if there is no seed."""

    buffers: dict[str, BitArray]
    variables: dict[str, BitArray]
    fixed: frozenset[str]
    seed: int | None = None
    level: Level = LEVELS[0]
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    """Of a pipeline's buffers. `buffers` then has their memory."""

    def fresh_buffers(self) -> dict[str, Buffer]:
        """Buffers for one run. Every call gives the same contents."""
        sizes = dict.fromkeys(self.buffers, 0)

        def buffer(number: int, name: str, initial: BitArray) -> Buffer:
            def supply(size: int) -> Array:
                sizes[name] = size
                if sum(sizes.values()) > MAX_ELEMENTS:
                    raise Fault(
                        "out-of-bounds",
                        f"The buffers would need over {MAX_ELEMENTS} elements. Pin smaller strides with variables=.",
                    )
                return self.generate(number, initial.format, size)

            origin = self.layouts[name].origin if self.layouts else 0
            return Buffer(name, initial, None if name in self.fixed else supply, origin)

        return {name: buffer(number, name, initial) for number, (name, initial) in enumerate(self.buffers.items())}

    def generate(self, number: int, format: Format, size: int) -> Array:
        """The first codes of a buffer. Asking for more never changes the earlier ones."""
        if self.seed is None:
            return np.zeros(size, format.code_dtype)
        return draw_values(np.random.default_rng([self.seed, number]), self.level, format, size).codes

    def made_explicit(self, sizes: Mapping[str, int]) -> Inputs:
        """The same inputs, with these many elements of each buffer written out, and zeros beyond."""
        buffers = self.fresh_buffers()
        for name, buffer in buffers.items():
            buffer.grow(sizes[name])
        return replace(
            self, buffers={name: BitArray(each.codes, each.format) for name, each in buffers.items()}, seed=None
        )

    def with_codes(self, name: str, indices: Array, code: int) -> Inputs:
        codes = self.buffers[name].codes.copy()
        codes[indices] = code
        return replace(self, buffers={**self.buffers, name: self.buffers[name].with_codes(codes)})


class Generator:
    """Draws inputs for the buffers and variables of `program`, which stands for both sides."""

    def __init__(self, program: Program, buffers: dict[str, Any], variables: dict[str, Any], seed: int) -> None:
        for what, pins, known in (("buffer", buffers, program.buffers), ("variable", variables, program.variables)):
            if pins and known and not pins.keys() & known.keys():
                raise unknown_name(what, next(iter(pins)), known)
        self.program, self.rng = program, np.random.default_rng(seed)
        self.unused_pins = [*(buffers.keys() - program.buffers.keys()), *(variables.keys() - program.variables.keys())]
        self.unused_pins.sort(key=str)
        self.pinned_variables = read_variables(program, variables)
        used = {name: pin for name, pin in buffers.items() if name in program.buffers}
        self.extents = {
            name: check_int(f"The extent of {name}", pin, 0, MAX_ELEMENTS)
            for name, pin in used.items()
            if isinstance(pin, int | np.integer)
        }
        if sum(self.extents.values()) > MAX_ELEMENTS:
            raise InvalidInput(f"The extents add up to over {MAX_ELEMENTS} elements. Pass smaller ones.")
        arrays = {
            name: read_values(pin, f"buffers[{name!r}]", program.buffers[name])
            for name, pin in used.items()
            if name not in self.extents
        }
        self.pinned_shapes = {name: np.shape(used[name]) for name in arrays}
        self.pinned_buffers = {name: bits.with_codes(bits.codes.ravel()) for name, bits in arrays.items()}

    def draw(self, level: Level, *, plain: bool = False) -> Inputs:
        """With `plain`, free variables are 0, which makes indices easy to read."""
        variables = {
            name: self.draw_variable(type.format, type.lanes, level, plain)
            for name, type in self.program.variables.items()
            if type.format
        }
        seed = int(self.rng.integers(2**63))
        inputs = Inputs(
            {}, variables | self.pinned_variables, frozenset({*self.extents, *self.pinned_buffers}), seed, level
        )
        for number, (name, format) in enumerate(self.program.buffers.items()):
            drawn = BitArray(inputs.generate(number, format, self.extents.get(name, 0)), format)
            inputs.buffers[name] = self.pinned_buffers.get(name, drawn)
        return inputs

    def draw_variable(self, format: Format, lanes: int, level: Level, plain: bool) -> BitArray:
        """Mostly small and not negative, as offsets and strides are; sometimes negative or larger."""
        is_wide = level in WIDE_LEVELS or level.edges is not None
        if is_wide and (isinstance(format, FloatFormat) or not self.program.buffers):
            return draw_values(self.rng, level, format, lanes)
        low, high = ((0, 3), (0, 9), (0, 40), (0, 300), (-9, 9), (-130, 130))[self.rng.integers(6)]
        whole = self.rng.integers(low, high, lanes) * (not plain)
        if format.bits == 1:
            whole &= 1
        return cast(BitArray(whole.view(np.uint64), FORMATS["s64"]), format)
