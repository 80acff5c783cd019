"""Typed terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from hwsim.numerics.formats import FORMATS, FloatFormat, Format, IntFormat
from hwsim.tileir.sexpr import Sexpr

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
    form: Sexpr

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
        while node.op in ("Var", "Let", "Loc2Loc") and node.children:
            node = node.children[-1]
        return node
