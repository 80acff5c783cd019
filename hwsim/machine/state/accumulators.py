"""Registers whose values are kept as matrices for a while.

Putting an accumulator back into its registers costs more than the multiply. So from one wgmma to the next it stays a
matrix, until a step touches one of its registers. The multiplies themselves are put off too, and then run as one with a
longer K.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

import numpy as np

from hwsim.machine.code.operands import Register
from hwsim.machine.state.threads import Threads
from hwsim.numerics.arrays import Array, BitArray

LONGEST_CHAIN = 8


class Chain:
    """An accumulator `c`, and the products that `multiply` has yet to add to it."""

    def __init__(
        self, form: Hashable, multiply: Callable[[BitArray, BitArray, BitArray], BitArray], c: BitArray
    ) -> None:
        self.form = form
        self._multiply = multiply
        self._c = c
        self._factors: list[tuple[BitArray, BitArray]] = []

    def add(self, a: BitArray, b: BitArray) -> None:
        self._factors.append((a, b))
        if len(self._factors) == LONGEST_CHAIN:
            self.result()

    def result(self) -> BitArray:
        if self._factors:
            (a, b), (lefts, rights) = self._factors[0], zip(*self._factors, strict=True)
            if len(lefts) > 1:
                a = a.with_codes(_joined([each.codes for each in lefts], -1))
                b = b.with_codes(_joined([each.codes for each in rights], -2))
            self._c, self._factors = self._multiply(a, b, self._c), []
        return self._c


def _joined(parts: list[Array], axis: int) -> Array:
    """Along K. Where that lies in one piece in memory, moving it as one element is several times as quick."""
    turned = [np.swapaxes(part, axis, -1) for part in parts]
    if not all(part.flags.c_contiguous for part in turned):
        return np.concatenate(parts, axis)
    runs = np.concatenate([part.view(f"V{part.shape[-1] * part.itemsize}") for part in turned], -1)
    return np.swapaxes(runs.view(parts[0].dtype), axis, -1)


class Kept(NamedTuple):
    """`write_back(matrices)` brings the registers up to date."""

    chain: Chain
    members: frozenset[Register]
    write_back: Callable[[Array], None]


class Accumulators:
    def __init__(self) -> None:
        self._kept: dict[tuple[Hashable, Threads], Kept] = {}

    def keep(self, key: Hashable, threads: Threads, kept: Kept) -> None:
        """`key` stands for the registers, in their order, and for how they make a matrix."""
        self._kept[key, threads] = kept

    def take(self, key: Hashable, threads: Threads) -> Chain | None:
        kept = self._kept.pop((key, threads), None)
        return kept.chain if kept else None

    def settle(self, registers: Collection[Register], threads: Threads) -> None:
        for key, kept in list(self._kept.items()):
            if not kept.members.isdisjoint(registers) and key[1] & threads:
                del self._kept[key]
                kept.write_back(kept.chain.result().codes)
