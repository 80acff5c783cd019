"""Memory as a tile's load or store sees it: rows, of which those before the first bad one are moved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from hwsim.errors import Fault
from hwsim.memory import Memory
from hwsim.numerics.arrays import Array, ArrayLike


class Rows(ABC):
    """An address is an unsigned 64-bit number."""

    @abstractmethod
    def read_rows(self, addresses: Sequence[int], colsb: int) -> Array:
        """Bytes, as (rows, colsb). They end before the first row that cannot be read whole."""

    @abstractmethod
    def write_rows(self, addresses: Sequence[int], rows: Array) -> int:
        """In order, up to the first that cannot be written whole, of which nothing is. It gives how many were."""

    @abstractmethod
    def fault(self, address: int, size: int, *, is_write: bool) -> Fault:
        """Why a row could not be moved, in words that follow "row 5 is"."""


def rows_in(memory: Memory | Rows | ArrayLike, *, writable: bool = False) -> Rows:
    return memory if isinstance(memory, Rows) else _MemoryRows(Memory.over(memory, writable=writable))


class _MemoryRows(Rows):
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def read_rows(self, addresses: Sequence[int], colsb: int) -> Array:
        rows = [self._memory.read(address, colsb) for address in self._in_bounds(addresses, colsb)]
        return np.array(rows, np.uint8).reshape(-1, colsb)

    def write_rows(self, addresses: Sequence[int], rows: Array) -> int:
        in_bounds = self._in_bounds(addresses, rows.shape[1])
        for address, row in zip(in_bounds, rows, strict=False):
            self._memory.write(address, row)
        return len(in_bounds)

    def fault(self, address: int, size: int, *, is_write: bool) -> Fault:
        outside = f"outside the {self._memory.size} bytes of {self._memory.name}"
        start = address - 2**64 if address >= 2**63 else address
        return Fault("out-of-bounds", f"bytes {start} to {start + size}, {outside}")

    def _in_bounds(self, addresses: Sequence[int], colsb: int) -> list[int]:
        return list(takewhile(lambda address: address <= self._memory.size - colsb, addresses))
