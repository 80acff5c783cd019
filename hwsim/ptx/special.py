"""Special registers, as functions of a CTA's place in the launch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array

Triple = tuple[int, int, int]


class Geometry(NamedTuple):
    grid: Triple
    block: Triple
    cta: Triple
    dynamic_shared: int

    @property
    def threads(self) -> Array:
        return np.arange(self.block[0] * self.block[1] * self.block[2])

    @property
    def lane_bit(self) -> Array:
        return np.asarray(1 << self.threads % 32)


def _by_axis(name: str, triple: Callable[[Geometry], Any]) -> dict[str, Callable[[Geometry], Any]]:
    def along(axis: int) -> Callable[[Geometry], Any]:
        return lambda at: triple(at)[axis]

    return {f"{name}.{letter}": along(axis) for axis, letter in enumerate("xyz")}


SPECIAL_REGISTERS: dict[str, Callable[[Geometry], Any]] = {
    **_by_axis("%tid", lambda at: np.unravel_index(at.threads, at.block, order="F")),
    **_by_axis("%ntid", lambda at: at.block),
    **_by_axis("%ctaid", lambda at: at.cta),
    **_by_axis("%nctaid", lambda at: at.grid),
    "%laneid": lambda at: at.threads % 32,
    "%warpid": lambda at: at.threads // 32,
    "%lanemask_eq": lambda at: at.lane_bit,
    "%lanemask_lt": lambda at: at.lane_bit - 1,
    "%lanemask_le": lambda at: 2 * at.lane_bit - 1,
    "%lanemask_ge": lambda at: 2**32 - at.lane_bit,
    "%lanemask_gt": lambda at: 2**32 - 2 * at.lane_bit,
    "%dynamic_smem_size": lambda at: at.dynamic_shared,
}

RESERVED_BYTES = 1024
"""From sm_80 on, CUDA keeps these at the start of shared memory. Cooperative groups use them."""
# PTX leaves the offsets within them to the implementation.
_RESERVED = {"begin": 0, "0": 0, "1": 64, "end": RESERVED_BYTES, "cap": RESERVED_BYTES}
SPECIAL_REGISTERS |= {
    f"%reserved_smem_offset_{name}": partial(lambda value, at: value, x) for name, x in _RESERVED.items()
}

CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
UNMODELLED_REGISTERS = tuple(
    f"%{start}"
    for start in (
        *("clock", "globaltimer", "smid", "nsmid", "nwarpid", "gridid", "envreg", "pm", "current_graph"),
        *("cluster", "ncluster", "is_explicit_cluster", "total_smem", "aggr_smem"),
    )
)
