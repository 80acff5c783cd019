"""Signals through memory: a strong write, and a strong read that observes it.

An atomic passes on what the writes before it carried. Any other store starts afresh, with what its own thread has
released at that address.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from hwsim.memory.order.sightings import Sightings
from hwsim.memory.order.signals import REACHES, Semantics, Signals
from hwsim.memory.order.stamps import CLUSTER_SHIFT, Scope
from hwsim.memory.order.table import NOTHING, Summary, joined
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct

Audience = tuple[Scope, int]
"""A reach, and the number of the CTA or cluster that it is counted from."""


Carried = dict[Audience, Summary]


@dataclass
class _Flag:
    sightings: Sightings
    width: int = 0
    """Of the last relaxed read."""
    carried: Carried = field(default_factory=dict)
    released_by: dict[int, Carried] = field(default_factory=dict)
    relaxed_readers: set[int] = field(default_factory=set)
    """The authors who have read what it carries now, and not acquired that."""
    seen_earlier: dict[int, Carried] = field(default_factory=dict)
    """The same for what it carried before a store replaced that."""

    def read(self, stamps: Array, authors: Array, width: int, semantics: Semantics) -> None:
        self.sightings.read(stamps)
        if not semantics.acquires:
            self.relaxed_readers.update(authors.tolist())
            self.width = width

    def replace(self, news: Carried) -> None:
        totals: dict[int, Carried] = {}  # readers mostly have the same past, so each is added to once
        for author, earlier in [(author, self.seen_earlier.get(author)) for author in self.relaxed_readers]:
            if id(earlier) not in totals:
                totals[id(earlier)] = _together(dict(earlier or {}), self.carried)
            self.seen_earlier[author] = totals[id(earlier)]
        self.carried, self.relaxed_readers = dict(news), set()

    def take_unacquired(self, author: int) -> Carried:
        seen = self.seen_earlier.pop(author, {})
        if author in self.relaxed_readers:
            self.relaxed_readers.remove(author)
            return _together(dict(seen), self.carried)
        return seen


class Flags:
    """CTAs have `cta_threads` each. With `tells_execution`, even a signal that orders nothing is followed.

    Each method takes the access that is the latest in the clocks' history.
    """

    def __init__(self, cta_threads: int, *, tells_execution: bool) -> None:
        self._cta_threads, self._tells_execution = cta_threads, tells_execution
        self._at_address: dict[int, _Flag] = {}

    def sightings_at(self, address: int) -> Sightings | None:
        return self._at_address[address].sightings if address in self._at_address else None

    def note_reads(self, signals: Signals, threads: Array, addresses: Array, width: int, semantics: Semantics) -> None:
        stamps, authors = _stamps(signals, threads), _authors(signals, threads)
        for flag, which in self._known(addresses):
            flag.read(stamps[which], authors[which], width, semantics)

    def end_patterns(
        self, signals: Signals, threads: Array, addresses: Array, width: int, semantics: Semantics
    ) -> None:
        """An acquire also takes what its thread's earlier relaxed reads of those very bytes saw (section 8.8)."""
        for flag, which in self._known(addresses):
            if flag.width == width and (flag.relaxed_readers or flag.seen_earlier):
                readers, each = threads[which], np.arange(np.count_nonzero(which))
                pairs = zip(readers.tolist(), _authors(signals, readers).tolist(), strict=True)
                found = [self._by_reach(signals, thread, flag.take_unacquired(author)) for thread, author in pairs]
                self._receive(signals, readers, each, each, found, semantics)

    def receive(self, signals: Signals, threads: Array, addresses: Array, semantics: Semantics) -> None:
        """What reads of these addresses learn. It may come before the access itself is checked."""
        if self._at_address and threads.size:
            samples, which = distinct(distinct(addresses)[1] << 32 | threads // self._cta_threads)
            pairs = zip(threads[samples].tolist(), addresses[samples].tolist(), strict=True)
            found = [self._visible(signals, thread, address) for thread, address in pairs]
            self._receive(signals, threads, samples, which, found, semantics)

    def write(self, signals: Signals, threads: Array, addresses: Array, semantics: Semantics) -> None:
        sent, stamps = self._send(signals, threads, semantics), _stamps(signals, threads)
        for stamp, address, news in zip(stamps.tolist(), addresses.tolist(), sent, strict=True):
            self._add(signals, address, stamp, news, semantics, is_atomic=False)

    def update(
        self,
        signals: Signals,
        threads: Array,
        addresses: Array,
        width: int,
        semantics: Semantics,
        writes: Array,
        *,
        observes: bool,
    ) -> None:
        """Atomics, in order. One that `writes` nothing has failed to compare."""
        sent, stamps, found = iter(self._send(signals, threads[writes], semantics)), _stamps(signals, threads), []
        authors = _authors(signals, threads)
        for index, (thread, address) in enumerate(zip(threads.tolist(), addresses.tolist(), strict=True)):
            if observes:
                found.append(self._visible(signals, thread, address))
                if address in self._at_address:
                    self._at_address[address].read(
                        stamps[index : index + 1], authors[index : index + 1], width, semantics
                    )
            if writes[index]:
                self._add(signals, address, int(stamps[index]), next(sent), semantics, is_atomic=True)
        if observes:
            each = np.arange(threads.size)
            self._receive(signals, threads, each, each, found, semantics)

    def _known(self, addresses: Array) -> Iterator[tuple[_Flag, Array]]:
        for address in self._at_address.keys() & addresses[distinct(addresses)[0]].tolist():
            yield self._at_address[address], addresses == address

    def _audience(self, signals: Signals, thread: int, reach: Scope) -> Audience:
        clocks = signals.clocks
        number = clocks.first_cluster * clocks.members + thread
        return reach, {Scope.CTA: number // self._cta_threads, Scope.CLUSTER: number // clocks.members}.get(reach, 0)

    def _send(self, signals: Signals, threads: Array, semantics: Semantics) -> list[Carried]:
        clocks, sent = signals.clocks, [Carried() for _ in threads]
        clusters = (clocks.first_cluster + threads // clocks.members).tolist()
        summaries: list[Summary] = []
        for reach in REACHES if threads.size else ():
            if not signals.may_order(semantics, reach) and (reach is Scope.GPU or not self._tells_execution):
                break
            if not (summaries and semantics.releases and semantics.scope >= reach):  # else it is the same again
                rows = signals.send(threads, np.arange(threads.size), threads.size, semantics, reach)
                summaries = list(map(clocks.table.summarise, rows.tolist(), clusters))
            for carried, thread, summary in zip(sent, threads.tolist(), summaries, strict=True):
                carried[self._audience(signals, thread, reach)] = summary
        return sent

    def _add(
        self, signals: Signals, address: int, stamp: int, news: Carried, semantics: Semantics, *, is_atomic: bool
    ) -> None:
        time_shift = signals.clocks.history.time_shift
        if address not in self._at_address:
            self._at_address[address] = _Flag(Sightings(time_shift))
        flag, author = self._at_address[address], stamp % (1 << time_shift)
        flag.sightings.write(stamp, is_atomic=is_atomic)
        news = _together(news, flag.released_by.get(author, {}))
        if semantics.releases:
            flag.released_by[author] = news
        if is_atomic:
            _together(flag.carried, news)
        else:
            flag.replace(news)

    def _visible(self, signals: Signals, thread: int, address: int) -> list[Summary]:
        return self._by_reach(signals, thread, self._at_address[address].carried if address in self._at_address else {})

    def _by_reach(self, signals: Signals, thread: int, carried: Carried) -> list[Summary]:
        return [carried.get(self._audience(signals, thread, reach), NOTHING) for reach in REACHES]

    def _receive(
        self,
        signals: Signals,
        threads: Array,
        samples: Array,
        which: Array,
        found: list[list[Summary]],
        semantics: Semantics,
    ) -> None:
        clocks = signals.clocks
        clusters = (clocks.first_cluster + threads[samples] // clocks.members).tolist()
        for reach, summaries in zip(REACHES, zip(*found, strict=True), strict=True):
            if any(summaries):
                signals.receive(threads, clocks.table.rows_for(summaries, clusters)[which], semantics, reach)


def _authors(signals: Signals, threads: Array) -> Array:
    clusters, members = np.divmod(threads, signals.clocks.members)
    return np.asarray((signals.clocks.first_cluster + clusters) << CLUSTER_SHIFT | members)


def _stamps(signals: Signals, threads: Array) -> Array:
    history = signals.clocks.history
    return history.now << history.time_shift | _authors(signals, threads)


def _together(carried: Carried, news: Carried) -> Carried:
    """It adds to the first."""
    for audience, summary in news.items():
        carried[audience] = joined(carried.get(audience, NOTHING), summary)
    return carried
