"""Signals through memory: a strong write, and a strong read that observes it.

An atomic passes on what the writes before it carried. Any other store starts afresh, unless the same thread made the
last one.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hwsim.memory.order.signals import REACHES, Semantics, Signals
from hwsim.memory.order.stamps import Scope
from hwsim.memory.order.table import NOTHING, Summary, joined
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct

Audience = tuple[Scope, int]
"""A reach, and the number of the CTA or cluster that it is counted from."""


@dataclass
class _Flag:
    writer: int
    carried: dict[Audience, Summary] = field(default_factory=dict)


class Flags:
    """CTAs have `cta_threads` each. With `tells_execution`, even a signal that orders nothing is followed."""

    def __init__(self, cta_threads: int, *, tells_execution: bool) -> None:
        self._cta_threads, self._tells_execution = cta_threads, tells_execution
        self._at_address: dict[int, _Flag] = {}

    def read(self, signals: Signals, threads: Array, addresses: Array, semantics: Semantics) -> None:
        if self._at_address:
            samples, which = distinct(distinct(addresses)[1] << 32 | threads // self._cta_threads)
            pairs = zip(threads[samples].tolist(), addresses[samples].tolist(), strict=True)
            found = [self._visible(signals, thread, address) for thread, address in pairs]
            self._receive(signals, threads, samples, which, found, semantics)

    def write(self, signals: Signals, threads: Array, addresses: Array, semantics: Semantics) -> None:
        sent, first = self._send(signals, threads, semantics), signals.clocks.first_cluster * signals.clocks.members
        for thread, address, carried in zip(threads.tolist(), addresses.tolist(), sent, strict=True):
            if address in self._at_address and self._at_address[address].writer != first + thread:
                del self._at_address[address]
            self._add(address, first + thread, carried)

    def update(
        self, signals: Signals, threads: Array, addresses: Array, semantics: Semantics, writes: Array, *, observes: bool
    ) -> None:
        """Atomics, in order. One that `writes` nothing has failed to compare."""
        sent = iter(self._send(signals, threads[writes], semantics))
        found = []
        for thread, address, is_writer in zip(threads.tolist(), addresses.tolist(), writes.tolist(), strict=True):
            if observes:
                found.append(self._visible(signals, thread, address))
            if is_writer:
                self._add(address, -1, next(sent))
        if observes:
            each = np.arange(threads.size)
            self._receive(signals, threads, each, each, found, semantics)

    def _audience(self, signals: Signals, thread: int, reach: Scope) -> Audience:
        clocks = signals.clocks
        number = clocks.first_cluster * clocks.members + thread
        return reach, {Scope.CTA: number // self._cta_threads, Scope.CLUSTER: number // clocks.members}.get(reach, 0)

    def _send(self, signals: Signals, threads: Array, semantics: Semantics) -> list[dict[Audience, Summary]]:
        clocks, sent = signals.clocks, [dict[Audience, Summary]() for _ in threads]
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

    def _add(self, address: int, writer: int, news: dict[Audience, Summary]) -> None:
        if news:
            carried = self._at_address.setdefault(address, _Flag(writer)).carried
            for audience, summary in news.items():
                carried[audience] = joined(carried.get(audience, NOTHING), summary)

    def _visible(self, signals: Signals, thread: int, address: int) -> list[Summary]:
        """By reach."""
        if address not in self._at_address:
            return [NOTHING] * len(REACHES)
        carried = self._at_address[address].carried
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
