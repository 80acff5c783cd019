"""Reading s-expressions, with the position of each part for error messages. Nothing here recurses."""

from __future__ import annotations

import re
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hwsim.errors import InvalidInput
from hwsim.tileir.limits import MAX_DEPTH

T = TypeVar("T")
Walk = Generator[Any, Any, T]
"""A recursive function that yields its inner calls to `drive`, and is sent their results."""

_TOKEN = re.compile(
    r'(?P<skip>[\s\ufeff]+|;[^\n]*)|"(?P<string>(?:[^"\\]|\\.)*+)"|(?P<atom>[^\s\ufeff();"]+)|.', re.DOTALL
)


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
class Sexpr:
    """An atom, a string, or a list of `items`, at `start:end` of `source`."""

    source: str
    start: int
    end: int
    atom: str | None = None
    string: str | None = None
    items: list[Sexpr] = field(default_factory=list)

    @property
    def head(self) -> str | None:
        return self.items[0].atom if self.items else None

    @property
    def position(self) -> tuple[int, int]:
        return self.source.count("\n", 0, self.start) + 1, self.start - self.source.rfind("\n", 0, self.start)

    @property
    def excerpt(self) -> str:
        text = " ".join(self.source[self.start : min(self.end, self.start + 60)].split())
        return text + "..." * (self.end - self.start > 60)

    def malformed(self, cause: str) -> ParseError:
        return ParseError(*self.position, cause)

    def ill_typed(self, cause: str) -> IllTyped:
        return IllTyped(*self.position, cause)


def read(text: str) -> list[Sexpr]:
    """The top-level forms."""
    source = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    open_lists = [Sexpr(source, 0, 0)]
    for token in _TOKEN.finditer(source):
        if token.lastgroup == "skip":
            continue
        form = Sexpr(source, *token.span(), token["atom"], token["string"])
        if token[0] == ")":
            if len(open_lists) == 1:
                raise form.malformed("this ')' closes nothing. Remove it.")
            open_lists.pop().end = form.end
        elif token[0] == '"':
            raise form.malformed("this string never ends. Close it with a quote.")
        else:
            open_lists[-1].items.append(form)
        if token[0] == "(":
            if len(open_lists) > MAX_DEPTH:
                raise form.malformed(f"terms may nest {MAX_DEPTH} deep. Name inner ones with (let name term).")
            open_lists.append(form)
    if len(open_lists) > 1:
        raise open_lists[-1].malformed("this '(' is never closed. Add the missing ')'.")
    return open_lists[0].items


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
