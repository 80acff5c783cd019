"""Mistakes in what a kernel's loops feed the unit: K blocks, transposes, VNNI packing and the first accumulator."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hwsim.amx import vnni_pack, vnni_unpack
from hwsim.numerics.arrays import Array, BitArray, as_bits
from hwsim.numerics.conversion import convert
from hwsim.numerics.floats import to_float64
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

_MOST_BLOCKS = 16


def misreadings(case: Case) -> Iterator[Misreading]:
    yield from _transposes(case)
    yield from _vnni(case)
    yield from _k_blocks(case)


def _transposes(case: Case) -> Iterator[Misreading]:
    a, b = case.a, case.b
    read_by_columns = rows_of(a.reshape(a.shape[::-1]).T), rows_of(b.T.reshape(b.shape))
    stored_by_columns = rows_of(a.T.reshape(a.shape)), rows_of(b.reshape(b.shape[::-1]).T)
    yield from either_or_both("transposed", "{} is stored row-major, but read as its transpose.", *read_by_columns)
    yield from either_or_both("transposed", "{} is stored transposed, but read as row-major.", *stored_by_columns)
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
    guesses["B is VNNI-packed twice"] = vnni_pack(b).reshape(k, n)
    for text, read in guesses.items():
        yield Misreading(Cause("not-vnni-packed", f"{text}: {place}"), b=rows_of(read.T))


def _k_blocks(case: Case) -> Iterator[Misreading]:
    k = case.a.shape[1]

    def taking(ks: Array) -> tuple[Reader, Reader]:
        """-1 stands for a zero, which fills a short last block."""
        return (lambda rows: case.a[rows][:, ks] * (ks >= 0)), lambda cols: case.b[cols][:, ks] * (ks >= 0)

    for size in (case.k_step << i for i in range(5) if case.k_step << i < k):
        count = -(-k // size)
        every = np.arange(count * size).reshape(count, size)
        every[every >= k] = -1
        blocks = (
            range(count)
            if count <= _MOST_BLOCKS
            else [*range(_MOST_BLOCKS // 2), *range(count - _MOST_BLOCKS // 2, count)]
        )
        for i in blocks:
            span = f"k = {i * size}..{min(k, i * size + size) - 1}"
            yield Misreading(
                Cause("dropped-k-block", f"The block {span} is left out."), *taking(np.delete(every, i, 0).ravel())
            )
            for at in (i, count):
                yield Misreading(
                    Cause("repeated-k-block", f"The block {span} is added twice."),
                    *taking(np.insert(every, at, every[i], 0).ravel()),
                )
            for back in (1, 2, 3, 4)[:i]:
                stale = np.vstack([every[:i], every[i - back], every[i + 1 :]]).ravel()[:k]
                text = f"For {span}, {{}} still holds the block {back} before it, as a stale pipeline stage would."
                yield from either_or_both("repeated-k-block", text, *taking(stale))
        yield Misreading(
            Cause("dropped-k-block", f"Only the last {size} of K count, as if scale-d were always 0."),
            *taking(every[-1]),
        )
        yield Misreading(Cause("dropped-k-block", f"Only the first {size} of K count."), *taking(every[0]))


def stale_accumulators(case: Case, previous: Array | None) -> Iterator[Prediction]:
    def starting_from(text: str, c: Array) -> Prediction:
        return Prediction(Cause("stale-accumulator", text), case.multiply(case.a, case.b.T, c))

    fix = "Clear it, or pass scale-d 0 to the first instruction."
    if previous is not None:
        yield starting_from(f"The accumulator starts from the previous values. {fix}", previous)
    yield starting_from(f"The accumulator still holds this same product, from a run before. {fix}", case.accumulated)
    if case.c.any():
        yield starting_from("The accumulator starts from zero, and not from C.", np.zeros_like(case.c))
    with np.errstate(all="ignore"):
        excess = to_float64(BitArray(case.actual, case.output)) - to_float64(BitArray(case.expected, case.output))
    if np.isfinite(middle := np.median(excess)) and np.ptp(excess) < abs(middle) / 64:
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
