"""Where loads and stores go. Each gets a buffer of its own, which ends with the last element that it can reach."""

from __future__ import annotations

import math
from dataclasses import replace

from hwsim.fuzz.dialect import Feature
from hwsim.fuzz.generating import indices
from hwsim.fuzz.generating.draft import Draft, Index
from hwsim.fuzz.generating.indices import apply, fixed
from hwsim.fuzz.language import Load, Place, Pointers, Shape, Window, broadcast, lanewise
from hwsim.numerics.formats import S32, Format

Span = tuple[int, int] | None

_TMA_BITS = 128
"""A window's rows, and those of its buffer, start at multiples of this."""


def can_reach(draft: Draft, shape: Shape, dtype: Format) -> bool:
    return draft.has(Feature.POINTERS) or draft.dialect.takes_window(shape, dtype)


def wants_window(draft: Draft, shape: Shape, dtype: Format, percent: int) -> bool:
    return draft.dialect.takes_window(shape, dtype) and (not draft.has(Feature.POINTERS) or draft.dice.chance(percent))


def anywhere(draft: Draft, stem: str, shape: Shape, dtype: Format, span: Span, *, is_window: bool) -> Place:
    """A place that may have an element twice, and share it with other runs."""
    if is_window:
        starts = [apply("mul", indices.scalar(draft), fixed(extent)) for extent in shape]
        moving = draft.dice.below(len(shape))
        origin = [start if axis == moving else fixed(0) for axis, start in enumerate(starts)]
        return _window(draft, stem, shape, dtype, span, origin)
    offsets = _strided(draft, [_coordinate(draft, extent) for extent in shape])
    extent = offsets.high - offsets.low + 1
    if shape and draft.dice.chance(10):
        offsets = indices.twisted(draft, offsets, 2 * extent)
    step = draft.dice.pick((extent, extent, shape[-1] if shape else 1, 16, 1))
    offsets = apply("add", offsets, apply("mul", indices.scalar(draft), fixed(step)))
    return _pointers(draft, stem, shape, dtype, span, offsets)


def exclusive(draft: Draft, shape: Shape, dtype: Format, span: Span, *, is_window: bool) -> Place:
    """A place whose elements are all distinct, and belong to this run alone."""
    if is_window:
        origin = [fixed(0)] * len(shape)
        moving = draft.dice.below(len(shape))
        origin[moving] = apply("mul", indices.slot(draft), fixed(shape[moving]))
        return _window(draft, "y", shape, dtype, span, origin)
    offsets = _strided(draft, [indices.permutation(draft, extent) for extent in shape])
    offsets = apply("add", offsets, apply("mul", indices.slot(draft), fixed(offsets.high + 1)))
    return _pointers(draft, "y", shape, dtype, span, offsets)


def in_whole_words(place: Pointers) -> Pointers:
    """For an atomic on 16 bits. Where the chip has none, a compiler swaps the whole word that holds the element."""
    (size,) = place.buffer.shape
    return replace(place, buffer=replace(place.buffer, shape=(size + size % 2,)))


def _coordinate(draft: Draft, extent: int) -> Index:
    """One that is computed, or for a gather one that is loaded."""
    if not draft.dice.chance(5):
        return indices.coordinate(draft, extent)
    return Index(Load(anywhere(draft, "x", (extent,), S32, (0, extent - 1), is_window=False)), 0, extent - 1)


def _strided(draft: Draft, coordinates: list[Index]) -> Index:
    """Offsets for which no axis overlaps another. Mostly the last axis is contiguous."""
    dice, rank = draft.dice, len(coordinates)
    fastest_first = dice.shuffled(range(rank)) if dice.chance(45) else range(rank)[::-1]
    stride, terms = dice.weighted({1: 18, 2: 1, 3: 1}), {}
    for axis in fastest_first:
        coordinate = coordinates[axis]
        terms[axis] = apply("mul", indices.laid_along(coordinate, axis, rank), indices.number(draft, stride))
        stride *= max(coordinate.high - coordinate.low + 1, coordinate.tile.shape[0])
        stride = math.ceil(stride / 16) * 16 if stride > 16 and dice.chance(80) else stride
        stride += dice.weighted({0: 16, 16: 2, 4: 1, 1: 1})
    return indices.total([terms[axis] for axis in range(rank)])


def _pointers(draft: Draft, stem: str, shape: Shape, dtype: Format, span: Span, offsets: Index) -> Pointers:
    start = math.ceil(max(-offsets.low, 0) / 64) * 64 + draft.dice.weighted({0: 17, 16: 1, 2: 1, 1: 1})
    offsets = apply("add", offsets, fixed(start))
    size, mask = offsets.high + 1, None
    match draft.dice.weighted({"none": 6, "drawn": 3, "end": 1}):
        case "drawn":
            mask = indices.mask(draft, shape)
        case "end":
            size -= draft.dice.below(size // 4 + 1)
            mask = lanewise("lt", offsets.tile, indices.number(draft, size).tile)
    return Pointers(draft.buffer(stem, dtype, (size,), span), broadcast(offsets.tile, shape), mask)


def _window(draft: Draft, stem: str, shape: Shape, dtype: Format, span: Span, origin: list[Index]) -> Window:
    dice, extents = draft.dice, []
    for axis, extent in enumerate(shape):
        grain = _TMA_BITS // dtype.bits if axis == len(shape) - 1 else 1
        is_ragged = draft.has(Feature.RAGGED_WINDOWS) and dice.chance(25)
        if is_ragged:
            origin[axis] = apply("add", origin[axis], fixed(grain * dice.below(4)))
        cut = grain * dice.below(extent // grain) if is_ragged else 0
        extents.append(origin[axis].high + extent - cut)
    buffer = draft.buffer(stem, dtype, tuple(extents), span)
    return Window(buffer, tuple(each.tile for each in origin), shape, dice.variant())
