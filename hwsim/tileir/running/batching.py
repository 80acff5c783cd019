"""Running many iterations of a loop at once, with the results of running them in order.

A batch does each statement for all its iterations before the next. That is right unless two iterations then reach an
element in the wrong order, which is found as databases find it, by timestamp ordering:

1. Each iteration has a time. A batched loop puts its count in the bits below those of the batched loops around it.
2. Each element has the times of its latest store and load. When a loop ends, its bits are cleared from them.
3. A load is too late if a later iteration has stored the element, and a store is if a later one has loaded it.
4. A store is dropped if a later iteration has only stored the element (Thomas's write rule). So tiles may overlap.

The highest bit in which the two times differ belongs to the loop that must not be batched. The outermost batch is then
undone, and run again.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.tileir.ir.nodes import Node
from hwsim.tileir.running.buffers import Buffer
from hwsim.tileir.running.lanes import Lanes

TIME_BITS = 62
"""The next bit is set in every time, so that a stamp of 0 means that the outermost batch has not been there."""
_STORED, _LOADED = range(2)


class Dependence(Exception):
    """The iterations of `loop` cannot be batched."""

    def __init__(self, loop: Node, buffer: Buffer | None = None) -> None:
        self.loop, self.buffer = loop, buffer


@dataclass
class Batch:
    loop: Node
    shift: int
    """The lowest of its bits."""
    touched: dict[Buffer, tuple[int, int]] = field(default_factory=dict)
    """The first and last places that have its stamps."""

    def touch(self, buffer: Buffer, low: int, high: int) -> None:
        known = self.touched.get(buffer, (low, high))
        self.touched[buffer] = min(low, known[0]), max(high, known[1])


class Batching:
    def __init__(self) -> None:
        self.batches: list[Batch] = []
        """Those that are running, outermost first."""
        self._overwritten: list[tuple[Buffer, Array, Lanes, Array]] = []
        self._first_reads: list[tuple[Buffer, Array]] = []

    @property
    def free_bits(self) -> int:
        return self.batches[-1].shift if self.batches else TIME_BITS

    @contextmanager
    def batch(self, loop: Node, count: int) -> Iterator[int]:
        """Gives the shift for the counts of its iterations. If an error leaves the outermost, its work is undone."""
        batch = Batch(loop, self.free_bits - (count - 1).bit_length())
        self.batches.append(batch)
        try:
            yield batch.shift
        except Exception:
            if len(self.batches) == 1:
                self._undo()
            raise
        finally:
            self.settle(len(self.batches) - 1)
            self.batches.pop()
            if not self.batches:
                self._overwritten, self._first_reads = [], []
            for buffer, span in batch.touched.items() if self.batches else ():
                if buffer.depth < len(self.batches):
                    self.batches[-1].touch(buffer, *span)

    def settle(self, depth: int) -> None:
        """Forget the order of the iterations of all but the outer `depth` batches."""
        kept = -1 << self.batches[depth - 1].shift if depth else 0
        for batch in self.batches[depth:]:
            for buffer, (low, high) in batch.touched.items():
                assert buffer.stamps is not None
                buffer.stamps[:, low : high + 1] &= kept

    def watches(self, buffer: Buffer) -> bool:
        """Whether several iterations share the buffer, and may store to it."""
        return buffer.depth < len(self.batches) and buffer.name in self.batches[buffer.depth].loop.detail.stored

    def loading(self, buffer: Buffer, places: Array, times: Array) -> None:
        """`places` and `times` are flat, and in the order of the times."""
        stamps = self._stamps(buffer, places)
        self._require_order(buffer, stamps[_STORED][places], times)
        stamps[_LOADED][places] = np.maximum(stamps[_LOADED][places], times)

    def storing(self, buffer: Buffer, places: Array, times: Array) -> Array:
        """Which of the stores take effect."""
        stamps = self._stamps(buffer, places)
        self._require_order(buffer, stamps[_LOADED][places], times)
        stored = stamps[_STORED][places]
        if buffer.depth == 0 and (first := places[stored == 0]).size:
            self._overwritten.append((buffer, first, buffer.take(first), buffer.writes[first]))
        stamps[_STORED][places] = np.maximum(stored, times)
        return np.asarray(stored <= times)

    def mark_read(self, buffer: Buffer, places: Array) -> None:
        first = places[~(buffer.reads[places] | buffer.writes[places])]
        if first.size:
            buffer.reads[first] = True
            if self.batches:
                self._first_reads.append((buffer, first))

    def _stamps(self, buffer: Buffer, places: Array) -> Array:
        if buffer.stamps is None:
            buffer.stamps = np.zeros((2, buffer.codes.size), np.int64)
        if places.size:
            self.batches[-1].touch(buffer, int(places.min()), int(places.max()))
        return buffer.stamps

    def _require_order(self, buffer: Buffer, stamps: Array, times: Array) -> None:
        is_late = stamps > times
        if is_late.any():
            bit = int((stamps ^ times)[is_late].max()).bit_length() - 1
            raise Dependence(next(batch.loop for batch in self.batches if batch.shift <= bit), buffer)

    def _undo(self) -> None:
        for buffer, places, values, writes in self._overwritten:
            buffer.put(places, values)
            buffer.writes[places] = writes
        for buffer, places in self._first_reads:
            buffer.reads[places] = False
