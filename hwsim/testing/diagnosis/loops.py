"""Mistakes in what a kernel's loops feed the unit: K blocks, transposes, VNNI packing and the first accumulator."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hwsim.amx import vnni_pack, vnni_unpack
from hwsim.numerics.arrays import Array, as_bits
from hwsim.numerics.conversion import convert
from hwsim.testing.diagnosis.case import (
    Case,
    Cause,
    Misreading,
    Prediction,
    Reader,
    blocks_of,
    either_or_both,
    from_blocks,
    rows_of,
)

_MOST_BLOCKS = 8


def misreadings(case: Case, rows: Array, cols: Array) -> Iterator[Misreading]:
    """The outputs at `rows` and `cols` are wrong."""
    yield from _transposes(case)
    yield from _vnni(case)
    yield from _k_blocks(case, rows, cols)


def _transposes(case: Case) -> Iterator[Misreading]:
    a, b = case.a, case.b
    read_by_columns = rows_of(a.reshape(a.shape[::-1]).T), rows_of(b.T.reshape(b.shape))
    stored_by_columns = rows_of(a.T.reshape(a.shape)), rows_of(b.reshape(b.shape[::-1]).T)
    yield from either_or_both("transposed", "The kernel reads the transpose of {}.", *read_by_columns)
    yield from either_or_both("transposed", "The kernel is given the transpose of {}.", *stored_by_columns)
    for side in (8, 16, 32, 64):
        a_tiles, b_tiles = (
            None if np.mod(x.shape, side).any() else rows_of(from_blocks(blocks_of(x, side, side).swapaxes(2, 3)))
            for x in (a, b)
        )
        yield from either_or_both("transposed", f"Each {side} x {side} tile of {{}} is transposed.", a_tiles, b_tiles)


def _vnni(case: Case) -> Iterator[Misreading]:
    b, (n, k), group = case.b.T, case.b.shape, 4 // case.b.itemsize
    if case.formats[1].bits not in (8, 16) or k % group:
        return
    place = f"B[k, n] belongs in row k // {group}, element {group} n + k % {group}. Use hwsim.amx.vnni_pack."
    guesses = {"B is not VNNI-packed": vnni_unpack(b.reshape(k // group, -1))}
    depth, width = min(k, 16 * group), min(n, 16)
    if not (k % depth or n % width):
        tiles = blocks_of(b, depth, width)
        guesses["B's tiles are not VNNI-packed"] = from_blocks(
            vnni_unpack(tiles.reshape(*tiles.shape[:2], depth // group, -1))
        )
    guesses["B is transposed, not VNNI-packed"] = vnni_unpack(b.T.reshape(k // group, -1))
    at, element = np.divmod(np.arange(k), group)
    guesses["B is not VNNI-packed, and is loaded with its own row stride"] = np.append(
        b, np.zeros(k * n * group, b.dtype)
    )[
        (at // 16 * 16 * group + at % 16)[:, None] * n
        + np.arange(n) // 16 * 16
        + np.arange(n) % 16 * group
        + element[:, None]
    ]
    other = 6 - group
    if k % other == 0:
        packed = b.reshape(k // other, other, n).swapaxes(1, 2).reshape(k // group, -1)
        guesses[f"B is packed in groups of {other}"] = vnni_unpack(packed)
    guesses["B is VNNI-packed twice"] = vnni_pack(b).reshape(k, n)
    for text, read in guesses.items():
        yield Misreading(Cause("not-vnni-packed", f"{text}: {place}"), b=rows_of(read.T))


def _k_blocks(case: Case, rows: Array, cols: Array) -> Iterator[Misreading]:
    k = case.a.shape[1]
    products = case.values(case.a[rows], 0) * case.values(case.b[cols], 1)
    excess = case.excess[rows, cols, None]

    def taking(ks: Array) -> tuple[Reader, Reader]:
        """-1 stands for a zero, which fills a short last block."""
        ks = ks.ravel()
        return (lambda rows: case.a[rows][:, ks] * (ks >= 0)), lambda cols: case.b[cols][:, ks] * (ks >= 0)

    def likeliest(changes: Array) -> list[int]:
        """Of many blocks, those whose change to the sampled outputs is nearest to what is seen."""
        return sorted(np.argsort(np.nansum(np.abs(changes - excess), axis=0))[:_MOST_BLOCKS].tolist())

    for size in (case.k_step << i for i in range(5) if case.k_step << i < k):
        count = -(-k // size)
        every = np.arange(count * size).reshape(count, size)
        every[every >= k] = -1
        sums, spans = (products[:, every] * (every >= 0)).sum(axis=2), [f"k = {x[0]}..{x.max()}" for x in every]
        for i in likeliest(-sums):
            yield Misreading(
                Cause("dropped-k-block", f"The block {spans[i]} is left out."), *taking(np.delete(every, i, 0))
            )
        for i, at in ((block, place) for block in likeliest(sums) for place in (block, count)):
            yield Misreading(
                Cause("repeated-k-block", f"The block {spans[i]} is added twice."),
                *taking(np.insert(every, at, every[i], 0)),
            )
        for back in range(1, min(5, count)):
            for i in (back + i for i in likeliest(sums[:, :-back] - sums[:, back:])):
                text = (
                    f"For {spans[i]}, the tile of {{}} still holds {spans[i - back]}, as a stale pipeline stage would."
                )
                stale = np.vstack([every[:i], every[i - back], every[i + 1 :]]).ravel()[:k]
                yield from either_or_both("repeated-k-block", text, *taking(stale))
        done = sums.cumsum(axis=1)[:, :-1]
        for i in likeliest(done - sums.sum(axis=1, keepdims=True)):
            yield Misreading(
                Cause("dropped-k-block", f"Only the first {(i + 1) * size} of K count."), *taking(every[: i + 1])
            )
        for i in likeliest(-done):
            text = f"Only k from {(i + 1) * size} on counts, as if scale-d were 0 there."
            yield Misreading(Cause("dropped-k-block", text), *taking(every[i + 1 :]))
        for kept in range(1, size // case.k_step if size <= 8 * case.k_step else 0):
            text = f"Of each {size} of K, only the first {kept * case.k_step} count."
            yield Misreading(Cause("dropped-k-block", text), *taking(every[:, : kept * case.k_step]))
        orders = {"backwards": every[::-1]} | {
            f"from k = {i * size} round": np.roll(every, -i, 0) for i in range(1, min(count, 17))
        }
        for how, order in orders.items():
            yield Misreading(
                Cause("k-order", f"The blocks of {size} of K are added {how}.", harmless=True), *taking(order)
            )


def stale_accumulators(case: Case, previous: Array | None) -> Iterator[Prediction]:
    def starting_from(text: str, c: Array) -> Prediction:
        return Prediction(Cause("stale-accumulator", text), case.multiply(case.a, case.b.T, c))

    fix = "Clear it, or pass scale-d 0 to the first instruction."
    if previous is not None:
        yield starting_from(f"The accumulator starts from the previous values. {fix}", previous)
    yield starting_from(f"The accumulator still holds this same product, from a run before. {fix}", case.accumulated)
    if case.c.any():
        yield starting_from("The accumulator starts from zero, and not from C.", np.zeros_like(case.c))
    # The constant is fitted to the outputs, so a few of them would prove nothing.
    if case.c.size >= 16 and np.isfinite(middle := np.median(case.excess)) and np.ptp(case.excess) < abs(middle) / 64:
        for start in dict.fromkeys([float(f"{middle:.3g}"), float(f"{middle:.5g}"), middle]):
            code = as_bits(convert(np.float64(start), case.formats[2]), "c").codes
            yield starting_from(f"The accumulator starts from {start:g}. {fix}", np.full_like(case.c, code))
    yield from _carried_between_tiles(case, fix)


def _carried_between_tiles(case: Case, fix: str) -> Iterator[Prediction]:
    """The first tile is right, so the first wrong row or column shows the tile's size."""
    wrong = np.argwhere(case.actual != case.expected)
    for axis, name in enumerate(("rows", "columns")):
        size = int(wrong[:, axis].min()) // 8 * 8
        if size and case.c.shape[axis] % size == 0:
            totals = [np.split(case.accumulated, [size], axis)[0]]
            for start in range(size, case.c.shape[axis], size):
                a, b = (case.a, case.b[start : start + size]) if axis else (case.a[start : start + size], case.b)
                totals.append(case.accumulate(a, b.T, totals[-1]))
            text = f"Each tile of {size} {name} starts from the result of the tile before. {fix}"
            yield Prediction(Cause("stale-accumulator", text), case.stored(np.concatenate(totals, axis)))
