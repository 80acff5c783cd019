"""`parse`: from either kind of text to a `Program`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hwsim.errors import InvalidInput, either
from hwsim.files import decoded, read_text
from hwsim.numerics.formats import Format, TypeLike, format_of
from hwsim.tileir.ir.nodes import ELEMENT_TYPES
from hwsim.tileir.ir.program import Program
from hwsim.tileir.limits import MAX_CHARACTERS
from hwsim.tileir.printed import syntax
from hwsim.tileir.printed.reader import build_program
from hwsim.tileir.sexpr.egglog import read_program

Source = str | bytes | os.PathLike[str] | Sequence[str] | Program
Untyped = Program | syntax.Module

# A terminal's colours, and the heading that HL_DEBUG_CODEGEN puts above a pass's output.
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|\A *Lowering (?:after|before) .*")
# A comment, or a first "(" and then somewhere a constructor. Halide would print an operator after such a name.
_S_EXPRESSIONS = re.compile(
    r"\s*+(?:;|\Z|(?=\().*?\(\s*+[A-Z]\w*+(?:\s*+\Z|\s++(?![-+*/%<>=!&|]+\s))|\(\s*+[A-Z]\w*+\))", re.S
)


def parse(source: Source, types: Mapping[str, TypeLike] | None = None) -> Program:
    """Read and type-check s-expressions, or what Halide prints: text, a list of texts, or a `Path`.

    Of an egglog file, the top-level `let` terms count, less those that later ones only use as parts. Rules,
    declarations and comments are ignored.

    Args:
        types: Element types, for the buffers whose own a printed pipeline does not state.
    """
    stated = read_types(types)
    program = typed(untyped(source), stated)
    require_types(program, stated)
    return program


def untyped(source: Source) -> Untyped:
    """As far as a source can be read without knowing its buffers' types."""
    if isinstance(source, Program):
        return source
    text = _text_of(source)
    return read_program(text) if _S_EXPRESSIONS.match(text) else syntax.read(_DECORATION.sub("", text))


def module_of(source: Untyped) -> syntax.Module | None:
    """None for s-expressions."""
    return source.syntax if isinstance(source, Program) else source


def typed(source: Untyped, types: Mapping[str, Format]) -> Program:
    if not isinstance(source, Program):
        return build_program(source, types)
    agrees = all(types.get(name, format) is format for name, format in source.buffers.items())
    agrees &= source.unsettled.isdisjoint(types)
    return source if agrees or source.syntax is None else build_program(source.syntax, {**source.given_types, **types})


def read_types(types: Mapping[str, TypeLike] | None) -> dict[str, Format]:
    formats = {name: format_of(type) for name, type in named("types", types).items()}
    for name, format in formats.items():
        if format not in ELEMENT_TYPES.values():
            raise InvalidInput(f"{name} cannot hold {format} in Halide. Use {either(ELEMENT_TYPES.values())}.")
    return formats


def require_types(program: Program, stated: Mapping[str, Format]) -> None:
    """The caller's types must not contradict the text."""
    for name, format in stated.items():
        if (held := program.buffers.get(name, format)) is not format:
            raise InvalidInput(f"The text says that {name} holds {held}, not {format}. Leave that type out.")


def named(what: str, mapping: object) -> dict[str, Any]:
    if mapping is not None and not isinstance(mapping, Mapping):
        raise InvalidInput(f"{what} is a {type(mapping).__name__}. Pass a dict from names to values.")
    return dict(mapping or {})


def _text_of(source: object) -> str:
    if isinstance(source, os.PathLike):
        source = read_text(Path(source))
    elif isinstance(source, bytes):
        source = decoded(source)
    if isinstance(source, list | tuple) and all(isinstance(text, str) for text in source):
        source = "\n".join(source)
    if not isinstance(source, str):
        raise InvalidInput(f"The IR is a {type(source).__name__}. Pass text, a list of texts, or a pathlib.Path.")
    if len(source) > MAX_CHARACTERS:
        raise InvalidInput(f"The text is over the limit of {MAX_CHARACTERS} characters. Check fewer terms at a time.")
    if "(" not in source and "\n" not in source and source.lower().endswith((".egg", "stmt")):
        raise InvalidInput(f"{source[-200:]!r} is text, not a file. Pass pathlib.Path(...) to read one.")
    if source.lstrip("\ufeff \n")[:15].lower().startswith(("<html", "<!doctype html")):
        raise InvalidInput("This is HTML. Have Halide print the IR as text, with the output stmt.")
    return re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
