"""Right values in the wrong places."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product

import numpy as np

from hwsim.layout import Layout, fragments
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.floats import describe, to_float64
from hwsim.testing.diagnosis.case import Case, Cause, Prediction, blocks_of, from_blocks

_RIGHT_VALUES = "The values are right, and the store's order is wrong"


def predictions(case: Case) -> Iterator[Prediction]:
    actual, expected = case.actual, case.expected
    wrong = np.argwhere(actual != expected)
    if len(wrong) >= 8 and (actual[actual != expected] == actual[tuple(wrong[0])]).all():
        (top, left), (bottom, right), value = (
            wrong.min(axis=0),
            wrong.max(axis=0),
            describe(actual[tuple(wrong[0])], case.output),
        )
        text = f"All wrong outputs are {value}, so they may never be stored. "
        text += f"They lie in rows {top}-{bottom}, columns {left}-{right}."
        yield Prediction(Cause("not-stored", text), actual)
    if np.isin(actual[actual != expected], expected).mean() < 0.25:
        return
    yield Prediction(Cause("transposed", "The output is stored transposed."), expected.T.reshape(expected.shape))
    yield from _registers(expected)
    (m, n), sides = expected.shape, (256, 128, 64, 32, 16, 8)
    yield from _moved(
        actual, expected, [(1, n), (m, 1), *((h, w) for h, w in product(sides, sides) if not (m % h or n % w))]
    )
    if is_permutation(case):
        first = tuple(wrong[0].tolist())
        source = tuple(np.argwhere(expected == actual[first])[0].tolist())
        yield Prediction(
            Cause("permuted-elements", f"{_RIGHT_VALUES}: {first} holds what belongs at {source}."), actual
        )


def is_permutation(case: Case) -> bool:
    return bool((np.sort(case.actual, axis=None) == np.sort(case.expected, axis=None)).all())


def roughly_moved(case: Case) -> Cause | None:
    """Rows or columns that are in the wrong places, and were also rounded in some other way."""
    for axis in (0, 1):
        expected, slack = (
            np.moveaxis(x, axis, 0) for x in (to_float64(BitArray(case.expected, case.output)), case.slack)
        )
        actual = expected + np.moveaxis(case.excess, axis, 0)
        homes = ((expected**2).sum(axis=1) - 2 * actual @ expected.T).argmin(axis=1)
        misplaced = (np.abs(actual - expected) > slack).any(axis=1)
        if misplaced.any() and actual.shape[1] >= 8 and (np.abs(actual - expected[homes]) <= slack[homes]).all():
            moves = {(line, line): (home, home) for line, home in enumerate(homes.tolist()) if misplaced[line]}
            return _move_cause(moves, *((1, 2) if axis == 0 else (2, 1)))  # type: ignore[arg-type]
    return None


def _registers(expected: Array) -> Iterator[Prediction]:
    m, n = expected.shape
    shapes = [(64, width) for width in dict.fromkeys((n, 256, 128, 64, 32, 16, 8)) if width <= 256] + [
        (16, 16),
        (16, 8),
        (8, 8),
    ]
    for rows, cols in shapes:
        if m % rows or n % cols or cols % 8:
            continue
        held, tiles = (
            fragments.accumulator_fragment(rows, cols, 32, max(1, rows // 16)),
            blocks_of(expected, rows, cols),
        )
        registers = held.distribute(tiles)
        stores = {
            "thread by thread, as if each held a run of the tile": registers,
            "register by register, one element a thread": registers.swapaxes(-1, -2),
        }
        stores |= {text: other.collect(registers) for text, other in _mistaken_layouts(held)}
        for text, stored in stores.items():
            cause = Cause(
                "register-layout", f"{_RIGHT_VALUES}: the {rows} x {cols} accumulator's registers are stored {text}."
            )
            yield Prediction(cause, from_blocks(stored.reshape(tiles.shape)))


def _mistaken_layouts(held: Layout) -> Iterator[tuple[str, Layout]]:
    for field in ("value_modes", "thread_modes"):
        for modes in list(permutations(getattr(held, field)))[1:]:
            other = replace(held, **{field: modes})  # type: ignore[arg-type]
            yield f"as {other}, but they are laid out as {held}", other
    for bits in (8, 32):
        if held.shape[1] % (128 // bits) == 0 and held.shape[0] >= 16:
            yield (
                f"in the layout of an {bits}-bit A operand",
                fragments.a_fragment(*held.shape, bits, held.threads // 32),
            )


def _moved(actual: Array, expected: Array, shapes: list[tuple[int, int]]) -> Iterator[Prediction]:
    for height, width in shapes:
        ours, theirs = (blocks_of(x, height, width) for x in (actual, expected))
        places = list(np.ndindex(ours.shape[:2]))
        homes = {theirs[place].tobytes(): place for place in places}
        moves = {
            x: homes[ours[x].tobytes()] for x in places if ours[x].tobytes() in homes and (ours[x] != theirs[x]).any()
        }
        if moves and height * width >= 8:
            predicted = theirs.copy()
            for place, home in moves.items():
                predicted[place] = theirs[home]
            yield Prediction(_move_cause(moves, height, width), from_blocks(predicted))


def _move_cause(moves: dict[tuple[int, ...], tuple[int, ...]], height: int, width: int) -> Cause:
    kind = "a permutation" if sorted(moves) == sorted(moves.values()) else "a repetition"
    if height > 1 and width > 1:
        (i, j), (row, col) = next(iter(moves.items()))
        where = f"The one at ({i * height}, {j * width}) belongs at ({row * height}, {col * width})"
        return Cause("permuted-blocks", f"{_RIGHT_VALUES}: {kind} of {height} x {width} blocks. {where}.")
    axis, name = (0, "row") if height == 1 else (1, "column")
    lines = {place[axis]: home[axis] for place, home in moves.items()}

    def moves_whole(size: int) -> bool:
        return all(
            (home - line) % size == 0
            and lines.get(line ^ size - 1) == home ^ size - 1
            and lines.get(line // size * size) == home // size * size
            for line, home in lines.items()
        )

    size = max(size for size in (1 << i for i in range(9)) if moves_whole(size))
    spans = [[f"{x}-{x + size - 1}" if size > 1 else x for x in pair] for pair in lines.items() if pair[0] % size == 0]
    shown = ", ".join(f"{line} from {home}" for line, home in spans[:4]) + ", and so on" * (len(spans) > 4)
    what = f"{size}-{name} blocks" if size > 1 else f"{name}s"
    return Cause(f"permuted-{name}s", f"{_RIGHT_VALUES}: {kind} of {what}. The output has {name}s {shown}.")
