"""Asynchronous writes to shared memory that report their bytes to an mbarrier, in one CTA or in several."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.observer import CheckedWave
from hwsim.ptx.instructions import mbarriers
from hwsim.ptx.link.addresses import MOST_RANKS, OFFSET_MASK
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Operand


class Receivers(NamedTuple):
    """One entry for each CTA that a thread's copy goes to. `senders` index the threads, whose `ids` follow."""

    senders: Array
    ids: Array
    ctas: Array
    offsets: Array
    barriers: Array
    authors: Array | None

    def authors_of(self, pieces: Array | int) -> Array | None:
        """If each entry is made of this many pieces."""
        return None if self.authors is None else self.authors.repeat(pieces)


class Landing:
    def __init__(
        self, site: Site, target: Operand, barrier: Operand, mask: Operand | None = None, *, is_async_proxy: bool = True
    ) -> None:
        space = site.space if site.space in ("shared", "cluster") else ""
        self._target, self._barrier = site.pointer(target, space), site.pointer(barrier, space and "cluster")
        self._mask = None if mask is None else site.control(mask, 16)
        self._use, self._is_async_proxy = mbarriers.barrier_use(site, queue="mbarrier"), is_async_proxy
        site.step.effects |= Effect.HANDS_OVER

    def receivers(self, wave: CheckedWave, threads: Threads) -> Receivers:
        spaces, ranks, senders = wave.spaces, wave.axis.ranks, np.arange(threads.count)
        at = mbarriers.locate_barriers(wave, self._barrier, threads)
        addresses = wave.addresses(self._target, threads) & 0xFFFFFFFF
        if self._mask is None:
            ctas, offsets = spaces.split_shared(addresses, threads.ids, may_be_remote=self._target.space != "shared")
            if wrong := threads.where(ctas != at.offsets // at.region.pitch):
                raise wrong.fault("the mbarrier is in another CTA than the destination. Map both to one rank.")
        else:
            masks = wave.read(self._mask, threads)
            if wrong := threads.where(masks >> ranks != 0):
                raise wrong.fault(f"the mask {masks.max():#x} names a rank beyond the cluster's {ranks} CTAs.")
            senders, rank = np.nonzero(masks[:, None] >> np.arange(MOST_RANKS) & 1)
            if wrong := threads.where(masks == 0):
                raise wrong.fault("the mask names no CTA. Set the bit of each rank that gets the data.")
            ctas, offsets = threads.cta[senders] // ranks * ranks + rank, addresses[senders] & OFFSET_MASK
            barrier_offsets = at.offsets[senders, None] % at.region.pitch
            at = spaces.shared_at(ctas, barrier_offsets, mbarriers.BARRIER_BYTES, threads, threads.ids[senders])
        barriers, authors = mbarriers.use_barriers(wave, self._use, at), None
        if wave.checks.are_on:
            authors = wave.checks.agents.mbarriers(barriers, is_async_proxy=self._is_async_proxy)
        return Receivers(senders, at.ids, ctas, offsets, barriers, authors)

    def complete(self, wave: CheckedWave, receivers: Receivers, bytes: int) -> None:
        if wave.checks.are_on:
            wave.checks.phases.track_copies(receivers.ids, receivers.barriers)
        mbarriers.count(wave, self._use, receivers.barriers, tx=-bytes)
