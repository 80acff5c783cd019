"""The first store that differs between two pipelines.

If both have the same stores in the same loops, as they do before and after one pass, every store is compared with its
twin. Otherwise their intermediate buffers cannot be compared, and it is the first store that leaves an output wrong.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.tileir.checking.comparison import Comparison, Outcome, differences, element
from hwsim.tileir.checking.verdict import FirstStore
from hwsim.tileir.ir.nodes import Node, nodes_under
from hwsim.tileir.running.lanes import joined, numbers
from hwsim.tileir.running.memory import Stored
from hwsim.tileir.running.run import Run

Candidate = tuple[Stored, int, str]
"""A statement's stores, one of their rows, and what is wrong with that."""


def first_store(comparison: Comparison, outcome: Outcome) -> FirstStore | None:
    assert outcome.difference is not None
    name, places = outcome.difference.buffer, outcome.difference.places
    if name is None or places is None:
        return None
    before = comparison.run(comparison.before, outcome.inputs, traces=True).finish()
    after = comparison.run(comparison.after, outcome.inputs, like=before, traces=True).finish()
    ours, theirs = _by_statement(before), _by_statement(after)
    wrong = list(_wrong_outputs(theirs, outcome, name, places, before, after))
    has_twins = [_signature(each) for each in ours] == [_signature(each) for each in theirs]
    if has_twins:  # lanes that no result needs may hold junk, so both sides get the same
        twins = _by_statement(comparison.run(comparison.before, outcome.inputs, like=before, traces=True).finish())
        wrong = list(_unlike_twins(twins, theirs, outcome)) or wrong
    if wrong:
        return _earliest("after", after, wrong)
    missing = [
        (stores, row, f"it stores {element(outcome.inputs, name, place)}, and after does not")
        for stores, row, _, place in _stores_to(ours, before, name, places)
    ]
    return _earliest("before", before, missing) if missing else None


def _by_statement(run: Run) -> list[Stored]:
    """In the order of the text, each with its rows in the order of the loops."""
    groups: dict[Node, list[Stored]] = defaultdict(list)
    for stored in run.trace:
        if not groups[stored.node] or stored.indices.shape[1] == groups[stored.node][0].indices.shape[1]:
            groups[stored.node].append(stored)
    statements = []
    for node in nodes_under(run.program.terms):
        if group := groups.get(node):
            counts, indices, mask = (
                np.vstack([getattr(each, part) for each in group]) for part in ("counts", "indices", "mask")
            )
            order = np.lexsort([np.arange(len(counts)), *counts.T[::-1]])
            values = joined([each.values for each in group], np.vstack).moved(lambda array: array[order])  # noqa: B023
            statements.append(Stored(node, group[0].loops, counts[order], indices[order], values, mask[order]))
    return statements


def _signature(stores: Stored) -> tuple[object, ...]:
    return stores.node.buffer_name, stores.values.format, stores.indices.shape, stores.counts.tobytes()


def _unlike_twins(ours: list[Stored], theirs: list[Stored], outcome: Outcome) -> Iterator[Candidate]:
    for twin, stores in zip(ours, theirs, strict=False):
        if _signature(twin) != _signature(stores):
            return
        is_moved = (twin.mask != stores.mask) | (twin.mask & (twin.indices != stores.indices))
        is_changed = stores.mask & differences(twin.values, stores.values, exact=outcome.exact)
        for row, lane in np.argwhere(is_moved | is_changed)[:1]:
            effect = f"it {_effect(stores, row, lane, outcome)}, where before {_effect(twin, row, lane, outcome)}"
            yield stores, int(row), effect


def _effect(stores: Stored, row: int, lane: int, outcome: Outcome) -> str:
    name, index = stores.node.buffer_name, int(stores.indices[row, lane])
    if not stores.mask[row, lane]:
        return f"stores nothing in lane {lane}"
    is_output = stores.node.buffer.op == "V"
    target = (
        element(outcome.inputs, name, index + outcome.inputs.layouts[name].origin) if is_output else f"{name}[{index}]"
    )
    return f"stores {numbers(stores.values[row, lane])} to {target}"


def _wrong_outputs(
    statements: list[Stored], outcome: Outcome, name: str, places: Array, before: Run, after: Run
) -> Iterator[Candidate]:
    """Stores of what turns out to be an element's final and wrong value."""
    for stores, row, lane, place in _stores_to(statements, after, name, places):
        final = numbers(before.buffers[name].take(np.array(place)))
        yield stores, row, f"it {_effect(stores, row, lane, outcome)}, which before leaves as {final}"


def _stores_to(statements: list[Stored], run: Run, name: str, places: Array) -> Iterator[tuple[Stored, int, int, int]]:
    """For each statement, the row, lane and place of its first store of a final value to one of these places."""
    buffer = run.buffers[name]
    for stores in statements:
        if stores.node.buffer.op == "V" and stores.node.buffer_name == name:
            targets = np.where(stores.mask, stores.indices + buffer.origin, 0)
            hits = stores.mask & np.isin(targets, places) & (stores.values.codes == buffer.codes[targets])
            for row, lane in np.argwhere(hits)[:1]:
                yield stores, int(row), int(lane), int(targets[row, lane])


def _earliest(side: str, run: Run, candidates: list[Candidate]) -> FirstStore:
    position = {node: number for number, node in enumerate(nodes_under(run.program.terms))}

    def time(candidate: Candidate) -> list[tuple[int, int]]:
        stores, row, _ = candidate
        return [
            *zip(map(position.__getitem__, stores.loops), stores.counts[row].tolist(), strict=True),
            (position[stores.node], 0),
        ]

    stores, row, effect = min(candidates, key=time)
    loops = {
        loop.detail.counter.detail: count for loop, count in zip(stores.loops, stores.counts[row].tolist(), strict=True)
    }
    return FirstStore(side, stores.node.form.line, loops, effect)
