"""`MBarrier`: a barrier in phases, which counts arrivals and the bytes of bulk copies."""

from __future__ import annotations

from hwsim.errors import Fault, Hazard, check_choice, check_int
from hwsim.memory.findings import Findings
from hwsim.memory.ordering import Ordering, clock_of, joined
from hwsim.numerics.arrays import Array

MAX_COUNT = 2**20 - 1
THE_PROGRAM = 0
"""The Python API's one warp, which stands for all: its calls run in order, as if with barriers between."""


class MBarrier:
    """A phase completes when `pending` and `tx` are both 0. `phase` counts those, and `released` is their clock."""

    def __init__(self, ordering: Ordering, count: int, name: str, findings: Findings) -> None:
        self.expected = self.pending = check_int("An mbarrier's count", count, 1, MAX_COUNT)
        self.name, self.phase, self.tx = name, 0, 0
        self.ordering, self.agent = ordering, ordering.add_agent(name, "mbarrier", findings)
        self._gathered = self.released = clock_of(self.agent, 0)

    def expect_tx(self, bytes: int) -> None:
        """The phase also needs this many bytes to land."""
        self.update(None, tx=check_int("bytes", bytes, 0, MAX_COUNT))

    def arrive(self, count: int = 1, *, expect_tx: int = 0) -> int:
        """Expect the bytes, then arrive `count` times. Gives the phase that was arrived in."""
        phase, count = self.phase, check_int("count", count, 1, MAX_COUNT)
        self.update(self.ordering.release(THE_PROGRAM), count, check_int("expect_tx", expect_tx, 0, MAX_COUNT))
        return phase

    def test_wait(self, parity: int) -> bool:
        """Whether the phase of this parity is complete. Parity 1 is, on a fresh barrier."""
        complete = self.phase % 2 != check_choice("parity", parity, (0, 1))
        if complete:
            self.ordering.acquire(THE_PROGRAM, self.released)
        return bool(complete)

    def wait(self, parity: int) -> None:
        """As `test_wait`. Nothing else runs meanwhile, so an incomplete phase is a deadlock."""
        if not self.test_wait(parity):
            raise Hazard("deadlock", f"The wait for parity {parity} never ends: {self}. Check the counts and parity.")

    def update(self, clock: Array | None, arrivals: int = 0, tx: int = 0) -> None:
        """Whoever sees this phase complete learns `clock`."""
        if arrivals > self.pending or abs(self.tx + tx) > MAX_COUNT:
            raise Fault(f"{arrivals} arrivals and {tx} bytes are out of range: {self}. Check the counts.")
        self.pending, self.tx = self.pending - arrivals, self.tx + tx
        if clock is not None:
            self._gathered = joined(self._gathered, clock)
        if self.pending == self.tx == 0:
            self.phase, self.pending = self.phase + 1, self.expected
            self.released = joined(self._gathered, clock_of(self.agent, self.phase))

    def __repr__(self) -> str:
        landed = f"awaits {self.tx} bytes" if self.tx >= 0 else f"has got {-self.tx} bytes more than it expects"
        return f"{self.name} is in phase {self.phase}, lacks {self.pending} of {self.expected} arrivals, and {landed}"
