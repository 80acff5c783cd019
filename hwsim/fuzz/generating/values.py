"""Tiles of a given shape, dtype and bound."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from hwsim.fuzz import language as tiles
from hwsim.fuzz.dialect import DotTypes, Feature
from hwsim.fuzz.exactness import capacity, factor_capacity, is_float, is_fp8, is_unsigned, largest, sum_capacity
from hwsim.fuzz.generating import indices, places
from hwsim.fuzz.generating.draft import Bound, Bounded, Draft
from hwsim.fuzz.language import COMPARISONS, Cast, Constant, Shape, Tile, broadcast, lanewise
from hwsim.fuzz.trees import walk
from hwsim.numerics.formats import B1, BF16, F16, F32, S32, Format


class Want(NamedTuple):
    """`depth` is how many more operations may lie between the tile and a load."""

    shape: Shape
    dtype: Format
    bound: Bound
    depth: int

    def but(self, **changes: object) -> Want:
        """For an operand."""
        return self._replace(depth=self.depth - 1, **changes)  # type: ignore[arg-type]

    @property
    def exact_bound(self) -> int:
        return capacity(self.dtype) if self.bound is None else min(self.bound, capacity(self.dtype))


Way = Callable[[Draft, Want], Tile | None]
"""It gives None if it cannot make what is wanted."""


def tile(draft: Draft, want: Want) -> Tile:
    if want.bound is not None:
        want = want._replace(bound=want.exact_bound)
    ways = dict(_LEAVES if want.depth <= 0 else _WAYS)
    if not draft.dialect.computes_in(want.dtype):
        ways = {way: weight for way, weight in ways.items() if way not in _ARITHMETIC}
    while ways:
        way = draft.dice.weighted(ways)
        if result := way(draft, want):
            return in_any_layout(draft, result)
        del ways[way]
    return Constant(0, want.dtype, want.shape)


def in_any_layout(draft: Draft, x: Tile, percent: int = 35) -> Tile:
    if x.shape and not isinstance(x, tiles.Relayout) and draft.has(Feature.LAYOUTS) and draft.dice.chance(percent):
        return tiles.Relayout(x, draft.dice.variant())
    return x


def _laid_out(draft: Draft, want: Want) -> Tile:
    """An operand whose layout is to decide what code its user becomes."""
    return in_any_layout(draft, tile(draft, want), 85)


def span_of(draft: Draft, dtype: Format, bound: Bound) -> places.Span:
    if bound is None:
        return None
    high = min(bound, draft.dice.pick((bound, 7, 100)))
    return 0 if is_unsigned(dtype) else -high, high


def load(draft: Draft, want: Want, windows: int = 20) -> Tile | None:
    """`windows` is their share, in percent."""
    if want.dtype is B1 or not places.can_reach(draft, want.shape, want.dtype):
        return None
    span = span_of(draft, want.dtype, want.bound)
    is_window = places.wants_window(draft, want.shape, want.dtype, windows)
    place = places.anywhere(draft, "x", want.shape, want.dtype, span, is_window=is_window)
    is_masked = isinstance(place, tiles.Pointers) and place.mask
    other = draft.dice.pick((0, 0, min(want.exact_bound, 3))) if is_masked else 0
    return tiles.Load(place, other, draft.dice.variant())


def _constant(draft: Draft, want: Want) -> Tile:
    value = draft.dice.below(min(want.exact_bound, 8) + 1)
    return Constant(-value if not is_unsigned(want.dtype) and draft.dice.chance(30) else value, want.dtype, want.shape)


def _position(draft: Draft, want: Want) -> Tile | None:
    """Index arithmetic, as data."""
    if want.dtype is B1:
        return broadcast(indices.mask(draft, want.shape), want.shape)
    index = indices.scalar(draft)
    if want.shape:
        axis = draft.dice.below(len(want.shape))
        index = indices.laid_along(indices.coordinate(draft, want.shape[axis]), axis, len(want.shape))
    spread = broadcast(index.tile, want.shape)
    return converted(draft, Bounded(spread, max(index.high, -index.low)), want.dtype, want.bound)


def _variable(draft: Draft, want: Want) -> Tile | None:
    alike = [each for each in draft.variables if each.tile.shape in (want.shape, want.shape[::-1], want.shape[:1])]
    if not alike or want.dtype is B1:
        return None
    x, bound = draft.dice.pick(alike)
    if len(x.shape) != len(want.shape):
        x = broadcast(tiles.along(x, 0, len(want.shape)), want.shape)
    elif x.shape != want.shape:
        if not draft.has(Feature.TRANSPOSES):
            return None
        x = tiles.Transpose(x, tuple(reversed(range(len(x.shape)))))
    return converted(draft, Bounded(x, bound), want.dtype, want.bound)


def _shared(draft: Draft, want: Want) -> Tile | None:
    """A tile that later ones may use too."""
    if want.dtype is B1:
        return None
    variable = draft.declare(tile(draft, want.but()))
    draft.variables.append(Bounded(variable, want.bound))
    return variable


def converted(draft: Draft, source: Bounded, dtype: Format, bound: Bound) -> Tile:
    """`source` as `dtype`. Where its numbers are too large for `bound` or for an integer, they are cut down first."""
    x, held = source
    if bound is not None:
        bound = min(bound, capacity(dtype))
    if bound is not None and (held is None or held > bound):
        x = _cut_down(draft, source, bound)
    elif is_float(x.dtype) and not is_float(dtype) and (held is None or held > capacity(dtype)):
        x = _within(draft, x, min(capacity(dtype), 1 << 14))
    elif is_fp8(dtype) and not draft.has(Feature.SATURATION) and (held is None or held > largest(dtype)):
        x = x if x.dtype is dtype else _without_overflow(draft, x, dtype)
    may_wrap = bound is None and not is_float(x.dtype)
    if not may_wrap and is_unsigned(dtype) and not is_unsigned(x.dtype):
        x = lanewise("abs", _computable(draft, x))
    return _cast(draft, x, dtype)


def _cut_down(draft: Draft, source: Bounded, bound: int) -> Tile:
    """A remainder, since that depends on each of its operand's bits."""
    return lanewise("rem", converted(draft, source, S32, None), bound + 1)


