"""Release and acquire patterns (PTX manual, section 8.8): what a signal carries from one thread to another.

A *signal* is an arrival or a strong write, and the wait or strong read that observes it. Its *reach* is the narrowest
scope that holds both threads. It carries all that the sender knew at its last release of that scope or wider, whether
that is the operation itself or an earlier fence. The receiver learns it at its next such acquire.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.memory.order.clocks import Clocks, Knowledge, Role
from hwsim.memory.order.stamps import Scope
from hwsim.numerics.arrays import Array

REACHES = (Scope.CTA, Scope.CLUSTER, Scope.GPU)


class Semantics(NamedTuple):
    """An instruction's `.sem` and `.scope`. A relaxed one neither acquires nor releases."""

    scope: Scope
    acquires: bool = False
    releases: bool = False


class Signals:
    def __init__(self, clocks: Clocks) -> None:
        self.clocks = clocks
        self._at_last_fence: dict[Scope, Knowledge] = {}
        self._observed: dict[Scope, Array] = {}  # but not acquired yet

    def fence(self, threads: Array, semantics: Semantics, only: Role | None = None) -> None:
        clocks, reaches = self.clocks, REACHES[: semantics.scope]
        for reach in reaches:
            if semantics.acquires and reach in self._observed:
                clocks.acquire(threads, self._observed[reach][threads])
                self._observed[reach][threads] = 0
        for reach in reaches:
            if semantics.releases:
                if reach not in self._at_last_fence:
                    self._at_last_fence[reach] = clocks.new_knowledge()
                clocks.remember(threads, self._at_last_fence[reach], only)

    def unacquired(self, reach: Scope) -> Array:
        """For each thread, the row that an acquiring fence would now give it."""
        return self._observed.get(reach, np.zeros_like(self.clocks.present.rows))

    def may_order(self, semantics: Semantics, reach: Scope) -> bool:
        """Whether such a signal could carry anything."""
        return semantics.scope >= reach and (semantics.releases or reach in self._at_last_fence)

    def send(self, threads: Array, groups: Array, count: int, semantics: Semantics, reach: Scope) -> Array:
        """For each of `count` groups of threads, the row that their signal carries."""
        clocks = self.clocks
        rows = clocks.release(threads, groups, count)
        if semantics.releases and semantics.scope >= reach:
            return rows
        rows = clocks.table.only_executed(rows)
        if self.may_order(semantics, reach):
            return clocks.table.join(rows, clocks.release(threads, groups, count, self._at_last_fence[reach]))
        return rows

    def receive(self, threads: Array, rows: Array, semantics: Semantics, reach: Scope) -> None:
        clocks = self.clocks
        if semantics.acquires and semantics.scope >= reach:
            clocks.acquire(threads, rows)
        elif np.count_nonzero(rows):
            if reach not in self._observed:
                self._observed[reach] = clocks.new_rows(clocks.present.rows.size)
            if semantics.scope >= reach:
                self._observed[reach][threads] = clocks.table.join(self._observed[reach][threads], rows)
            clocks.acquire(threads, clocks.table.only_executed(rows))
