"""Special registers, as functions of the launch's geometry and of each thread's place in it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.link.addresses import RANK_SHIFT, RESERVED_BYTES

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Geometry:
    """`grid` counts CTAs. They are numbered cluster by cluster, and both clusters and ranks count x first."""

    grid: Triple
    block: Triple
    cluster: Triple
    is_explicit_cluster: bool
    dynamic_shared: int
    sms: int

    @cached_property
    def cluster_grid(self) -> Triple:
        x, y, z = (ctas // each for ctas, each in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    @cached_property
    def clusters(self) -> int:
        return math.prod(self.cluster_grid)

    @cached_property
    def ranks(self) -> int:
        """The CTAs in a cluster."""
        return math.prod(self.cluster)

    @cached_property
    def block_size(self) -> int:
        return math.prod(self.block)

    def cta_id(self, number: Any, axis: int) -> Any:
        cluster, rank = divmod(number, self.ranks)
        return _along(axis, cluster, self.cluster_grid) * self.cluster[axis] + _along(axis, rank, self.cluster)

    def cta_ids(self, number: int) -> Triple:
        return self.cta_id(number, 0), self.cta_id(number, 1), self.cta_id(number, 2)

    def cta_number(self, ids: Triple) -> int:
        cluster, rank = 0, 0
        for axis in (2, 1, 0):
            cluster = cluster * self.cluster_grid[axis] + ids[axis] // self.cluster[axis]
            rank = rank * self.cluster[axis] + ids[axis] % self.cluster[axis]
        return cluster * self.ranks + rank


class Places(NamedTuple):
    """`cta` is a column of CTA numbers and `thread` a row of thread numbers, so values broadcast to [CTA, thread]."""

    geometry: Geometry
    cta: Array
    thread: Array
    shared_start: int
    shared_end: int
    grid_workspace: int

    @property
    def rank(self) -> Array:
        return self.cta % self.geometry.ranks

    @property
    def lane_bit(self) -> Array:
        return np.asarray(1 << self.thread % 32)

    @property
    def user_shared(self) -> int:
        """Shared memory is handed out in units of 128 bytes, or before sm_80 of 256."""
        unit = 128 if self.shared_start else 256
        return -(-(self.shared_end - self.shared_start) // unit) * unit


Special = Callable[[Places], Any]


def _along(axis: int, number: Any, sizes: Triple) -> Any:
    return number // math.prod(sizes[:axis]) % sizes[axis]


def _by_axis(name: str, value: Callable[[Places, int], Any]) -> dict[str, Special]:
    def along(axis: int) -> Special:
        return lambda at: value(at, axis)

    return {f"{name}.{letter}": along(axis) for axis, letter in enumerate("xyz")}


def _in_own_shared_memory(offset: int) -> Special:
    return lambda at: at.rank << RANK_SHIFT | offset


# PTX leaves the offsets within the reserved bytes to the implementation.
_RESERVED = {"begin": 0, "0": 0, "1": 64, "end": RESERVED_BYTES, "cap": RESERVED_BYTES}

SPECIAL_REGISTERS: dict[str, Special] = {
    **_by_axis("%tid", lambda at, axis: _along(axis, at.thread, at.geometry.block)),
    **_by_axis("%ntid", lambda at, axis: at.geometry.block[axis]),
    **_by_axis("%ctaid", lambda at, axis: at.geometry.cta_id(at.cta, axis)),
    **_by_axis("%nctaid", lambda at, axis: at.geometry.grid[axis]),
    **_by_axis("%clusterid", lambda at, axis: _along(axis, at.cta // at.geometry.ranks, at.geometry.cluster_grid)),
    **_by_axis("%nclusterid", lambda at, axis: at.geometry.cluster_grid[axis]),
    **_by_axis("%cluster_ctaid", lambda at, axis: _along(axis, at.rank, at.geometry.cluster)),
    **_by_axis("%cluster_nctaid", lambda at, axis: at.geometry.cluster[axis]),
    "%cluster_ctarank": lambda at: at.rank,
    "%cluster_nctarank": lambda at: at.geometry.ranks,
    "%is_explicit_cluster": lambda at: at.geometry.is_explicit_cluster,
    "%smid": lambda at: at.cta % at.geometry.sms,
    "%nsmid": lambda at: at.geometry.sms,
    "%gridid": lambda at: 1,
    "%current_graph_exec": lambda at: 0,
    "%nwarpid": lambda at: 64,
    "%laneid": lambda at: at.thread % 32,
    "%warpid": lambda at: at.thread // 32,
    "%lanemask_eq": lambda at: at.lane_bit,
    "%lanemask_lt": lambda at: at.lane_bit - 1,
    "%lanemask_le": lambda at: 2 * at.lane_bit - 1,
    "%lanemask_ge": lambda at: 2**32 - at.lane_bit,
    "%lanemask_gt": lambda at: 2**32 - 2 * at.lane_bit,
    **{f"%envreg{number}": lambda at: 0 for number in range(32)},
    # Cooperative groups find the grid's barrier here. Without a cooperative launch it is 0, and they trap.
    "%envreg1": lambda at: at.grid_workspace >> 32,
    "%envreg2": lambda at: at.grid_workspace % 2**32,
    "%dynamic_smem_size": lambda at: at.geometry.dynamic_shared,
    "%total_smem_size": lambda at: at.user_shared,
    "%aggr_smem_size": lambda at: at.shared_start + at.user_shared,
    **{f"%reserved_smem_offset_{name}": _in_own_shared_memory(offset) for name, offset in _RESERVED.items()},
}

CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo", "%clock_hi", "%globaltimer_hi")
UNMODELLED_REGISTERS = ("%clock", "%globaltimer", "%pm")