def _within(draft: Draft, x: Tile, limit: int) -> Tile:
    """Floats, with 0 for those that are NaN or not below `limit`."""
    named = x if isinstance(x, tiles.Variable) else draft.declare(x)
    x = _computable(draft, named)
    limit = min(limit, capacity(x.dtype))
    return lanewise("where", lanewise("lt", lanewise("abs", x), limit), x, 0)


def _without_overflow(draft: Draft, x: Tile, dtype: Format) -> Tile:
    """With 0 for what is too large for `dtype`. NaNs stay."""
    x = draft.declare(x if is_float(x.dtype) and x.dtype.bits > 8 else Cast(x, F32))
    return lanewise("where", lanewise("gt", lanewise("abs", x), largest(dtype)), 0, x)


def _computable(draft: Draft, x: Tile) -> Tile:
    return x if draft.dialect.computes_in(x.dtype) else Cast(x, F32 if is_float(x.dtype) else S32)


def _cast(draft: Draft, x: Tile, dtype: Format) -> Tile:
    if x.dtype is dtype:
        return x
    if (is_fp8(x.dtype) or is_fp8(dtype)) and not {x.dtype, dtype} & {F16, BF16, F32}:
        x = Cast(x, F32)
    if is_fp8(dtype) and draft.has(Feature.SATURATION):
        return Cast(x, dtype, "saturating")
    may_truncate = x.dtype is F32 and dtype in (F16, BF16) and draft.has(Feature.ROUNDING_TO_ZERO)
    return Cast(x, dtype, "rz" if may_truncate and draft.dice.chance(25) else "rn")


def _conversion(draft: Draft, want: Want) -> Tile | None:
    if want.dtype is B1:
        return None
    dtypes = [each for each in (*draft.dialect.dtypes, F32, F32, B1) if each is not want.dtype]
    source = draft.dice.pick(dtypes)
    bound = None if want.bound is None or draft.dice.chance(15) else min(want.bound, capacity(source))
    x = tile(draft, want.but(dtype=source, bound=bound))
    return converted(draft, Bounded(x, 1 if source is B1 else bound), want.dtype, want.bound)


def _bitcast(draft: Draft, want: Want) -> Tile | None:
    """From an integer of any bits, or from a float that is loaded and is no NaN."""
    sources = [each for each in draft.dialect.dtypes if each.bits == want.dtype.bits and each is not want.dtype]
    if want.bound is not None or not sources:
        return None
    source = draft.dice.pick(sources)
    operand = want.but(dtype=source, bound=capacity(source) if is_float(source) else None)
    x = load(draft, operand) if is_float(source) else tile(draft, operand)
    return x and Cast(x, want.dtype, "bits")


