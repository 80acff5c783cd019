"""Mistakes in a kernel's loop over K, and in the accumulator that it starts from."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim.numerics.arrays import Array, as_bits
from hwsim.numerics.conversion import convert
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import Cause, Misreading, Prediction, Reader, either_or_both, take_or_zero

_MOST_BLOCKS = 8
_WRONG_STEPS = {0: "never moves", 0.5: "moves half as far as it should", 2: "moves twice as far as it should"}


def _block_sizes(case: Case) -> list[int]:
    """One instruction's K, and the larger steps that kernels take."""
    return [case.k_step << i for i in range(5) if case.k_step << i < case.shape[2]]


def k_blocks(case: Case) -> Iterator[Misreading]:
    """A block of K is left out, added twice, stale, or added out of turn."""
    (rows, cols), k = case.samples, case.shape[2]
    products = case.values(case.a[rows], 0) * case.values(case.b[cols], 1)
    excess = case.excess[rows, cols, None]

    def taking(ks: Array) -> tuple[Reader, Reader]:
        """-1 stands for a zero, which fills a short last block."""
        ks = ks.ravel()
        return (lambda rows: case.a[rows][:, ks] * (ks >= 0)), lambda cols: case.b[cols][:, ks] * (ks >= 0)

    def likeliest(changes: Array) -> list[int]:
        """Of many blocks, those whose change to the sampled outputs is nearest to what is seen."""
        return sorted(np.argsort(np.nansum(np.abs(changes - excess), axis=0))[:_MOST_BLOCKS].tolist())

    for size in _block_sizes(case):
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
        for kept in range(case.k_step, size if size <= 8 * case.k_step else 0, case.k_step):
            text = f"Of each {size} of K, only the first {kept} count."
            yield Misreading(Cause("dropped-k-block", text), *taking(every[:, :kept]))
        orders = {"backwards": every[::-1]} | {
            f"from k = {i * size} round": np.roll(every, -i, 0) for i in range(1, min(count, 17))
        }
        for how, order in orders.items():
            yield Misreading(
                Cause("k-order", f"The blocks of {size} of K are added {how}.", harmless=True), *taking(order)
            )


def k_pointers(case: Case) -> Iterator[Misreading]:
    """An operand's pointer takes the wrong step from one block of K to the next."""

    def read(matrix: Array, ks: Array, indices: Array) -> Array:
        return take_or_zero(matrix, indices[:, None], ks)

    for size in _block_sizes(case):
        block, within = np.divmod(np.arange(case.shape[2]), size)
        for factor, how in _WRONG_STEPS.items():
            ks = block * int(size * factor) + within
            text = f"From one block of {size} of K to the next, the pointer of {{}} {how}."
            yield from either_or_both("k-step", text, partial(read, case.a, ks), partial(read, case.b, ks))


def stale_accumulators(case: Case) -> Iterator[Prediction]:
    def starting_from(text: str, c: Array) -> Prediction:
        return Prediction(Cause("stale-accumulator", text), case.multiply(case.a, case.b.T, c))

    fix = "Clear it, or pass scale-d 0 to the first instruction."
    if case.previous is not None:
        yield starting_from(f"The accumulator starts from the previous values. {fix}", case.previous)
    yield starting_from(
        f"The product counts twice, as if the accumulator still held it from a run before. {fix}", case.accumulated
    )
    if case.c.any():
        yield starting_from("The accumulator starts from zero, and not from C.", np.zeros_like(case.c))
    yield from _carried_between_tiles(case, fix)
    # The constant is fitted to the outputs, so a few of them would prove nothing.
    excess = case.excess[case.spoiled]
    middle = np.median(excess)
    if excess.size >= 16 and np.isfinite(middle) and np.ptp(excess) < abs(middle) / 64:
        for start in dict.fromkeys([float(f"{middle:.3g}"), float(f"{middle:.5g}"), middle]):
            code = as_bits(convert(np.float64(start), case.formats[2]), "c").codes
            yield starting_from(
                f"Every output is {start:g} too large, as if the accumulator starts from {start:g}. {fix}",
                np.full_like(case.c, code),
            )


def _carried_between_tiles(case: Case, fix: str) -> Iterator[Prediction]:
    """The first tile is right, so the first wrong row or column shows the tile's size."""
    wrong = np.argwhere(case.wrong)
    for axis, name in enumerate(("rows", "columns")):
        size = int(wrong[:, axis].min()) // 8 * 8
        if size and case.c.shape[axis] % size == 0:
            totals = [np.split(case.accumulated, [size], axis)[0]]
            for start in range(size, case.c.shape[axis], size):
                a, b = (case.a, case.b[start : start + size]) if axis else (case.a[start : start + size], case.b)
                totals.append(case.accumulate(a, b.T, totals[-1]))
            text = f"Each tile of {size} {name} starts from the result of the tile before. {fix}"
            yield Prediction(Cause("stale-accumulator", text), case.stored(np.concatenate(totals, axis)))
