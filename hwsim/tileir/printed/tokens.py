"""The words of Halide's printed IR."""

from __future__ import annotations

import re
from typing import NamedTuple

from hwsim.tileir.ir.spans import Span

NUMERIC_TYPE = r"(?:u?int|b?float)\d{1,3}(?:x\d{1,9})?"
_HANDLE_TYPE = r"\((?:[\w:<>, ]{1,200}\*(?:[ *]|const){0,20}|halide_\w+_t)\)"
_NAME = r"(?:ConvolutionShuffle\+(?=\()|(?:[\w.$#@]|::)++)"
_NUMBER = r"(?:\d++(?:\.\d*+)?(?:e[-+]?\d++)?|inf|nan)[fh]?(?![\w.$(\[])"

# A "caller" includes its "(", since a name that ends a line is not called by a "(" on the next.
_TOKEN = re.compile(
    rf"""(?P<skip>[^\S\n]+|\ufeff|//[^\n]*)
    |(?P<newline>\n)
    |(?P<string>"(?:[^"\\\n]|\\.)*+")
    |(?P<prefix>\({NUMERIC_TYPE}\)|{_HANDLE_TYPE})
    |(?P<reinterpret>reinterpret<(?:{NUMERIC_TYPE}|{_HANDLE_TYPE}(?:x\d+)?)>\()
    |(?P<number>{_NUMBER})
    |(?P<caller>(?!(?:if|in|for)\(){_NAME}\()
    |(?P<name>{_NAME})
    |(?P<mark>[<>=!]=|&&|\|\||.)""".replace("\n    |", "|")
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Tokens:
    """A cursor. Inside brackets, the end of a line is no token."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._matches = _TOKEN.finditer(source)
        self._open_brackets = 0
        self.last = Token("newline", "", 0)
        self.next = self._scan()
        self.after_next = self._scan()

    def take(self) -> Token:
        self.last, self.next, self.after_next = self.next, self.after_next, self._scan()
        return self.last

    def accept(self, text: str) -> bool:
        if found := self.next.text == text:
            self.take()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def name(self) -> str:
        if self.next.kind != "name":
            raise self.unexpected("a name")
        return self.take().text

    def skip_newlines(self) -> None:
        while self.next.kind == "newline":
            self.take()

    def skip_line(self) -> None:
        while self.next.kind not in ("newline", "end"):
            self.take()

    @property
    def here(self) -> Span:
        return Span(self.source, self.next.start, self.next.end)

    def unexpected(self, wanted: str) -> Exception:
        if self.next.kind == "end":
            return self.here.malformed(f"the text ends where {wanted} belongs. Pass all that Halide printed.")
        found = "the end of the line" if self.next.kind == "newline" else f"{self.next.text[:40]!r}"
        return self.here.malformed(f"{found} stands where {wanted} belongs. Pass the text as Halide printed it.")

    def _scan(self) -> Token:
        for match in self._matches:
            kind, text = match.lastgroup or "", match[0]
            if kind == "skip" or (kind == "newline" and self._open_brackets > 0):
                continue
            if kind in ("mark", "caller", "reinterpret"):
                self._open_brackets += (text[-1] in "([") - (text in ")]")
            return Token(kind, text, match.start())
        return Token("end", "", len(self.source))