def _operands(draft: Draft, want: Want, count: int = 2) -> list[Tile]:
    """One has the whole shape. The others are shallower, and may be scalars, rows or columns."""
    operands = [tile(draft, want)]
    for _ in range(count - 1):
        lesser = want._replace(depth=draft.dice.below(max(want.depth, 0) + 1))
        operands.append((draft.dice.chance(30) and flat(draft, lesser)) or tile(draft, lesser))
    return draft.dice.shuffled(operands)


def flat(draft: Draft, want: Want) -> Tile | None:
    """A tile that lacks an axis of the shape, or all of them, and can be broadcast to it."""
    if len(want.shape) < 2 or draft.dice.chance(25):
        return tile(draft, want._replace(shape=())) if want.shape else None
    axis = draft.dice.below(len(want.shape))
    shape = tiles.without_axis(want.shape, axis)
    return tiles.Expand(tile(draft, want._replace(shape=shape)), axis) if draft.dialect.takes(shape) else None


def _arithmetic(draft: Draft, want: Want) -> Tile | None:
    dtype, bound = want.dtype, want.bound
    operators = ["add", "add", "mul", "mul", "min", "max"]
    if not is_unsigned(dtype):
        operators += ["sub", "neg", "abs"]
    if is_float(dtype):
        operators += ["fma", "fma"]
        if bound is None and dtype is F32:
            operators += ["div", "div", "sqrt", "floor", "ceil"]
    else:
        operators += ["div", "rem", "shr"] + ["sub", "not", "and", "or", "xor", "shl"] * (bound is None)
    operator = draft.dice.pick(draft.dialect.among(operators))
    if is_float(dtype) and (operator in ("min", "max") or (operator == "mul" and draft.fuses)):
        bound = want.exact_bound
    operand = want.but(bound=bound and _operand_bound(operator, bound))
    if operand.bound == 0:
        return None
    if operator in ("neg", "abs", "not", "floor", "ceil", "sqrt"):
        return lanewise(operator, tile(draft, operand))
    if operator in ("div", "rem", "shl", "shr"):
        right = _right_operand(draft, operator, want)
        return right and lanewise(operator, tile(draft, operand), right)
    operands = _operands(draft, operand, 3 if operator == "fma" else 2)
    may_be_product = any(isinstance(node, tiles.Dot | tiles.Variable) for _, node in walk(tuple(operands)))
    if operator == "add" and is_float(dtype) and may_be_product:
        operator = "sub"  # what is added to a product may become its accumulator, and be rounded as a tensor core does
    return lanewise(operator, *operands)


