"""Vector clocks as rows of one table, so that threads which know the same share one.

A clock gives, for each view and each agent of one cluster, the time up to which that agent's accesses are known. Rows
never change: an operation takes arrays of row numbers and gives new ones, once for each distinct input. Row 0 knows
nothing.

Knowledge of other clusters is rare, and outlives their wave. It travels as a `Summary` beside the row.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from hwsim.errors import Unsupported
from hwsim.memory.order.stamps import AGENT_MASK, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct, turns

Summary = Mapping[int, Array]
"""By cluster, its clock as [view, agent]."""
NOTHING: Summary = {}


class ClockTable:
    """`times` is [row, view, agent]. Whoever keeps row numbers from one access to the next lists them in `in_use`.

    A view that is listed several times in a row has that many planes, and `views` gives the first.
    """

    def __init__(self, views: Sequence[View], agents: int, rows: int) -> None:
        self.views = {view: views.index(view) for view in views}
        self.agents = agents
        self.times = np.zeros((rows, len(views), agents), np.int32)
        self.summaries: dict[int, Summary] = {}
        self.in_use: dict[object, Array] = {}
        self._free = np.arange(1, rows)
        self._made_since_tidying = 0

    def add_agents(self, count: int) -> int:
        """Gives the first of them."""
        first = self.agents
        if first + count > AGENT_MASK:
            raise Unsupported(f"a cluster can have {AGENT_MASK} threads, queues and mbarriers at most. Reuse them.")
        self.agents += count
        if (lacking := self.agents - self.times.shape[2]) > 0:
            room = np.zeros((*self.times.shape[:2], max(lacking, 32, first // 8)), np.int32)
            self.times = np.concatenate([self.times, room], axis=2)
        return first

    def tidy(self) -> None:
        """Take back the rows that are no longer in use, if it is worth it."""
        if self._made_since_tidying > self._free.size:
            is_free = np.ones(len(self.times), bool)
            is_free[0] = False
            for rows in self.in_use.values():
                is_free[rows] = False
            self._free, self._made_since_tidying = np.flatnonzero(is_free), 0
            self.summaries = {row: summary for row, summary in self.summaries.items() if not is_free[row]}

    def copies(self, rows: Array) -> Array:
        """New rows, which their maker may still change."""
        if rows.size > self._free.size:
            old_size = len(self.times)
            grown = np.empty((2 * (old_size + rows.size), *self.times.shape[1:]), np.int32)
            grown[:old_size] = self.times
            self.times, self._free = grown, np.concatenate([self._free, np.arange(old_size, len(grown))])
        new, self._free = self._free[: rows.size], self._free[rows.size :]
        self._made_since_tidying += rows.size
        self.times[new] = self.times[rows]
        self._add_summaries(new, rows)
        return new

    def join(self, first: Array, second: Array) -> Array:
        """For each pair, all that either knows."""
        if not np.count_nonzero(second):
            return first
        if not np.count_nonzero(first):
            return second
        samples, pair = distinct(first << 32 | second)
        new = self.copies(first[samples])
        self._add_rows(new, second[samples])
        return np.asarray(new[pair])

    def join_groups(self, rows: Array, groups: Array, count: int) -> Array:
        """For each of `count` groups, a new row with all that its members know."""
        samples, _ = distinct(groups << 32 | rows)
        rows, groups = rows[samples], groups[samples]
        if rows.size == count:
            return self.copies(rows)
        new = self.copies(np.zeros(count, np.int64))
        for turn in turns(groups):
            self._add_rows(new[groups[turn]], rows[turn])
        return new

    def meet(self, rows: Array) -> Array:
        """For [group, member], what every member of each group knows of its own cluster."""
        result = rows[:, 0].copy()
        differ = np.flatnonzero((rows != rows[:, :1]).any(axis=1))
        if differ.size:
            rows = rows[differ]
            result[differ] = new = self.copies(rows[:, 0])
            for member in np.flatnonzero((rows[:, 1:] != rows[:, :-1]).any(axis=0)) + 1:
                self.times[new] = np.minimum(self.times[new], self.times[rows[:, member]])
        return result

    def with_times(self, rows: Array, agents: Array, times: Array | int) -> Array:
        """New rows that also know one agent each up to a time."""
        new = self.copies(rows)
        for view in (View.ORDERED, View.EXECUTED):
            if view in self.views:
                entries = new, self.views[view], agents
                self.times[entries] = np.maximum(self.times[entries], times)
        return new

    def fenced(self, rows: Array, source: View, target: View, planes: Array | None = None) -> Array:
        """The same, after a fence that lets `target`, or one of its `planes` for each row, see what `source` does."""
        samples, which = distinct(rows if planes is None else planes << 32 | rows)
        new, old_index, new_index = self.copies(rows[samples]), self.views[source], self.views[target]
        self.times[new, new_index if planes is None else new_index + planes[samples]] = self.times[new, old_index]
        if self.summaries and target not in (View.SHARED_FENCED, View.CTA_FENCED):  # no other cluster reaches those
            for row in set(new.tolist()) & self.summaries.keys():
                self.summaries[row] = summary = {number: clock.copy() for number, clock in self.summaries[row].items()}
                for clock in summary.values():
                    clock[new_index] = clock[old_index]
        return np.asarray(new[which])

    def only_executed(self, rows: Array) -> Array:
        """What is left of each when the signal that carries it orders nothing."""
        samples, which = distinct(rows)
        new, executed = self.copies(np.zeros_like(samples)), self.views[View.EXECUTED]
        self.times[new, executed] = self.times[rows[samples], executed]
        return np.asarray(new[which])

    def summarise(self, row: int, cluster: int) -> Summary:
        """A row of this cluster, in a form that any wave can read."""
        if not row:
            return NOTHING
        return joined(self.summaries.get(row, NOTHING), {cluster: self.times[row].copy()})

    def rows_for(self, summaries: Sequence[Summary], clusters: Sequence[int]) -> Array:
        """The inverse: a row for each summary, for threads of the cluster that goes with it."""
        new = self.copies(np.zeros(len(summaries), np.int64))
        for row, summary, cluster in zip(new.tolist(), summaries, clusters, strict=True):
            if any(other != cluster for other in summary):
                self.summaries[row] = summary
            if cluster in summary:
                self.times[row, :, : summary[cluster].shape[1]] = summary[cluster]
        return new

    def times_elsewhere(self, rows: Array, view: View, clusters: Array, agents: Array) -> Array:
        """How far each row knows an agent of another cluster."""
        times = np.zeros(rows.size, np.int32)
        rows_by_summary: dict[int, list[int]] = {}
        for row in set(rows[distinct(rows)[0]].tolist()) & self.summaries.keys():
            rows_by_summary.setdefault(id(self.summaries[row]), []).append(row)
        for alike in rows_by_summary.values():
            summary, asking = self.summaries[alike[0]], np.flatnonzero(np.isin(rows, alike))
            samples, which = distinct(clusters[asking])
            clocks = np.zeros((samples.size, agents[asking].max() + 1), np.int32)
            for clock, cluster in zip(clocks, clusters[asking[samples]].tolist(), strict=True):
                if cluster in summary:
                    known = summary[cluster][self.views[view], : clock.size]
                    clock[: known.size] = known
            times[asking] = clocks[which, agents[asking]]
        return times

    def _add_rows(self, new: Array, rows: Array) -> None:
        self.times[new] = np.maximum(self.times[new], self.times[rows])
        self._add_summaries(new, rows)

    def _add_summaries(self, new: Array, rows: Array) -> None:
        if self.summaries:
            for target, source in zip(new.tolist(), rows.tolist(), strict=True):
                if source in self.summaries:
                    self.summaries[target] = joined(self.summaries.get(target, NOTHING), self.summaries[source])


def joined(first: Summary, second: Summary) -> Summary:
    """All that either knows. If one knows all, it is that very object, which keeps later joins cheap."""
    if first is second:
        return first
    smaller, larger = sorted((first, second), key=len)
    news = {}
    for cluster, clock in smaller.items():
        known = larger.get(cluster)
        latest = clock if known is None else _later(clock, known)
        if latest is not known:
            news[cluster] = latest
    return {**larger, **news} if news else larger


def _later(first: Array, second: Array) -> Array:
    if first is second:
        return first
    narrow, wide = sorted((first, second), key=lambda clock: clock.shape[1])  # an older clock has fewer agents
    overlap = wide[:, : narrow.shape[1]]
    if (narrow <= overlap).all():
        return wide
    result = wide.copy()
    np.maximum(overlap, narrow, out=result[:, : narrow.shape[1]])
    return narrow if np.array_equal(result, narrow) else result
