"""Typed terms. Those with the names of Halide's own nodes need no comment. The others are:

| op | children | detail | |
| --- | --- | --- | --- |
| V | | name | A buffer that the caller supplies |
| Var | the named term | | With no child, it is a free variable, and `detail` is its name |
| Bound | | the node | What a Bind, an Allocate or a Counter has left in the frame |
| Bind | value | | A `let` statement |
| Counter | | name | A loop's variable |
| Function | operands | name | A row of `functions.py` |
| Call | operands | name | A row of `signatures.py` |
| Branch | condition, two values | | Unlike Select, it evaluates a value only where that is chosen |
| If | conditions and Blocks, in turn | | The first Block whose condition holds runs |
| Wait | condition | | Other tasks of a Fork run until it holds |
| Error | the numbers | `Message` | Evaluating it fails the run |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from hwsim.numerics.formats import FORMATS, FloatFormat, Format, IntFormat
from hwsim.tileir.ir.spans import Span

ELEMENT_TYPES: dict[tuple[str, int], Format] = {
    **{
        (kind, bits): FORMATS[f"{letter}{bits}"]
        for kind, letter in (("Int", "s"), ("UInt", "u"))
        for bits in (8, 16, 32, 64)
    },
    **{("Float", bits): FORMATS[f"f{bits}"] for bits in (16, 32, 64)},
    ("BFloat", 16): FORMATS["bf16"],
    ("UInt", 1): FORMATS["b1"],
}
_SPELLINGS = {format: f"{kind} {bits}" for (kind, bits), format in ELEMENT_TYPES.items()}

FRESH_BUFFER = "DUMMY_STORE_NAME"
"""Inside an ExprVar, a store to this name fills the ExprVar's own buffer."""


class Type(NamedTuple):
    """A vector type. A `format` of None is a Handle."""

    format: Format | None
    lanes: int

    @property
    def is_integer(self) -> bool:
        return isinstance(self.format, IntFormat) and self.format.bits > 1

    @property
    def is_number(self) -> bool:
        return self.is_integer or isinstance(self.format, FloatFormat)

    def __str__(self) -> str:
        return f"({_SPELLINGS[self.format] if self.format else 'Handle'} {self.lanes})"


HANDLE, STATEMENT = Type(None, 1), Type(None, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """`op` is the constructor's name, and `detail` its arguments that are not terms. Nodes may be shared."""

    op: str
    type: Type
    children: tuple[Node, ...]
    detail: Any
    form: Span

    @property
    def format(self) -> Format:
        assert self.type.format is not None
        return self.type.format

    @property
    def stores(self) -> bool:
        return self.op == "Store" or (self.op == "Call" and "store" in self.detail)

    @property
    def gives_value(self) -> bool:
        """A store intrinsic is typed Int32, but means nothing by it."""
        return self.type.format is not None and not self.source.stores

    @property
    def source(self) -> Node:
        """The node that computes this one's value, behind any names and moves."""
        node = self
        while node.op == "Bound" or (node.op in ("Var", "Let", "Loc2Loc") and node.children):
            node = node.detail if node.op == "Bound" else node.children[-1]
        return node

    @property
    def buffer(self) -> Node:
        """The V, ExprVar or Allocate that this node accesses."""
        return next(child for child in self.children if child.type == HANDLE).source

    @property
    def buffer_name(self) -> str:
        return str(self.buffer.detail.name if self.buffer.op == "Allocate" else self.buffer.detail)


class Allocation(NamedTuple):
    """The detail of an Allocate, whose children are a condition and the factors of its size."""

    name: str
    format: Format
    is_tile: bool = False


class Loop(NamedTuple):
    """The detail of a For, whose children are its first value, its extent and its body."""

    counter: Node
    kind: str
    """The word that Halide prints: "for", "parallel", "gpu_thread" and so on."""
    stored: frozenset[str]
    """The buffers that its body may store to."""
    widest: int
    """The most lanes of a value in its body."""
    ops: frozenset[str]
    """Those in its body."""


class Message(NamedTuple):
    """A call to one of Halide's error functions. In `arguments`, None stands for the Error's next child."""

    function: str
    arguments: tuple[str | None, ...]


def nodes_under(
    roots: Iterable[Node], children: Callable[[Node], Sequence[Node]] = attrgetter("children")
) -> Iterator[Node]:
    """Each once, in the order of the text, with children before their parents."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((child, False) for child in reversed(children(node)))]
