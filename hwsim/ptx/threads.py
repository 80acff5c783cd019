"""Sets of a CTA's threads. A set travels as the bits of an int, and `threads_of` adds what NumPy needs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from hwsim.numerics.arrays import Array

MAX_THREADS = 1024


class Threads:
    """`index` picks them out of a register. Every other array has one entry for each of them, in order."""

    def __init__(self, bits: int) -> None:
        flags = np.unpackbits(np.frombuffer(bits.to_bytes(MAX_THREADS // 8, "little"), np.uint8), bitorder="little")
        self.bits, self.ids = bits, np.flatnonzero(flags)
        self.count, self.first = self.ids.size, int(self.ids[0])
        is_run = self.ids[-1] - self.first + 1 == self.count
        self.index: slice | Array = slice(self.first, self.first + self.count) if is_run else self.ids

    @cached_property
    def warp(self) -> Array:
        return self.ids >> 5

    @cached_property
    def lane(self) -> Array:
        return self.ids & 31

    @cached_property
    def warps(self) -> list[int]:
        return sorted(set(self.warp.tolist()))

    def where(self, flags: Array) -> int:
        """The bits of those whose flag is set."""
        count = np.count_nonzero(flags)
        return self.bits if count == self.count else bits_of(self.ids[flags]) if count else 0

    def split_by(self, values: Array) -> Iterator[tuple[int, Threads]]:
        """Each distinct value, and the threads that have it."""
        for value in dict.fromkeys(values.tolist()):
            yield value, threads_of(self.where(values == value))

    def __str__(self) -> str:
        runs = np.split(self.ids, np.flatnonzero(np.diff(self.ids) > 1) + 1)
        spans = [f"{run[0]}-{run[-1]}" if run.size > 1 else str(run[0]) for run in runs[:4]] + ["..."] * (len(runs) > 4)
        warps = f"warp {self.warps[0]}" if len(self.warps) == 1 else f"warps {', '.join(map(str, self.warps))}"
        return f"thread{'s' * (self.count > 1)} {', '.join(spans)} ({warps})"


@lru_cache(maxsize=2048)
def threads_of(bits: int) -> Threads:
    return Threads(bits)


def bits_of(ids: Array) -> int:
    flags = np.zeros(MAX_THREADS, bool)
    flags[ids] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


@lru_cache(maxsize=2048)
def groups_touching(bits: int, size: int) -> int:
    """All threads of each warp (32) or warpgroup (128) that has one of these."""
    ones = (1 << size) - 1
    return sum(ones << start for start in range(0, bits.bit_length(), size) if bits >> start & ones)
