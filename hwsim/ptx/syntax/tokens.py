"""PTX text as tokens, and errors that give line and column."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hwsim.errors import InvalidInput

MAX_DEPTH = 48

_TOKEN = re.compile(
    r"""(?:[ \t\f\v\xa0\0\ufeff]+|//[^\n]*)*
    (?:(?P<newline>\n)|(?P<comment>/\*.*?\*/)
      |(?P<name>[%$_A-Za-z][\w$]*(?:(?:\.|::)[\w$]+)*)
      |(?P<number>0[xXfFdDbB][0-9a-fA-F]+U?|(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?U?)
      |(?P<directive>\.\w+(?:::\w+)*)
      |(?P<string>"(?:[^"\\\n]|\\.)*")
      |(?P<symbol>/\*|<<|>>|[<>=!]=|&&|\|\||.)|\Z)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    column: int


class Real(NamedTuple):
    """A floating-point literal, as the bits of an f32 (0f...) or an f64."""

    code: int
    bits: int


def error_at(line: int, column: int, message: str) -> InvalidInput:
    return InvalidInput(f"line {line}, column {column}: {message}")


def _tokens(text: str) -> Iterator[Token]:
    line, line_start = 1, 0
    for match in _TOKEN.finditer(text):
        if (kind := match.lastgroup) in ("newline", "comment"):
            if breaks := match[kind].count("\n"):
                line, line_start = line + breaks, text.rindex("\n", 0, match.end()) + 1
        elif kind:
            token = Token(kind, match[kind], line, match.start(kind) - line_start + 1)
            if token.text == "/*":
                raise error_at(token.line, token.column, "this comment never ends. Close it with */.")
            yield token
    while True:
        yield Token("end", "", line, len(text) - line_start + 1)


class Tokens:
    """A cursor. `next` is the token that has not been taken yet."""

    def __init__(self, text: str) -> None:
        self._stream, self._depth = _tokens(text), 0
        self.next, self._after = next(self._stream), next(self._stream)

    def take(self) -> Token:
        token, self.next, self._after = self.next, self._after, next(self._stream)
        return token

    def peek(self) -> Token:
        """The one after `next`."""
        return self._after

    def accept(self, text: str) -> bool:
        return self.next.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(repr(text))

    def take_kind(self, kind: str, what: str) -> Token:
        if self.next.kind != kind:
            raise self.expected(what)
        return self.take()

    def rest_of_line(self, line: int) -> list[Token]:
        rest = []
        while self.next.line == line and self.next.kind != "end":
            rest.append(self.take())
        return rest

    def skip_past(self, text: str) -> None:
        while not self.accept(text):
            if self.take().kind == "end":
                raise self.expected(repr(text))

    def expected(self, what: str) -> InvalidInput:
        found = "the text ends" if self.next.kind == "end" else f"found {self.next.text[:40]!r}"
        return self.error(f"expected {what}, but {found}.")

    def error(self, message: str) -> InvalidInput:
        return error_at(self.next.line, self.next.column, message)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.error(f"this is nested more than {MAX_DEPTH} deep, which is the limit.")
        yield
        self._depth -= 1
