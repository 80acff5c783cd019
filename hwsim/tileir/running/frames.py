"""The names that are in scope, for the iterations that run at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.tileir.ir.nodes import Node


class Frame:
    """Its rows are iterations, in the order of the program. `picks` are the parent's rows that they come from.

    `times` order the rows (see `batching.py`), `loops` are those around, and `mask` has the lanes that a Branch chose.
    """

    def __init__(self, parent: Frame | None = None, picks: Array | None = None) -> None:
        self._parent, self._picks = parent, picks
        self.values: dict[Node, Any] = {}
        self.times: Array = np.zeros((1, 1), np.int64) if parent is None else parent.times
        self.loops: tuple[Node, ...] = () if parent is None else parent.loops
        self.mask: Array | None = None
        self.branches: int = 0 if parent is None else parent.branches
        """The count of Branches around."""
        if picks is not None:
            self.times = self.times[picks]

    @property
    def count(self) -> int:
        return len(self.times)

    def __getitem__(self, node: Node) -> Any:
        if node not in self.values:
            assert self._parent is not None
            value = self._parent[node]
            self.values[node] = value if self._picks is None else value.rows(self._picks)
        return self.values[node]

    def where(self, chosen: Array) -> Frame | None:
        """The frame of the chosen rows, if there are any. One choice may stand for all."""
        if chosen.all():
            return Frame(self)
        return Frame(self, np.flatnonzero(chosen)) if chosen.any() else None

    def spread(self, array: Array) -> Array:
        """With a row for each of the frame's."""
        return array if len(array) == self.count else np.broadcast_to(array, (self.count, *array.shape[1:]))
