"""Asynchronous writes to shared memory that report their bytes to an mbarrier, in one CTA or in several."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.observer import CheckedWave
from hwsim.ptx.instructions import mbarriers
from hwsim.ptx.link.addresses import MOST_RANKS, OFFSET_MASK
from hwsim.ptx.link.program import Effect, Source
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


def multicast_receivers(wave: CheckedWave, threads: Threads, mask: Source | None) -> tuple[Array, Array]:
    """For each bit of each thread's mask, the thread's index and the CTA that it names. None names them all."""
    ranks = wave.axis.ranks
    masks = np.full(threads.count, (1 << ranks) - 1) if mask is None else wave.read(mask, threads)
    if wrong := threads.where(masks >> ranks != 0):
        raise wrong.fault(f"the mask {masks.max():#x} names a rank beyond the cluster's {ranks} CTAs.")
    if wrong := threads.where(masks == 0):
        raise wrong.fault("the mask names no CTA. Set the bit of each rank that it goes to.")
    senders, rank = np.nonzero(masks[:, None] >> np.arange(MOST_RANKS) & 1)
    return senders, threads.cta[senders] // ranks * ranks + rank


class Landing:
    def __init__(
        self, site: Site, target: Operand, barrier: Operand, mask: Operand | None = None, *, is_async_proxy: bool = True
    ) -> None:
        space = site.space if site.space in ("shared", "cluster") else ""
        self._target, self._barrier = site.pointer(target, space), site.pointer(barrier, space and "cluster")
        self._mask = None if mask is None else site.control(mask, 16)
        self._use, self._is_async_proxy = mbarriers.barrier_use(site, queue="mbarrier"), is_async_proxy
        self._goes_to_all = "multicast::cluster::all" in site
        self._cta_group = 2 if "cta_group::2" in site else 1
        if self._cta_group == 2:
            site.require("sm_100a")
        site.step.effects |= Effect.HANDS_OVER

    def receivers(self, wave: CheckedWave, threads: Threads) -> Receivers:
        spaces, senders = wave.spaces, np.arange(threads.count)
        if wave.axis.ranks % self._cta_group:
            raise threads.fault(f"cta_group::2 needs pairs of CTAs, but a cluster has {wave.axis.ranks}.")
        at = mbarriers.locate_barriers(wave, self._barrier, threads)
        addresses = wave.addresses(self._target, threads) & 0xFFFFFFFF
        if self._mask is None and not self._goes_to_all:
            ctas, offsets = spaces.split_shared(addresses, threads.ids, may_be_remote=self._target.space != "shared")
            if wrong := threads.where(ctas // self._cta_group != at.offsets // at.region.pitch // self._cta_group):
                raise wrong.fault("the mbarrier is in another CTA than the destination. Map both to one rank.")
        else:
            senders, ctas = multicast_receivers(wave, threads, self._mask)
            offsets = addresses[senders] & OFFSET_MASK
            named, barrier_offsets = np.divmod(at.offsets[senders], at.region.pitch)
            # In each pair, the mbarrier is in the CTA whose rank has the parity of the one that was named.
            homes = ctas - ctas % self._cta_group + named % self._cta_group
            at = spaces.shared_at(
                homes, barrier_offsets[:, None], mbarriers.BARRIER_BYTES, threads, threads.ids[senders]
            )
        barriers, authors = mbarriers.use_barriers(wave, self._use, at), None
        if wave.checks.are_on:
            authors = wave.checks.agents.mbarriers(barriers, is_async_proxy=self._is_async_proxy)
        return Receivers(senders, at.ids, ctas, offsets, barriers, authors)

    def complete(self, wave: CheckedWave, receivers: Receivers, bytes: int) -> None:
        if wave.checks.are_on:
            wave.checks.phases.track_copies(receivers.ids, receivers.barriers)
        mbarriers.count(wave, self._use, receivers.barriers, tx=-bytes)
