"""What the AMX and WMMA intrinsics share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hwsim.errors import check_int
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FloatFormat
from hwsim.tileir.ir.nodes import Node
from hwsim.tileir.running import drift
from hwsim.tileir.running.arithmetic import Arithmetic
from hwsim.tileir.running.batching import Dependence
from hwsim.tileir.running.buffers import Pointer
from hwsim.tileir.running.frames import Frame
from hwsim.tileir.running.lanes import Lanes, numbers
from hwsim.tileir.running.memory import Memory

_MOST_OFFSET = 2**48


@dataclass(frozen=True)
class Context:
    """Of one call, whose scalars come as columns. `notes` collects what the IR allows but hardware minds."""

    node: Node
    frame: Frame
    memory: Memory
    arithmetic: Arithmetic
    notes: dict[str, None]
    arch: str

    def load(self, pointer: Pointer, indices: Array) -> Lanes:
        return self.memory.load(self.node, self.frame, pointer, indices)

    def store(self, pointer: Pointer, indices: Array, values: Lanes) -> None:
        self.memory.store(self.node, self.frame, pointer, indices, values)

    def uniform(self, column: Array) -> int:
        """A size, which the iterations of a batch must agree on."""
        if (column != column[0]).any():
            raise Dependence(self.memory.batching.batches[0].loop)
        return int(column[0, 0])


def block(offset: Array, stride: Array, lines: int, length: int) -> Array:
    """The indices of `lines` runs of this `length`, as [iteration, lane]."""
    for what, column in (("offset", offset), ("stride", stride)):
        for end in (column.min(), column.max()):
            check_int(what, end, -_MOST_OFFSET, _MOST_OFFSET)
    starts = offset.astype(np.int64) + stride.astype(np.int64) * np.arange(lines)
    return np.asarray(starts[:, :, None] + np.arange(length)).reshape(len(starts), -1)


def product_drift(context: Context, a: Lanes, b: Lanes, c: Lanes) -> Array | None:
    """Of `c + a @ b`, whose axes are [iteration, row, column], summed in an order of the hardware's choosing."""
    bound = c.drift
    if a.drift is not None or b.drift is not None:
        bound = drift.total(bound, a.bound @ (drift.sizes(b) + b.bound) + drift.sizes(a) @ b.bound)
    if not (context.arithmetic.tracks and isinstance(c.format, FloatFormat)):
        return bound
    products = numbers(a)[:, :, None, :] * numbers(b).swapaxes(1, 2)[:, None]
    shape = max(len(products), len(c.codes)), *c.shape[1:]
    terms = [np.broadcast_to(each, (*shape, each.shape[3])) for each in (products, numbers(c)[..., None])]
    return drift.total(bound, context.arithmetic.free_sum_error(np.concatenate(terms, axis=3), c.format))
