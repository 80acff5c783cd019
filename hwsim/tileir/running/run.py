"""`Run`: one execution of a program's statements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import S32
from hwsim.tileir.ir.nodes import Loop, Node
from hwsim.tileir.ir.program import Program
from hwsim.tileir.limits import MAX_ITERATIONS
from hwsim.tileir.running.arithmetic import Arithmetic
from hwsim.tileir.running.batching import TIME_BITS, Dependence
from hwsim.tileir.running.buffers import Buffer
from hwsim.tileir.running.expressions import Expressions, Settings, placed
from hwsim.tileir.running.frames import Frame
from hwsim.tileir.running.lanes import Lanes, from_numbers
from hwsim.tileir.running.memory import Memory, Stored

_BATCH_LANES = 1 << 18
"""The most lanes of one value, over all the rows of a batch."""

Steps = Iterator[Node]
"""A statement's execution. It yields a Wait whenever it cannot go on."""


class Run:
    """`finish` changes the buffers that it is given."""

    def __init__(
        self, program: Program, buffers: dict[str, Buffer], variables: Mapping[str, BitArray], settings: Settings
    ) -> None:
        self.program, self.buffers = program, buffers
        self.trace: list[Stored] = []
        self.arithmetic = Arithmetic(tracks=settings.tracks_rounding)
        self.memory = Memory(junk=settings.junk, trace=self.trace if settings.traces else None)
        self.expressions = Expressions(program.plans, buffers, variables, self.memory, self.arithmetic, settings)
        self.notes = self.expressions.notes
        self.hazards = self.expressions.hazards
        self.values: list[Lanes] = []
        self.executed: set[Node] = set()
        """The statements that ran."""
        self.steps = 0
        """Statements, counting each once for its whole batch."""
        self._backwards = settings.backwards
        self._iterations = 0
        self._loops_in_order: set[Node] = set()

    def finish(self) -> Run:
        frame = Frame()
        with np.errstate(all="ignore"):
            for term in self.program.terms:
                if term.gives_value:
                    self.values.append(self.expressions.lanes(term, frame).moved(np.ravel))
                    continue
                for wait in self.execute(term, frame):
                    raise placed(Fault("bad-state", "this waits for a semaphore that no task releases."), wait, Frame())
        return self

    def execute(self, node: Node, frame: Frame) -> Steps:
        expressions, children = self.expressions, node.children
        self.executed.add(node)
        self.steps += 1
        match node.op:
            case "Bind":
                frame.values[children[0]] = expressions.value(children[0], frame)
            case "Block" | "Atomic":
                for child in children:
                    yield from self.execute(child, frame)
            case "For":
                yield from self._loop(node, frame)
            case "If":
                yield from self._if(node, frame)
            case "Allocate":
                sizes = np.ones((1, 1))
                for factor in children:
                    sizes = sizes * np.maximum(expressions.deciding(factor, frame), 0)
                frame.values[node] = self.memory.allocate(node, frame, sizes)
            case "Assert":
                if failing := frame.where(expressions.deciding(children[0], frame)[:, 0] == 0):
                    expressions.value(children[1], failing)
                    raise placed(Fault("assertion", f"{children[0].form.excerpt} does not hold."), node, failing)
            case "Fork":
                yield from self._fork(node, frame)
            case "Wait":
                while not expressions.deciding(children[0], frame).all():
                    yield node
            case "Barrier":
                batches = self.memory.batching.batches
                self.memory.batching.settle(sum(not _is_in_lockstep(batch.loop.detail) for batch in batches))
            case _:
                expressions.value(node, frame)

    def _if(self, node: Node, frame: Frame) -> Steps:
        rest: Frame | None = frame
        for condition, block in zip(node.children[::2], node.children[1::2], strict=True):
            if rest is None:
                return
            holds = self.expressions.deciding(condition, rest)[:, 0] != 0
            if chosen := rest.where(holds):
                yield from self.execute(block, chosen)
            rest = rest.where(~holds)

    def _fork(self, node: Node, frame: Frame) -> Steps:
        """Each task in turn runs as far as its semaphores let it."""
        tasks = [self.execute(child, Frame(frame)) for child in node.children]
        while tasks:
            steps = self.steps
            waits = [next(task, None) for task in tasks]
            tasks = [task for task, wait in zip(tasks, waits, strict=True) if wait is not None]
            if tasks and self.steps == steps:
                yield next(wait for wait in waits if wait is not None)

    def _loop(self, node: Node, frame: Frame) -> Steps:
        first, extents = (self.expressions.deciding(child, frame).astype(np.int64) for child in node.children[:2])
        longest, done = int(extents.max()), 0
        self._iterations += int(np.maximum(frame.spread(extents), 0).sum())
        if self._iterations > MAX_ITERATIONS:
            raise node.form.unsupported(f"the loops have over {MAX_ITERATIONS} iterations. Use smaller sizes.")
        if node in self._backwards:
            first = first + extents - 1
        in_order = _frame_in(node, frame, None)
        while done < longest:
            start = first + self._step(node) * done
            count = self._batch_size(node, frame, longest - done)
            if count > 1:
                done += count if self._batched(node, frame, start, np.clip(extents - done, 0, count)) else 0
                continue
            in_order.values[node.detail.counter] = Lanes.of(from_numbers(start, S32))
            unfinished = in_order if len(extents) == 1 else in_order.where(extents[:, 0] > done)
            assert unfinished is not None
            yield from self.execute(node.children[2], unfinished)
            done += 1

    def _step(self, loop: Node) -> int:
        return -1 if loop in self._backwards else 1

    def _batch_size(self, node: Node, frame: Frame, remaining: int) -> int:
        loop: Loop = node.detail
        if _is_in_lockstep(loop):
            return remaining
        if node in self.program.dependent_loops or node in self._loops_in_order or loop.ops & {"Wait", "Fork"}:
            return 1
        threads = 256 if "Barrier" in loop.ops else 1  # which must all fit into the batch
        room = _BATCH_LANES // (frame.count * loop.widest * threads)
        return min(remaining, room, 1 << max(0, self.memory.batching.free_bits - 32 * (threads > 1)))

    def _batched(self, node: Node, frame: Frame, first: Array, counts: Array) -> bool:
        """Whether it ran. If not, nothing has changed, but that one more loop is known to need its order."""
        if self.memory.batching.batches:
            self._run_batch(node, frame, first, counts)
            return True
        rounded, loads = set(self.arithmetic.rounded), dict(self.memory.uninitialised_loads)
        traced, iterations, is_steered = len(self.trace), self._iterations, self.expressions.is_steered
        try:
            self._run_batch(node, frame, first, counts)
        except Dependence as dependence:
            self._learn(dependence)
        except Fault:  # in order, the program may meet another fault first, or none
            if _is_in_lockstep(node.detail):
                raise
            self._loops_in_order.add(node)
        else:
            return True
        self.arithmetic.rounded, self.memory.uninitialised_loads = rounded, loads
        self._iterations, self.expressions.is_steered = iterations, is_steered
        self.expressions.constants.clear()  # they may have rounded
        del self.trace[traced:]
        return False

    def _run_batch(self, node: Node, frame: Frame, first: Array, counts: Array) -> None:
        each = frame.spread(counts)[:, 0]
        picks = np.repeat(np.arange(frame.count), each)
        numbers = (np.arange(picks.size) - (np.cumsum(each) - each)[picks])[:, None]
        inner = _frame_in(node, frame, picks)
        counters = frame.spread(first)[picks] + self._step(node) * numbers
        inner.values[node.detail.counter] = Lanes.of(from_numbers(counters, S32))
        with self.memory.batching.batch(node, int(each.max())) as shift:
            inner.times = inner.times | numbers << shift | 1 << TIME_BITS
            for _ in self.execute(node.children[2], inner):
                raise AssertionError("a loop that waits is never batched")

    def _learn(self, dependence: Dependence) -> None:
        node, loop = dependence.loop, dependence.loop.detail
        if _is_in_lockstep(loop):
            raise node.form.unsupported(
                "these threads depend on each other with no barrier between, which is not modelled."
            )
        if dependence.buffer is None or not loop.kind.startswith(("parallel", "gpu")) or "Atomic" in loop.ops:
            self.program.dependent_loops.add(node)
            return
        self._loops_in_order.add(node)  # each run must find its own races
        words = f"the iterations of this parallel loop depend on each other through {dependence.buffer.name}"
        self.notes[f"line {node.form.line}: {words}, which may be a race. They ran in order"] = None
        if loop.kind == "parallel":  # on a GPU, each thread may have its own copy of what is allocated outside
            self.hazards.setdefault("bad-state", node.form.placed(f"{words}, which is a race."))


def _frame_in(loop: Node, frame: Frame, picks: Array | None) -> Frame:
    inner = Frame(frame, picks)
    inner.loops = (*frame.loops, loop)
    return inner


def _is_in_lockstep(loop: Loop) -> bool:
    """A warp's lanes, and threads that meet at a barrier, can only run as one batch."""
    return loop.kind == "gpu_lane" or (loop.kind == "gpu_thread" and "Barrier" in loop.ops)
