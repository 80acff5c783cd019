"""Places in a text, the errors that name them, and a way to walk a deep tree without recursion."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from hwsim.errors import InvalidInput, Unsupported

T = TypeVar("T")
Walk = Generator[Any, Any, T]
"""A recursive function that yields its inner calls to `drive`, and is sent their results."""


class PositionedError(InvalidInput):
    def __init__(self, line: int, column: int, cause: str) -> None:
        super().__init__(line, column, cause)
        self.line, self.column, self.cause = line, column, cause

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.cause}"


class ParseError(PositionedError):
    """The text is not a term of the IR."""


class IllTyped(PositionedError):
    """A term's types or lane counts do not fit together."""


@dataclass(eq=False, repr=False)
class Span:
    """The characters `start:end` of `source`."""

    source: str
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    @property
    def position(self) -> tuple[int, int]:
        return self.line, self.start - self.source.rfind("\n", 0, self.start)

    @property
    def excerpt(self) -> str:
        text = " ".join(self.source[self.start : min(self.end, self.start + 60)].split())
        return text + "..." * (self.end - self.start > 60)

    def placed(self, cause: str) -> str:
        return str(self.malformed(cause))

    def malformed(self, cause: str) -> ParseError:
        return ParseError(*self.position, cause)

    def ill_typed(self, cause: str) -> IllTyped:
        return IllTyped(*self.position, cause)

    def unsupported(self, cause: str) -> Unsupported:
        return Unsupported(self.placed(cause))


def drive(walk: Walk[T]) -> T:
    """Run a `Walk` on a stack of its own, so that Python's recursion limit does not bound a term's depth."""
    stack, result = [walk], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[return-value]
