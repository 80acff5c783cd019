"""What a program does with the value of a load, on all its paths."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

from hwsim.machine.code import operations as ops
from hwsim.machine.code import unit_operations as units
from hwsim.machine.code.flow import Flow
from hwsim.machine.code.operands import Register, Source
from hwsim.machine.code.program import Effect, Step

_LONGEST_WALK = 1 << 14
_DEEPEST_ADDRESS = 6
_ACCESSES = ops.Store | ops.Atomic | ops.MBarrierArrive | ops.MBarrierWait
_UNITS_ACCESSES = (
    units.AsyncCopy | units.Lands | units.BulkStore | units.WarpgroupMultiply | units.TensorMove | units.TensorIssue
)

Registers = frozenset[Register]


class _Guess(NamedTuple):
    """At one step: the registers that are `copies` of the guess, or `derived` from it, and those that check it."""

    copies: Registers
    derived: Registers
    found: Registers = frozenset()
    verdicts: Registers = frozenset()


class Uses:
    def __init__(self, flow: Flow) -> None:
        self._steps = flow.steps
        self._flow: Flow = proxy(flow)
        self._anchors: dict[Step, list[Step]] = {}
        self._barriers: dict[Step, list[Step]] = {}
        self._is_guess: dict[Step, bool] = {}

    def anchors(self, load: Step) -> list[Step]:
        """The steps that must wait for this load, and that ptxas cannot move past a later signal.

        On every path from the load, each takes a register that is computed from the load's latest value.
        """
        if load not in self._anchors:
            derived_at = self._surely_derived(load)
            self._anchors[load] = [step for step, derived in derived_at.items() if _is_anchor(step, derived)]
        return self._anchors[load]

    def barriers_past_anchors(self, load: Step) -> list[Step]:
        """The CTA's barriers that no path from this load reaches without running one of its `anchors`."""
        if load not in self._barriers:
            anchors = {step for step in self.anchors(load) if step.guard is None}
            beyond = self._reached_from(load, stops=set()) - self._reached_from(load, stops=anchors)
            self._barriers[load] = [step for step in beyond if isinstance(step.operation, ops.Barrier)]
        return self._barriers[load]

    def steers_at_once(self, load: Step) -> bool:
        """Whether a branch on its value is the next step that does more than compute."""
        derived = set(load.writes)
        for step in self._straight_after(load):
            if not step.is_pure:
                return bool(step.operation.targets and step.guard and step.guard.register in derived)
            derived = derived - set(step.writes) if derived.isdisjoint(step.reads) else derived | set(step.writes)
        return False

    def _surely_derived(self, load: Step) -> dict[Step, Registers]:
        derived_at: dict[Step, Registers] = {}
        frontier = [(step, frozenset(load.writes)) for step in self._after(load)]
        for _ in range(_LONGEST_WALK):
            if not frontier:
                return derived_at
            step, derived = frontier.pop()
            if step is load or (step in derived_at and derived_at[step] <= derived):
                continue
            derived_at[step] = derived = derived & derived_at.get(step, derived)
            # Where its guard fails, a step leaves its results as they were, so those must be derived already.
            passes_on = not derived.isdisjoint(step.reads) and (step.guard is None or derived.issuperset(step.writes))
            derived = derived | set(step.writes) if passes_on else derived - set(step.writes)
            # With nothing left, the walk goes on only to correct the steps that it has been to.
            frontier += [(each, derived) for each in self._after(step) if derived or each in derived_at]
        return {step: derived_at[step] for step in self._straight_after(load) if step in derived_at}

    def is_checked_guess(self, load: Step) -> bool:
        """Whether its value is only for a compare-and-swap of its own address, which is tried again if that fails."""
        if load not in self._is_guess:
            self._is_guess[load] = isinstance(load.operation, ops.Load) and self._walk_guess(load, load.operation)
        return self._is_guess[load]

    def _walk_guess(self, load: Step, operation: ops.Load) -> bool:
        loaded, is_checked = frozenset(load.writes), False
        frontier = [(step, _Guess(loaded, loaded)) for step in self._after(load)]
        seen = set(frontier)
        while frontier and len(seen) < _LONGEST_WALK:
            step, guess = frontier.pop()
            copies, derived, found, verdicts = (registers - set(step.writes) for registers in guess)
            successors, takes_it = self._after(step), not guess.derived.isdisjoint(step.reads)
            if self._swaps_guess(step, operation, guess):
                found, is_checked = frozenset(step.writes), True
            elif step.operation.targets and step.guard and step.guard.register in guess.verdicts:
                successors = [min(successors, key=lambda each: self._flow.ranks[each.number])]  # only to try again
            elif takes_it and not step.is_pure:
                return False
            elif takes_it and not guess.found.isdisjoint(step.reads) and all(each.bits == 1 for each in step.writes):
                verdicts |= set(step.writes)
            elif takes_it or step.guard:
                derived |= set(step.writes) if takes_it else guess.derived
                copies |= set(step.writes) if _copies(step, guess.copies) else set()
            elif _copies(step, guess.found):
                found |= set(step.writes)
            live = frozenset(each for each in derived if self._flow.temporaries.get(each) is not step)
            new = {(each, _Guess(copies & live, live, found, verdicts)) for each in successors if live or verdicts}
            frontier += new - seen
            seen |= new
        return is_checked and not frontier

    def _swaps_guess(self, step: Step, load: ops.Load, guess: _Guess) -> bool:
        swap = step.operation
        if not isinstance(swap, ops.Atomic) or swap.reduction != "cas" or swap.width != load.width:
            return False
        is_compared = all(source.register in guess.copies for source in swap.operands[0])
        is_same_place = swap.pointer.offset == load.pointer.offset and self._are_equal(
            swap.pointer.base, load.pointer.base
        )
        return is_compared and is_same_place

    def _are_equal(self, first: Source, second: Source, depth: int = 0) -> bool:
        """Whether they are one register, or are each computed once, and in the same way."""
        if first == second:
            return True
        writers = [self._flow.writers[source.register] for source in (first, second)]
        if depth == _DEEPEST_ADDRESS or first.change != second.change or any(len(each) > 1 for each in writers):
            return False
        for steps, other in zip(writers, (second, first), strict=True):
            if steps and _copies(steps[0]) and self._are_equal(steps[0].operation.values[0], other, depth + 1):
                return True
        if not all(steps and isinstance(steps[0].operation, ops.Compute) for steps in writers):
            return False
        left, right = (steps[0].operation for steps in writers)
        are_alike = vars(left)["function"] == vars(right)["function"] and len(left.values) == len(right.values)
        return are_alike and all(
            self._are_equal(*pair, depth + 1) for pair in zip(left.values, right.values, strict=True)
        )

    @cached_property
    def volatile_data_loads(self) -> set[Step]:
        """The volatile loads that are no polls. A poll decides when a loop ends, or is such a loop's first try."""
        loads = [
            step for step in self._steps if isinstance(step.operation, ops.Load) and step.operation.manner.is_volatile
        ]
        if not loads:
            return set()
        users = {step: self._users_of(step) for step in self._flow.polling_steps}
        polls = {step for step, steps in users.items() if any(map(self._ends_a_loop, steps))}
        users_of_polls = {user for poll in polls for user in users[poll]}

        def is_first_try(load: Step) -> bool:
            return any(step.operation.targets for step in users[load]) and not users_of_polls.isdisjoint(users[load])

        return {load for load in loads if load in users and load not in polls and not is_first_try(load)}

    def _users_of(self, load: Step) -> set[Step]:
        """Directly, or through other registers."""
        users: set[Step] = set()
        frontier = [load]
        while frontier:
            writer = frontier.pop()
            new = {step for register in writer.writes for step in self._flow.reached(writer, register)} - users
            users |= new
            frontier += [step for step in new if Effect.READS not in step.effects]
        return users

    def _ends_a_loop(self, step: Step) -> bool:
        ranks = self._flow.ranks
        leaves = step.operation.targets or Effect.ENDS in step.effects
        loops = [loop for loop in self._loops if leaves and ranks[step.number] in loop]
        ways = [ranks[number] for number in self._flow.successors(step)]
        return any(len(ways) == 1 or any(rank not in loop for rank in ways) for loop in loops)

    @cached_property
    def _loops(self) -> list[range]:
        """The ranks of each."""
        ranks, ends = self._flow.ranks, dict[int, int]()
        for step in self._steps:
            for head in (ranks[number] for number in self._flow.successors(step) if number < len(ranks)):
                if head <= ranks[step.number]:
                    ends[head] = max(ends.get(head, 0), ranks[step.number])
        return [range(head, end + 1) for head, end in ends.items()]

    def _after(self, step: Step) -> list[Step]:
        return [self._steps[number] for number in self._flow.successors(step)]

    def _reached_from(self, start: Step, stops: set[Step]) -> set[Step]:
        reached: set[Step] = set()
        frontier = self._after(start)
        while frontier:
            if (step := frontier.pop()) not in reached and step not in stops:
                reached.add(step)
                frontier += self._after(step)
        return reached

    def _straight_after(self, load: Step) -> Iterator[Step]:
        for step in self._steps[load.number + 1 :]:
            if step.starts_block:
                return
            yield step


_uses: WeakKeyDictionary[Flow, Uses] = WeakKeyDictionary()


def uses_of(flow: Flow) -> Uses:
    """What it has worked out lasts as long as the program."""
    if flow not in _uses:
        _uses[flow] = Uses(flow)
    return _uses[flow]


def _is_anchor(step: Step, derived: Registers) -> bool:
    operation = step.operation
    is_ordered_load = isinstance(operation, ops.Load) and not operation.is_constant
    keeps_its_place = is_ordered_load or isinstance(operation, _ACCESSES | _UNITS_ACCESSES)
    return keeps_its_place and Effect.PRIVATE not in step.effects and not derived.isdisjoint(step.reads)


def _copies(step: Step, registers: Registers | None = None) -> bool:
    """Whether it only copies one register, or one of these."""
    compute = step.operation
    is_copy = isinstance(compute, ops.Compute) and compute.spread is ops.Spread.COPIES and len(compute.values) == 1
    return is_copy and (registers is None or compute.values[0].register in registers)
