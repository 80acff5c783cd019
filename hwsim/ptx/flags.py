"""Synchronisation through memory: a release, then an acquire that reads the same address."""

from __future__ import annotations

from hwsim.memory.ordering import Ordering, joined
from hwsim.numerics.arrays import Array
from hwsim.ptx.spaces import Located


class Flags:
    """A fence before a strong write makes it a release, and one after a strong read makes that an acquire."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._at_address: dict[int, Array] = {}
        self._fenced: dict[int, Array] = {}
        self._seen: dict[int, Array] = {}

    def fence(self, warps: list[int]) -> None:
        for warp in warps:
            if warp in self._seen:
                self._ordering.acquire(warp, self._seen.pop(warp))
            self._fenced[warp] = self._ordering.release(warp)

    def read(self, located: Located, *, acquires: bool) -> None:
        for warp, address in _pairs(located) if self._at_address else ():
            if (clock := self._at_address.get(address)) is not None:
                if acquires:
                    self._ordering.acquire(warp, clock)
                else:
                    self._seen[warp] = joined(self._seen.get(warp, clock), clock)

    def write(self, located: Located, *, releases: bool) -> None:
        clocks = {warp: self._ordering.release(warp) for warp in located.threads.warps} if releases else self._fenced
        for warp, address in _pairs(located) if clocks else ():
            if warp in clocks:
                self._at_address[address] = joined(self._at_address.get(address, clocks[warp]), clocks[warp])


def _pairs(located: Located) -> set[tuple[int, int]]:
    return set(zip(located.threads.warp.tolist(), (located.offsets + located.region.base).tolist(), strict=True))
