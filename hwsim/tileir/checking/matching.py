"""Reading two sources so that they speak of the same buffers, with the same types."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from hwsim.numerics.formats import Format
from hwsim.tileir.ir.program import Program
from hwsim.tileir.ir.spans import Span
from hwsim.tileir.parsing import typed
from hwsim.tileir.printed import syntax
from hwsim.tileir.printed.inference import Inferred, Unknown, infer

Untyped = Program | syntax.Module
_HOW_TO_STATE = "types= or --dtype"


def with_arguments_of(before: Untyped, after: Untyped) -> Untyped:
    """Arguments with other names match by position, since a process's second `out` is printed as `out$1`."""
    ours, theirs = _module(before), _module(after)
    if ours is None or theirs is None or len(ours.main.parameters) != len(theirs.main.parameters):
        return after
    old = [name for name in theirs.main.parameters if name not in ours.main.parameters]
    new = [name for name in ours.main.parameters if name not in theirs.main.parameters]
    text = theirs.main.body.source
    if not old or any(re.search(_uses_of([name]), text) for name in new):
        return after
    names = dict(zip(old, new, strict=False))
    return syntax.read(re.sub(_uses_of(old), lambda use: names.get(use[0], use[0]), text))


def agreed_types(before: Untyped, after: Untyped, given: Mapping[str, Format]) -> tuple[dict[str, Format], list[str]]:
    """A type for every buffer, and notes on those that neither side settles.

    What is certain on either side comes first, and then the plainest reading of `before`. So if a lowering has made a
    tile unsigned, that does not pass as news about the buffer.
    """
    sides = [_inferred(side, given) for side in (before, after)]
    types, guessed, notes = {**given, **sides[1].stated, **sides[0].stated}, [], []
    for name in dict.fromkeys([*sides[0].buffers, *sides[1].buffers]):
        unknowns = [side.buffers[name] for side in sides if name in side.buffers]
        possible = [each for each in unknowns[0].root.candidates if each in unknowns[-1].root.candidates]
        if name in types or not possible:
            continue
        readings = [each.likely for each in unknowns if each.likely and each.likely in possible]
        types[name] = [*readings, *possible][0]
        if len(set(readings)) > 1:
            notes.append(
                f"after reads {name} as {readings[1]}. The text of before would be the same for that, but was read "
                f"as {readings[0]}. If {name} does hold {readings[1]}, say so with {_HOW_TO_STATE}"
            )
        elif len(possible) > 1 and readings and not unknowns[0].likely:
            notes.append(
                f"only after says that {name} holds {types[name]}, so a wrong sign or type there was not looked for. "
                f"State it with {_HOW_TO_STATE}"
            )
        elif len(possible) > 1:
            guessed.append(f"{name} as {types[name]}")
    if guessed:
        notes.append(
            f"the text leaves types open, and hwsim took {', '.join(guessed)}. State them with {_HOW_TO_STATE}"
        )
    return types, notes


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


def _module(source: Untyped) -> syntax.Module | None:
    return source.syntax if isinstance(source, Program) else source


def _inferred(source: Untyped, given: Mapping[str, Format]) -> Inferred:
    if (module := _module(source)) is None:
        return Inferred({name: Unknown((format,)) for name, format in typed(source, {}).buffers.items()})
    return infer(module, {**(source.given_types if isinstance(source, Program) else {}), **given})


def _uses_of(names: list[str]) -> str:
    """A pattern for these names, alone or as the start of a name such as out.min.0."""
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return rf"(?<![\w.$])(?:{longest_first})(?![\w$(]|, target| \()"
