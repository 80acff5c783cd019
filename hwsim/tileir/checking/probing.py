"""Finding out what a pipeline needs of its buffers: from its assertions, or else from where it reaches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import S32, Format, IntFormat
from hwsim.tileir.checking.values import LEVELS, Level, draw_values
from hwsim.tileir.ir.nodes import Node
from hwsim.tileir.ir.program import Program
from hwsim.tileir.running.buffers import Buffer
from hwsim.tileir.running.expressions import Refusal, Settings
from hwsim.tileir.running.frames import Frame
from hwsim.tileir.running.lanes import Lanes, constant
from hwsim.tileir.running.run import Run, Steps

_FAR = 1 << 16
"""A stride that is larger than any row."""
_POOL = 96


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int


def refusals(program: Program, variables: Mapping[str, BitArray], arch: str) -> list[tuple[Node, Refusal]]:
    """The condition and the error of each assertion that fails outside the loops."""
    run = _Assertions(program, _probes(program, LEVELS[2]), variables, Settings(arch))
    run.failed = []
    run.finish()
    return run.failed


def reach(program: Program, variables: Mapping[str, BitArray], arch: str) -> dict[str, dict[int, Range]]:
    """For each buffer and dimension, the coordinates accessed, counted from the min.

    With all the strides that the pipeline asks for at 0, an index is the coordinate in dimension 0. With one of them
    very large, the index's upper part is the coordinate in that dimension. Dimensions whose strides are built in count
    as part of dimension 0.
    """
    assert program.pipeline is not None
    strides = [field for field in program.pipeline.fields if field.kind == "stride"]
    ranges: dict[str, dict[int, Range]] = {}
    for dimension in sorted({0, *(field.dimension for field in strides)}):
        settings = {
            str(field): constant(1 if field.dimension == 0 else _FAR if field.dimension == dimension else 0, S32)
            for field in strides
        }
        for name, probe in _probed(program, {**variables, **settings}, arch).items():
            if probe.range is not None and (dimension == 0 or (name, "stride", dimension) in strides):
                ends = (round(end / _FAR) if dimension else end for end in probe.range)
                ranges.setdefault(name, {})[dimension] = Range(*ends)
    return ranges


class _Probe(Buffer):
    """A buffer without bounds or memory. It notes the indices accessed, and a load gets any of the values in a pool."""

    def __init__(self, name: str, format: Format, level: Level) -> None:
        self._rng = np.random.default_rng(0)
        pool = draw_values(self._rng, level, format, _POOL)
        if isinstance(format, IntFormat) and format.bits <= 16:  # a table's extent shows only at the extremes
            pool.to_numpy()[0::3], pool.to_numpy()[1::3] = format.min, format.max
        super().__init__(name, pool)
        self.depth = _FAR  # no batch shares it
        self.range: Range | None = None

    def places(self, indices: Array, verb: str) -> Array:
        if indices.size:
            ends = (int(indices.min()), int(indices.max()), *(self.range or ()))
            self.range = Range(min(ends), max(ends))
        return self._rng.integers(_POOL, size=indices.shape)

    def contains(self, indices: Array) -> Array:
        return np.zeros(indices.shape, bool)

    def put(self, places: Array, values: Lanes) -> None:
        pass


class _Assertions(Run):
    """It skips the work, and goes on after an assertion has failed."""

    failed: list[tuple[Node, Refusal]]

    def execute(self, node: Node, frame: Frame) -> Steps:
        if node.op in ("Bind", "Block", "If", "Allocate", "Assert"):
            try:
                yield from super().execute(node, frame)
            except Refusal as refusal:
                self.failed.append((node.children[0], refusal))


def _probes(program: Program, level: Level) -> dict[str, Buffer]:
    return {name: _Probe(name, format, level) for name, format in program.buffers.items()}


def _probed(program: Program, variables: Mapping[str, BitArray], arch: str) -> dict[str, _Probe]:
    """On large values, unless those overflow."""
    settings = Settings(arch, skips_products=True)
    try:
        buffers = Run(program, _probes(program, LEVELS[0]), variables, settings).finish().buffers
    except Fault:
        buffers = Run(program, _probes(program, LEVELS[3]), variables, settings).finish().buffers
    return {name: buffer for name, buffer in buffers.items() if isinstance(buffer, _Probe)}
