"""A function's registers, kept aside while it calls itself."""

from __future__ import annotations

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.link.program import Frame
from hwsim.ptx.machine.threads import Threads


class Activations:
    def __init__(self, registers: list[Array]) -> None:
        """`registers` has a view of each by its slot."""
        self._registers = registers
        self._depths: dict[Frame, Array] = {}
        self._saved: dict[tuple[Frame, int], list[Array]] = {}

    def enter(self, frame: Frame, slots: list[int], threads: Threads) -> None:
        if frame not in self._depths:
            self._depths[frame] = np.zeros(threads.axis.size, np.int64)
        depths = threads.read(self._depths[frame]).copy()
        for depth, some in threads.split_by(depths):
            if depth and (frame, depth) not in self._saved:
                self._saved[frame, depth] = [np.zeros_like(self._registers[slot]) for slot in slots]
            for slot, saved in zip(slots, self._saved.get((frame, depth), ()), strict=False):
                some.write(saved, some.read(self._registers[slot]))
        threads.write(self._depths[frame], depths + 1)

    def leave(self, frame: Frame, slots: list[int], threads: Threads) -> None:
        depths = threads.read(self._depths[frame]) - 1
        for depth, some in threads.split_by(depths):
            for slot, saved in zip(slots, self._saved.get((frame, depth), ()), strict=False):
                some.write(self._registers[slot], some.read(saved))
        threads.write(self._depths[frame], depths)
