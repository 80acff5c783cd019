"""Steps that a warp or warpgroup runs together: those who come early wait for the rest."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.link.program import Meeting, Source, Step
from hwsim.ptx.machine.threads import Threads


class Meetings:
    def __init__(self, read: Callable[[Source, Threads], Array]) -> None:
        self._read = read
        self.early: dict[Step, Threads] = {}

    def join(self, step: Step, meeting: Meeting, threads: Threads, live: Threads) -> Threads:
        """Gives the threads whose group is now whole."""
        if step in self.early:
            threads |= self.early.pop(step)
        if threads.whole(meeting.size).count == threads.count:
            return threads
        if meeting.members:  # each mask waits only for its own lanes
            absent_lanes = (live - threads).lanes_by_warp[threads.warp]
            incomplete = threads.where(self._read(meeting.members, threads) & absent_lanes != 0)
        else:
            incomplete = threads & self.missing(meeting, threads, live).whole(meeting.size)
        if incomplete:
            self.early[step] = incomplete
        return threads - incomplete

    def missing(self, meeting: Meeting, threads: Threads, live: Threads) -> Threads:
        """Whom these threads wait for."""
        absent = threads.whole(meeting.size) - threads
        if not meeting.needs_exited:
            absent &= live
        if absent and meeting.members:
            wanted = np.zeros_like(absent.lanes_by_warp)
            np.bitwise_or.at(wanted, threads.warp, self._read(meeting.members, threads))
            absent = absent.where(wanted[absent.warp] >> absent.lane & 1 == 1)
        return absent
