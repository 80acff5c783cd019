"""Shadow memory: which earlier accesses a new one must know of.

Each cell has the stamp of its last weak write. Cells are as wide as the narrowest access so far. Every other access
since that write is in a `Log`. A weak write stands for all that it is ordered after, because whoever knows of it knows
of them too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hwsim.memory.order.clocks import Clocks
from hwsim.memory.order.log import Entries, Found, Log, Sort
from hwsim.memory.order.stamps import AGENT_MASK, Access, History, Scope
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct, is_increasing, turns

_DEFINED = 1  # a stamp from before the launch, for a cell that only strong writes have filled
_ALL = slice(None)
_FLOOD = 1 << 16
"""Once an access has this many conflicts with the log, looking for more would only take time."""


class Conflicts(NamedTuple):
    """Entry `entry[i]` of an access does not know of `stamps[i]`, which also touched `width` bytes at `offsets[i]`.

    If both are entries of that one access, `partners` has the index of the other.
    """

    entry: Array
    stamps: Array
    offsets: Array
    width: int
    partners: Array | None = None

    def where(self, kept: Array) -> Conflicts:
        partners = None if self.partners is None else self.partners[kept]
        return Conflicts(self.entry[kept], self.stamps[kept], self.offsets[kept], self.width, partners)


@dataclass
class Inspection:
    """What an access meets. For a read, `unwritten` marks the [entry, byte] that nothing has written, if any."""

    access: Access
    conflicts: list[Conflicts] = field(default_factory=list)
    unwritten: Array | None = None
    overwritten: list[Entries] = field(default_factory=list)
    survivors: list[Found] = field(default_factory=list)


class Shadow:
    """Threads as far apart as `reach` can touch this memory. CTAs have `cta_threads` each."""

    def __init__(self, size: int, history: History, reach: Scope, cta_threads: int = 1) -> None:
        self._size, self._history, self._reach, self._cta_threads = size, history, reach, cta_threads
        self.is_local = reach < Scope.GPU
        self._cell, self._writes = 0, np.zeros(0, np.int64)
        self._log = Log(history.time_shift)

    def inspect(self, access: Access, clocks: Clocks) -> Inspection:
        """It changes nothing, so a refused access leaves no trace."""
        inspection, kind = Inspection(access), access.kind
        self._compare_with_last_writes(inspection, clocks)
        are_distinct = kind.writes and kind.scope < self._reach and self._compare_with_itself(inspection, clocks)
        for sort in self._log.sorts:
            if self._may_conflict(sort, access) and (found := self._log.find(sort, access.span)):
                self._compare_with_log(inspection, clocks, found, are_distinct)
        return inspection

    def record(self, inspection: Inspection) -> None:
        access = inspection.access
        kind, stamps = access.kind, self._history.stamps_of(access)
        for found in inspection.survivors:
            self._log.replace(found)
        for entries in inspection.overwritten:
            self._log.add(Sort(True, Scope.WEAK, 0, overwritten=True), access.span, entries)
        if kind.writes and not kind.scope:
            self._cells(access.width)[_index(access.offsets, access.width)] = stamps[:, None]
            return
        entries = Entries(access.offsets, stamps, access.width)
        self._log.add(Sort(kind.writes, kind.scope, access.width), access.span, entries)
        if kind.writes and self.is_local:
            self.define(access.offsets, access.width)

    def assume(self, access: Access) -> None:
        """Record one that is known to conflict with nothing."""
        self.record(Inspection(access))

    def define(self, offsets: Array, width: int) -> None:
        """These bytes no longer count as unwritten."""
        cells, index = self._cells(width), _index(offsets, width)
        cells[index] = np.maximum(cells[index], _DEFINED)

    def wrote_the_same(self, access: Access, conflicts: Conflicts) -> Array:
        """Whether each thread has itself stored what it now reads, and was only overwritten with an equal value."""
        sort = Sort(True, Scope.WEAK, 0, overwritten=True)
        found = self._log.find(sort, access.span) if sort in self._log.sorts else None
        if found is None:
            return np.zeros(conflicts.entry.size, bool)
        entries, author_mask = found.entries.narrowed(self._cell), (1 << self._history.time_shift) - 1
        _, authors = distinct(np.concatenate([entries.stamps & author_mask, access.authors[conflicts.entry]]))
        keys = np.concatenate([entries.offsets, conflicts.offsets]) << 24 | authors
        return np.isin(keys[entries.offsets.size :], keys[: entries.offsets.size])

    def _compare_with_last_writes(self, inspection: Inspection, clocks: Clocks) -> None:
        access = inspection.access
        cells = self._cells(access.width).take(_index(access.offsets, access.width), axis=0)
        written = np.count_nonzero(cells)
        if written < cells.size and self.is_local and (access.kind.scope or not access.kind.writes):
            inspection.unwritten = np.repeat(cells == 0, self._cell, axis=1)
        if not written:
            return
        index: Array | slice = _ALL
        entries, parts = Entries(access.offsets, cells[:, 0], access.width), cells.shape[1]
        if parts > 1 and np.count_nonzero(cells.ravel() != entries.stamps.repeat(parts)):
            index = np.arange(len(cells)).repeat(parts)
            entries = entries.narrowed(self._cell)._replace(stamps=cells.ravel())
        known = clocks.knows(access, index, entries.stamps, access.kind.view, local=self.is_local)
        if np.count_nonzero(known) < known.size:
            late = np.flatnonzero(~known)
            entries = entries.where(late)
            which = late if isinstance(index, slice) else index[late]
            inspection.conflicts.append(Conflicts(which, entries.stamps, entries.offsets, entries.width))
            if access.kind.writes and not access.kind.scope:
                inspection.overwritten.append(entries)

    def _compare_with_itself(self, inspection: Inspection, clocks: Clocks) -> bool:
        """Threads that store to one place in one step race with each other. Gives whether all places differ."""
        access = inspection.access
        if is_increasing(access.offsets):
            return True
        everyone = np.arange(access.offsets.size)
        winners = self._entries_at(access.offsets, access, everyone)
        losers = np.flatnonzero(winners != everyone)
        are_distinct = not losers.size
        scope = access.kind.scope
        size = self._threads_within(scope, clocks)
        losers = losers[access.threads[losers] // size != access.threads[winners[losers]] // size]
        if losers.size:
            stamps, offsets = self._history.stamps_of(access), access.offsets[losers]
            winners = winners[losers]
            inspection.conflicts.append(Conflicts(losers, stamps[winners], offsets, access.width, winners))
            if not scope:
                inspection.overwritten.append(Entries(offsets, stamps[losers], access.width))
        return are_distinct

    def _may_conflict(self, sort: Sort, access: Access) -> bool:
        kind = access.kind
        if not kind.writes and (sort.overwritten or not sort.writes):
            return False
        return sort.width != access.width or min(sort.scope, kind.scope) < self._reach

    def _compare_with_log(self, inspection: Inspection, clocks: Clocks, found: Found, are_distinct: bool) -> None:
        access, entries = inspection.access, found.entries.narrowed(inspection.access.width)
        scope = min(found.sort.scope, access.kind.scope) if found.sort.width == access.width else Scope.WEAK
        is_met, is_late = np.zeros((2, entries.offsets.size), bool)
        found_so_far = 0
        for turn in [np.arange(access.offsets.size)] if are_distinct else self._representatives(access, clocks):
            index = self._entries_at(entries.offsets, access, turn)
            met = np.flatnonzero(index >= 0)
            if not met.size:
                continue
            index, stamps = index[met], entries.stamps[met]
            is_met[met] = True
            known = clocks.knows(access, index, stamps, access.kind.view, local=self.is_local)
            if scope:
                known |= self._are_within(scope, access.threads[index], stamps, clocks)
            if np.count_nonzero(known) < known.size:
                is_late[met[~known]] = True
                inspection.conflicts.append(Conflicts(index, stamps, entries.offsets[met], entries.width).where(~known))
                found_so_far += inspection.conflicts[-1].entry.size
            if found_so_far > _FLOOD:
                is_late[np.flatnonzero(is_late)[:-_FLOOD]] = False
                break
        if access.kind.writes and not access.kind.scope and np.count_nonzero(is_met):
            inspection.survivors.append(found._replace(entries=entries.where(is_late | ~is_met)))

    def _representatives(self, access: Access, clocks: Clocks) -> Iterator[Array]:
        """The access's entries, in turns of distinct offsets, leaving out those that can add no conflict.

        Threads with one clock differ only in what they know of themselves. So of all at one offset, two will do.
        """
        _, alike = distinct(access.offsets << 24 | self.classes(access, clocks))
        everyone = np.arange(alike.size)
        first, last = np.zeros((2, alike.max() + 1), np.int64)
        first[alike[::-1]], last[alike] = everyone[::-1], everyone
        chosen = np.concatenate([first, last[last != first]])
        return (chosen[turn] for turn in turns(access.offsets[chosen]))

    def classes(self, access: Access, clocks: Clocks) -> Array:
        """A number for each entry, which those share that have one clock and one CTA."""
        rows = clocks.present.rows[access.threads] if access.rows is None else access.rows
        return distinct(access.threads // self._cta_threads << 32 | rows)[1]

    def _are_within(self, scope: Scope, threads: Array, stamps: Array, clocks: Clocks) -> Array:
        clusters = self._history.clusters_of(stamps) - clocks.first_cluster
        others = clusters * clocks.members + (stamps & AGENT_MASK) % clocks.members
        size = self._threads_within(scope, clocks)
        return np.asarray(others // size == threads // size)

    def _threads_within(self, scope: Scope, clocks: Clocks) -> int:
        return {Scope.WEAK: 1, Scope.CTA: self._cta_threads, Scope.CLUSTER: clocks.members}[scope]

    def _entries_at(self, offsets: Array, access: Access, among: Array) -> Array:
        """For each offset, which of these entries of the access covers it, or a negative number.

        For a moment, the cells serve as the table to look that up in.
        """
        first_cells, index = self._cells(access.width)[:, 0], _index(access.offsets[among], access.width)
        stamps = first_cells[index]
        first_cells[index] = ~among
        found: Array = ~first_cells[_index(offsets, access.width)]
        first_cells[index] = stamps
        return found

    def _cells(self, width: int) -> Array:
        """The stamps, as a row of cells for every `width` bytes."""
        if not self._cell:
            self._cell, self._writes = width, np.zeros((self._size + 31) // 32 * 32 // width, np.int64)
        elif width < self._cell:
            self._cell, self._writes = width, self._writes.repeat(self._cell // width)
        return self._writes.reshape(-1, width // self._cell)


def _index(offsets: Array, width: int) -> Array:
    return offsets >> width.bit_length() - 1
