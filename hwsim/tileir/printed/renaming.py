"""Giving a printed pipeline's arguments other names. The text stays, so errors point into the user's own file."""

from __future__ import annotations

import re
from collections.abc import Mapping

from hwsim.tileir.printed import syntax

_NAMING_KINDS = ("name", "load", "store", "let", "let-in", "allocate", "tile", "free")
_LABEL = re.compile(r'"((?:(?:Input|Output) buffer )?)(.*)"')
"""How an assertion's message names an argument."""


def renamed(module: syntax.Module, names: Mapping[str, str]) -> syntax.Module:
    """A name such as out.min.0 follows `out`. If the pipeline uses a new name already, the two are swapped."""
    swaps = {**{new: old for old, new in names.items()}, **names}
    longest_first = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    start = re.compile(rf"\A(?:{longest_first})(?=\.|\Z)")

    def swapped(name: str) -> str:
        return start.sub(lambda found: swaps[found[0]], name)

    def with_parameters(function: syntax.Function) -> syntax.Function:
        return function._replace(parameters=tuple(map(swapped, function.parameters)))

    copy = syntax.read(module.main.body.source)
    for form in set(copy.forms()):
        if form.kind in _NAMING_KINDS:
            form.text = swapped(form.text)
        elif form.kind == "string" and (label := _LABEL.fullmatch(form.text)):
            form.text = f'"{label[1]}{swapped(label[2])}"'
    closures = {name: with_parameters(closure) for name, closure in copy.closures.items()}
    return syntax.Module(with_parameters(copy.main), closures)