def _operand_bound(operator: str, bound: int) -> int:
    lesser = {"add": bound // 2, "sub": bound // 2, "mul": math.isqrt(bound), "fma": math.isqrt(bound // 2)}
    return lesser.get(operator, bound)


def _right_operand(draft: Draft, operator: str, want: Want) -> Tile | None:
    """A shift's count, or a divisor: a positive integer, or a float whose zeros have known signs."""
    want = want._replace(bound=None, depth=0)
    if is_float(want.dtype):
        return load(draft, want)
    most = want.dtype.bits - 1 if operator in ("shl", "shr") else 63
    if draft.dice.chance(50):
        return Constant(1 + draft.dice.below(most), want.dtype)
    count = lanewise("and", tile(draft, want), most)
    return count if operator in ("shl", "shr") else lanewise("add", count, 1)


def _predicate(draft: Draft, want: Want) -> Tile | None:
    if want.dtype is not B1:
        return None
    if want.depth > 0 and draft.dice.chance(25):
        return lanewise(draft.dice.pick(("and", "or", "xor")), *_operands(draft, want.but()))
    dtype = draft.dice.pick(draft.dialect.computed_dtypes)
    compared = want.but(dtype=dtype, bound=draft.dice.pick((3, None)))
    return lanewise(draft.dice.pick(COMPARISONS), *_operands(draft, compared))


def _selection(draft: Draft, want: Want) -> Tile | None:
    if want.dtype.bits == 8 and not draft.has(Feature.BYTE_ARITHMETIC):
        return None
    condition = tile(draft, Want(want.shape, B1, 1, min(want.depth - 1, 1)))
    return lanewise("where", condition, *_operands(draft, want.but()))


def _broadcast(draft: Draft, want: Want) -> Tile | None:
    x = flat(draft, want.but())
    return x and broadcast(x, want.shape)


def _transpose(draft: Draft, want: Want) -> Tile | None:
    rank = len(want.shape)
    axes = (1, 0) if rank == 2 else tuple(draft.dice.shuffled(range(rank)))
    shape = tuple(want.shape[axes.index(axis)] for axis in range(rank))
    if axes == tuple(range(rank)) or not draft.has(Feature.TRANSPOSES) or not draft.dialect.takes(shape):
        return None
    return tiles.Transpose(_laid_out(draft, want.but(shape=shape)), axes)


def _reshape(draft: Draft, want: Want) -> Tile | None:
    if not want.shape or not draft.has(Feature.RESHAPES):
        return None
    extents = [1] * draft.dice.pick((2, 1, 3))
    for _ in range(math.prod(want.shape).bit_length() - 1):
        extents[draft.dice.below(len(extents))] *= 2
    if (shape := tuple(extents)) == want.shape or not draft.dialect.takes(shape):
        return None
    return tiles.Reshape(_laid_out(draft, want.but(shape=shape)), want.shape)


def _interleave(draft: Draft, want: Want) -> Tile | None:
    """Two tiles are joined, with their elements or their halves taking turns."""
    if len(want.shape) not in (1, 2) or want.shape[-1] < 2 or not draft.has(Feature.RESHAPES):
        return None
    half = want.but(shape=(*want.shape[:-1], want.shape[-1] // 2))
    joined: Tile = tiles.Join(_laid_out(draft, half), tile(draft, half._replace(depth=0)))
    if draft.has(Feature.TRANSPOSES) and draft.dice.chance(40):
        joined = tiles.Transpose(joined, _last_two_swapped(len(joined.shape)))
    return tiles.Reshape(joined, want.shape)


def _deinterleave(draft: Draft, want: Want) -> Tile | None:
    """Every other element of a longer tile, or half of it."""
    if len(want.shape) not in (1, 2) or not draft.has(Feature.RESHAPES):
        return None
    *rows, columns = want.shape
    if not draft.fits(longer := (*rows, 2 * columns)):
        return None
    x = _laid_out(draft, want.but(shape=longer))
    if draft.has(Feature.TRANSPOSES) and draft.dice.chance(40):
        pairs: Tile = tiles.Transpose(tiles.Reshape(x, (*rows, 2, columns)), _last_two_swapped(len(rows) + 2))
    else:
        pairs = tiles.Reshape(x, (*rows, columns, 2))
    return tiles.Split(pairs, draft.dice.below(2))


def _last_two_swapped(rank: int) -> tuple[int, ...]:
    return *range(rank - 2), rank - 1, rank - 2


def _gather(draft: Draft, want: Want) -> Tile | None:
    if not want.shape or want.dtype is B1 or not draft.has(Feature.RESHAPES):
        return None
    axis, extent = draft.dice.below(len(want.shape)), draft.dice.pick((16, 2, 4, 8, 32, 64, 128))
    if not draft.fits(shape := tiles.with_axis(tiles.without_axis(want.shape, axis), axis, extent)):
        return None
    chosen = lanewise("and", tile(draft, Want(want.shape, S32, None, 0)), extent - 1)
    return tiles.Gather(_laid_out(draft, want.but(shape=shape)), chosen, axis)


def _fold(draft: Draft, kind: str, want: Want, extent: int) -> tuple[str, Bound] | None:
    """An operator that can fold `extent` elements into what is wanted, and their bound."""
    is_free = want.bound is None and not is_float(want.dtype)
    operators = ["add", "add", "min", "max"] + ["xor"] * is_free
    operator = draft.dice.pick(draft.dialect.among(operators, kind))
    if is_free:
        return operator, None
    bound = want.exact_bound // extent if operator == "add" else want.exact_bound
    return (operator, bound) if bound else None


def _reduction(draft: Draft, want: Want) -> Tile | None:
    rank = len(want.shape) + 1
    if rank not in draft.dialect.extents:
        return None
    axis = draft.dice.below(rank)
    shapes = (tiles.with_axis(want.shape, axis, extent) for extent in draft.dialect.extents[rank][axis])
    if not (fitting := [shape for shape in shapes if draft.fits(shape, 64 if rank == 2 else 32)]):
        return None
    shape = draft.dice.pick(fitting)
    if not (fold := _fold(draft, "reduce", want, shape[axis])):
        return None
    return tiles.Reduce(fold[0], _laid_out(draft, want.but(shape=shape, bound=fold[1])), axis)


def reduced(draft: Draft, source: Bounded) -> Bounded:
    """Along any one axis."""
    axis = draft.dice.below(len(source.tile.shape))
    extent, dtype = source.tile.shape[axis], draft.dice.pick((F32, F32, S32, *draft.dialect.computed_dtypes))
    operators = ["add", "add", "max", "min", "argmax", "argmin"][0 if capacity(dtype) >= extent else 2 :]
    operator = draft.dice.pick(draft.dialect.among(operators, "reduce"))
    bound = capacity(dtype) // extent if operator == "add" else capacity(dtype)
    bound = min(bound, source.bound or bound)
    result = tiles.Reduce(operator, in_any_layout(draft, converted(draft, source, dtype, bound)), axis)
    return Bounded(result, {"add": bound * extent, "max": bound, "min": bound}.get(operator, extent))


def _scan(draft: Draft, want: Want) -> Tile | None:
    if not want.shape or not draft.has(Feature.SCANS):
        return None
    axis = draft.dice.below(len(want.shape))
    if not (fold := _fold(draft, "scan", want, want.shape[axis])):
        return None
    return tiles.Scan(fold[0], _laid_out(draft, want.but(bound=fold[1])), axis, draft.dice.chance(30))


def dot(draft: Draft, types: DotTypes, c: Tile, room: int, depth: int) -> Tile | None:
    """`c` plus a product of at most `room`."""
    *batch, m, n = c.shape
    dice, dtype = draft.dice, types.factors
    depths = [k for k in (64, 32, 32, 64, 16, 128) if k * dtype.bits >= 256 and k <= room]
    depths = [k for k in depths if draft.fits((*batch, m, k), 64) and draft.fits((*batch, k, n), 64)]
    if not depths:
        return None
    k = dice.pick(depths)
    lesser = min(dice.pick((3, 7)), math.isqrt(room // k))
    greater = min(room // (k * lesser), factor_capacity(dtype))
    a_bound, b_bound = (lesser, greater) if dice.chance(20) else (greater, lesser)
    windows = dice.pick((0, 0, 100, 100, 50))
    a = _factor(draft, Want((*batch, m, k), dtype, a_bound, depth), windows)
    b = _factor(draft, Want((*batch, k, n), dtype, b_bound, depth), windows)
    return tiles.Dot(a, b, c, dice.variant())


def _factor(draft: Draft, want: Want, windows: int) -> Tile:
    """Mostly it comes straight from memory, as that is what compilers pipeline."""
    *batch, rows, columns = want.shape
    x = None
    match draft.dice.weighted({"loaded": 9, "transposed": 4, "product": 2 * (want.depth > 0), "any": 4}):
        case "loaded":
            x = load(draft, want, windows)
        case "transposed" if draft.has(Feature.TRANSPOSES) and draft.dialect.takes(shape := (*batch, columns, rows)):
            x = load(draft, want._replace(shape=shape), windows)
            x = x and tiles.Transpose(x, _last_two_swapped(len(shape)))
        case "product":
            x = _product(draft, want)
    return x or tile(draft, want)


def _product(draft: Draft, want: Want) -> Tile | None:
    rank = len(want.shape)
    has_rank = rank == 2 or (rank == 3 and draft.has(Feature.BATCHED_DOTS))
    if not has_rank or min(want.shape[-2:]) < draft.dialect.least_dot_extent:
        return None
    types = draft.dice.pick(draft.dialect.dots)
    most = sum_capacity(*types)
    if want.bound is not None and want.bound >= 256:  # or else it is cut down afterwards
        most = min(most, want.bound)
    c: Tile = Constant(0, types.accumulator, want.shape)
    if draft.dice.chance(25):
        c = tile(draft, Want(want.shape, types.accumulator, most // 2, 0))
    product = dot(draft, types, c, most // 2, want.depth - 1)
    return product and converted(draft, Bounded(product, most), want.dtype, want.bound)


_LEAVES: dict[Way, int] = {load: 24, _variable: 12, _position: 3, _predicate: 3}
_WAYS: dict[Way, int] = {
    load: 4,
    _constant: 1,
    _position: 1,
    _variable: 4,
    _shared: 4,
    _conversion: 12,
    _bitcast: 2,
    _arithmetic: 14,
    _predicate: 20,
    _selection: 3,
    _broadcast: 3,
    _transpose: 6,
    _reshape: 3,
    _interleave: 2,
    _deinterleave: 2,
    _gather: 2,
    _reduction: 10,
    _scan: 4,
    _product: 4,
}
_ARITHMETIC = (_arithmetic, _reduction, _scan, _product)
"""Those that booleans and fp8 do not have."""
