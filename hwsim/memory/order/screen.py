"""A cheap stand-in for the shadow of one array, for as long as no two accesses to it can conflict.

Nearly every array of a launch is only read, only added to, or written once in each place. None of that needs stamps.
"""

from __future__ import annotations

import numpy as np

from hwsim.memory.order.log import Sort
from hwsim.memory.order.stamps import Access, Scope
from hwsim.numerics.grouping import is_increasing

_BACKLOG_ENTRIES = 1 << 18
_READS, _WEAK_WRITES = Sort(False, Scope.WEAK, 0), Sort(True, Scope.WEAK, 0)


class Screen:
    def __init__(self, size: int) -> None:
        self.backlog: list[Access] | None = []
        """The accesses so far, from which a shadow can be made; None once they are too many to keep."""
        self._size, self._entries = size, 0
        self._sort: Sort | None = None
        self._cell, self._is_written = 0, np.zeros(0, bool)

    def admits(self, access: Access) -> bool:
        """Whether it is sure to conflict with nothing. After a refusal, the screen is of no more use."""
        kind = access.kind
        if not kind.writes:
            sort = _READS
        elif kind.scope is Scope.GPU:
            sort = Sort(True, kind.scope, access.width)
        else:
            sort = _WEAK_WRITES
        if self._sort not in (None, sort) or (sort is _WEAK_WRITES and not self._is_first_write(access)):
            return False
        self._sort = sort
        self._entries += max(access.offsets.size, 64)
        if self._entries > _BACKLOG_ENTRIES:
            self.backlog = None
        elif self.backlog is not None:
            self.backlog.append(access)
        return True

    def _is_first_write(self, access: Access) -> bool:
        width, offsets = access.width, access.offsets
        if not is_increasing(offsets) and not is_increasing(np.sort(offsets)):
            return False
        if not self._cell:
            self._cell, self._is_written = width, np.zeros((self._size + 31) // 32 * 32 // width, bool)
        elif width < self._cell:
            self._cell, self._is_written = width, self._is_written.repeat(self._cell // width)
        cells, index = self._is_written.reshape(-1, width // self._cell), offsets >> width.bit_length() - 1
        if np.count_nonzero(cells.take(index, axis=0)):
            return False
        cells[index] = True
        return True
