"""Addresses: which memory each falls in, and whether it is aligned and within bounds.

A generic address is a region's number times 2^40, plus 2^39, plus an offset. Each array is a region of its own, so
no stray offset reaches another, and the error can name the array that was missed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hwsim.errors import Fault
from hwsim.memory import Memory
from hwsim.numerics.arrays import Array
from hwsim.ptx.threads import Threads, threads_of

_REGION_SHIFT = 40
WINDOWS = {
    space: (2 * number + 1) << _REGION_SHIFT - 1
    for number, space in enumerate(("shared", "local", "const", "param"), 1)
}
"""What `cvta` adds to an address in each space."""
_FIRST_GLOBAL = 1 + len(WINDOWS)


def global_address(index: int) -> int:
    return (2 * (_FIRST_GLOBAL + index) + 1) << _REGION_SHIFT - 1


class Region(NamedTuple):
    """Offsets `start` to `end` are valid. Local memory has that many bytes for each thread, `pitch` apart."""

    name: str
    space: str
    base: int
    memory: Memory
    start: int
    end: int
    pitch: int = 0


class Located(NamedTuple):
    """`part` picks these `threads` out of all that made the access."""

    region: Region
    threads: Threads
    part: slice | Array
    offsets: Array

    def read(self, width: int) -> Array:
        """As uint8 [thread, byte], untracked."""
        return self.region.memory.cells(width).take(self.offsets >> width.bit_length() - 1, axis=0)

    def write(self, data: Array) -> None:
        """The inverse. Whole cells are assigned much faster than rows of bytes."""
        width = data.shape[1]
        cell, index = np.dtype((np.void, width)), self.offsets >> width.bit_length() - 1
        self.region.memory.cells(width).view(cell)[:, 0][index] = data.view(cell)[:, 0]


class Spaces:
    def __init__(self) -> None:
        self._regions: dict[int, Region] = {}
        self._globals = 0

    def add_global(self, name: str, memory: Memory) -> int:
        """Gives its address."""
        address = global_address(self._globals)
        self._globals += 1
        self._regions[address >> _REGION_SHIFT] = Region(name, "global", address, memory, 0, memory.size)
        return address

    def set_window(self, space: str, memory: Memory, start: int = 0, end: int | None = None, pitch: int = 0) -> None:
        base, end = WINDOWS[space], memory.size if end is None else end
        self._regions[base >> _REGION_SHIFT] = Region(f"{space} memory", space, base, memory, start, end, pitch)

    def locate(self, space: str, addresses: Array, width: int, threads: Threads) -> Iterator[Located]:
        """Where each thread's `width` bytes are. `space` is "" for generic addresses."""
        window = WINDOWS.get(space, 0)
        region = self._region(space, int(addresses[0]) + window, threads)
        offsets = addresses + (window - region.base) if window != region.base else addresses
        # Below the start, the unsigned difference is huge.
        room, within = region.end - region.start - width, offsets - region.start if region.start else offsets
        if room < 0 or np.count_nonzero(within.view(np.uint64) > room) or np.count_nonzero(offsets & width - 1):
            numbers = addresses + window >> _REGION_SHIFT
            if (numbers != numbers[0]).any():
                for number, some in threads.split_by(numbers):
                    part = numbers == number
                    yield from (x._replace(part=part) for x in self.locate(space, addresses[part], width, some))
                return
            for thread, offset in zip(threads.ids.tolist(), offsets.tolist(), strict=True):
                _check(region, offset, width, width, threads_of(1 << thread))
        yield Located(region, threads, slice(None), offsets + threads.ids * region.pitch if region.pitch else offsets)

    def span(self, space: str, address: int, size: int, align: int, threads: Threads) -> tuple[Region, Array]:
        """One range of bytes, as a view."""
        generic = address + WINDOWS.get(space, 0)
        region = self._region(space, generic, threads)
        _check(region, offset := generic - region.base, size, align, threads)
        return region, region.memory.bytes[offset : offset + size]

    def rest_of_array(self, address: int, threads: Threads) -> Array:
        region, _ = self.span("global", address, 1, 16, threads)
        return region.memory.bytes[address - region.base :]

    def _region(self, space: str, generic: int, threads: Threads) -> Region:
        region = self._regions.get(generic >> _REGION_SHIFT)
        if region is None or space not in ("", region.space):
            address = (generic - WINDOWS.get(space, 0)) % 2**64
            where = f"no {space} memory" if space in WINDOWS else "none of the arrays"
            hint = "It may be a null pointer" if address < 1 << 20 else "Check the pointer, and any cvta"
            raise Fault(f"{threads}: the address {address:#x} is in {where}. {hint}.")
        return region


def _check(region: Region, offset: int, size: int, align: int, threads: Threads) -> None:
    if not region.start <= offset <= region.end - size:
        raise Fault(
            f"{threads}: {size} bytes at offset {offset} are out of bounds of {region.name}, which has the bytes "
            f"from {region.start} up to {region.end}. Check the index, the mask and the size that was passed."
        )
    if offset % align:
        raise Fault(f"{threads}: offset {offset} in {region.name} is misaligned. Use a multiple of {align}.")
