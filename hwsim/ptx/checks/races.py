"""Hands each access of a wave to the shadow of its memory, and says which of the bytes read are in doubt."""

from __future__ import annotations

from typing import Any

import numpy as np

from hwsim.memory.order.flags import Flags
from hwsim.memory.order.screen import Screen
from hwsim.memory.order.shadow import Shadow
from hwsim.memory.order.signals import Semantics
from hwsim.memory.order.stamps import CHUNK, Access, Scope
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.agents import Agents, Use
from hwsim.ptx.checks.attempts import Attempt, RunAgain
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
        self._shared_flags: Flags | None = None

    def perform(
        self, use: Use, at: Located, data: Array | None = None, authors: Array | None = None, rows: Array | None = None
    ) -> list[Doubt]:
        """Call it before a store of `data`. By default, each thread is its own author."""
        if at.region.space not in ("shared", "global"):
            return []
        agents = self._agents
        authors = agents.threads(at.ids, use.role) if authors is None else authors
        access = Access(use, agents.tick(use), at.offsets, at.width, at.span, at.ids, authors, rows)
        doubts = self._poisoned(access) if self._attempt.focus.poison else []
        shadow = self._shared if at.region.space == "shared" else self._global_shadow(access, at)
        if shadow is None:
            return doubts
        inspection = shadow.inspect(access, agents.clocks)
        for conflicts in inspection.conflicts:
            doubts += Trial(self._wave, self._attempt, agents, shadow, access, at, data).judge(conflicts)
        shadow.record(inspection)
        if inspection.unwritten is not None:
            doubts.append(self._unwritten(access, at, inspection.unwritten))
        return doubts

    def signal(self, step: Step, at: Located, semantics: Semantics, writes: Array | bool) -> None:
        """A strong access. For an atomic, `writes` says which of its entries did."""
        flow, attempt = self._wave.setup.flow, self._attempt
        if not flow.polls or at.region.space not in ("shared", "global"):
            return
        signals = distinct(at.offsets)[0].size if writes is False else at.offsets.size
        if signals > max(_FEW_SIGNALS, 2 * at.threads.warps.size) and not attempt.focus.every_flag:
            attempt.has_skipped_flags = True
            return
        flags, arguments = self._flags_of(at), (self._agents.signals, at.ids, at.offsets + at.region.base, semantics)
        if isinstance(writes, np.ndarray):
            flags.update(*arguments, writes, observes=flow.is_used(step))
        elif writes:
            flags.write(*arguments)
        elif flow.is_used(step):
            flags.read(*arguments)

    def _flags_of(self, at: Located) -> Flags:
        fresh = Flags(self._wave.axis.pitch, tells_execution=self._wave.has_mbarriers)
        if at.region.space == "shared":
            self._shared_flags = self._shared_flags or fresh
            return self._shared_flags
        self._attempt.flags = self._attempt.flags or fresh
        return self._attempt.flags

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
