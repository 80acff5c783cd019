"""Whole programs: a few pieces of work, each of which ends in memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from hwsim.fuzz import language as tiles
from hwsim.fuzz.dialect import Dialect, Feature
from hwsim.fuzz.dice import Dice
from hwsim.fuzz.exactness import capacity, is_float, sum_capacity
from hwsim.fuzz.generating import indices, places, scaled, values
from hwsim.fuzz.generating.draft import Bounded, Draft, Index
from hwsim.fuzz.generating.values import Want
from hwsim.fuzz.language import Assign, Constant, Program, Shape, Tile, Variable, lanewise
from hwsim.numerics.formats import BF16, E4M3, E5M2, F16, F32, F64, INTEGERS, S32, Format

_MOST_TRIPS = 7
_MOST_UPDATES = 2 * _MOST_TRIPS
"""Of a carried tile: an outer loop has at most two trips."""

_ATOMIC_INTEGERS = [INTEGERS[name] for name in ("s32", "u32", "s64", "u64")]
_ROUNDING_OPERATORS = {"add": 2, "sub": 2, "mul": 2, "fma": 3}
_F32_OPERATORS = {"div": 2, "sqrt": 1, "floor": 1, "ceil": 1}
"""With their counts of operands."""
_USUAL_CASTS = (
    *[(F32, F16), (F32, BF16)] * 3,
    *[(F32, target) for target in (E4M3, E5M2, S32)],
    *[(source, F32) for source in (S32, F64, INTEGERS["u32"], INTEGERS["s64"])],
)
"""Those that kernels have most, of the ones that round."""


def draw_program(dice: Dice, dialect: Dialect) -> Program:
    grid, warps = dice.pick((1, 2, 2, 3)), dice.pick(dialect.warps)
    draft = Draft(dice, dialect, warps, fuses=not dialect.has(Feature.UNFUSED) or dice.chance(50))
    draft.counters.append(Index(tiles.ProgramId(), 0, grid - 1))
    for _ in range(dice.pick((1, 1, 2, 2, 3))):
        dice.weighted(_PIECES)(draft)
    if dice.chance(70):  # it costs the compiler little
        _roundings(draft)
    ctas = 2 if dialect.has(Feature.CLUSTERS) and dice.chance(6) else 1
    stages = dice.pick((1, 2, 3, 3, 4))
    return Program(tuple(draft.statements), grid, warps, stages, ctas, draft.fuses, dice.variant())


def _any_tile(draft: Draft, depth: int) -> Bounded:
    dtype, bound = draft.dice.pick(draft.dialect.dtypes), draft.dice.pick((None, None, None, 100))
    return Bounded(values.tile(draft, Want(draft.shape(), dtype, bound, depth)), bound)


def _expression(draft: Draft) -> None:
    _finish(draft, _any_tile(draft, draft.dice.pick((1, 2, 3, 3, 4))))


def _roundings(draft: Draft) -> None:
    """Casts and arithmetic on awkward values. Each result is stored as it is, so that its last bit shows."""
    dice, dialect = draft.dice, draft.dialect
    shape = max((draft.shape(per_thread=4) for _ in range(dice.pick((1, 3, 3)))), key=math.prod)
    casts = [pair for pair in _USUAL_CASTS if set(pair) <= set(dialect.dtypes)]

    @cache
    def loaded(dtype: Format, number: int) -> Tile:
        return draft.declare(values.load(draft, Want(shape, dtype, None, 0)) or Constant(1, dtype, shape))

    for _ in range(1 + dice.below(8)):
        if dice.chance(40):
            dtype = F32 if dice.chance(70) else dice.pick(list(filter(is_float, dialect.computed_dtypes)))
            operators = _ROUNDING_OPERATORS | _F32_OPERATORS if dtype is F32 else _ROUNDING_OPERATORS
            operator = dice.pick(dialect.among([*operators, "add", "mul"]))
            _store(draft, lanewise(operator, *(loaded(dtype, number) for number in range(operators[operator]))))
        else:
            source, target = dice.pick(casts) if dice.chance(70) else (dice.pick(dialect.dtypes) for _ in range(2))
            _store(draft, values.converted(draft, Bounded(loaded(source, 0), None), target, None))


def _finish(draft: Draft, result: Bounded) -> None:
    """An epilogue, and a store or an atomic."""
    dice = draft.dice
    if dice.chance(25) and result.tile.shape and places.can_reach(draft, result.tile.shape[1:], F32):
        if dice.chance(50):
            result = result._replace(tile=draft.declare(result.tile))
            _store(draft, result.tile)
        result = values.reduced(draft, result)
    narrow = [each for each in (F16, BF16) if each in draft.dialect.dtypes]
    if dice.chance(12) and (len(result.tile.shape) == 2 or draft.has(Feature.POINTERS)):
        _atomic(draft, result)
    elif result.tile.dtype is F32 and narrow and dice.chance(35):
        _store(draft, values.converted(draft, _biased(draft, result.tile), dice.pick(narrow), None))
    elif dice.chance(30):
        _store(draft, values.converted(draft, result, dice.pick(draft.dialect.dtypes), None))
    else:
        _store(draft, result.tile)


def _biased(draft: Draft, x: Tile) -> Bounded:
    """So that even a sum of whole numbers gets a fraction to be rounded."""
    bias = values.flat(draft, Want(x.shape, x.dtype, None, 0))
    return Bounded(lanewise("sub", x, bias) if bias else x, None)


def _store(draft: Draft, value: Tile) -> None:
    if not places.can_reach(draft, value.shape, value.dtype):
        value = values.converted(draft, Bounded(value, None), F32, None)
    is_window = places.wants_window(draft, value.shape, value.dtype, 20)
    place = places.exclusive(draft, value.shape, value.dtype, (0, 7), is_window=is_window)
    draft.statements.append(tiles.Store(place, values.in_any_layout(draft, value, 70)))


def _atomic(draft: Draft, source: Bounded) -> None:
    dice, shape = draft.dice, source.tile.shape
    dtype = dice.pick([each for each in (F32, F32, S32, F16, BF16, *_ATOMIC_INTEGERS) if each in draft.dialect.dtypes])
    is_window = draft.has(Feature.WINDOW_ATOMICS) and places.wants_window(draft, shape, dtype, 25)
    operator = "add" if is_float(dtype) else dice.pick(("add", "min", "max", "and", "or", "xor"))
    if dtype is F32 and not is_window and dice.chance(30):
        operator = dice.pick(("min", "max"))
    # A float's sum must stay exact, so only f32 has room for elements that many threads hit.
    is_contended = dtype.bits > 16 and dice.chance(50)
    if is_contended:
        place = places.anywhere(draft, "y", shape, dtype, (0, 7), is_window=is_window)
    else:
        place = places.exclusive(draft, shape, dtype, (0, 7), is_window=is_window)
    if dtype.bits == 16 and isinstance(place, tiles.Pointers):
        place = places.in_whole_words(place)
    value = values.in_any_layout(draft, values.converted(draft, source, dtype, 7 if is_float(dtype) else None), 70)
    old = None
    if not is_contended and isinstance(place, tiles.Pointers) and not place.mask and dice.chance(70):
        old = Variable(draft.name("v"), dtype, shape, dice.variant() if draft.has(Feature.LAYOUTS) else 0)
    draft.statements.append(tiles.Atomic(operator, place, value, old, dice.variant()))
    if old:
        _store(draft, old)


def _branch(draft: Draft, then: Callable[[], object], otherwise: Callable[[], object] | None = None) -> None:
    condition = indices.comparison(draft, indices.scalar(draft))
    blocks = []
    for fill in filter(None, (then, otherwise)):
        with draft.nested() as block:
            fill()
        blocks.append(tuple(block))
    draft.statements.append(tiles.If(condition, *blocks))


def _choice(draft: Draft) -> None:
    """A tile that either side of a branch may replace."""
    first, bound = _any_tile(draft, 1)
    variable = draft.declare(first)
    draft.variables.append(Bounded(variable, bound))

    def assign() -> None:
        draft.statements.append(Assign(variable, values.tile(draft, Want(first.shape, first.dtype, bound, 2))))

    _branch(draft, assign, draft.dice.pick((None, assign, lambda: _expression(draft))))
    _finish(draft, Bounded(variable, bound))


def _loop(draft: Draft, fill: Callable[[], object], *, may_specialise: bool = False, most: int = _MOST_TRIPS) -> None:
    dice = draft.dice
    trips = indices.number(draft, min(dice.pick((2, 3, 4, 4, 5, 6, 1)), most))
    if dice.chance(25):  # then instances differ, and some make no trip at all
        trips = indices.apply("sub", trips, draft.counters[0])
    counter, step = Variable(draft.name("i")), dice.pick((1, 2))
    cursor = draft.declare(Constant(0)) if dice.chance(25) else None
    with draft.nested() as body:
        draft.counters.append(Index(counter, 0, trips.high - 1))
        if cursor:
            draft.cursors.append(Index(cursor, 0, step * (trips.high - 1)))
        fill()
        if cursor:
            body.append(Assign(cursor, lanewise("add", cursor, step)))
    is_specialised = may_specialise and draft.warps >= 4 and draft.has(Feature.SPECIALISATION) and dice.chance(20)
    stages = dice.pick((None, None, 2, 3, 4))
    draft.statements.append(tiles.Loop(counter, trips.tile, tuple(body), stages, is_specialised, dice.variant()))


def _repeat(draft: Draft, update: Callable[[], object], *, may_specialise: bool = False) -> None:
    """A loop, or two nested ones, that mostly just calls for `update`."""

    def fill() -> None:
        if draft.dice.chance(12):
            _branch(draft, update)
        else:
            update()
        if draft.dice.chance(12):
            _finish(draft, _any_tile(draft, 1))

    if draft.dice.chance(10):
        _loop(draft, lambda: _loop(draft, fill), may_specialise=may_specialise, most=2)
    else:
        _loop(draft, fill, may_specialise=may_specialise)


def _recurrence(draft: Draft) -> None:
    """A loop that carries tiles. Each is added to, or replaced by one of the same bound."""
    carried = [_carried(draft) for _ in range(draft.dice.pick((1, 1, 2)))]

    def update() -> None:
        for variable, bound, term_bound in carried:
            want = Want(variable.shape, variable.dtype, term_bound or bound, draft.dice.pick((1, 2)))
            value = values.tile(draft, want)
            draft.statements.append(Assign(variable, lanewise("add", variable, value) if term_bound else value))

    _repeat(draft, update)
    for variable, bound, _ in carried:
        _finish(draft, Bounded(variable, bound))


def _carried(draft: Draft) -> tuple[Variable, int, int | None]:
    """The variable, its bound on every trip, and if it is a sum the bound of each term."""
    dtype = draft.dice.pick(draft.dialect.computed_dtypes)
    bound = min(capacity(dtype), 4096)
    term_bound = bound // (_MOST_UPDATES + 1) if draft.dice.chance(70) else None
    variable = draft.declare(values.tile(draft, Want(draft.shape(), dtype, term_bound or bound, 0)))
    draft.variables.append(Bounded(variable, bound))
    return variable, bound, term_bound


def _product_shape(draft: Draft) -> Shape:
    dice = draft.dice
    if draft.has(Feature.BATCHED_DOTS) and dice.chance(8):
        return dice.pick((2, 4, 1)), dice.pick((16, 32)), dice.pick((16, 32))
    shapes = [(m, n) for m in (64, 64, 64, 128, 128, 32, 16) for n in (32, 64, 64, 16, 128, 128)]
    return dice.pick(
        [shape for shape in shapes if draft.fits(shape, 64) and min(shape) >= draft.dialect.least_dot_extent]
    )


def _matmul(draft: Draft) -> None:
    """One dot, or a loop of them over K. A persistent kernel has that and its epilogue in another loop."""
    if len(draft.counters) == 1 and draft.dice.chance(10):
        _loop(draft, lambda: _matmul(draft), may_specialise=True, most=2)
        return
    dice, shape, types = draft.dice, _product_shape(draft), draft.dice.pick(draft.dialect.dots)
    is_scaled = len(shape) == 2 and draft.has(Feature.SCALED_DOTS) and dice.chance(12)
    dtype = F32 if is_scaled else types.accumulator
    room = scaled.SCALED_SUM if is_scaled else min(sum_capacity(*types) // (_MOST_UPDATES + 1), 1 << 16)
    total = draft.declare(_first_sum(draft, shape, dtype, room))

    def update() -> None:
        c: Tile = total
        if dice.chance(15):  # as attention rescales its rows
            signs = values.tile(draft, Want(shape[:-1], dtype, 1, 0))
            c = lanewise("mul", total, tiles.Expand(signs, len(shape) - 1))
        elif dice.chance(10):
            c = Constant(0, dtype, shape)
        value = scaled.scaled_dot(draft, c) if is_scaled else values.dot(draft, types, c, room, dice.pick((1, 2)))
        if value:
            draft.statements.append(Assign(total, lanewise("add", total, value) if tiles.is_zero(c) else value))

    if dice.chance(70):
        _repeat(draft, update, may_specialise=len(draft.counters) == 1)
    else:
        update()
    result = Bounded(total, room * (_MOST_UPDATES + 1))
    draft.variables.append(result)
    _finish(draft, result)


def _first_sum(draft: Draft, shape: Shape, dtype: Format, bound: int) -> Tile:
    return values.tile(draft, Want(shape, dtype, bound, 1)) if draft.dice.chance(25) else Constant(0, dtype, shape)


_PIECES: dict[Callable[[Draft], None], int] = {_expression: 8, _roundings: 1, _choice: 1, _recurrence: 2, _matmul: 7}
