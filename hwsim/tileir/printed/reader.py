"""From a printed module to a `Program`."""

from __future__ import annotations

from collections.abc import Mapping

from hwsim.numerics.formats import FloatFormat, Format
from hwsim.tileir.ir import functions
from hwsim.tileir.ir.nodes import Node, nodes_under
from hwsim.tileir.ir.program import Pipeline, Program
from hwsim.tileir.ir.spans import drive
from hwsim.tileir.printed.expressions import Expressions
from hwsim.tileir.printed.inference import infer
from hwsim.tileir.printed.statements import Statements
from hwsim.tileir.printed.syntax import Module

_MOST_LISTED = 4


def build_program(module: Module, given: Mapping[str, Format]) -> Program:
    """`given` has element types for the buffers whose own the text does not state."""
    inferred = infer(module, given)
    formats = {**{name: unknown.choice for name, unknown in inferred.buffers.items()}, **given, **inferred.stated}
    expressions = Expressions(inferred, formats, module.main.parameters)
    terms: list[Node] = drive(Statements(expressions, module.closures).terms(module.main.body))

    builder, nodes = expressions.builder, list(nodes_under(terms))
    pipeline = _pipeline(module, expressions, nodes) if expressions.queries.ranks else None
    if pipeline is not None:
        terms = [term for term in terms if term.op != "Imm"]  # the results of calls that have no effect
        for name in pipeline.ranks.keys() & formats.keys():  # assertions may check a buffer that nothing reads
            builder.buffers.setdefault(name, formats[name])
    unsettled = (name for name, unknown in inferred.buffers.items() if unknown.certain is None)
    return Program(
        tuple(terms),
        (None,) * len(terms),
        builder.buffers,
        builder.variables,
        pipeline,
        notes=_doubts(expressions, nodes),
        rounded_constants={each.value: each.error for each in expressions.constants.values() if each.error},
        unsettled=frozenset(unsettled) & builder.buffers.keys(),
        syntax=module,
        given_types=given,
    )


def _pipeline(module: Module, expressions: Expressions, nodes: list[Node]) -> Pipeline:
    ranks = {**dict.fromkeys(expressions.builder.buffers, 1), **expressions.queries.ranks}
    is_guarded = False
    for node in nodes:
        if node.op == "Error" and node.detail.function == "halide_error_bad_dimensions" and len(node.children) == 2:
            name, rank = str(node.detail.arguments[0]).split(" ")[-1], node.children[1]
            is_guarded = True
            if rank.op == "Imm" and name in ranks and 0 <= rank.detail <= 32:
                ranks[name] = max(ranks[name], int(rank.detail))
    stored = {node.buffer_name for node in nodes if node.stores and node.buffer.op == "V"}
    outputs = tuple(name for name in ranks if name in stored)
    return Pipeline(module.main.parameters, ranks, outputs, frozenset(expressions.queries.fields), is_guarded)


def _is_approximated(node: Node) -> bool:
    """Halide expands a lerp after printing, and may then reorder its floats even under strict_float."""
    if node.op != "Function":
        return False
    return node.detail in functions.APPROXIMATED or (node.detail == "lerp" and isinstance(node.format, FloatFormat))


def _doubts(expressions: Expressions, nodes: list[Node]) -> tuple[str, ...]:
    readings = {
        form.text: (form, each.reading) for form, each in reversed(expressions.constants.items()) if each.reading
    }
    calls = {node.detail: node.form for node in reversed(nodes) if _is_approximated(node)}
    approximated = [(form, name) for name, form in calls.items()]
    notes = []
    for places, words in (
        (list(readings.values()), "Halide prints only six decimals of a constant, so these may be a little off"),
        (approximated, "each target has its own code for these functions, so its last bits may differ"),
    ):
        places.sort(key=lambda place: place[0].start)
        listed = ", ".join(f"{what} (line {form.line})" for form, what in places[:_MOST_LISTED])
        if len(places) > _MOST_LISTED:
            listed += f" and {len(places) - _MOST_LISTED} more"
        if places:
            notes.append(f"{words}: {listed}")
    return tuple(notes)
