"""Reading two sources so that they speak of the same buffers and variables."""

from __future__ import annotations

import re
from dataclasses import replace

from hwsim.tileir.ir.program import Program
from hwsim.tileir.ir.spans import Span
from hwsim.tileir.parsing import Untyped, module_of
from hwsim.tileir.printed.renaming import renamed
from hwsim.tileir.printed.syntax import Module

_NUMBERING = re.compile(r"\$\d+")


def with_arguments_of(before: Untyped, after: Untyped) -> Untyped:
    """`after`, with the names that `before` has for its arguments."""
    ours, theirs = module_of(before), module_of(after)
    if ours is None or theirs is None:
        return after
    has_headings = bool(ours.main.parameters and theirs.main.parameters)
    arguments = [module.main.parameters if has_headings else _buffers(module) for module in (ours, theirs)]
    new = [name for name in arguments[0] if name not in arguments[1]]
    old = [name for name in arguments[1] if name not in arguments[0]]
    if len(old) == len(new) and (has_headings or len(old) == 1):
        names = dict(zip(old, new, strict=True))
    else:  # their order says nothing, but a process's second `out` is printed as `out$1`
        by_stem = {_NUMBERING.sub("", name): name for name in new}
        names = {name: by_stem.pop(stem) for name in old if (stem := _NUMBERING.sub("", name)) in by_stem}
    return renamed(theirs, names) if names else after


def _buffers(module: Module) -> list[str]:
    """The caller's, in a text such as a conceptual_stmt, which has no heading to list them."""
    used = dict.fromkeys(form.text for form in module.forms() if form.kind == "name")
    defined = {form.text for form in module.forms() if form.kind in ("let", "let-in")}
    return [name.removesuffix(".buffer") for name in used if name.endswith(".buffer") and name not in defined]


def merged(before: Program, after: Program) -> Program:
    """A program with the buffers and variables of both, once their types are known to agree."""
    form = after.terms[0].form if after.terms else Span("", 0, 0)
    if (before.pipeline is None) != (after.pipeline is None):
        raise form.malformed("only one side is a whole pipeline. Pass two, or two parts of pipelines.")
    results = [[str(term.type) for term in side.terms if term.gives_value] for side in (before, after)]
    if results[0] != results[1]:
        gives = [", ".join(types[:8]) or "no value" for types in results]
        raise form.ill_typed(f"before gives {gives[0]}, but after gives {gives[1]}.")
    for kinds in ("buffers", "variables"):
        for name, type in getattr(after, kinds).items():
            if getattr(before, kinds).get(name, type) != type:
                raise form.ill_typed(f"{name!r} is {getattr(before, kinds)[name]} in before, but {type} in after.")
    return replace(
        before, buffers={**before.buffers, **after.buffers}, variables={**before.variables, **after.variables}
    )
