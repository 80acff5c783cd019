"""Asynchronous copies. Bytes move when a copy is issued; the tracker holds them in flight until a wait covers it."""

from __future__ import annotations

import numpy as np

from hwsim.errors import Fault, check_int
from hwsim.memory.ordering import CHUNK, Access, Queue
from hwsim.numerics.arrays import Array
from hwsim.warpgroup.mbarrier import MBarrier
from hwsim.warpgroup.shared import SharedMemory


def contiguous(smem: SharedMemory, address: int, size: int, unit: int = CHUNK) -> Array:
    """The address of each `unit` of a copy that has no tensor map."""
    if check_int("address", address) % unit or size % unit or not size:
        raise Fault(f"A copy of {size} bytes at {address:#x} is misaligned. Make both multiples of {unit}.")
    smem.check_range("A copy", address, address + size)
    return np.arange(address, address + size, unit)


def bulk_load(smem: SharedMemory, place: str, warp: int, chunks: Array, data: Array, barrier: MBarrier) -> None:
    """It belongs to the barrier's current phase."""
    access = Access(place, chunks, CHUNK, warp, barrier.agent, barrier.phase + 1, writes=True)
    smem.ordering.check(access)
    barrier.update(smem.ordering.release(warp), tx=-data.size)
    smem.ordering.record(access)
    smem.put(chunks, CHUNK, data)


def bulk_store(smem: SharedMemory, place: str, warp: int, chunks: Array, queue: Queue) -> Array:
    """The data to write to global memory."""
    smem.ordering.perform(queue.next_access(place, chunks, warp))
    queue.issued += 1
    return smem.cells(CHUNK).take(chunks // CHUNK, axis=0).ravel()
