"""What the texts of two pipelines say about the sizes and the parameters that are worth trying."""

from __future__ import annotations

from collections import defaultdict

from hwsim.tileir.ir.builder import COMPARISONS
from hwsim.tileir.ir.nodes import Node, nodes_under
from hwsim.tileir.ir.program import Program

_LARGEST_TILE = 1 << 12
_SCALAR_OPS = ("Bop", "Cast", "Select", "Not", "Function")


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
        self._sources: dict[Node, dict[str, int]] = {}
        """The variables that a scalar is made of, and what each has been divided by."""
        for program in programs:
            for node in nodes_under(program.terms):
                self._visit(node)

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
        elif node.op in (*_SCALAR_OPS, "Ramp", "Broadcast", "Shuffle"):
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
