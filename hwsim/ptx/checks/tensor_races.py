"""The order of accesses to tensor memory.

Each thread has one in-order queue of `mma`, `cp` and `shift`, and whoever waits for a `commit` knows of all that was in
it. A warp's loads, and its stores, are agents too, of which it knows after `tcgen05.wait`. Barriers pass that on.

The shadow's "bytes" are strips of tensor memory (`hwsim.tcgen05.memory`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from hwsim.memory.order import wording
from hwsim.memory.order.clocks import Role
from hwsim.memory.order.shadow import Conflicts, Shadow
from hwsim.memory.order.stamps import AGENT_MASK, Access, Scope, View
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.agents import Agents, Use
from hwsim.ptx.checks.demotions import Demotion
from hwsim.ptx.checks.origins import Origin
from hwsim.ptx.link.program import Step
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave
from hwsim.tcgen05.memory import STRIPS, Area, describe_strip

QUEUE, LOADS, STORES = "tcgen05", "tcgen05.ld", "tcgen05.st"
"""What a `Use` of tensor memory has as its queue."""
_PIPELINED = {("cp", "mma"), ("mma", "shift"), ("cp", "shift"), ("shift", "mma")}


class Touch(NamedTuple):
    """Some of a step's issuers, by their index, each touch the area in one of the `ctas`."""

    area: Area
    issuers: Array
    ctas: Array


class Issuers(NamedTuple):
    """Threads, or the first lanes of warps. `rows` has what each knows, and `fenced` what it did at its last fence."""

    ids: Array
    authors: Array
    rows: Array
    fenced: Array


