"""`check`: does a rewrite keep a program's meaning? It is decided by running both sides."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from hwsim.errors import AssumedWarning, check_int, unknown_name
from hwsim.isa.chips import DEFAULT_ARCH
from hwsim.numerics.formats import TypeLike
from hwsim.tileir.arguments import gpu_of, types_of
from hwsim.tileir.checking.comparison import Comparison
from hwsim.tileir.checking.inputs import Generator
from hwsim.tileir.checking.matching import agreed_types, merged, with_arguments_of
from hwsim.tileir.checking.pipelines import PipelineSearch
from hwsim.tileir.checking.searching import Search
from hwsim.tileir.checking.setups import PipelineGenerator
from hwsim.tileir.checking.verdict import Verdict
from hwsim.tileir.ir.spans import IllTyped
from hwsim.tileir.parsing import Source, named, read_types, typed, untyped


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
    formats, notes = agreed_types(first, second, {**types_of(buffers), **stated})
    original = typed(first, formats)
    try:
        rewritten = typed(second, formats)
        both = merged(original, rewritten)
    except IllTyped as error:
        return Verdict(error=error, notes=tuple(notes))

    scratch = [scratch] if isinstance(scratch, str) else list(scratch)
    for name in (*scratch, *stated):
        if name not in both.buffers:
            raise unknown_name("buffer", name, both.buffers)
    comparison = Comparison(original, rewritten, [name for name in both.buffers if name not in scratch], arch)
    if both.pipeline is None:
        search = Search(comparison, Generator(both, buffers, variables, seed))
    else:
        search = PipelineSearch(
            comparison, PipelineGenerator((original, rewritten), both, buffers, variables, seed, arch)
        )
    with warnings.catch_warnings(action="ignore", category=AssumedWarning):  # they concern NaN bits, which do not count
        verdict = search.run(trials)
    verdict.notes += (*notes, *(f"neither side uses the pinned {name!r}" for name in search.generator.unused_pins))
    return verdict
