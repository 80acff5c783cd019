"""The twin's events for a launch. hwsim supplies addresses and who meets whom; the meanings come from the opcodes."""

from collections import Counter, defaultdict
from unittest import mock

from hwsim.memory.order.stamps import AGENT_MASK
from hwsim.ptx.checks.observer import Checks
from hwsim.ptx.checks.ordering import Ordering
from hwsim.ptx.checks.phases import Phases
from hwsim.ptx.checks.tensor_races import TensorRaces
from hwsim.ptx.host import running
from tests.ptx.oracle.events import SCOPES, Event, Place, Thread

_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "sc")


class Trace:
    """`steps` has what the first thread of each warpgroup ran."""

    def __init__(self, source, attempt):
        self.source, self.attempt = source, attempt
        self.events, self.steps, self.lines_run = [], defaultdict(list), set()


def trace_of(job):
    traces = []

    def checks(wave, attempt):
        if not traces or traces[-1].attempt is not attempt:
            traces.append(Trace(job.source, attempt))
        return _Tracing(wave, attempt, traces[-1])

    with mock.patch.object(running, "Checks", checks):
        job.launch()
    return traces[-1]


def _semantics(words, order, scope):
    order = "relaxed" if "volatile" in words else next((word for word in words if word in _ORDERS), order)
    return {"sem": order, "scope": next((word for word in words if word in SCOPES), scope)}


