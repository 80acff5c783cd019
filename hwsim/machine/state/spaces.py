"""A wave's address spaces: which memory each address falls in, and whether it is aligned and within bounds."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from hwsim.errors import Fault
from hwsim.machine.code.addresses import OFFSET_MASK, RANK_SHIFT, REGION_SHIFT, WINDOWS
from hwsim.machine.state.heap import Heap
from hwsim.machine.state.regions import WIDEST_ACCESS, Located, Region
from hwsim.machine.state.threads import Axis, Threads
from hwsim.memory.fresh import UNWRITTEN_BYTE
from hwsim.numerics.arrays import Array, aligned_zeros


def window(space: str, start: int, end: int, copies: int) -> Region:
    """Fresh shared or local memory. It is all ones, which is a NaN or -1, and seldom what a kernel hopes for."""
    pitch = -(-end // WIDEST_ACCESS) * WIDEST_ACCESS
    bytes = aligned_zeros((pitch * copies,), np.uint8)
    bytes.fill(UNWRITTEN_BYTE)
    return Region(f"{space} memory", space, WINDOWS[space], bytes, start, end, pitch)


class Spaces:
    """`regions` has all but shared and local memory, by number."""

    def __init__(
        self, axis: Axis, regions: Mapping[int, Region], freed: Mapping[int, str], shared: Region, local: Region
    ) -> None:
        self._axis = axis
        self._regions = regions
        self._freed = freed
        self.shared = shared
        self.local = local
        self._known = {region.base >> REGION_SHIFT: region for region in (shared, local)}  # and others, once met

    def locate(
        self,
        space: str,
        addresses: Array,
        width: int,
        threads: Threads,
        ids: Array | None = None,
        *,
        is_deferred: bool = False,
    ) -> list[Located]:
        """Where the `width` bytes at each address are. `space` is "" for generic addresses.

        There is one address for each thread, unless `ids` says whose each is. An access that `is_deferred` does not
        need the memory to be up to date.
        """
        ids = threads.ids if ids is None else ids
        if space in ("shared", "cluster"):
            return [self._in_shared(addresses, width, threads, ids, may_be_remote=space == "cluster")]
        generic = addresses + WINDOWS[space] if space in WINDOWS else addresses
        low, high = int(generic.min()), int(generic.max())
        if low >> REGION_SHIFT != high >> REGION_SHIFT:
            numbers, places = generic >> REGION_SHIFT, []
            for part in (numbers == number for number in np.unique(numbers)):
                some = self._axis.at(ids[part])
                (at,) = self.locate(space, addresses[part], width, some, ids[part], is_deferred=is_deferred)
                places.append(at._replace(part=part))
            return places

        region = self._region(space, low, threads)
        offsets = generic - region.base
        if region is self.shared:
            return [self._in_shared(offsets, width, threads, ids, may_be_remote=True)]
        span = low - region.base, high - region.base + width
        if isinstance(region, Heap):
            offsets = region.reach(offsets, width, ids, self._axis)
            span = int(offsets.min()), int(offsets.max()) + width
        self.check(region, offsets, width, width, ids, span)
        if region.before_use and not is_deferred:
            region.before_use()
        return [Located(region, threads, ids, offsets + ids * region.pitch if region.pitch else offsets, width, span)]

    def split_shared(self, addresses: Array, ids: Array, *, may_be_remote: bool) -> tuple[Array, Array]:
        """The CTA of the wave that each shared address is in, and its offset there."""
        own, ranks = ids // self._axis.pitch, self._axis.ranks
        if ranks == 1:
            return own, addresses
        rank, own_rank = (addresses >> RANK_SHIFT) & 0xFF, own % ranks
        if np.count_nonzero(is_wrong := rank >= ranks if may_be_remote else rank != own_rank):
            index = is_wrong.argmax()
            if rank[index] >= ranks:
                cause = f"but the cluster has {ranks} CTAs. Check the rank that mapa got"
            else:
                cause = f"but this CTA has rank {own_rank[index]}. Use .shared::cluster for another's memory"
            address = f"{addresses[index] % 2**32:#x}"
            raise self._axis.at(ids[index]).fault(
                "bad-address", f"the shared address {address} is of rank {rank[index]}, {cause}."
            )
        return own - own_rank + rank, addresses & OFFSET_MASK

    def shared_at(self, ctas: Array, offsets: Array, width: int, threads: Threads, ids: Array) -> Located:
        """For offsets [entry, piece] that are aligned, with a CTA and a thread for each entry. One row serves all."""
        span = int(offsets.min()), int(offsets.max()) + width
        each = ids.repeat(offsets.shape[1])
        self.check(self.shared, offsets.ravel(), width, 1, each, span)
        is_remote = self._axis.ranks > 1 and bool(np.count_nonzero(ctas != ids // self._axis.pitch))
        flat = (offsets + (ctas * self.shared.pitch)[:, None]).ravel()
        return Located(self.shared, threads, each, flat, width, span, remote=is_remote)

    def check(self, region: Region, offsets: Array, size: int, align: int, ids: Array, span: tuple[int, int]) -> None:
        is_inside = region.start <= span[0] and span[1] <= region.end
        if is_inside and (align == 1 or not np.bitwise_or.reduce(offsets) & (align - 1)):
            return
        is_outside = (offsets < region.start) | (offsets > region.end - size)
        index = (is_outside | (offsets % align != 0)).argmax()
        thread, origin = self._axis.at(ids[index]), region.start if region.space == "global" else 0
        name, _, offset = region.name_byte(int(offsets[index]))
        if is_outside[index]:
            raise thread.fault(
                "out-of-bounds",
                f"{size} bytes at offset {offset} are out of bounds of {region.name}, which has the bytes from "
                f"{region.start - origin} up to {region.end - origin}. "
                "Check the index, the mask and the size that was passed.",
                region,
                int(offsets[index]),
            )
        message = f"offset {offset} in {name} is misaligned. Use a multiple of {align}."
        if origin % align:
            message = f"{region.name} is a view that starts off a multiple of {align} bytes. Pass a copy."
        raise thread.fault("misaligned", message, region, int(offsets[index]))

    def _in_shared(self, addresses: Array, width: int, threads: Threads, ids: Array, may_be_remote: bool) -> Located:
        if self._axis.ranks == 1:
            ctas, offsets, is_remote = threads.cta if ids is threads.ids else ids // self._axis.pitch, addresses, False
        else:
            ctas, offsets = self.split_shared(addresses, ids, may_be_remote=may_be_remote)
            is_remote = may_be_remote and bool(np.count_nonzero(ctas != ids // self._axis.pitch))
        span = int(offsets.min()), int(offsets.max()) + width
        self.check(self.shared, offsets, width, width, ids, span)
        flat = offsets + ctas * self.shared.pitch if self._axis.ctas > 1 else offsets
        return Located(self.shared, threads, ids, flat, width, span, remote=is_remote)

    def _region(self, space: str, generic: int, threads: Threads) -> Region:
        number = generic >> REGION_SHIFT
        if number not in self._known and number in self._regions:
            self._known[number] = self._regions[number]
        region = self._known.get(number)
        if region is None and number in self._freed:
            message = f"the address {generic:#x} is in {self._freed[number]}, which has been freed. Free it later."
            raise threads.fault("bad-address", message, offset=generic)
        if region is None or space not in ("", region.space):
            raise self._nowhere(space, (generic - WINDOWS.get(space, 0)) % 2**64, threads)
        return region

    @staticmethod
    def _nowhere(space: str, address: int, threads: Threads) -> Fault:
        where = f"no {space} memory" if space in WINDOWS else "none of the arrays"
        hint = "It may be a null pointer" if address < 1 << 20 else "Check the pointer, and any cvta"
        return threads.fault("bad-address", f"the address {address:#x} is in {where}. {hint}.", offset=address)
