"""Asynchronous operations that are committed in groups, and complete in order."""

from __future__ import annotations

import numpy as np

from hwsim.numerics.arrays import Array


class Queues:
    """One queue for each of `size` owners. A group is remembered as the time of its commit."""

    def __init__(self, size: int) -> None:
        self.completed = np.zeros(size, np.int32)
        """The time up to which each queue's operations are complete."""
        self._commits = np.zeros((4, size), np.int32)  # a ring: group g is in row g % len
        self._committed, self._retired = np.zeros((2, size), np.int64)

    def commit(self, owners: Array, time: int) -> None:
        """An empty group counts too."""
        numbers = self._committed[owners]
        if (numbers - self._retired[owners]).max() == len(self._commits):
            self._commits = np.concatenate([self._commits, self._commits])
        self._commits[numbers & len(self._commits) - 1, owners] = time
        self._committed[owners] = numbers + 1

    def wait(self, owners: Array, pending: int) -> Array:
        """Complete all groups but the newest `pending`. Gives the owners' `completed`."""
        counts = self._committed[owners] - pending
        advances = counts > self._retired[owners]
        advancing, counts = owners[advances], counts[advances]
        self._retired[advancing] = counts
        self.completed[advancing] = self._commits[counts - 1 & len(self._commits) - 1, advancing]
        return np.asarray(self.completed[owners])
