"""Which forms of a text are the program."""

from __future__ import annotations

import difflib

from hwsim.tileir.ir.nodes import Node
from hwsim.tileir.ir.program import Program
from hwsim.tileir.ir.spans import ParseError, drive
from hwsim.tileir.sexpr.syntax import Sexpr, read
from hwsim.tileir.sexpr.terms import TERM_HEADS, Terms


def read_program(text: str) -> Program:
    """Of an egglog file, the top-level `let` terms count, less those that later ones only use as parts."""
    forms, reader = read(text), Terms()
    is_egglog = any(form.head == "let" for form in forms)
    declared = {form.items[1].atom for form in forms if form.head in ("relation", "function") and form.items[1:]}
    terms: list[tuple[str | None, Node]] = []
    for form in forms:
        if form.head == "let":
            name = _define(form, reader)
            if name in reader.built and form.items[2].atom is None:  # a second name does not run a term again
                terms.append((name, reader.built[name]))
        elif not is_egglog or _is_meant_as_term(form, declared):
            terms.append((None, drive(reader.term(form))))
    terms = [(name, node) for name, node in terms if name not in reader.referenced]
    if not terms:
        raise ParseError(1, 1, "there is no term here. Write one, or pass what Halide printed.")
    return Program(
        tuple(node for _, node in terms),
        tuple(name for name, _ in terms),
        reader.builder.buffers,
        reader.builder.variables,
    )


def _is_meant_as_term(form: Sexpr, relations: set[str | None]) -> bool:
    """Facts and commands have any name, but a near miss of a constructor is a typo that must not pass."""
    if form.head is None or form.head in TERM_HEADS:
        return True
    return form.head not in relations and bool(difflib.get_close_matches(form.head[:40], TERM_HEADS, 1, 0.8))


def _define(form: Sexpr, reader: Terms) -> str:
    if len(form.items) != 3 or (name := form.items[1].atom) is None:
        raise form.malformed("this is not a definition. Write (let name term).")
    if name in reader.built or name in reader.definitions:
        raise form.malformed(f"{name[:60]} is already defined. Choose another name.")
    drive(reader.define(name, form.items[2]))
    return name
