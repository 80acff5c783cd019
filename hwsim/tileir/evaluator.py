"""`evaluate`: running a program on the caller's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hwsim.errors import Fault, InvalidInput
from hwsim.isa.chips import DEFAULT_ARCH
from hwsim.numerics.arrays import Array, ArrayLike, BitArray
from hwsim.numerics.formats import TypeLike
from hwsim.tileir.arguments import gpu_of, read_values, read_variables, types_of
from hwsim.tileir.ir.program import Program
from hwsim.tileir.layouts import Layout, layout_of, read_fields, variables_of
from hwsim.tileir.parsing import Source, named, read_types, require_types, typed, untyped
from hwsim.tileir.running.buffers import Buffer
from hwsim.tileir.running.expressions import Settings
from hwsim.tileir.running.run import Run


@dataclass(frozen=True)
class Result:
    """The values of the terms that are expressions, the final buffers, and the indices read of each initial one."""

    values: list[Array]
    buffers: dict[str, Array]
    reads: dict[str, Array]
    notes: tuple[str, ...]

    @property
    def value(self) -> Array | None:
        """The last expression's lanes; None if all terms are statements."""
        return self.values[-1] if self.values else None


def evaluate(
    source: Source,
    buffers: Mapping[str, ArrayLike] | None = None,
    variables: Mapping[str, ArrayLike] | None = None,
    *,
    arch: str = DEFAULT_ARCH,
    types: Mapping[str, TypeLike] | None = None,
) -> Result:
    """Run terms in order, or a whole pipeline, on copies of `buffers`, whose elements count in row-major order.

    A pipeline's dimension 0 is an array's last axis. Variables such as "a.min.0" and "a.stride.1" place an array
    otherwise, and an output needs no array if its extents are given so.

    Args:
        arch: The GPU that runs the wmma calls.
        types: Element types, for buffers whose own neither the text nor an array states.
    """
    text, given, variables = untyped(source), named("buffers", buffers), named("variables", variables)
    stated = read_types(types)
    program = typed(text, {**types_of(given), **stated})
    require_types(program, stated)
    outputs = program.pipeline.outputs if program.pipeline else ()
    if missing := [name for name in program.buffers if name not in given and name not in outputs]:
        raise InvalidInput(f"The terms use the buffers {missing}. Pass them in buffers=.")
    if unsettled := sorted(program.unsettled.difference(outputs)):
        raise InvalidInput(f"The text does not say what {unsettled[0]} holds. Pass it as an array, or give types=.")
    arrays = {
        name: read_values(given[name], f"buffers[{name!r}]", format)
        for name, format in program.buffers.items()
        if name in given
    }
    values = read_variables(program, variables)
    if missing := [name for name in program.variables if name not in values]:
        raise InvalidInput(f"The terms have the free variables {missing}. Pass them in variables=.")
    layouts = _layouts(program, {name: np.shape(array) for name, array in given.items()}, variables)
    values |= variables_of(layouts) if program.pipeline else {}

    def run(*, junk: bool = False, junk_casts: bool = False) -> Run:
        fresh = {name: _buffer(name, program, arrays.get(name), layouts[name]) for name in program.buffers}
        return Run(program, fresh, values, Settings(gpu_of(arch), junk=junk, junk_casts=junk_casts)).finish()

    done = run()
    load = next(iter(done.memory.uninitialised_loads), None)
    if load and (changed := _first_change(done, run(junk=True), layouts)):
        cause = f"this is the first load of elements that nothing stored, and {changed} depends on such elements."
        raise Fault("bad-state", load.form.placed(cause))
    cast = next(iter(done.expressions.unfit_casts), None) if program.pipeline else None
    if cast and (changed := _first_change(done, run(junk_casts=True), layouts)):
        cause = f"this is the first cast of a float that does not fit, and {changed} depends on such a cast."
        raise Fault("bad-operand", cast.form.placed(f"{cause} Clamp the float, or use saturating_cast."))
    final, reads = {}, {}
    for name, buffer in done.buffers.items():
        places = layouts[name].places.reshape(arrays[name].shape if name in arrays else layouts[name].places.shape)
        final[name] = np.asarray(buffer.codes[places]).view(buffer.format.dtype)
        reads[name] = np.flatnonzero(buffer.reads[places])
    return Result([value.to_numpy() for value in done.values], {**given, **final}, reads, (*program.notes, *done.notes))


def _layouts(
    program: Program, shapes: dict[str, tuple[int, ...]], variables: Mapping[str, ArrayLike]
) -> dict[str, Layout]:
    if program.pipeline is None:
        return {name: Layout((), int(np.prod(shapes[name]))) for name in program.buffers}
    fields = read_fields([program.pipeline], variables)
    layouts = {}
    for name, rank in program.pipeline.ranks.items():
        if name in shapes or name in program.buffers or any(field.buffer == name for field in program.pipeline.fields):
            layouts[name] = layout_of(name, shapes.get(name), rank, fields)
    return layouts


def _buffer(name: str, program: Program, array: BitArray | None, layout: Layout) -> Buffer:
    memory = BitArray.zeros((layout.size,), program.buffers[name])
    if array is not None:
        memory.codes[layout.places.ravel()] = array.codes.ravel()
    return Buffer(name, memory, origin=layout.origin)


def _first_change(first: Run, second: Run, layouts: Mapping[str, Layout]) -> str | None:
    """A result that differs between two runs, which chose otherwise for what Halide leaves open."""
    pairs = zip(first.values, second.values, strict=True)
    changed = ["the value" for ours, theirs in pairs if (ours.codes != theirs.codes).any()]
    for name, buffer in first.buffers.items():
        if (places := np.flatnonzero(buffer.codes != second.buffers[name].codes)).size:
            changed.append(layouts[name].element(name, int(places[0])))
    return changed[0] if changed else None
