"""From accesses that the manual leaves unordered to a finding: an error, a note, or a value to keep an eye on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from hwsim.memory.order import wording
from hwsim.memory.order.clocks import Role
from hwsim.memory.order.flags import Flags
from hwsim.memory.order.shadow import Conflicts, Shadow
from hwsim.memory.order.stamps import AGENT_MASK, ASYNC_PROXY, Access, Scope, View
from hwsim.numerics.arrays import Array
from hwsim.numerics.grouping import distinct
from hwsim.ptx.checks.agents import Agents, Use
from hwsim.ptx.checks.attempts import Attempt, Poison, RunAgain
from hwsim.ptx.checks.demotions import Demotion
from hwsim.ptx.checks.origins import Doubt, Origin
from hwsim.ptx.link.program import Effect
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.wave import Wave

_WEAK_SIGNAL = "The signal between them orders nothing: it needs a release and an acquire whose scope holds both"

Excuse = tuple[Demotion, Callable[[Conflicts], Array]]
"""A demotion, and the test of which conflicts it holds for."""


@dataclass
class Trial:
    """The conflicts of one access, which stores `data` if it writes."""

    wave: Wave[Any]
    attempt: Attempt
    agents: Agents
    shadow: Shadow
    flags: Flags
    access: Access
    at: Located
    data: Array | None

    @property
    def later(self) -> Use:
        return cast(Use, self.access.kind)

    def judge(self, conflicts: Conflicts) -> list[Doubt]:
        """Gives the bytes read that are in doubt."""
        history, doubts = self.attempt.history, []
        times = conflicts.stamps >> history.time_shift
        times_by_use: dict[Use, list[int]] = {}
        for time in times[distinct(times)[0]].tolist():
            times_by_use.setdefault(cast(Use, history.kinds[time]), []).append(time)
        for earlier, its_times in times_by_use.items():
            doubts += self._judge_pair(earlier, conflicts.where(np.isin(times, its_times)))
        return doubts

    def _judge_pair(self, earlier: Use, conflicts: Conflicts) -> list[Doubt]:
        """First see in what sense they are ordered after all, and then whether a proxy fence lies between."""
        doubts = []
        conflicts = conflicts.where(~self._were_seen(earlier, conflicts, self.later.view))
        if not conflicts.entry.size:
            return []
        needs_fence = self.later.view is not View.ORDERED and not conflicts.stamps[0] & ASYNC_PROXY
        if needs_fence:
            is_ordered = self._knows(conflicts, View.ORDERED) | self._were_seen(earlier, conflicts, View.ORDERED)
            unfenced, conflicts = _parted(conflicts, is_ordered)
            doubts += self._judge_unfenced(earlier, unfenced)
        if self.attempt.has_skipped_flags and conflicts.entry.size and self.attempt.findings.checks == "strict":
            self._follow_every_flag()
        for demotion, holds in self._excuses(earlier):
            if not conflicts.entry.size:
                break
            excused, conflicts = _parted(conflicts, holds(conflicts))
            self._note(demotion, earlier, excused, is_ordered=False)
            if needs_fence and demotion in (Demotion.LOCKSTEP, Demotion.WEAK_HAND_BACK, Demotion.LAST_CTA):
                doubts += self._judge_unfenced(earlier, excused)
        return doubts + self._convict(earlier, conflicts, is_ordered=False)

    def _judge_unfenced(self, earlier: Use, conflicts: Conflicts) -> list[Doubt]:
        if not conflicts.entry.size:
            return []
        if earlier.queue == "cp.async":
            self._note(Demotion.CP_ASYNC_UNFENCED, earlier, conflicts, is_ordered=True)
        elif earlier.writes and self.later.writes:
            self._note(Demotion.STORE_REPLACED, earlier, conflicts, is_ordered=True)
        elif not earlier.writes and (not earlier.fills_registers or self.wave.setup.flow.is_settled(earlier.step)):
            self._note(Demotion.LOAD_COMPLETE, earlier, conflicts, is_ordered=True)
        else:
            excused, conflicts = _parted(conflicts, self._knows_in_lockstep(conflicts, self.later.view))
            self._note(Demotion.LOCKSTEP, earlier, excused, is_ordered=True)
            return self._convict(earlier, conflicts, is_ordered=True)
        return []

    def _excuses(self, earlier: Use) -> list[Excuse]:
        later = self.later
        excuses: list[Excuse] = []
        if earlier.writes and later.writes and not earlier.scope and not later.scope and self.data is not None:
            excuses.append((Demotion.EQUAL_STORES, lambda conflicts: self._stores_the_same(earlier, conflicts)))
            if earlier is later and not later.queue and self.shadow.is_local and self.wave.setup.program.is_from_triton:
                excuses.append((Demotion.REPLICAS, _always))
        elif earlier.writes and not later.writes and not earlier.queue:
            excuses.append(
                (Demotion.EQUAL_STORES, lambda conflicts: self.shadow.wrote_the_same(self.access, conflicts))
            )
        if earlier.queue == "cp.async":
            excuses.append((Demotion.LOCKSTEP, self._was_awaited_by_own_warp))
        elif not earlier.queue:
            excuses.append((Demotion.LOCKSTEP, lambda conflicts: self._knows_in_lockstep(conflicts, View.ORDERED)))
        if self.shadow.is_local and (not earlier.writes or earlier.is_on_mbarrier or earlier.queue == "mbarrier"):
            excuses.append((Demotion.WEAK_HAND_BACK, self._was_executed_before))
        elif self.shadow.is_local and later.queue == "mbarrier" and later.writes and not earlier.queue:
            excuses.append(
                (Demotion.WEAK_HAND_BACK, lambda each: self._was_executed_before(each) & self._was_at_home(each))
            )
        if earlier.is_commit and later.step.opcode.startswith("mbarrier.inval"):
            excuses.append((Demotion.COMMIT_UNAWAITED, self._was_committed_before))
        if not self.shadow.is_local and earlier.writes and not later.writes and self._only_counts():
            excuses.append((Demotion.LAST_CTA, self._was_released_to_own_cta))
        if earlier.view is View.MAP_ACQUIRED and earlier.queue == "mbarrier":
            excuses.append((Demotion.MAP_AFTER_BULK_WAIT, self._has_own_warp_waited_for_bulk_reads))
        load, write = (later, earlier) if earlier.writes else (earlier, later)
        if load.fills_registers and write.scope and self.wave.setup.flow.feeds_compare_and_swap(load.step):
            excuses.append((Demotion.GUESS_FOR_CAS, _always))
        if min(earlier.scope, later.scope) is Scope.GPU and not earlier.is_on_mbarrier and not later.is_on_mbarrier:
            excuses.append((Demotion.MIXED_SIZES, _always))
        return excuses

    def _convict(self, earlier: Use, conflicts: Conflicts, *, is_ordered: bool) -> list[Doubt]:
        """A read that fills registers gets the benefit of the doubt until its value is used."""
        if not conflicts.entry.size:
            return []
        if self.attempt.has_skipped_flags:
            self._follow_every_flag()
        (code, cause), places = self._words(earlier, conflicts, is_ordered), (self.later.place, earlier.place)
        origin = Origin(code, places, self._message(earlier, conflicts, cause))
        if not self.later.fills_registers and not earlier.fills_registers:
            self.attempt.findings.report(code, origin.story, *places)
            return []
        self._note(Demotion.UNUSED, earlier, conflicts, is_ordered=is_ordered)
        if self.later.fills_registers:
            classes = (
                self.shadow.classes(self.access, self.agents.clocks) if earlier.scope else np.arange(self.at.ids.size)
            )
            hit = bytes_hit(self.access, classes, classes[conflicts.entry], conflicts.offsets, conflicts.width)
            return [Doubt(hit, origin)]
        if self.attempt.focus.poison is None:
            times, authors = np.divmod(conflicts.stamps, 1 << self.attempt.history.time_shift)
            for time in np.unique(times).tolist():
                poison = Poison(authors[times == time], conflicts.offsets[times == time], conflicts.width, origin)
                self.attempt.suspects.setdefault(time, []).append(poison)
        return []

    def _follow_every_flag(self) -> None:
        self.attempt.focus.every_flag = True
        raise RunAgain

    def _were_seen(self, earlier: Use, conflicts: Conflicts, view: View) -> Array:
        """Whether each earlier access is a signal that was observed by somebody whom the later one knows of."""
        seen = np.zeros(conflicts.entry.size, bool)
        if earlier.is_on_mbarrier and not earlier.writes and Effect.READS not in earlier.step.effects:
            # The later access conflicts with that wait too, unless it knows of it.
            barriers = self.wave.mbarriers.at(conflicts.offsets & ~7)
            return np.asarray(
                conflicts.stamps >> self.attempt.history.time_shift <= self.wave.checks.phases.seen_until(barriers)
            )
        if not (earlier.writes and earlier.scope):
            return seen
        addresses = (conflicts.offsets & -earlier.width) + self.at.region.base
        samples, groups = distinct(distinct(addresses)[1] << 32 | conflicts.entry)
        for group, sample in enumerate(samples.tolist()):
            members, sightings = groups == group, self.flags.sightings_at(int(addresses[sample]))
            if sightings:
                is_known = partial(self._knows_of, int(conflicts.entry[sample]), view)
                seen[members] = sightings.were_seen(conflicts.stamps[members], is_known)
            if not seen[members].all():  # there is a finding, whatever the rest would say
                break
        return seen

    def _knows_of(self, entry: int, view: View, stamps: Array) -> Array:
        return self.agents.clocks.knows(
            self.access, np.full(stamps.size, entry), stamps, view, local=self.shadow.is_local
        )

    def _knows(self, conflicts: Conflicts, view: View) -> Array:
        return self.agents.clocks.knows(
            self.access, conflicts.entry, conflicts.stamps, view, local=self.shadow.is_local
        )

    def _knows_in_lockstep(self, conflicts: Conflicts, view: View) -> Array:
        clocks, is_local = self.agents.clocks, self.shadow.is_local
        return clocks.knows_in_lockstep(self.access, conflicts.entry, conflicts.stamps, view, local=is_local)

    def _was_executed_before(self, conflicts: Conflicts) -> Array:
        return np.asarray(self._knows(conflicts, View.EXECUTED) | self._knows_in_lockstep(conflicts, View.EXECUTED))

    def _has_own_warp_waited_for_bulk_reads(self, conflicts: Conflicts) -> Array:
        completed = self.agents.clocks.present.own.get((View.ORDERED, Role.BULK_READ))
        if completed is None:
            return np.zeros(conflicts.entry.size, bool)
        by_warp, times = completed.reshape(-1, 32).max(axis=1), conflicts.stamps >> self.attempt.history.time_shift
        return np.asarray(by_warp[self.access.threads[conflicts.entry] >> 5] >= times)

    def _was_committed_before(self, conflicts: Conflicts) -> Array:
        clocks = self.agents.clocks
        issues = conflicts.stamps - clocks.first_agent[Role.TENSOR]
        return clocks.knows(self.access, conflicts.entry, issues, View.EXECUTED, local=True)

    def _only_counts(self) -> bool:
        """A lock or a flag is taken again and again, so a stale line of the cache is likely. A ticket is drawn once."""
        setup = self.wave.setup
        words = [set(step.opcode.split(".")) for step in setup.flow.polling_steps]
        return setup.program.is_compiled and all("atom" in each and each & {"inc", "add"} for each in words)

    def _was_released_to_own_cta(self, conflicts: Conflicts) -> Array:
        axis = self.wave.axis
        by_cta = self.agents.signals.unacquired(Scope.GPU).reshape(axis.ctas, -1).max(axis=1)
        as_if_acquired = self.access._replace(rows=by_cta[self.access.threads // axis.pitch])
        return self.agents.clocks.knows(as_if_acquired, conflicts.entry, conflicts.stamps, View.ORDERED, local=False)

    def _was_at_home(self, conflicts: Conflicts) -> Array:
        """Whether each earlier thread accessed its own CTA's shared memory. A store to another's can be overtaken."""
        axis = self.wave.axis
        ranks = (conflicts.stamps & AGENT_MASK) // axis.pitch % axis.ranks
        return np.asarray(ranks == conflicts.offsets // self.at.region.pitch % axis.ranks)

    def _was_awaited_by_own_warp(self, conflicts: Conflicts) -> Array:
        clocks, history = self.agents.clocks, self.attempt.history
        threads, clusters = self.access.threads[conflicts.entry], history.clusters_of(conflicts.stamps)
        copiers = (clusters - clocks.first_cluster) * clocks.members + (conflicts.stamps & AGENT_MASK) % clocks.members
        completed = clocks.present.own.get((View.ORDERED, Role.CP_ASYNC))
        if completed is None or self.access.rows is not None:
            return np.zeros(threads.size, bool)
        has_waited = completed.take(copiers, mode="clip") >= conflicts.stamps >> history.time_shift
        return np.asarray(has_waited & (copiers >> 5 == threads >> 5))

    def _stores_the_same(self, earlier: Use, conflicts: Conflicts) -> Array:
        assert self.data is not None
        if conflicts.partners is not None:
            return np.asarray((self.data[conflicts.entry] == self.data[conflicts.partners]).all(axis=1))
        if earlier.queue:  # a missing wait is no less missing if the data repeats
            return np.zeros(conflicts.entry.size, bool)
        offsets = conflicts.offsets[:, None] + np.arange(conflicts.width)
        stored = self.data[conflicts.entry[:, None], offsets & self.at.width - 1]
        return np.asarray((self.at.region.bytes[offsets] == stored).all(axis=1))

    def _note(self, demotion: Demotion, earlier: Use, conflicts: Conflicts, *, is_ordered: bool) -> None:
        if not conflicts.entry.size:
            return
        code, _ = (wording.unfenced if is_ordered else wording.unordered)(earlier, self.later)

        def message() -> str:
            return demotion.added_to(self._message(earlier, conflicts, self._words(earlier, conflicts, is_ordered)[1]))

        self.attempt.findings.note(code, message, self.later.place, earlier.place)

    def _words(self, earlier: Use, conflicts: Conflicts, is_ordered: bool) -> tuple[str, str]:
        if is_ordered:
            return wording.unfenced(earlier, self.later)
        if earlier.queue:
            code, cause = wording.unordered(earlier, self.later)
            if self._knows(conflicts.where(np.array([0])), View.EXECUTED)[0]:
                return code, f"has finished with. {_WEAK_SIGNAL}"
            return code, f"{cause}, before a barrier if another thread waits"
        return wording.unordered(earlier, self.later, self._cure(earlier, conflicts))

    def _cure(self, earlier: Use, conflicts: Conflicts) -> str:
        (agent, cta), (other, other_cta) = self._parties(conflicts)
        if earlier.scope and self.later.scope:
            return "Give both one size, and a scope that holds both threads"
        if conflicts.partners is not None:
            return "Give each thread its own address, or use an atomic"
        if self._knows(conflicts.where(np.array([0])), View.EXECUTED)[0]:
            return _WEAK_SIGNAL
        if cta != other_cta:
            barrier = "barrier.cluster" if self.shadow.is_local else "a grid barrier, atomics"
            return f"Use {barrier}, or a release and an acquire whose scope holds both CTAs"
        is_one_warp = agent.partition(",")[2] == other.partition(",")[2]
        return "Put bar.warp.sync there" if is_one_warp else "Put one there"

    def _parties(self, conflicts: Conflicts) -> tuple[tuple[str, str], tuple[str, str]]:
        """The later agent and the earlier one of the first conflict, each with its CTA."""
        index = conflicts.entry[:1]
        issuer = (
            self.access.authors[index]
            if self.later.queue == "wgmma"
            else self.agents.threads(self.at.ids[index], Role.THREAD)
        )
        return self.agents.describe(int(issuer[0])), self.agents.describe(int(conflicts.stamps[0]))

    def _message(self, earlier: Use, conflicts: Conflicts, cause: str) -> str:
        (agent, cta), (other, other_cta) = self._parties(conflicts)
        region, offset = self.at.region, int(conflicts.offsets[0])
        if region.space == "global":
            where = f"offset {offset - region.start} of {region.name}"
        else:
            owner = self.wave.name_of(offset // region.pitch)
            where = f"shared memory at {offset % region.pitch:#x}" + ("" if owner == cta else f" in {owner}")
        other += "" if other_cta == cta else f" of {other_cta}"
        verb = "writes" if self.later.writes else "reads"
        return f"{cta}: {self.later.place} ({agent}) {verb} {where}, which {earlier.place} ({other}) {cause}."


def bytes_hit(access: Access, groups: Array, hit_groups: Array, offsets: Array, width: int) -> Array:
    """As [entry, byte], the parts of an access at these offsets, for the entries in the group that goes with each."""
    _, numbers = distinct(np.concatenate([groups, hit_groups]))
    pieces = (access.offsets[:, None] + np.arange(0, access.width, width)) << 24 | numbers[: groups.size, None]
    return np.isin(pieces, offsets << 24 | numbers[groups.size :]).repeat(width, axis=1)


def _always(conflicts: Conflicts) -> Array:
    return np.ones(conflicts.entry.size, bool)


def _parted(conflicts: Conflicts, flags: Array) -> tuple[Conflicts, Conflicts]:
    return conflicts.where(flags), conflicts.where(~flags)
