"""Running both sides on the same inputs, and finding where they differ."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FloatFormat
from hwsim.tileir.checking.inputs import Inputs
from hwsim.tileir.checking.verdict import Counterexample
from hwsim.tileir.ir.nodes import Node
from hwsim.tileir.ir.program import Program
from hwsim.tileir.ir.spans import IllTyped
from hwsim.tileir.layouts import variables_of
from hwsim.tileir.running.arithmetic import Overflow
from hwsim.tileir.running.buffers import Buffer
from hwsim.tileir.running.drift import sizes
from hwsim.tileir.running.expressions import Settings
from hwsim.tileir.running.lanes import Lanes, numbers
from hwsim.tileir.running.run import Run

_SHOWN = 8
_LARGE_DIFFERENCE = 0.01
_MANY_ELEMENTS = 0.1
"""A trial says nothing if rounding could explain differences this large, against the largest value, in so many."""


class Difference(NamedTuple):
    words: str
    buffer: str | None = None
    places: Array | None = None
    """All those in the buffer's memory that differ."""


@dataclass(frozen=True)
class Outcome:
    """Both runs on the same inputs. Without `after`, that side ended in `error`."""

    inputs: Inputs
    before: Run
    after: Run | None
    sizes: dict[str, int]
    difference: Difference | None
    error: Fault | IllTyped | None = None
    is_undecided: bool = False

    @property
    def exact(self) -> bool:
        return _compare_exactly(self.before, self.after)

    @property
    def has_overflowed(self) -> bool:
        """An int32 or int64 of `after` has; or a float of either side, unless the results are `exact` all the same."""
        if isinstance(self.error, Overflow):
            return True
        return not self.exact and any(run and run.arithmetic.has_overflowed for run in (self.before, self.after))

    @property
    def work(self) -> int:
        return self.before.expressions.work + (self.after or self.before).expressions.work

    def extra_reads(self) -> Iterator[tuple[str, Array]]:
        for name, buffer in self.after.buffers.items() if self.after else ():
            if (indices := np.flatnonzero(buffer.reads & ~self.before.buffers[name].reads)).size:
                yield name, indices

    def counterexample(self) -> Counterexample:
        inputs = self.inputs.made_explicit(self.sizes)
        variables = {name: bits.to_numpy() for name, bits in inputs.variables.items()}
        buffers, shapes = {}, []
        for name, bits in inputs.buffers.items():
            buffers[name] = bits[inputs.layouts[name].places if inputs.layouts else slice(self.sizes[name])].to_numpy()
        for name, layout in inputs.layouts.items():
            fields = layout.unusual_fields(name) if name in buffers else layout.fields(name)
            variables |= {str(field): np.array([value], np.int32) for field, value in fields.items()}
            if name in buffers and layout.dimensions and layout.flat_size is None:
                shapes.append(f"{name} of {' x '.join(str(each.extent) for each in layout.dimensions)}")

        given = [
            *shapes,
            *(f"{name} = {x.tolist()[0] if x.size == 1 else x.tolist()}" for name, x in variables.items()),
        ]
        for name, bits in inputs.buffers.items():
            places = np.flatnonzero(numbers(bits[: self.sizes[name]]) != 0)
            given += [f"{element(inputs, name, place)} = {bits.to_numpy()[place]}" for place in places[:_SHOWN]]
            if len(places) > _SHOWN:
                given.append(f"{len(places) - _SHOWN} more elements of {name}")
        if buffers:
            given.append("all other elements 0" if given else "all elements 0")
        return Counterexample(buffers, variables, self.difference.words if self.difference else "", ", ".join(given))


