"""Observation order (PTX manual, section 8.9.2).

A strong write that a thread has seen precedes whatever that thread does next, with no release or acquire. That orders
only the write itself, which no clock can say. So it is looked up, and only once the clocks have found a conflict.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array


class _Sighting(NamedTuple):
    """The reads with these stamps saw the writes from `first` up to `end`."""

    readers: Array
    first: int
    end: int


class Sightings:
    """Of the strong writes to one address."""

    def __init__(self, time_shift: int) -> None:
        self._author_mask = (1 << time_shift) - 1
        self._numbers: dict[int, int] = {}  # of the writes, by stamp
        self._first_visible = 0
        self._sightings: list[_Sighting] = []
        self._have_seen_the_last: set[bytes] = set()

    def write(self, stamp: int, *, is_atomic: bool) -> None:
        """Whoever sees an atomic has also seen the write that it read."""
        if not is_atomic:
            self._first_visible = len(self._numbers)
        self._numbers[stamp] = len(self._numbers)
        self._have_seen_the_last.clear()

    def read(self, stamps: Array) -> None:
        readers = (stamps & self._author_mask).tobytes()
        if readers not in self._have_seen_the_last:  # a loop that polls learns nothing by looking again
            self._have_seen_the_last.add(readers)
            self._sightings.append(_Sighting(stamps, self._first_visible, len(self._numbers)))

    def were_seen(self, writes: Array, is_known: Callable[[Array], Array]) -> Array:
        """Whether each was seen by a read that `is_known`."""
        numbers = np.array([self._numbers.get(stamp, -1) for stamp in writes.tolist()])
        sightings = [sighting for sighting in self._sightings if sighting.end > numbers.min()]
        seen = np.zeros(len(self._numbers) + 1, bool)  # the last stands for those that are not here
        if sightings:
            known = is_known(np.concatenate([sighting.readers for sighting in sightings]))
            starts = np.cumsum([0, *(sighting.readers.size for sighting in sightings[:-1])])
            for index in np.flatnonzero(np.logical_or.reduceat(known, starts)).tolist():
                seen[sightings[index].first : sightings[index].end] = True
        return np.asarray(seen[numbers])
