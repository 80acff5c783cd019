"""The accesses that a byte can have many of at once: reads, atomics, and stores of one value by several threads.

Logging one costs next to nothing, since its arrays are only kept. They are looked at when an access that may conflict
comes to the same part of memory, and dropped once a later write stands for them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hwsim.memory.order.stamps import Scope
from hwsim.numerics.arrays import Array

_SPAN_ROUNDING = 127
_WORTH_THINNING = 1 << 18


class Sort(NamedTuple):
    """What decides whether two accesses can conflict. An `overwritten` store has given way to an equal one."""

    writes: bool
    scope: Scope
    width: int
    overwritten: bool = False


class Entries(NamedTuple):
    """`width` bytes at each offset, which may be parts of the wider accesses that made them."""

    offsets: Array
    stamps: Array
    width: int

    def narrowed(self, width: int) -> Entries:
        if width >= self.width:
            return self
        offsets = (self.offsets[:, None] + np.arange(0, self.width, width)).ravel()
        return Entries(offsets, self.stamps.repeat(self.width // width), width)

    def where(self, kept: Array) -> Entries:
        return Entries(self.offsets[kept], self.stamps[kept], self.width)


@dataclass
class _Bucket:
    batches: list[Entries] = field(default_factory=list)
    size: int = 0
    limit: int = _WORTH_THINNING


class Found(NamedTuple):
    """All the entries of one sort that may lie in some span, and the buckets that they came from."""

    sort: Sort
    entries: Entries
    spans: list[tuple[int, int]]


class Log:
    def __init__(self, time_shift: int) -> None:
        self._author_mask = (1 << time_shift) - 1
        self._buckets: dict[Sort, dict[tuple[int, int], _Bucket]] = {}

    @property
    def sorts(self) -> Iterator[Sort]:
        return iter(self._buckets)

    def add(self, sort: Sort, span: tuple[int, int], entries: Entries) -> None:
        span = span[0] & ~_SPAN_ROUNDING, span[1] + _SPAN_ROUNDING & ~_SPAN_ROUNDING
        bucket = self._buckets.setdefault(sort, {}).setdefault(span, _Bucket())
        bucket.batches.append(entries)
        bucket.size += max(entries.offsets.size, 64)  # even a tiny array takes room
        if bucket.size > bucket.limit:
            bucket.batches = [self._thinned(_merged(bucket.batches))]
            bucket.size = bucket.batches[0].offsets.size
            bucket.limit = max(_WORTH_THINNING, 4 * bucket.size)

    def find(self, sort: Sort, span: tuple[int, int]) -> Found | None:
        (low, high), buckets = span, self._buckets[sort]
        spans = [each for each in buckets if each[0] < high and low < each[1]]
        if not spans:
            return None
        return Found(sort, _merged([batch for each in spans for batch in buckets[each].batches]), spans)

    def replace(self, found: Found) -> None:
        """Keep only its entries, of all that were found."""
        for span in found.spans:
            del self._buckets[found.sort][span]
        if found.entries.offsets.size:
            lows, highs = zip(*found.spans, strict=True)
            self.add(found.sort, (min(lows), max(highs)), found.entries)

    def _thinned(self, entries: Entries) -> Entries:
        """An agent's last access to an offset stands for its earlier ones."""
        authors = entries.stamps & self._author_mask
        order = np.lexsort((entries.stamps, authors, entries.offsets))
        is_last = (np.diff(entries.offsets[order], append=-1) != 0) | (np.diff(authors[order], append=-1) != 0)
        return entries.where(order[is_last])


def _merged(batches: list[Entries]) -> Entries:
    if len(batches) == 1:
        return batches[0]
    width = min(batch.width for batch in batches)
    offsets, stamps, _ = zip(*(batch.narrowed(width) for batch in batches), strict=True)
    return Entries(np.concatenate(offsets), np.concatenate(stamps), width)
