"""PTX text as tokens, with constant expressions and errors that give line and column."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable, Iterator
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
      |(?P<symbol>/\*|<<|>>|.)|\Z)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << (b & 63)),
    ">>": (4, lambda a, b: a >> (b & 63)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "~": operator.inv, "!": operator.not_}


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

    def integer(self) -> int:
        if isinstance(value := self.constant(), Real):
            raise self.error("the number before this must be an integer.")
        return value

    def constant(self, weakest: int = 1) -> int | Real:
        """Integers are 64 bits wide, and wrap."""
        left = self._unary()
        while self.next.text in _BINARY and _BINARY[self.next.text][0] >= weakest:
            symbol = self.take()
            strength, apply = _BINARY[symbol.text]
            right = self.constant(strength + 1)
            if isinstance(left, Real) or isinstance(right, Real) or (symbol.text == "/" and not right):
                raise error_at(symbol.line, symbol.column, "this expression has no integer value. Write its result.")
            left = (apply(left, right) + 2**63) % 2**64 - 2**63
        return left

    def _unary(self) -> int | Real:
        if self.next.kind == "number":
            return _number(self.take())
        if self.accept("WARP_SZ"):
            return 32
        if self.next.text not in (*_UNARY, "("):
            raise self.expected("a number")
        with self.nested():
            symbol = self.take().text
            value = self.constant() if symbol == "(" else self._unary()
        if symbol == "(":
            self.expect(")")
            return value
        if not isinstance(value, Real):
            return int(_UNARY[symbol](value))
        if symbol in "~!":
            raise self.error(f"{symbol} takes an integer.")
        return Real(value.code ^ (symbol == "-") << value.bits - 1, value.bits)


def _number(token: Token) -> int | Real:
    text = token.text.lower().removesuffix("u")
    if re.fullmatch(r"0f[0-9a-f]{8}|0d[0-9a-f]{16}", text):
        return Real(int(text[2:], 16), 4 * len(text[2:]))
    if re.fullmatch(r"0x[0-9a-f]{1,32}|0b[01]{1,64}|0[0-7]{0,32}|[1-9][0-9]{0,19}", text):
        if (value := int(text, 8 if text.isdigit() and text[0] == "0" else 0)) < 2**64:
            return value
    elif not text.isdigit() and re.fullmatch(r"[0-9.]+(e[-+]?[0-9]+)?", text):
        return Real(int.from_bytes(struct.pack(">d", float(text))), 64)
    raise error_at(token.line, token.column, f"{token.text[:40]} is not a PTX number of at most 64 bits.")
