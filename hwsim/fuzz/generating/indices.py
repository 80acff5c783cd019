"""Index arithmetic. Compilers guess from it which addresses are contiguous and aligned, and which masks are uniform."""

from __future__ import annotations

import itertools
from functools import reduce

import numpy as np

from hwsim.fuzz.dialect import Feature
from hwsim.fuzz.generating.draft import Draft, Index
from hwsim.fuzz.language import COMPARISONS, Argument, Cast, Constant, Iota, Shape, Tile, along, lanewise
from hwsim.fuzz.operators import OPERATORS
from hwsim.numerics.formats import INTEGERS, S32

_TWISTS = ("add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr", "where", "cast")
_STRETCH = 4
"""A twisted coordinate spans at most about so many times its extent, which keeps buffers small."""


def fixed(value: int) -> Index:
    return Index(Constant(value), value, value)


def apply(operator: str, x: Index, y: Index) -> Index:
    """A divisor must be positive, and a shift's count small."""
    if isinstance(x.tile, Constant) and isinstance(y.tile, Constant):
        return fixed(int(OPERATORS[operator](np.int64(x.low), np.int64(y.low))))
    if (operator, y) in (("add", fixed(0)), ("sub", fixed(0)), ("mul", fixed(1))):
        return x
    if (operator, x) == ("add", fixed(0)):
        return y
    if operator == "rem":
        low, high = max(min(x.low, 0), 1 - y.high), min(max(x.high, 0), y.high - 1)
    elif operator in ("and", "or", "xor"):
        reach = 1 << max(-x.low, x.high, -y.low, y.high).bit_length()
        low, high = -reach if min(x.low, y.low) < 0 else 0, reach - 1
    else:  # it is monotonic in each operand
        corners = itertools.product(np.array([x.low, x.high]), np.array([y.low, y.high]))
        results = [int(OPERATORS[operator](*corner)) for corner in corners]
        low, high = min(results), max(results)
    return Index(lanewise(operator, x.tile, y.tile), low, high)


def total(terms: list[Index]) -> Index:
    return reduce(lambda x, y: apply("add", x, y), terms, fixed(0))


def laid_along(vector: Index, axis: int, rank: int) -> Index:
    return vector._replace(tile=along(vector.tile, axis, rank))


def number(draft: Draft, value: int) -> Index:
    """A constant, or an argument. Triton would make a constant of an argument that is 1."""
    if value != 1 and draft.has(Feature.ARGUMENTS) and draft.dice.chance(25):
        return Index(Argument(draft.name("n"), value), value, value)
    return fixed(value)


def scalar(draft: Draft) -> Index:
    """A small number that is not negative, and differs between a grid's instances or a loop's trips."""
    return draft.dice.pick([*reversed(draft.counters), draft.counters[-1], *draft.cursors])


def coordinate(draft: Draft, extent: int) -> Index:
    """A vector that is mostly just 0, 1, 2 and so on."""
    index = Index(Iota((extent,)), 0, extent - 1)
    for _ in range(draft.dice.weighted({0: 12, 1: 3, 2: 3, 3: 2})):
        index = twisted(draft, index, _STRETCH * extent + 16)
    return index


def twisted(draft: Draft, x: Index, widest: int) -> Index:
    """One more operation on `x`, unless the result could span more than `widest`."""
    dice = draft.dice
    operator = dice.pick(_TWISTS)
    if operator == "cast":
        holders = [each for each in INTEGERS.values() if each.min <= x.low and x.high <= each.max and each is not S32]
        holders = [each for each in holders if each in draft.dialect.dtypes]
        return x._replace(tile=Cast(Cast(x.tile, dice.pick(holders)), S32)) if holders else x
    if operator in ("shl", "shr"):
        result = apply(operator, x, fixed(1 + dice.below(3)))
    elif operator in ("div", "rem"):
        result = apply(operator, x, number(draft, dice.pick((2, 4, 8, 16, 32, 64, 3, 6, 12, 24))))
    elif operator == "where":
        y = _partner(draft, x)
        result = Index(lanewise("where", comparison(draft, x), x.tile, y.tile), min(x.low, y.low), max(x.high, y.high))
    else:
        result = apply(operator, *dice.shuffled([x, _partner(draft, x)]))
    return result if result.high - result.low <= widest and abs(result.low) <= _STRETCH * widest else x


def _partner(draft: Draft, x: Index) -> Index:
    """Another operand for `x`: mostly a number that is about as large, and often a round one."""
    dice, shape = draft.dice, x.tile.shape
    kind = dice.weighted({"round": 4, "any": 2, "scalar": 2, "vector": 2 if len(shape) == 1 else 0})
    if kind == "vector":
        return twisted(draft, Index(Iota(shape), 0, shape[0] - 1), _STRETCH * shape[0])
    if kind == "scalar":
        return apply("mul", scalar(draft), fixed(dice.pick((1, 2, 4, 8, 16))))
    reach = max(x.high, -x.low, 2)
    value = 1 << dice.below(reach.bit_length()) if kind == "round" else dice.below(reach + 1)
    return number(draft, -value if dice.chance(15) else value)


def comparison(draft: Draft, x: Index) -> Tile:
    """One that is likely to hold for some elements of `x` only."""
    dice, step = draft.dice, draft.dice.pick((1, 1, 4, 8, 16))
    threshold = number(draft, (x.high - dice.below(x.high - x.low + 1)) // step * step)
    if dice.chance(25):
        threshold = apply("sub", threshold, apply("mul", scalar(draft), fixed(step)))
    operator = dice.pick(("lt",) * 3 + COMPARISONS)
    return lanewise(operator, *((threshold.tile, x.tile) if dice.chance(20) else (x.tile, threshold.tile)))


def mask(draft: Draft, shape: Shape) -> Tile:
    """Booleans that can be broadcast to `shape`."""
    if not shape or draft.dice.chance(10):
        return comparison(draft, scalar(draft))
    axes = [draft.dice.below(len(shape)) for _ in range(draft.dice.pick((1, 1, 2)))]
    parts = [laid_along(coordinate(draft, shape[axis]), axis, len(shape)) for axis in axes]
    if len(parts) == 1:
        return comparison(draft, parts[0])
    if draft.dice.chance(30):
        return lanewise(draft.dice.pick(COMPARISONS), *(part.tile for part in parts))
    return lanewise(draft.dice.pick(("and", "and", "or", "xor")), *(comparison(draft, part) for part in parts))


def permutation(draft: Draft, extent: int) -> Index:
    """A vector that has each number below `extent` once."""
    plain, other = Index(Iota((extent,)), 0, extent - 1), draft.dice.below(extent)
    match draft.dice.weighted({"plain": 12, "reversed": 1, "swizzled": 1, "rotated": 1}):
        case "reversed":
            return apply("sub", fixed(extent - 1), plain)
        case "swizzled":
            return apply("xor", plain, fixed(other))
        case "rotated":
            return apply("rem", apply("add", plain, number(draft, other)), fixed(extent))
    return plain


def slot(draft: Draft) -> Index:
    """A number that no other run of the present statement has."""
    result = fixed(0)
    for counter in draft.counters:
        if counter.high:
            result = apply("add", apply("mul", result, fixed(counter.high + 1)), counter)
    return result
