"""A run's buffers, and pointers into them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array, BitArray
from hwsim.tileir.limits import MAX_ELEMENTS
from hwsim.tileir.running.lanes import Lanes

Supply = Callable[[int], Array]
"""Gives at least this many of a buffer's first codes."""


class Buffer:
    """Elements, of which number `origin` has the index 0. With a `supply`, it grows to take any access.

    `writes` marks the elements stored, and `reads` those whose initial values were loaded.
    """

    def __init__(self, name: str, initial: BitArray, supply: Supply | None = None, origin: int = 0) -> None:
        self.name, self.format, self.codes, self.origin = name, initial.format, initial.codes.flatten(), origin
        self.reads, self.writes = np.zeros((2, self.codes.size), bool)
        self.drift: Array | None = None
        self.stamps: Array | None = None
        """The times of each element's latest store and load. See `batching.py`."""
        self.depth = 0
        """The count of batched loops that it was allocated in."""
        self.is_initialised = True
        self.tile_shape: tuple[int, ...] | None = None
        """Of the AMX tile that it holds."""
        self._supply = supply

    def take(self, places: Array) -> Lanes:
        return Lanes(self.codes[places], self.format, None if self.drift is None else self.drift[places])

    def put(self, places: Array, values: Lanes) -> None:
        """Both are flat. Of several values for one place, the last stays."""
        self.codes[places], self.writes[places] = values.codes, True
        if values.drift is not None and self.drift is None:
            self.drift = np.zeros(self.codes.size)
        if self.drift is not None:
            self.drift[places] = values.bound

    def contains(self, indices: Array) -> Array:
        return np.asarray((indices >= -self.origin) & (indices < self.codes.size - self.origin))

    def places(self, indices: Array, verb: str) -> Array:
        """Where these elements are in `codes`, once they are known to exist."""
        if not indices.size:
            return indices
        low, high = (indices.item(),) * 2 if indices.size == 1 else (int(indices.min()), int(indices.max()))
        size = self.codes.size
        if low < -self.origin:
            raise Fault(
                "out-of-bounds",
                f"{self.name}[{low}] is {verb}, before the buffer's start. Keep the index at {-self.origin} or more.",
            )
        if high + self.origin >= (size if self._supply is None else MAX_ELEMENTS):
            extent = f"its {size} elements" if self._supply is None else f"the {MAX_ELEMENTS} that a buffer may have"
            raise Fault("out-of-bounds", f"{self.name}[{high}] is {verb}, outside {extent}. Check the index.")
        if high >= size:
            self.grow(high + 1)
        return indices + self.origin if self.origin else indices

    def grow(self, size: int) -> None:
        added = size - self.codes.size
        if added <= 0 or self._supply is None:
            return
        self.codes = np.concatenate([self.codes, self._supply(size)[self.codes.size : size]])
        self.reads, self.writes = (np.pad(marks, (0, added)) for marks in (self.reads, self.writes))
        self.drift = None if self.drift is None else np.pad(self.drift, (0, added))
        self.stamps = None if self.stamps is None else np.pad(self.stamps, ((0, 0), (0, added)))


class Pointer(NamedTuple):
    """A buffer. If each iteration of a batch allocated it, `starts` and `sizes` give each row's own part."""

    buffer: Buffer
    starts: Array | None = None
    sizes: Array | None = None

    def rows(self, picks: Array) -> Pointer:
        if self.starts is None or self.sizes is None:
            return self
        return Pointer(self.buffer, self.starts[picks], self.sizes[picks])

    def contains(self, indices: Array) -> Array:
        return self.buffer.contains(indices) if self.sizes is None else (indices >= 0) & (indices < self.sizes)

    def places(self, indices: Array, verb: str, mask: Array | None) -> Array:
        """As [row, lane]; or flat, for just the lanes that a `mask` has."""
        if self.starts is None:
            return self.buffer.places(indices if mask is None else np.broadcast_to(indices, mask.shape)[mask], verb)
        is_outside = ~self.contains(indices)
        if (is_outside if mask is None else is_outside & mask).any():
            raise Fault("out-of-bounds", f"{self.buffer.name} is {verb} outside its allocation. Check the index.")
        places = indices + self.starts
        return places if mask is None else np.broadcast_to(places, mask.shape)[mask]
