"""Races between the iterations of a parallel loop, which any order is legal for.

A run takes them in order. If a second run that takes them backwards ends otherwise, that proves a race, whether it is
between a store and a load or between two stores. Tiles that overlap store the same values, and so pass.
"""

from __future__ import annotations

from collections.abc import Collection

from hwsim.errors import Fault
from hwsim.tileir.checking.comparison import Comparison, Outcome, contents, differences
from hwsim.tileir.ir.nodes import Node, nodes_under
from hwsim.tileir.running.run import Run

_ORDERED = {"Atomic", "Wait", "Fork"}
"""An atomic sum may round otherwise in another order, and a semaphore gives an order of its own."""


def new_race(comparison: Comparison, outcome: Outcome) -> Fault | None:
    """One in `after`, unless the results of `before` depend on the order too."""
    assert outcome.after is not None
    loops = _parallel_loops(outcome.after)

    def changes(run: Run, backwards: Collection[Node]) -> bool:
        like = None if run is outcome.before else outcome.before
        try:
            again = comparison.run(run.program, outcome.inputs, like=like, backwards=backwards).finish()
        except Fault:
            return True
        for name in comparison.compared:
            again.buffers[name].grow(run.buffers[name].codes.size)
            if differences(contents(run.buffers[name]), contents(again.buffers[name]), exact=True).any():
                return True
        return False

    if not loops or not changes(outcome.after, loops) or changes(outcome.before, _parallel_loops(outcome.before)):
        return None
    loop = next((each for each in loops if changes(outcome.after, [each])), loops[0])
    words = "the results change if the iterations of this parallel loop run backwards, which is a race."
    return Fault("bad-state", loop.form.placed(words))


def _parallel_loops(run: Run) -> list[Node]:
    loops = (node for node in nodes_under(run.program.terms) if node.op == "For")
    return [each for each in loops if each.detail.kind in ("parallel", "gpu_block") and not each.detail.ops & _ORDERED]
