"""Loads, stores and allocations, for all the rows of a frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import B1, FloatFormat
from hwsim.tileir.ir.nodes import Node
from hwsim.tileir.limits import MAX_ELEMENTS
from hwsim.tileir.running.batching import Batching, Dependence
from hwsim.tileir.running.buffers import Buffer, Pointer
from hwsim.tileir.running.frames import Frame
from hwsim.tileir.running.lanes import Lanes

_MOST_BATCHED_ELEMENTS = 1 << 22
JUNK = 93
"""Unlike 0 and 1, it shows through most arithmetic; and it is too small to make that overflow."""


class Stored(NamedTuple):
    """What one store did. `counts` has the variables of the `loops`, and all arrays have a row for each iteration."""

    node: Node
    loops: tuple[Node, ...]
    counts: Array
    indices: Array
    values: Lanes
    mask: Array


class Memory:
    """An allocation starts as zeros, or with `junk` as NaNs or 93s. A `trace` gets every store."""

    def __init__(self, *, junk: bool, trace: list[Stored] | None) -> None:
        self.batching = Batching()
        self.trace, self._junk = trace, junk
        self.uninitialised_loads: dict[Node, None] = {}
        """Halide may load what nothing stored, as long as no result depends on it."""

    def allocate(self, node: Node, frame: Frame, sizes: Array) -> Pointer:
        name, format, _ = node.detail
        sizes, batches = frame.spread(sizes), self.batching.batches
        if batches and sizes.sum() > _MOST_BATCHED_ELEMENTS:
            raise Dependence(batches[-1].loop)
        if sizes.sum() > MAX_ELEMENTS:
            raise node.form.unsupported(f"{name} has over {MAX_ELEMENTS} elements. Use smaller sizes.")
        sizes = sizes.astype(np.int64)
        junk = format.nan_code if isinstance(format, FloatFormat) else 1 if format is B1 else JUNK
        buffer = Buffer(name, BitArray(np.full(sizes.sum(), junk if self._junk else 0, format.code_dtype), format))
        buffer.depth, buffer.is_initialised = len(batches), False
        return Pointer(buffer) if frame.count == 1 else Pointer(buffer, np.cumsum(sizes, axis=0) - sizes, sizes)

    def load(self, node: Node, frame: Frame, pointer: Pointer, indices: Array, mask: Array | None = None) -> Lanes:
        """Lanes outside the `mask` are 0."""
        buffer = pointer.buffer
        if frame.mask is not None and frame.mask.shape[1] == indices.shape[1]:  # lanes not chosen may be anywhere
            is_allowed = frame.mask | pointer.contains(indices)
            mask = is_allowed if mask is None else mask & is_allowed
        if mask is not None:
            mask = frame.spread(mask)
        places = pointer.places(indices, "read", mask)

        if self.batching.watches(buffer):
            self.batching.loading(buffer, *_in_order(frame, places, mask))
        if buffer.is_initialised:
            self.batching.mark_read(buffer, places)
        elif not buffer.writes[places].all():
            self._note_uninitialised(node, buffer, places)
        values = buffer.take(places)
        return values if mask is None else values.moved(lambda array: _scattered(array, mask))

    def store(
        self, node: Node, frame: Frame, pointer: Pointer, indices: Array, values: Lanes, mask: Array | None = None
    ) -> None:
        buffer, values = pointer.buffer, values.moved(frame.spread)
        if mask is not None:
            mask = frame.spread(mask)
        places, times = _in_order(frame, pointer.places(indices, "written", mask), mask)
        if self.trace is not None:
            counts = [frame.spread(frame[loop.detail.counter].to_numpy()) for loop in frame.loops]
            written = np.ones(values.shape, bool) if mask is None else mask
            rows = np.hstack([np.zeros((frame.count, 0), np.int32), *counts])
            self.trace.append(Stored(node, frame.loops, rows, frame.spread(indices), values, written))

        values = values.moved(lambda array: array.ravel() if mask is None else array[mask])
        if self.batching.watches(buffer):
            is_latest = self.batching.storing(buffer, places, times)
            if not is_latest.all():
                places, values = places[is_latest], values.moved(lambda array: array[is_latest])
        buffer.put(places, values)

    def _note_uninitialised(self, node: Node, buffer: Buffer, places: Array) -> None:
        if buffer.name == "an ExprVar":
            first = places[~buffer.writes[places]][0]
            raise Fault(
                "bad-state", f"{buffer.name}[{first}] is read, but nothing was stored there. Check the store's stride."
            )
        self.uninitialised_loads[node] = None


def _in_order(frame: Frame, places: Array, mask: Array | None) -> tuple[Array, Array]:
    """Each access's place and time, flat."""
    if mask is not None:
        return places, np.broadcast_to(frame.times, mask.shape)[mask]
    return frame.spread(places).ravel(), np.repeat(frame.times, places.shape[1])


def _scattered(values: Array, mask: Array) -> Array:
    lanes = np.zeros(mask.shape, values.dtype)
    lanes[mask] = values
    return lanes