class Comparison:
    """`compared` are the buffers whose final contents count."""

    def __init__(self, before: Program, after: Program, compared: Sequence[str], arch: str) -> None:
        self.before, self.after, self.compared, self._arch = before, after, compared, arch

    def run(
        self,
        side: Program,
        inputs: Inputs,
        *,
        like: Run | None = None,
        traces: bool = False,
        backwards: Collection[Node] = (),
    ) -> Run:
        """A constant that both sides print alike is taken to be the same.

        A run that is to be compared with the one it is `like` has junk where Halide leaves a value open: in fresh
        allocations, and from a pipeline's casts of floats that do not fit, unless the other run has such casts too.
        """
        other = self.after if side is self.before else self.before
        errors = {
            value: error for value, error in side.rounded_constants.items() if value not in other.rounded_constants
        }
        settings = Settings(
            self._arch, tracks_rounding=True, constant_errors=errors, traces=traces, backwards=backwards
        )
        if like is not None:
            junk_casts = side.pipeline is not None and not like.expressions.unfit_casts
            settings = settings._replace(junk=True, junk_casts=junk_casts)
        return Run(side, inputs.fresh_buffers(), {**inputs.variables, **variables_of(inputs.layouts)}, settings)

    def outcome(self, inputs: Inputs) -> Outcome:
        """Raises a fault of `before`."""
        before = self.run(self.before, inputs).finish()
        after = self.run(self.after, inputs, like=before)
        error = None
        try:
            after.finish()
            self._refuse_new_hazards(before, after)
        except (Fault, IllTyped) as caught:
            error = caught
        sizes = {
            name: max(buffer.codes.size, after.buffers[name].codes.size) for name, buffer in before.buffers.items()
        }
        if error is not None:
            return Outcome(inputs, before, None, sizes, Difference(f"after fails at {error}".rstrip(".")), error)
        for run in (before, after):
            for name, buffer in run.buffers.items():
                buffer.grow(sizes[name])
        difference, is_undecided = self._first_difference(inputs, before, after)
        return Outcome(inputs, before, after, sizes, difference, None, is_undecided)

    def differing(self, inputs: Inputs) -> Outcome | None:
        try:
            outcome = self.outcome(inputs)
        except Fault:
            return None
        return outcome if outcome.difference else None

    def _refuse_new_hazards(self, before: Run, after: Run) -> None:
        """A pipeline's claims of alignment may rest on constraints, which only assertions would show."""
        for kind, words in after.hazards.items():
            may_be_constrained = kind == "misaligned" and not self.after.is_guarded
            if kind not in before.hazards and not may_be_constrained:
                raise Fault(kind, words)

    def _first_difference(self, inputs: Inputs, before: Run, after: Run) -> tuple[Difference | None, bool]:
        """And whether the trial says nothing, since rounding could explain almost any difference."""
        exact, is_undecided = _compare_exactly(before, after), False
        is_unbounded = any(run.expressions.is_steered for run in (before, after))
        pairs: list[tuple[int | str, Lanes, Lanes]] = [
            *((number, *pair) for number, pair in enumerate(zip(before.values, after.values, strict=True))),
            *((name, contents(before.buffers[name]), contents(after.buffers[name])) for name in self.compared),
        ]
        for what, ours, theirs in pairs:
            differs = differences(ours, theirs, exact=exact)
            if differs.any() and is_unbounded and not exact:
                is_undecided = True
            elif differs.any():
                at = int(differs.argmax())
                values = f"is {numbers(ours)[at]} before and {numbers(theirs)[at]} after"
                if isinstance(what, str):
                    return Difference(f"{element(inputs, what, at)} {values}", what, np.flatnonzero(differs)), False
                return Difference(f"value {what}, " * (len(before.values) > 1) + f"lane {at} {values}"), False
            elif not exact:
                is_undecided |= _excuses_much(ours, theirs)
        return None, is_undecided


def differences(ours: Lanes, theirs: Lanes, *, exact: bool) -> Array:
    """The sign of a zero and the bits of a NaN do not count. Unless `exact`, nor does what rounding explains."""
    x, y = numbers(ours), numbers(theirs)
    differs: Array = (x != y) & ((x == x) | (y == y))
    if not exact and (ours.drift is not None or theirs.drift is not None):
        with np.errstate(all="ignore"):
            bound = ours.bound + theirs.bound
            is_explained = (np.abs(x.astype(np.float64) - y) <= bound) & np.isfinite(x) & np.isfinite(y)
        differs &= ~(is_explained | np.isinf(bound))
    return differs


def element(inputs: Inputs, name: str, place: int) -> str:
    return inputs.layouts[name].element(name, place) if inputs.layouts else f"{name}[{place}]"


def contents(buffer: Buffer) -> Lanes:
    return Lanes(buffer.codes, buffer.format, buffer.drift)


def _excuses_much(ours: Lanes, theirs: Lanes) -> bool:
    with np.errstate(all="ignore"):
        magnitudes = sizes(ours)
        large = _LARGE_DIFFERENCE * magnitudes[np.isfinite(magnitudes)].max(initial=0)
        gaps = np.abs(numbers(ours).astype(np.float64) - numbers(theirs))
    return bool(
        gaps.size and (gaps > max(large, 0 if isinstance(ours.format, FloatFormat) else 1)).mean() > _MANY_ELEMENTS
    )


def _compare_exactly(before: Run, after: Run | None) -> bool:
    """A rewrite may reorder sums and products, and so round elsewhere. It may not do them in a narrower type."""
    if before.arithmetic.rounded:
        return False
    return after is None or not after.arithmetic.rounded or after.arithmetic.rounds_coarser_than(before.arithmetic)
