"""Asynchronous copies. Bytes move when a copy is issued; the tracker holds them in flight until a wait covers it."""

from __future__ import annotations

import numpy as np

from hwsim.errors import Fault, check_int
from hwsim.memory.ordering import Access, Queue
from hwsim.numerics.arrays import Array
from hwsim.warpgroup.mbarrier import MBarrier
from hwsim.warpgroup.shared import SharedMemory

BULK_UNIT = 16


def contiguous(smem: SharedMemory, address: int, size: int, unit: int = BULK_UNIT) -> Array:
    """The bytes of a copy that has no tensor map."""
    if check_int("address", address) % unit or size % unit or not size:
        raise Fault(f"A copy of {size} bytes at {address:#x} is misaligned. Make both multiples of {unit}.")
    smem.check_range("A copy", address, address + size)
    return np.arange(address, address + size)


def bulk_load(smem: SharedMemory, place: str, warp: int, bytes: Array, data: Array, barrier: MBarrier) -> None:
    """It belongs to the barrier's current phase."""
    access = Access(place, bytes, warp, barrier.agent, barrier.phase + 1, writes=True)
    smem.ordering.check(access)
    barrier.update(smem.ordering.release(warp), tx=-data.size)
    smem.ordering.record(access)
    smem.put(bytes, data)


def bulk_store(smem: SharedMemory, place: str, warp: int, bytes: Array, queue: Queue) -> Array:
    """The data to write to global memory."""
    smem.ordering.perform(queue.next_access(place, bytes, warp))
    queue.issued += 1
    return np.asarray(smem.bytes[bytes])


def cp_async(smem: SharedMemory, place: str, warp: int, bytes: Array, data: Array, queue: Queue) -> None:
    smem.ordering.perform(queue.next_access(place, bytes, warp, writes=True))
    queue.issued += 1
    smem.put(bytes, data)
