"""The order in which an expression's nodes are evaluated. It is worked out once, and serves every run."""

from __future__ import annotations

from typing import NamedTuple

from hwsim.tileir.ir.nodes import FRESH_BUFFER, Node, nodes_under
from hwsim.tileir.ir.signatures import stored_format

_NEVER_CONSTANT = {"Bound", "Load", "Store", "Call", "Branch", "Error", "ExprVar"}


class Step(NamedTuple):
    node: Node
    operands: tuple[int, ...]
    """The earlier steps whose values it takes."""
    is_constant: bool
    """It has one value throughout a run."""


def plan_of(root: Node) -> list[Step]:
    """A shared node has one step. The last is the root's."""
    steps: list[Step] = []
    numbers: dict[Node, int] = {}
    for node in nodes_under([root], _operands):
        operands = tuple(numbers[operand] for operand in _operands(node))
        is_constant = node.op not in _NEVER_CONSTANT and all(steps[number].is_constant for number in operands)
        is_constant &= not (node.op == "V" and node.detail == FRESH_BUFFER)
        numbers[node] = len(steps)
        steps.append(Step(node, operands, is_constant))
    return steps


def _operands(node: Node) -> tuple[Node, ...]:
    """The children that are evaluated before it."""
    if node.op == "ExprVar" and stored_format(node.children[0]) is not None:
        return ()
    return node.children[:1] if node.op == "Branch" else node.children