class _Tracing(Checks):
    sees_every_step = property(lambda self: True, lambda self, value: None)

    def __init__(self, wave, attempt, trace):
        super().__init__(wave, attempt)
        self.wave, self.trace, self.uses_of_barriers = wave, trace, Counter()
        self.ordering, self.phases = _TracingOrdering(wave, self.agents), _TracingPhases(wave, self.agents)
        if wave.setup.program.cta_group:
            self.tensor_races = _TracingTensorRaces(wave, self.agents)
        self._signalling, self._landing = None, defaultdict(list)
        self._count, wave.mbarriers.count = wave.mbarriers.count, self._count_signals

    @property
    def words(self):
        return self.wave.scheduler.step.opcode.split(".")

    def thread(self, position):
        cta, tid = divmod(position, self.wave.axis.pitch)
        return Thread((self.wave.first_cta + cta) // self.wave.axis.ranks, self.wave.first_cta + cta, tid)

    def event(self, kind, position, place=None, **fields):
        return Event(kind, self.thread(position), place, label=self.wave.scheduler.step.line, **fields)

    def emit(self, kind, threads, **fields):
        self.trace.events += [self.event(kind, position, **fields) for position in threads.ids.tolist()]

    def mbarrier(self, number):
        slot, cta = divmod(number, self.wave.axis.ctas)
        return Place(self.wave.first_cta + cta, int(self.wave.mbarriers.offsets[slot]), 8)

    def before(self, step, standing, active):
        super().before(step, standing, active)
        words = step.opcode.split(".")
        if active:
            self.trace.lines_run.add(step.line)
        for position in active.ids[active.ids % 128 == 0].tolist() if words[0] == "wgmma" or step.touches else ():
            self.trace.steps[self.thread(position)].append(step)
        queue = "wgmma" if words[0] == "wgmma" else "bulk" if "bulk" in words else "cp.async"
        if "commit_group" in words or "wait_all" in words:
            self.emit("commit", active, queue=queue)
        if "wait_group" in words or "wait_all" in words:
            pending = 0 if "wait_all" in words else pending_of(self.trace.source, step)
            self.emit("wait_group", active, queue=queue, pending=pending, reads_only="read" in words)
        if words[:2] in (["tcgen05", "wait::ld"], ["tcgen05", "wait::st"]):
            self.emit("commit", active, queue=f"tcgen05.{words[1][-2:]}")
            self.emit("wait_group", active, queue=f"tcgen05.{words[1][-2:]}")
        if words[:3] == ["fence", "proxy", "async"]:
            self.emit("proxy_fence", active, space=words[3] if words[3:] else None)
        elif words[:2] == ["fence", "mbarrier_init"]:
            self.emit("init_fence", active)
        elif words[0] in ("fence", "membar") and "proxy" not in words:
            self.emit("fence", active, **_semantics(words, "acq_rel", "gpu"))

    def access(self, use, at, data=None, authors=None, rows=None):
        words, region = self.words, at.region
        if region.space == "shared":
            pairs = (divmod(offset, region.pitch) for offset in at.offsets.tolist())
            places = [Place(self.wave.first_cta + cta, offset, at.width) for cta, offset in pairs]
        else:
            places = [Place(None, region.base + offset, at.width) for offset in at.offsets.tolist()]
        entries = list(zip(at.ids.tolist(), places, strict=True))
        if use.is_on_mbarrier:
            self._signalling = at.ids.tolist()
            self.trace.events += [self.event(words[1], *entry) for entry in entries if use.writes]
        elif region.space in ("shared", "global"):
            self._add_accesses(use, entries, authors)
        return super().access(use, at, data, authors, rows)

    def _add_accesses(self, use, entries, authors):
        words, kind, fields = self.words, "write" if use.writes else "read", {"queue": use.queue}
        if words[0] in ("atom", "red"):
            kind, fields = words[0], _semantics(words, "relaxed", "gpu")
        elif words[0] in ("ld", "st"):
            fields |= _semantics(words, "weak", "sys")
        if words[0] == "wgmma":  # each warp takes part, and one lane stands for it
            entries = [(position + first, place) for position, place in entries for first in range(0, 128, 32)]
        events = [self.event(kind, *entry, **fields) for entry in entries]
        if use.queue == "mbarrier":  # the twin wants each next to its completion
            for event, author in zip(events, authors.tolist(), strict=True):
                self._landing[event.thread, author & AGENT_MASK].append(event)
        else:
            self.trace.events += events

    def _count_signals(self, numbers, arrivals=0, tx=0):
        words, phases = self.words, self.wave.mbarriers.phase[numbers].tolist()
        completed = self._count(numbers, arrivals, tx)
        kind, fields = "complete_tx", {}
        if words[0] == "mbarrier":
            kind = "expect" if words[1] == "expect_tx" else "arrive"
            fields = _semantics(words, "release" if kind == "arrive" else "relaxed", "cta")
        elif words[0] == "tcgen05":
            kind = "tensor_arrive"
        elif "mbarrier" in words:
            kind = "copy_arrive"
        lasts = {number: index for index, number in enumerate(numbers.tolist()) if number in completed}
        agents = (self.agents.mbarriers(numbers) & AGENT_MASK).tolist()
        for index, (position, number) in enumerate(zip(self._signalling, numbers.tolist(), strict=True)):
            self.trace.events += self._landing.pop((self.thread(position), agents[index]), [])
            state = {"phase": phases[index], "completes": lasts.get(number) == index}
            self.trace.events.append(self.event(kind, position, self.mbarrier(number), **state, **fields))
        return completed

    def exited(self, step, threads):
        self.emit("exit", threads)
        super().exited(step, threads)

    def meet(self, kind, threads, names, **fields):
        """`names` has each thread's barrier, and how often that has been used."""
        fields = {"sem": "release" if kind == "bar_arrive" else "acquire", **fields}
        for position, name in zip(threads.ids.tolist(), names, strict=True):
            self.trace.events.append(self.event(kind, position, meeting=(self.wave.first_cta, name), **fields))


def pending_of(source, step):
    return int(source.splitlines()[step.line - 1].partition(step.opcode)[2].partition(";")[0])


class _TracingOrdering(Ordering):
    def synchronise(self, threads, groups, count):
        checks = self._wave.checks
        names = [(len(checks.trace.events), group) for group in groups.tolist()]
        checks.meet("bar_arrive", threads, names)
        checks.meet("bar_wait", threads, names)
        super().synchronise(threads, groups, count)

    def _named(self, barrier, threads):
        return [
            ("named", barrier, cta, self._wave.checks.uses_of_barriers[barrier, cta]) for cta in threads.cta.tolist()
        ]

    def arrive(self, barrier, threads):
        self._wave.checks.meet("bar_arrive", threads, self._named(barrier, threads))
        super().arrive(barrier, threads)

    def complete(self, barrier, ctas, waiting):
        self._wave.checks.meet("bar_wait", waiting, self._named(barrier, waiting))
        self._wave.checks.uses_of_barriers.update((barrier, cta) for cta in ctas.tolist())
        super().complete(barrier, ctas, waiting)

    def _phases(self, threads, ago):
        clusters, phases = (threads.cta // self._wave.axis.ranks).tolist(), self._wave.cluster_barrier.phase.tolist()
        return [("cluster", cluster, phases[cluster] - ago) for cluster in clusters]

    def arrive_in_cluster(self, threads, semantics):
        checks = self._wave.checks
        checks.meet("bar_arrive", threads, self._phases(threads, 0), **_semantics(checks.words, "release", "cluster"))
        super().arrive_in_cluster(threads, semantics)

    def pass_cluster_barrier(self, threads):
        self._wave.checks.meet("bar_wait", threads, self._phases(threads, 1), scope="cluster")
        super().pass_cluster_barrier(threads)


class _TracingTensorRaces(TensorRaces):
    def access(self, use, issuers, touches, **options):
        """A warp's first lane stands for it."""
        checks, kind = self._wave.checks, "write" if use.writes else "read"
        for area, which, ctas in touches:
            for position, cta in zip(issuers.ids[which].tolist(), ctas.tolist(), strict=True):
                for strip in area.strips[:: area.run_length].tolist():
                    place = Place(self._wave.first_cta + cta, 2**24 + strip, area.run_length)
                    checks.trace.events.append(checks.event(kind, position, place, queue=use.queue))
        return super().access(use, issuers, touches, **options)


class _TracingPhases(Phases):
    def observe(self, use, threads, barriers, semantics, *, by_parity):
        checks, phases = self._wave.checks, self._wave.mbarriers.phase.tolist()
        fields = _semantics(checks.words, "acquire", "cta")
        for position, number in zip(threads.tolist(), barriers.tolist(), strict=True):
            checks.trace.events.append(
                checks.event("wait", position, checks.mbarrier(number), phase=phases[number] - 1, **fields)
            )
        super().observe(use, threads, barriers, semantics, by_parity=by_parity)
