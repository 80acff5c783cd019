"""`audit`: try a user's conversion function on every input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hwsim.errors import AssumedWarning, InvalidInput, warn
from hwsim.numerics import floats
from hwsim.numerics.arrays import Array, as_numpy
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import TF32, UE8M0, FloatFormat, Format, TypeLike
from hwsim.progress import Progress, reporting

MOST_INPUTS = 1 << 32
_CHUNK, _TASK = 1 << 16, 1 << 24  # inputs per call of the function, and per job of an executor
_RANGES_KEPT, _EXAMPLES_KEPT = 8, 3

_KINDS = ("zero", "subnormal", "normal", "infinity", "NaN", "integer")
_ZERO, _SUBNORMAL, _NORMAL, _INFINITY, _NAN, _INTEGER = range(len(_KINDS))
_OUTCOMES = (
    *("zero", "a finite number", "infinity", "NaN"),
    *("another NaN", "the wrong sign", "a neighbour of the right value", "a wrong value"),
)
_COARSE_KIND = np.array([0, 1, 1, 2, 3, 1], np.uint8)  # as the first four outcomes


class Example(NamedTuple):
    """Three codes."""

    input: int
    actual: int
    expected: int


@dataclass(frozen=True)
class Failure:
    """The inputs of one `kind` that fail with one `outcome`.

    They form `runs` ranges of consecutive codes, of which `ranges` has the first few. `last` is the highest.
    """

    kind: str
    outcome: str
    count: int
    runs: int
    ranges: tuple[range, ...]
    last: int
    examples: tuple[Example, ...]

    def followed_by(self, later: Failure) -> Failure:
        joined = later.ranges[0].start == self.last + 1
        ranges = self.ranges
        if len(ranges) == self.runs:
            seam = (range(ranges[-1].start, later.ranges[0].stop),) if joined else (ranges[-1], later.ranges[0])
            ranges = (*ranges[:-1], *seam, *later.ranges[1:])[:_RANGES_KEPT]
        counts = self.count + later.count, self.runs + later.runs - joined
        examples = (self.examples + later.examples)[:_EXAMPLES_KEPT]
        return Failure(self.kind, self.outcome, *counts, ranges, later.last, examples)


@dataclass(frozen=True, repr=False)
class Report:
    """What an audit found. Print it, or assert `passed`."""

    conversion: Conversion
    tried: int
    failures: tuple[Failure, ...]

    @property
    def failed(self) -> int:
        return sum(failure.count for failure in self.failures)

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        source, target = self.conversion.source, self.conversion.target

        show = floats.describe
        lines = [f"{self.conversion}: {self.failed:,} of {self.tried:,} inputs fail"]
        for failure in self.failures:
            spans = [source.span(run) for run in failure.ranges]
            if more := failure.runs - len(spans):
                spans.append(f"and {more:,} more ranges, up to {source.hex(failure.last)}")
            lines += [
                f"  {failure.kind} inputs that give {failure.outcome}: {failure.count:,}",
                f"    {', '.join(spans)}",
            ]
            lines += [
                f"    {show(x, source)} gives {show(y, target)}, not {show(z, target)}" for x, y, z in failure.examples
            ]
        return "\n".join(lines)

    __repr__ = __str__


def audit(
    function: Callable[[Array], Any],
    source: TypeLike,
    target: TypeLike,
    rounding: str = "rn",
    *,
    bits: bool = False,
    nan_payloads: bool = True,
    inputs: range | None = None,
    progress: Progress = None,
    executor: Executor | None = None,
    **options: Any,
) -> Report:
    """Compare `function` with `hwsim.convert(x, target, rounding, **options)` on every input of type `source`.

    Args:
        function: Takes a flat array of values, and gives the target's values or their bit patterns. Bits that
            the target lacks are ignored: those above it in a wider register, and those below a tf32.
        bits: Hand `function` unsigned bit patterns instead of values.
        nan_payloads: If False, any NaN will do where the right result is a NaN.
        inputs: Only these consecutive codes. A 64-bit source needs it, since the limit is 2^32 inputs.
        progress: True for a bar on standard error, or a function of (done, total).
        executor: A `concurrent.futures` executor to share the work out to.
    """
    if not callable(function):
        raise InvalidInput(f"function is a {type(function).__name__}. Pass a function of one array.")
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidInput(f"executor is {executor!r:.80}. Pass one such as concurrent.futures.ThreadPoolExecutor().")
    conversion = Conversion.of(source, target, rounding, **options)
    if conversion.rounding == "rs":
        raise InvalidInput("Stochastic rounding has no one right result. Audit with rounding='rz', and zero noise.")
    every = range(1 << conversion.source.bits)
    inputs = every if inputs is None else inputs
    if not (isinstance(inputs, range) and inputs.step == 1 and 0 <= inputs.start < inputs.stop <= every.stop):
        raise InvalidInput(
            f"inputs is {inputs!r:.80}. Pass a non-empty range of {conversion.source} codes, with step 1."
        )
    if inputs.stop - inputs.start > MOST_INPUTS:
        raise InvalidInput(
            f"An audit tries at most 2^32 inputs, and {conversion.source} has more. Pass inputs=range(...)."
        )

    job = _Job(function, conversion, bool(bits), bool(nan_payloads))
    parts = [inputs[start : start + _TASK] for start in range(0, len(inputs), _TASK)]
    found: dict[tuple[str, str], Failure] = {}
    doubts: set[str] = set()
    with reporting(progress, "audit", len(inputs)) as report, closing(_results(job, parts, executor)) as results:
        for part, (failures, doubt) in zip(parts, results, strict=True):
            _merge(found, failures)
            doubts.update(filter(None, [doubt]))
            report(part.stop - inputs.start)
    for doubt in sorted(doubts):
        warn(AssumedWarning, f"Converting {conversion} assumes {doubt}.")
    return Report(conversion, len(inputs), tuple(sorted(found.values(), key=lambda failure: failure.ranges[0].start)))


@dataclass(frozen=True)
class _Job:
    function: Callable[[Array], Any]
    conversion: Conversion
    bits: bool
    nan_payloads: bool

    def __call__(self, inputs: range) -> tuple[list[Failure], str | None]:
        source = self.conversion.source
        found: dict[tuple[str, str], Failure] = {}
        step, offsets, doubt = self.conversion.fastest_step(len(inputs)), np.arange(min(_CHUNK, len(inputs))), None
        offsets = offsets.astype(source.code_dtype)
        for start in range(inputs.start, inputs.stop, _CHUNK):
            codes = offsets[: inputs.stop - start] + start
            expected, doubt = step(codes), doubt or self.conversion.doubt(codes)
            actual = self._call(codes)  # last, since it may write to its argument
            if (differ := actual != expected).any():
                _merge(found, self._classify(start, np.flatnonzero(differ), actual, expected))
        return list(found.values()), doubt

    def _call(self, codes: Array) -> Array:
        source, target = self.conversion.source, self.conversion.target
        with np.errstate(all="ignore"):
            result = as_numpy(self.function(codes if self.bits else codes.view(source.dtype)), "The function's result")
        if result.shape != codes.shape:
            raise InvalidInput(f"The function gave shape {result.shape} for {codes.shape}. Give one result per input.")
        if result.dtype.kind == "u" and result.itemsize > target.code_dtype.itemsize:
            result = result.astype(target.code_dtype)  # as a narrow store takes the low bits of a register
        if result.dtype not in (target.dtype, target.code_dtype):
            raise InvalidInput(
                f"The function's result is {result.dtype}. Return {target.dtype}, or unsigned bit patterns."
            )
        codes = result.view(target.code_dtype)
        if target is TF32:
            return codes & 0xFFFFE000
        return codes & (1 << target.bits) - 1 if target.bits < 8 else codes

    def _classify(self, start: int, where: Array, actual: Array, expected: Array) -> Iterator[Failure]:
        source, target = self.conversion.source, self.conversion.target
        actual, expected = actual[where], expected[where].astype(target.code_dtype)
        inputs = where.astype(source.code_dtype) + start
        classes = _kinds(inputs, source) * np.uint8(len(_OUTCOMES)) + _outcomes(actual, expected, target)
        for number in np.flatnonzero(np.bincount(classes)):
            kind, outcome = _KINDS[number // len(_OUTCOMES)], _OUTCOMES[number % len(_OUTCOMES)]
            if outcome == "another NaN" and not self.nan_payloads:
                continue
            members = np.flatnonzero(classes == number)
            codes = inputs[members]
            breaks = np.flatnonzero(np.diff(codes) != 1)
            edges = zip([0, *breaks[:_RANGES_KEPT] + 1], [*breaks[:_RANGES_KEPT], -1], strict=True)
            ranges = tuple(range(int(codes[first]), int(codes[last]) + 1) for first, last in edges)[:_RANGES_KEPT]
            examples = tuple(
                Example(int(inputs[i]), int(actual[i]), int(expected[i])) for i in members[:_EXAMPLES_KEPT]
            )
            yield Failure(kind, outcome, len(codes), len(breaks) + 1, ranges, int(codes[-1]), examples)


def _results(job: _Job, parts: list[range], executor: Executor | None) -> Any:
    """The jobs' results in order. Closing it cancels those that have not started."""
    futures = [] if executor is None else [executor.submit(job, part) for part in parts]
    try:
        yield from map(job, parts) if executor is None else (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()


def _merge(found: dict[tuple[str, str], Failure], later: Iterator[Failure] | list[Failure]) -> None:
    for failure in later:
        key = failure.kind, failure.outcome
        found[key] = found[key].followed_by(failure) if key in found else failure


def _kinds(codes: Array, format: Format) -> Array:
    if not isinstance(format, FloatFormat):
        return (
            np.where(codes == 0xFF, _NAN, _NORMAL).astype(np.uint8)
            if format is UE8M0
            else np.full(codes.shape, _INTEGER, np.uint8)
        )
    size = floats.magnitude_of(codes, format)
    kinds = (size > 0).astype(np.uint8) + (size >= format.least_normal_code) + (size > format.max_code)
    return np.where(floats.is_nan(codes, format), np.uint8(_NAN), kinds)


def _outcomes(actual: Array, expected: Array, format: Format) -> Array:
    """Indices into _OUTCOMES, for results that differ."""
    got, wanted = (_COARSE_KIND[_kinds(codes, format)] for codes in (actual, expected))
    is_float = isinstance(format, FloatFormat)
    step = 1 << getattr(format, "padding_bits", 0)
    conditions = [
        got != wanted,
        got == _COARSE_KIND[_NAN],
        ((actual ^ expected) == 1 << (format.bits - 1)) & is_float,
        (actual - expected == step) | (expected - actual == step),
    ]
    return np.select(conditions, [got, *map(np.uint8, (4, 5, 6))], np.uint8(7))
