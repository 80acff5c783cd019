"""`Writer`: the lines of a kernel in Python, as the printers build them."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_LONGEST_OPERAND = 70

INFIX = {
    "add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">",
}  # fmt: skip
PREFIX = {"neg": "-", "not": "~"}
"""The operators that every language in Python spells alike."""


class Writer:
    """A printer puts brackets around every expression, and those that are not needed are dropped here."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._names: Counter[str] = Counter()

    @property
    def body(self) -> str:
        return "\n".join(self._lines)

    def name(self, stem: str) -> str:
        self._names[stem] += 1
        return f"{stem}{self._names[stem] - 1}"

    def line(self, statement: str) -> None:
        self._lines.append("    " * self._depth + ast.unparse(ast.parse(statement)))

    def bound(self, expression: str, stem: str = "t") -> str:
        """A name for it, from a line of its own. Findings and stories then point at just that."""
        self.line(f"{(name := self.name(stem))} = {expression}")
        return name

    def short(self, expression: str) -> str:
        return expression if len(expression) <= _LONGEST_OPERAND else self.bound(expression)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        if header != "else":
            header = ast.unparse(ast.parse(f"{header}: pass")).partition(":\n")[0]
        self._lines.append("    " * self._depth + f"{header}:")
        self._depth += 1
        before = len(self._lines)
        yield
        if len(self._lines) == before:
            self.line("pass")
        self._depth -= 1


def call(function: str, *arguments: object, **keywords: object) -> str:
    """Keywords that are None are left out."""
    named = (f"{name}={value}" for name, value in keywords.items() if value is not None)
    return f"{function}({listed([*arguments, *named])})"


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def with_new_axis(x: str, axis: int, rank: int) -> str:
    """`rank` is the result's."""
    return f"{x}[{listed('None' if each == axis else ':' for each in range(rank))}]"
