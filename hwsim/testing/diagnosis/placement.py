"""Right values in the wrong places.

If each value is there once, the store is the likeliest culprit. If some are missing and others repeat, a load is: a
kernel that reads the wrong rows of A computes right values for other rows of the output.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import (
    Cause,
    Hypothesis,
    Prediction,
    blocks_of,
    from_blocks,
    misreading_of,
    rows_of,
    take_or_zero,
)

WRONG_STORE = "The values are right, and the store's order is wrong"
_AXES = (("row", "A"), ("column", "B"))
_SIDES = (256, 128, 64, 32, 16, 8)
_LEAST_LINE = 8  # a shorter one could match another by chance
_NOWHERE = -1

Moves = dict[tuple[int, ...], tuple[int, ...]]


def has_right_values(case: Case) -> bool:
    """Whether many of the wrong outputs belong elsewhere."""
    return bool(np.isin(case.actual[case.samples], case.expected).mean() >= 0.25)


def transposed_outputs(case: Case) -> Iterator[Prediction]:
    expected, (m, n, _) = case.expected, case.shape
    yield Prediction(Cause("transposed", "The output is stored transposed."), expected.T.reshape(m, n))
    for side in (side for side in _SIDES if not (m % side or n % side) and has_right_values(case)):
        tiles = blocks_of(expected, side, side).swapaxes(2, 3)
        text = f"Each {side} x {side} tile of the output is stored transposed."
        yield Prediction(Cause("transposed", text), from_blocks(tiles))


def output_leading_dimensions(case: Case) -> Iterator[Prediction]:
    """The store's stride is wrong. Later rows overwrite earlier ones, and the rest of the buffer holds zeros."""
    if not has_right_values(case):
        return
    m, n, _ = case.shape
    row, col = np.ogrid[:m, :n]
    for ld, height in product(dict.fromkeys((*case.shape, 8, 16, 32, 64, 2 * n, n // 2)), (m, 16)):
        addresses = (row // height * height * n + row % height * ld + col).ravel()
        stored = np.zeros(m * n + 1, case.expected.dtype)  # the last takes what falls outside
        stored[np.minimum(addresses, m * n)] = case.expected.ravel()
        what = "The output" if height >= m else f"Each tile of {height} rows of the output"
        text = f"{what} is stored with a leading dimension of {ld}. It should be {n}."
        yield Prediction(Cause("leading-dimension", text), stored[:-1].reshape(m, n))


def permuted_stores(case: Case) -> Iterator[Prediction]:
    return (prediction for prediction, is_permutation in _stores(case) if is_permutation)


def repeated_stores(case: Case) -> Iterator[Prediction]:
    return (prediction for prediction, is_permutation in _stores(case) if not is_permutation)


def permuted_elements(case: Case) -> Iterator[Prediction]:
    actual, expected = case.actual, case.expected
    if (np.sort(actual[case.wrong]) == np.sort(expected[case.wrong])).all():
        first = tuple(np.argwhere(case.wrong)[0].tolist())
        source = tuple(np.argwhere((expected == actual[first]) & case.wrong)[0].tolist())
        text = f"Every value is right, but some are out of place: {first} holds what belongs at {source}."
        yield Prediction(Cause("permuted-elements", text), actual)


def misplaced_loads(case: Case) -> Iterator[Hypothesis]:
    """Rows of the output are made from other rows of A, or columns from other columns of B."""
    addend = case.values(case.c, 2)
    actual, expected = (case.output_values(codes) - addend for codes in (case.actual, case.expected))
    for axis, (line, name) in enumerate(_AXES):
        homes = _homes(case, actual, expected, axis)
        if homes is not None:
            matrix = case.b if axis else case.a
            loaded = take_or_zero(matrix, homes[:, None], np.arange(matrix.shape[1]))
            yield misreading_of(name, _load_cause(homes, line, name, matrix.shape[1]), rows_of(loaded))
    for (height, width), moves, predicted in _moved_blocks(case):
        if not _is_permutation(moves):
            text = (
                f"Some {height} x {width} blocks are made from another block's operands. {_first(moves, height, width)}"
            )
            yield Prediction(Cause("load-offset", text), predicted)


def _stores(case: Case) -> Iterator[tuple[Prediction, bool]]:
    """Each with whether it is a permutation."""
    actual, expected = case.output_values(case.actual), case.output_values(case.expected)
    for axis, (line, _) in enumerate(_AXES):
        homes = _homes(case, actual, expected, axis)
        if homes is not None:
            is_permutation = bool((np.sort(homes) == np.arange(len(homes))).all())
            size, moves = _spans(homes)
            what = f"{size}-{line} blocks" if size > 1 else f"{line}s"
            start = f"{WRONG_STORE}: a permutation of" if is_permutation else "The store repeats or shifts"
            cause = Cause(f"permuted-{line}s", f"{start} {what}. The output has {line}s {moves}.")
            lines = case.expected.T if axis else case.expected
            stored = take_or_zero(lines, homes[:, None], np.arange(lines.shape[1]))
            yield Prediction(cause, stored.T if axis else stored), is_permutation
    for (height, width), block_moves, predicted in _moved_blocks(case):
        is_permutation = _is_permutation(block_moves)
        start = f"{WRONG_STORE}: a permutation of" if is_permutation else "The store repeats"
        text = f"{start} {height} x {width} blocks. {_first(block_moves, height, width)}"
        yield Prediction(Cause("permuted-blocks", text), predicted), is_permutation


def _homes(case: Case, actual: Array, expected: Array, axis: int) -> Array | None:
    """For each row or column, the right one that it equals but for rounding, or `_NOWHERE`. None if none has moved."""
    actual, expected, slack, far = (x.T if axis else x for x in (actual, expected, case.slack, case.far))
    if actual.shape[1] < _LEAST_LINE:
        return None
    actual, expected = np.nan_to_num(actual, posinf=0, neginf=0), np.nan_to_num(expected, posinf=0, neginf=0)
    lengths = (expected**2).sum(axis=1)

    def nearest(lines: Array) -> Array:
        found = (lengths - 2 * actual[lines] @ expected.T).argmin(axis=1)
        is_close = ~(np.abs(actual[lines] - expected[found]) > slack[found] + slack[lines]).any(axis=1)
        return np.where(is_close, found, _NOWHERE)

    homes, misplaced = np.arange(len(actual)), np.flatnonzero(far.any(axis=1))
    if not len(misplaced) or (nearest(misplaced[:: 1 + len(misplaced) // 64]) == _NOWHERE).all():
        return None
    for lines in np.array_split(misplaced, 1 + len(misplaced) * len(actual) // 2**22):
        homes[lines] = nearest(lines)
    return homes if _moved(homes).size else None


def _moved(homes: Array) -> Array:
    return np.flatnonzero((homes != np.arange(len(homes))) & (homes != _NOWHERE))


def _spans(homes: Array) -> tuple[int, str]:
    """The size of the aligned blocks that move whole, and the first few moves."""
    moved = _moved(homes)

    def moves_whole(size: int) -> bool:
        starts = moved[::size]
        is_run = np.array_equal(moved, (starts[:, None] + np.arange(size)).ravel())
        steps = homes[moved] - moved
        return (
            is_run
            and not (starts % size).any()
            and not (steps % size).any()
            and (steps == steps[::size].repeat(size)).all()
        )

    size = max(size for size in (1 << i for i in range(9)) if moves_whole(size))

    def span(start: int) -> str:
        return f"{start}-{start + size - 1}" if size > 1 else str(start)

    moves = [f"{span(line)} from {span(homes[line])}" for line in moved[::size][:5]]
    return size, ", ".join(moves if len(moves) <= 4 else [*moves[:4], "and so on"])


def _load_cause(homes: Array, line: str, name: str, k: int) -> Cause:
    moved = _moved(homes)
    shift, factor = int(homes[moved[0]] - moved[0]), int(homes[1]) if len(homes) > 1 else 0
    if len(moved) >= _LEAST_LINE and factor > 1 and (homes[moved] == factor * moved % len(homes)).all():
        text = f"The kernel loads the {line}s of {name} with a leading dimension of {factor * k}. It should be {k}."
        return Cause("leading-dimension", text)
    if (homes[moved] - moved == shift).all() and len(moved) + abs(shift) == len(homes) and (homes == _NOWHERE).any():
        amount = f"{abs(shift)} {line}{'s' if abs(shift) > 1 else ''}"
        return Cause("load-offset", f"The load of {name} starts {amount} too {'late' if shift > 0 else 'early'}.")
    return Cause("load-offset", f"The kernel loads the wrong {line}s of {name}: it makes {line}s {_spans(homes)[1]}.")


def _moved_blocks(case: Case) -> Iterator[tuple[tuple[int, int], Moves, Array]]:
    """For each size of block: where each misplaced one belongs, and the output that those moves give."""
    m, n, _ = case.shape
    for height, width in product(_SIDES, _SIDES) if has_right_values(case) else ():
        if m % height or n % width:
            continue
        ours, theirs, wrong = (blocks_of(x, height, width) for x in (case.actual, case.expected, case.wrong))
        homes = {theirs[place].tobytes(): place for place in np.ndindex(ours.shape[:2])}
        spoiled = map(tuple, np.argwhere(wrong.any(axis=(2, 3))).tolist())
        moves = {place: homes[ours[place].tobytes()] for place in spoiled if ours[place].tobytes() in homes}
        if moves:
            predicted = theirs.copy()
            for place, home in moves.items():
                predicted[place] = theirs[home]
            yield (height, width), moves, from_blocks(predicted)


def _is_permutation(moves: Moves) -> bool:
    return sorted(moves) == sorted(moves.values())


def _first(moves: Moves, height: int, width: int) -> str:
    (i, j), (row, col) = next(iter(moves.items()))
    return f"The one at ({i * height}, {j * width}) belongs at ({row * height}, {col * width})."
