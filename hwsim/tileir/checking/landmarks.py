"""What the texts of two programs say about the sizes, parameters and contents that are worth trying."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from hwsim.tileir.ir.builder import COMPARISONS
from hwsim.tileir.ir.nodes import Node, nodes_under
from hwsim.tileir.ir.program import Field, Program

_LARGEST_TILE = 1 << 12
_SCALAR_OPS = ("Bop", "Cast", "Select", "Not", "Function")
_CHOICES = ("Select", "Branch")
_MOVES = ("Ramp", "Broadcast", "Shuffle")


class Turn(NamedTuple):
    """A condition on free variables, such as a specialisation's."""

    constants: dict[str, float]
    """What it compares each variable with, and what the conditions around it do."""
    block: Node | None
    """What runs if it holds, unless it is part of an expression."""


class Landmarks:
    """All keys are the names of free variables, such as out.extent.0."""

    def __init__(self, *programs: Program) -> None:
        self.divisors: dict[str, set[int]] = defaultdict(set)
        """The sizes of the tiles and vectors that it is split into."""
        self.thresholds: dict[str, set[float]] = defaultdict(set)
        """The constants that it is compared with, as in a specialisation."""
        self.structural: set[str] = set()
        """Those that a loop, an allocation or an index depends on."""
        self.packed: set[str] = set()
        """The buffers that AMX loads its B operands from."""
        self.edges: set[float] = set()
        """The constants that loaded values or parameters are compared with, or clamped to."""
        self.turns: list[Turn] = []
        self._data: set[Node] = set()
        """The values that come from loads or parameters."""
        self._compared: dict[Node, dict[str, float]] = {}
        """Of a condition, as `Turn.constants`."""
        self._sources: dict[Node, dict[str, int]] = {}
        """The variables that a scalar is made of, and what each has been divided by."""
        for program in programs:
            for node in nodes_under(program.terms):
                self._visit(node)
                self._note_edges(node)
                self._note_comparisons(node)
            self._find_turns(program)

    def tile(self, name: str) -> int:
        return max(self.divisors.get(name) or [1])

    def sources(self, node: Node) -> dict[str, int]:
        return self._sources.get(node, {})

    def _visit(self, node: Node) -> None:
        children = node.children
        if node.op == "Var":
            self._sources[node] = {node.detail: 1}
        elif node.op == "Bound":
            self._sources[node] = self.sources(node.detail)
        elif node.op in (*_SCALAR_OPS, *_MOVES):
            self._sources[node] = self._combined(node)
        elif node.op in ("For", "Allocate", "Load", "Store", "Call"):
            deciding = {"For": children[:2], "Load": children[1:], "Store": children[1:2]}.get(node.op, children)
            self.structural.update(name for child in deciding for name in self.sources(child))
        if node.op == "Call" and node.detail == "tile_matmul":
            operand = children[5].source
            if operand.op == "Call" and operand.detail == "tile_load" and operand.buffer.op == "V":
                self.packed.add(operand.buffer_name)

    def _combined(self, node: Node) -> dict[str, int]:
        sources: dict[str, int] = {}
        for child in node.children:
            sources |= {name: max(scale, sources.get(name, 1)) for name, scale in self.sources(child).items()}
        constants = [child.detail for child in node.children if child.op == "Imm"]
        if node.op != "Bop" or not constants:
            return sources
        if (
            node.detail in ("Div", "Mod")
            and node.type.is_integer
            and node.children[1].op == "Imm"
            and constants[-1] > 1
        ):
            divided = {name: min(scale * constants[-1], _LARGEST_TILE) for name, scale in sources.items()}
            for name, divisor in divided.items():
                self.divisors[name].add(divisor)
            return divided if node.detail == "Div" else {}
        if node.detail == "Mul" and node.type.is_integer and constants[0] > 1:
            return {name: max(1, scale // constants[0]) for name, scale in sources.items()}
        if node.detail in COMPARISONS:
            for name in sources:
                self.thresholds[name].add(constants[0])
        return sources

    def _note_edges(self, node: Node) -> None:
        is_parameter = node.op == "Var" and not node.children and Field.named(node.detail) is None
        if node.op == "Load" or is_parameter or any(each in self._data for each in _operands(node)):
            self._data.add(node)
            if node.op == "Bop" and node.detail in (*COMPARISONS, "Min", "Max"):
                self.edges.update(_constants(node))

    def _note_comparisons(self, node: Node) -> None:
        if node.op == "Bop" and node.detail in COMPARISONS:
            self._compared[node] = {name: each for each in _constants(node) for name in self.sources(node)}
        elif node.op in ("Bound", "Not", "Broadcast") or (node.op == "Bop" and node.detail in ("And", "Or")):
            self._compared[node] = {}
            for operand in _operands(node):
                self._compared[node] |= self._compared.get(operand, {})

    def _find_turns(self, program: Program) -> None:
        """But for those in assertions."""
        pending: list[tuple[Node, dict[str, float]]] = [(term, {}) for term in program.terms]
        seen: set[Node] = set()
        while pending:
            node, around = pending.pop()
            if node in seen or node.op == "Assert":
                continue
            seen.add(node)
            if node.op == "If":
                for condition, block in zip(node.children[::2], node.children[1::2], strict=True):
                    own = self._compared.get(condition, {})
                    if own:
                        self.turns.append(Turn(around | own, block))
                    pending.append((block, around | own))
                continue
            if node.op in _CHOICES and (own := self._compared.get(node.children[0], {})):
                self.turns.append(Turn(around | own, None))
            pending += [(child, around) for child in node.children]


def _operands(node: Node) -> tuple[Node, ...]:
    return (node.detail,) if node.op == "Bound" else node.children


def _constants(node: Node) -> list[float]:
    """Those of its operands that are one, in every lane."""
    constants = []
    for operand in node.children:
        while operand.source.op == "Broadcast":
            operand = operand.source.children[0]
        if operand.source.op == "Imm":
            constants.append(operand.source.detail)
    return constants
