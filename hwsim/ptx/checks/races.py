"""Hands each access of a wave to the shadow of its memory, and says which of the bytes read are in doubt."""

from __future__ import annotations

from typing import Any

import numpy as np

from hwsim.memory.order.flags import Flags
from hwsim.memory.order.screen import Screen
from hwsim.memory.order.shadow import Shadow
from hwsim.memory.order.signals import Semantics
from hwsim.memory.order.stamps import CHUNK, Access, Scope, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.agents import Agents, Use
from hwsim.ptx.checks.attempts import Attempt, RunAgain, flags_for
from hwsim.ptx.checks.origins import Doubt, Origin
from hwsim.ptx.checks.verdicts import Trial, bytes_hit
from hwsim.ptx.link.program import Step
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.wave import Wave

_FEW_SIGNALS = 64


class Races:
    def __init__(self, wave: Wave[Any], attempt: Attempt, agents: Agents) -> None:
        self._wave, self._attempt, self._agents = wave, attempt, agents
        axis, shared = wave.axis, wave.spaces.shared
        reach = Scope.CLUSTER if axis.ranks > 1 else Scope.CTA
        self._shared = Shadow(shared.bytes.size, attempt.history, reach, axis.pitch)
        if shared.start < wave.setup.reserved_shared:  # cooperative groups expect zeros there
            reserved = np.arange(0, wave.setup.reserved_shared, CHUNK)
            self._shared.define((shared.pitch * np.arange(axis.ctas)[:, None] + reserved).ravel(), CHUNK)
        self.shared_flags = flags_for(wave.setup)

    def perform(
        self, use: Use, at: Located, data: Array | None = None, authors: Array | None = None, rows: Array | None = None
    ) -> list[Doubt]:
        """Call it before a store of `data`. By default, each thread is its own author."""
        if at.region.space not in ("shared", "global"):
            return []
        agents = self._agents
        authors = agents.threads(at.ids, use.role) if authors is None else authors
        ranks = None
        if use.view is View.SHARED_FENCED and self._wave.axis.ranks > 1:
            ranks = at.offsets // at.region.pitch % self._wave.axis.ranks
        access = Access(use, agents.tick(use), at.offsets, at.width, at.span, at.ids, authors, rows, ranks)
        doubts = self._poisoned(access) if self._attempt.focus.poison else []
        shadow = self._shared if at.region.space == "shared" else self._global_shadow(access, at)
        if shadow is None:
            return doubts
        inspection = shadow.inspect(access, agents.clocks)
        for conflicts in inspection.conflicts:
            doubts += Trial(self._wave, self._attempt, agents, shadow, self._flags_of(at), access, at, data).judge(
                conflicts
            )
        shadow.record(inspection)
        if inspection.unwritten is not None:
            doubts.append(self._unwritten(access, at, inspection.unwritten))
        return doubts

    def before_signal(self, step: Step, at: Located, semantics: Semantics) -> None:
        """A strong read, before its access. One that nothing depends on can only end an earlier read's pattern."""
        flags, signals = self._followed_flags(at, distinct(at.offsets)[0].size), self._agents.signals
        if flags is None:
            return
        threads, addresses = at.ids, at.offsets + at.region.base
        if self._wave.setup.flow.is_used(step):
            flags.receive(signals, threads, addresses, semantics)
        if semantics.acquires:
            flags.end_patterns(signals, threads, addresses, at.width, semantics)

    def signal(self, step: Step, at: Located, semantics: Semantics, writes: Array | bool) -> None:
        """A strong access, after it. For an atomic, `writes` says which of its entries did."""
        flags = self._followed_flags(at, distinct(at.offsets)[0].size if writes is False else at.offsets.size)
        if flags is None:
            return
        signals, addresses = self._agents.signals, at.offsets + at.region.base
        is_used = self._wave.setup.flow.is_used(step)
        if isinstance(writes, np.ndarray):
            flags.update(signals, at.ids, addresses, at.width, semantics, writes, observes=is_used)
        elif writes:
            flags.write(signals, at.ids, addresses, semantics)
        elif is_used:
            flags.note_reads(signals, at.ids, addresses, at.width, semantics)

    def _followed_flags(self, at: Located, signals: int) -> Flags | None:
        attempt = self._attempt
        if not self._wave.setup.flow.polls or at.region.space not in ("shared", "global"):
            return None
        if signals > max(_FEW_SIGNALS, 2 * at.threads.warps.size) and not attempt.focus.every_flag:
            attempt.has_skipped_flags = True
            return None
        return self._flags_of(at)

    def _flags_of(self, at: Located) -> Flags:
        return self.shared_flags if at.region.space == "shared" else self._attempt.flags

    def _global_shadow(self, access: Access, at: Located) -> Shadow | None:
        """None while a screen will do."""
        attempt, region = self._attempt, at.region
        if not region.is_writable:
            return None
        if region not in attempt.trackers:
            attempt.trackers[region] = Screen(region.end)
        tracker = attempt.trackers[region]
        if isinstance(tracker, Shadow):
            return tracker
        if region not in attempt.focus.regions and tracker.admits(access):
            return None
        attempt.focus.regions.add(region)
        if tracker.backlog is None:
            raise RunAgain
        shadow = attempt.trackers[region] = Shadow(region.end, attempt.history, Scope.GPU, self._wave.axis.pitch)
        for earlier in tracker.backlog:
            shadow.assume(earlier)
        return shadow

    def _poisoned(self, access: Access) -> list[Doubt]:
        poisons = (self._attempt.focus.poison or {}).get(access.time, [])
        return [
            Doubt(bytes_hit(access, access.authors, authors, offsets, width), origin)
            for authors, offsets, width, origin in poisons
        ]

    def _unwritten(self, access: Access, at: Located, unwritten: Array) -> Doubt:
        entry, byte = divmod(int(unwritten.argmax()), at.width)
        address, place = at.offsets[entry] % at.region.pitch + byte, access.kind.place
        story = f"{place} reads shared memory at {address:#x}, which nothing has written. Check addresses and padding."
        return Doubt(unwritten, Origin("unwritten-memory", (place,), story, is_copy=True))