class TensorRaces:
    def __init__(self, wave: Wave[Any], agents: Agents) -> None:
        self._wave, self._agents, self._clocks, self._table = wave, agents, agents.clocks, agents.clocks.table
        self._findings = wave.setup.findings
        self._shadow = Shadow(wave.axis.ctas * STRIPS, agents.history, Scope.CTA, wave.axis.pitch)
        self._at_last_fence = self._clocks.new_rows(wave.axis.size)
        self._unfenced_steps: set[Step] = set()

    def fence(self, threads: Threads) -> None:
        """`tcgen05.fence::after_thread_sync`."""
        threads.write(self._at_last_fence, threads.read(self._clocks.present.rows))

    def wait(self, threads: Threads, queue: str) -> None:
        self._table.tidy()
        agents = self._agents.transfers(threads.warp, stores=queue == STORES) & AGENT_MASK
        self._clocks.learn(threads.ids, agents, np.full(threads.count, self._agents.history.now))

    def issuers(self, threads: Threads, queue: str, *, needs_fence: bool = True) -> Issuers:
        """They last for one step. Each knows of its own queue, and a warp what any of its lanes does."""
        agents, table = self._agents, self._table
        table.tidy()
        ids = threads.ids if queue == QUEUE else threads.ids[::32]
        loads, stores = (agents.transfers(ids >> 5, stores=each) for each in (False, True))
        authors = {QUEUE: agents.threads(ids, Role.TENSOR), LOADS: loads, STORES: stores}[queue]
        if queue == QUEUE:
            rows = table.copies(self._clocks.present.rows[ids])
        else:
            rows = table.join_groups(threads.read(self._clocks.present.rows), np.arange(ids.size).repeat(32), ids.size)
        fenced = table.copies(self._at_last_fence[ids]) if needs_fence else rows
        table.in_use[TensorRaces] = np.concatenate([rows, fenced])
        for own in () if fenced is rows else (loads, stores):
            table.times[fenced, 0, own & AGENT_MASK] = agents.history.now
        table.times[table.in_use[TensorRaces].reshape(2, -1), 0, authors & AGENT_MASK] = np.iinfo(np.int32).max
        return Issuers(ids, authors, rows, fenced)

    def access(
        self,
        use: Use,
        issuers: Issuers,
        touches: Sequence[Touch],
        *,
        is_recorded: bool = True,
        stores_the_same: Callable[[Array, Array | None], Array] | None = None,
    ) -> list[tuple[Array, Array, Origin]]:
        """Gives the races of a load, which matter only if its values do: the issuers, their strips, and the story.

        `stores_the_same(issuers, partners)` tells whether those store what the partners do, or what is there.
        """
        access, which = self._as_access(use, issuers, touches)
        inspection = self._shadow.inspect(access, self._clocks)
        if not inspection.conflicts and use.step not in self._unfenced_steps:
            self._note_missing_fence(access._replace(rows=issuers.fenced[which]))
        in_doubt = []
        for earlier, conflicts in self._by_earlier_use(inspection.conflicts):
            if earlier is use and not is_recorded:  # both CTAs of a pair free their columns at once
                continue
            if stores_the_same and earlier.queue == STORES:
                partners = None if conflicts.partners is None else which[conflicts.partners]
                is_same = stores_the_same(which[conflicts.entry], partners)
                self._note(Demotion.EQUAL_STORES, access, earlier, conflicts.where(is_same))
                conflicts = conflicts.where(~is_same)
            conflicts = self._unexcused(access, earlier, conflicts, issuers.fenced[which[conflicts.entry]])
            if not conflicts.entry.size:
                continue
            code, message = self._words(access, earlier, conflicts)
            if use.queue != LOADS:
                self._findings.report(code, message, use.place, earlier.place)
                continue
            self._note(Demotion.UNUSED, access, earlier, conflicts)
            strips = conflicts.offsets[:, None] % STRIPS + np.arange(conflicts.width)
            in_doubt.append((which[conflicts.entry], strips, Origin(code, (use.place, earlier.place), message)))
        if is_recorded:
            inspection.overwritten.clear()  # they have been judged
            self._shadow.record(inspection)
        return in_doubt

    def _as_access(self, use: Use, issuers: Issuers, touches: Sequence[Touch]) -> tuple[Access, Array]:
        """With the issuer of each of its entries."""
        width = min(touch.area.run_length for touch in touches)
        firsts = [touch.area.strips[::width] for touch in touches]
        pairs = list(zip(touches, firsts, strict=True))
        offsets = np.concatenate([np.add.outer(touch.ctas * STRIPS, strips).ravel() for touch, strips in pairs])
        which = np.concatenate([touch.issuers.repeat(strips.size) for touch, strips in pairs])
        # The log finds earlier reads by their span, which here counts columns, in its own units.
        span = min(touch.area.span[0] for touch in touches) * 128, max(touch.area.span[1] for touch in touches) * 128
        time = self._agents.history.tick(use)
        return Access(
            use, time, offsets, width, span, issuers.ids[which], issuers.authors[which], issuers.rows[which]
        ), which

    def _by_earlier_use(self, found: Sequence[Conflicts]) -> Iterator[tuple[Use, Conflicts]]:
        history = self._agents.history
        for conflicts in found:
            times = conflicts.stamps >> history.time_shift
            for time in np.unique(times).tolist():
                yield cast(Use, history.kinds[time]), conflicts.where(times == time)

    def _unexcused(self, access: Access, earlier: Use, conflicts: Conflicts, fenced: Array) -> Conflicts:
        later, flow = cast(Use, access.kind), self._wave.setup.flow
        assert access.rows is not None
        is_seen = self._clocks.knows(access, conflicts.entry, conflicts.stamps, View.EXECUTED, local=True)
        self._note(Demotion.WEAK_HAND_BACK, access, earlier, conflicts.where(is_seen))
        conflicts, fenced = conflicts.where(~is_seen), fenced[~is_seen]
        if earlier.queue == LOADS:
            if not flow.is_used(earlier.step):
                self._note(Demotion.UNUSED, access, earlier, conflicts)
                return conflicts.where(np.zeros(conflicts.entry.size, bool))
            is_done = self._knows_of_issue(access.rows[conflicts.entry], earlier, conflicts)
            is_own = self._issuing_warps(conflicts.stamps) == access.threads[conflicts.entry] >> 5
            is_done = (is_done | is_own) & flow.is_settled(earlier.step, barriers_drain=False)
            is_done |= is_own & (later.queue == STORES)
            self._note(Demotion.TENSOR_LOAD_USED, access, earlier, conflicts.where(is_done))
            return conflicts.where(~is_done)
        pair = tuple(use.step.opcode.split(".")[1] for use in (earlier, later))
        setup = self._wave.setup
        if pair == ("cp", "dealloc") and setup.program.is_compiled and setup.has_an_sm_for_each_cta:
            self._note(Demotion.LAST_PREFETCH, access, earlier, conflicts)
            return conflicts.where(np.zeros(conflicts.entry.size, bool))
        if pair in _PIPELINED or (pair == ("mma", "mma") and earlier.writes and later.writes):
            return conflicts.where(~self._knows_of_issue(fenced, earlier, conflicts))
        return conflicts

    def _knows_of_issue(self, rows: Array, earlier: Use, conflicts: Conflicts) -> Array:
        """Whether each row knows that the earlier access was issued, though not that it is complete."""
        members, times = self._clocks.members, conflicts.stamps >> self._agents.history.time_shift
        if earlier.queue == QUEUE:
            threads = ((conflicts.stamps & AGENT_MASK) % members)[:, None]
        else:
            threads = (32 * self._issuing_warps(conflicts.stamps) % members)[:, None] + np.arange(32)
        executed = self._table.views.get(View.EXECUTED, 0)
        return np.asarray(self._table.times[rows[:, None], executed, threads].max(axis=1) >= times)

    def _issuing_warps(self, stamps: Array) -> Array:
        """The wave's warps that made these loads or stores."""
        first_warps = (
            self._agents.history.clusters_of(stamps) - self._clocks.first_cluster
        ) * self._clocks.members >> 5
        return np.asarray(first_warps + ((stamps & AGENT_MASK) - self._agents.first_transfer >> 1))

    def _note_missing_fence(self, access: Access) -> None:
        use = cast(Use, access.kind)
        for earlier, conflicts in self._by_earlier_use(self._shadow.inspect(access, self._clocks).conflicts):
            self._unfenced_steps.add(use.step)
            cause = (
                f"{'wrote' if earlier.writes else 'read'}. Put tcgen05.fence::after_thread_sync after the wait between"
            )
            message = Demotion.TENSOR_UNFENCED.added_to(self._message(access, earlier, conflicts, cause))
            self._findings.note("missing-tcgen05-fence", message.__str__, use.place)
            return

    def _note(self, demotion: Demotion, access: Access, earlier: Use, conflicts: Conflicts) -> None:
        if conflicts.entry.size:
            code, _ = wording.unordered(earlier, access.kind)
            self._findings.note(
                code,
                lambda: demotion.added_to(self._words(access, earlier, conflicts)[1]),
                access.kind.place,
                earlier.place,
            )

    def _words(self, access: Access, earlier: Use, conflicts: Conflicts) -> tuple[str, str]:
        code, cause = wording.unordered(earlier, access.kind)
        return code, self._message(access, earlier, conflicts, f"{cause}, before a barrier if another thread waits")

    def _message(self, access: Access, earlier: Use, conflicts: Conflicts, cause: str) -> str:
        agent, cta = self._agents.describe(int(access.authors[conflicts.entry[0]]))
        other, other_cta = self._agents.describe(int(conflicts.stamps[0]))
        owner = self._wave.name_of(int(conflicts.offsets[0]) // STRIPS)
        where = describe_strip(conflicts.offsets[0]) + ("" if owner == cta else f" in {owner}")
        other += "" if other_cta == cta else f" of {other_cta}"
        place = access.kind.place
        verb = (
            "frees" if "dealloc" in cast(Use, access.kind).step.opcode else "writes" if access.kind.writes else "reads"
        )
        return f"{cta}: {place} ({agent}) {verb} {where}, which {earlier.place} ({other}) {cause}."
