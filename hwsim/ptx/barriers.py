"""A CTA's sixteen named barriers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array
from hwsim.ptx.threads import groups_touching, threads_of

if TYPE_CHECKING:
    from hwsim.ptx.cta import Cta

BARRIERS = 16


class NamedBarrier:
    """It counts whole warps. Without an `expected` count, it waits for every thread that has not exited."""

    def __init__(self, cta: Cta, number: int) -> None:
        if number >= BARRIERS:
            raise Fault(f"there is no barrier {number}. Use 0 to {BARRIERS - 1}.")
        self._cta, self._number = cta, number
        self._reset()

    def _reset(self) -> None:
        self.expected: int | None = None
        self._arrived = self._waiting = self.votes = 0
        self._warps = 0
        self._clocks: list[Array] = []
        self.on_release: list[Callable[[int, int], None]] = []
        """Called with the number of true votes, and of voters."""
        self._voters = 0

    def arrive(self, bits: int, expected: int | None, *, waits: bool) -> None:
        if expected is not None and (expected % 32 or not expected):
            raise Fault(f"the barrier's thread count is {expected}. Use a multiple of 32.")
        if (self._arrived or self._warps) and (expected or self._cta.size) != (self.expected or self._cta.size):
            raise Fault(f"{threads_of(bits)} give the count {expected or 'all'}, but {self}. Use one count.")
        self.expected = expected
        self._arrived |= bits
        self._voters += bits.bit_count()
        if waits:
            self._waiting |= self._cta.scheduler.block(bits, self)
        self.update()

    def update(self) -> None:
        """Release the waiting threads if all have come. Exits count, so they call this too."""
        scheduler, ordering = self._cta.scheduler, self._cta.ordering
        if whole := self._arrived & ~groups_touching(scheduler.live & ~self._arrived, 32):
            warps = threads_of(whole).warps
            self._arrived ^= whole
            self._warps += len(warps)
            self._clocks.append(ordering.release(warps))
        everyone = scheduler.live and not scheduler.live & ~self._waiting
        if (everyone and (self.expected or self._cta.size) == self._cta.size) or 32 * self._warps == self.expected:
            for clock in self._clocks if self._waiting else ():
                ordering.acquire(threads_of(self._waiting).warps, clock)
            for callback in self.on_release:
                callback(self.votes, self._voters)
            self._reset()
            scheduler.wake(self)

    def room(self, expected: int) -> int:
        """How many more warps complete it."""
        return max(1, expected // 32 - self._warps)

    def __str__(self) -> str:
        wanted = self.expected or groups_touching(self._cta.scheduler.live, 32).bit_count()
        return f"barrier {self._number} has {32 * self._warps} of its {wanted} threads"
