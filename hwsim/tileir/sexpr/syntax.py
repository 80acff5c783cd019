"""Reading s-expressions, with the position of each part for error messages. Nothing here recurses."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from hwsim.tileir.ir.spans import Span
from hwsim.tileir.limits import MAX_DEPTH

_TOKEN = re.compile(
    r'(?P<skip>[\s\ufeff]+|;[^\n]*)|"(?P<string>(?:[^"\\]|\\.)*+)"|(?P<atom>[^\s\ufeff();"]+)|.', re.DOTALL
)


@dataclass(eq=False, repr=False)
class Sexpr(Span):
    """An atom, a string, or a list of `items`."""

    atom: str | None = None
    string: str | None = None
    items: list[Sexpr] = field(default_factory=list)

    @property
    def head(self) -> str | None:
        return self.items[0].atom if self.items else None


def read(source: str) -> list[Sexpr]:
    """The top-level forms."""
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
