"""`check`: does a rewrite keep a program's meaning? It is decided by running both sides."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from hwsim.errors import AssumedWarning, Fault, InvalidInput, Unsupported, check_int, unknown_name
from hwsim.isa.chips import DEFAULT_ARCH
from hwsim.numerics.formats import TypeLike
from hwsim.tileir.arguments import gpu_of, types_of
from hwsim.tileir.checking.comparison import Comparison
from hwsim.tileir.checking.inputs import Generator
from hwsim.tileir.checking.matching import merged, with_arguments_of
from hwsim.tileir.checking.pipelines import PipelineSearch
from hwsim.tileir.checking.readings import HOW_TO_STATE, Reading, readings
from hwsim.tileir.checking.searching import Search
from hwsim.tileir.checking.setups import PipelineGenerator
from hwsim.tileir.checking.verdict import Verdict
from hwsim.tileir.ir.spans import IllTyped
from hwsim.tileir.parsing import Source, named, read_types, require_types, typed, untyped

_TRIALS_PER_READING = 6


def check(
    before: Source,
    after: Source,
    buffers: Mapping[str, Any] | None = None,
    variables: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    arch: str = DEFAULT_ARCH,
    scratch: Collection[str] = (),
    types: Mapping[str, TypeLike] | None = None,
) -> Verdict:
    """Compare the values and final buffers of two terms, lists of terms or whole pipelines, on generated inputs.

    Buffers, their types and extents, and free variables are inferred. Floats are whole numbers small enough for
    every sum to be exact in any order, so results are compared exactly, but for the sign of a zero and the bits of a
    NaN. Inputs on which `before` faults are skipped. A mistake in `before`, or in either's syntax, is raised.

    Args:
        buffers: Pins a buffer to an array, or to a number of elements.
        variables: Pins free variables to values, and a pipeline's "out.extent.0", "a.min.1" or "a.stride.1".
        trials: By default 30, or fewer for a large pipeline.
        scratch: Buffers whose final contents do not count.
        types: Element types, for the buffers whose own a printed pipeline does not state.
    """
    trials = None if trials is None else check_int("trials", trials, 1)
    seed, arch = check_int("seed", seed, 0), gpu_of(arch)
    buffers, variables, stated = named("buffers", buffers), named("variables", variables), read_types(types)
    first = untyped(before)
    try:
        second = with_arguments_of(first, untyped(after))
    except IllTyped as error:
        return Verdict(error=error)
    scratch = [scratch] if isinstance(scratch, str) else list(scratch)

    def verdict_for(reading: Reading, trials: int | None) -> Verdict:
        original = typed(first, reading.types)
        try:
            rewritten = typed(second, reading.types)
            both = merged(original, rewritten)
        except IllTyped as error:
            return Verdict(error=error, notes=tuple(reading.notes))
        for name in (*scratch, *stated):
            if name not in both.buffers:
                raise unknown_name("buffer", name, both.buffers)
        require_types(both, stated)

        comparison = Comparison(original, rewritten, [name for name in both.buffers if name not in scratch], arch)
        if both.pipeline is None:
            search = Search(comparison, Generator(both, buffers, variables, seed))
        else:
            generator = PipelineGenerator((original, rewritten), both, buffers, variables, seed, arch)
            search = PipelineSearch(comparison, generator)
        with warnings.catch_warnings(action="ignore", category=AssumedWarning):  # they concern the bits of NaNs
            verdict = search.run(trials)
        verdict.notes += tuple(reading.notes)
        verdict.notes += tuple(f"neither side uses the pinned {name!r}" for name in search.generator.unused_pins)
        return verdict

    likeliest, *others = readings(first, second, {**types_of(buffers), **stated})
    verdict = verdict_for(likeliest, trials)
    for other in others:
        try:  # a pass needs only its values tried again, but a difference may have needed any of the trials
            second_opinion = verdict_for(other, min(verdict.trials, _TRIALS_PER_READING) if verdict else trials)
        except (Fault, InvalidInput, Unsupported):  # before cannot run on such types
            continue
        # An error speaks against the other types: Halide gives a table for a u8 just 256 entries.
        if second_opinion.error is None and second_opinion.equivalent != verdict.equivalent:
            agreeing, differing = (likeliest, other) if verdict else (other, likeliest)
            raise Unsupported(
                f"The text leaves types open. The two sides agree with {agreeing}, but differ with {differing}, so "
                f"hwsim cannot tell. State the types with {HOW_TO_STATE}."
            )
    if likeliest.guesses:
        verdict.notes += (f"the text leaves types open, and hwsim took {likeliest}. State them with {HOW_TO_STATE}",)
    return verdict
