"""Accesses, and the stamps that they leave behind.

An *agent* makes accesses in an order of its own: a thread, a queue of asynchronous operations, or the copies that one
mbarrier tracks. Agents are numbered within their cluster. *Time* counts the accesses of a launch, where one
instruction is one access for all the threads that run it together. A *stamp* is an int64:

    | time | cluster | in the async proxy? | agent |

Its `author` is the stamp without the time. Time 0 is before the launch, and everybody knows of it.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hwsim.errors import Unsupported
from hwsim.numerics.arrays import Array

CHUNK = 16
"""The widest unit, in bytes, in which wgmma and the bulk copies touch memory."""
ASYNC_PROXY = 1 << 18
AGENT_MASK = ASYNC_PROXY - 1
CLUSTER_SHIFT = 19
_PARTED_WARPS_KEPT = 4096


class Scope(IntEnum):
    """The threads that a strong access or a fence concerns. A weak access concerns none."""

    WEAK = 0
    CTA = 1
    CLUSTER = 2
    GPU = 3


class View(IntEnum):
    """The senses in which a thread can know of an access."""

    ORDERED = 0
    """It happens before, by the PTX memory model."""
    EXECUTED = 1
    """It was executed before, though a relaxed or too narrow signal may have carried the news."""
    SHARED_FENCED = 2
    """It happens before a `fence.proxy.async` for shared memory, which happens before."""
    GLOBAL_FENCED = 3
    MAP_RELEASED = 4
    """The same for the two halves of the tensor-map proxy fence."""
    MAP_ACQUIRED = 5
    CTA_FENCED = 6
    """Like `SHARED_FENCED`, but the fence covers only its own CTA's memory. Each CTA of a cluster has such a view."""


@dataclass(frozen=True, eq=False)
class Kind:
    """What all the accesses of one instruction have in common.

    `queue` names the wait that an asynchronous one needs. `view` is the sense in which it must know of earlier
    generic accesses.
    """

    place: str
    writes: bool
    scope: Scope = Scope.WEAK
    queue: str | None = None
    view: View = View.ORDERED


class Access(NamedTuple):
    """`width` bytes at each of the aligned `offsets`, with one entry for each in every other array.

    `threads` issue it, and `authors` carry it out. `span` bounds the offsets, each within its own CTA. An access that
    many threads issue as one has `rows`, the clocks of what they all know. One in the async proxy has `ranks`, which
    say whose shared memory it touches, if the cluster has several CTAs.
    """

    kind: Kind
    time: int
    offsets: Array
    width: int
    span: tuple[int, int]
    threads: Array
    authors: Array
    rows: Array | None = None
    ranks: Array | None = None


class History:
    """What happened at each time of one launch."""

    def __init__(self, clusters: int = 1) -> None:
        self.time_shift = CLUSTER_SHIFT + (clusters - 1).bit_length()
        self.now = 1
        self.kinds: list[Kind] = [Kind("the launch", writes=True)] * 2
        self._last_time = min(2**31 - 2, 2 ** (63 - self.time_shift) - 1)
        self._were_warps_whole = bytearray(2)
        self._parted_warps: OrderedDict[int, tuple[int, Array]] = OrderedDict()

    def tick(self, kind: Kind, parted_warps: tuple[int, Array] | None = None) -> int:
        """The time of a new access.

        If some warps' lanes had parted, `parted_warps` has the number of a first warp, and from there on the lanes
        of each that stood at the instruction.
        """
        if self.now == self._last_time:
            raise Unsupported(f"the checks count {self.now} accesses at most. Use a smaller grid, or checks='off'.")
        self.now += 1
        self.kinds.append(kind)
        self._were_warps_whole.append(parted_warps is None)
        if parted_warps is not None:
            self._parted_warps[self.now] = parted_warps
            if len(self._parted_warps) > _PARTED_WARPS_KEPT:
                self._parted_warps.popitem(last=False)
        return self.now

    def stamps_of(self, access: Access) -> Array:
        return access.authors + (access.time << self.time_shift)

    def clusters_of(self, stamps: Array) -> Array:
        return (stamps & (1 << self.time_shift) - 1) >> CLUSTER_SHIFT

    def kind_of(self, stamp: int) -> Kind:
        return self.kinds[stamp >> self.time_shift]

    def lanes_together(self, times: Array, warps: Array) -> Array:
        """The lanes of each warp that ran together at its time, as bits. None did, if that is forgotten."""
        lanes = np.full(times.size, 0xFFFFFFFF)
        for time in np.unique(times).tolist():
            if self._were_warps_whole[time]:
                continue
            then = times == time
            if time in self._parted_warps:
                first_warp, by_warp = self._parted_warps[time]
                lanes[then] = by_warp[warps[then] - first_warp]
            else:
                lanes[then] = 0
        return lanes
