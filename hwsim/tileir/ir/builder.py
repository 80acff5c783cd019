"""Making typed terms. Nothing is broadcast or converted implicitly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hwsim.errors import either
from hwsim.numerics.formats import B1, FloatFormat, Format, IntFormat
from hwsim.tileir.ir import functions, signatures
from hwsim.tileir.ir.nodes import FRESH_BUFFER, HANDLE, STATEMENT, Node, Type
from hwsim.tileir.ir.spans import Span
from hwsim.tileir.limits import MAX_LANES, MAX_TOTAL_LANES

COMPARISONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
REDUCTIONS = ("Add", "SaturatingAdd", "Mul", "Min", "Max", "And", "Or")
Alignment = tuple[int, int] | None
"""The modulus and the remainder that are claimed for an access's first index."""


class Builder:
    """Builds the terms of one program, and notes the types of the buffers and free variables that they use."""

    def __init__(self) -> None:
        self.buffers: dict[str, Format] = {}
        self.variables: dict[str, Type] = {}
        self._total_lanes = 0

    def node(self, form: Span, op: str, type: Type, children: Sequence[Node] = (), detail: Any = None) -> Node:
        self._total_lanes += max(type.lanes, 1)
        if type.lanes > MAX_LANES or self._total_lanes > MAX_TOTAL_LANES:
            raise form.malformed(
                f"a value may have {MAX_LANES} lanes, and a program {MAX_TOTAL_LANES} in all. Use smaller tiles."
            )
        return Node(op, type, tuple(children), detail, form)

    def immediate(self, form: Span, type: Type, value: float) -> Node:
        if isinstance(type.format, IntFormat) and not type.format.min <= value <= type.format.max:
            raise form.ill_typed(f"{value} is not an {type}. Use {type.format.min} to {type.format.max}.")
        return self.node(form, "Imm", type, (), value)

    def free_variable(self, form: Span, name: str, type: Type) -> Node:
        known = self.variables.setdefault(name, type)
        require(form, known == type, f"{name!r} is {known} elsewhere, but {type} here")
        return self.node(form, "Var", type, (), name)

    def load(
        self,
        form: Span,
        type: Type,
        buffer: Node,
        index: Node,
        predicate: Node | None = None,
        aligned: Alignment = None,
    ) -> Node:
        predicates = self._access(form, type, buffer, index, predicate)
        return self.node(form, "Load", type, (buffer, index, *predicates), aligned)

    def store(
        self,
        form: Span,
        buffer: Node,
        index: Node,
        value: Node,
        predicate: Node | None = None,
        aligned: Alignment = None,
    ) -> Node:
        predicates = self._access(form, value.type, buffer, index, predicate)
        return self.node(form, "Store", STATEMENT, (buffer, index, value, *predicates), aligned)

    def ramp(self, form: Span, base: Node, stride: Node, count: int) -> Node:
        require(
            form,
            base.type == stride.type and base.type.is_number,
            f"a Ramp's base is {base.type} and its stride {stride.type}, but they must be numbers of one type",
        )
        return self.node(form, "Ramp", _repeated(form, base.type, count), (base, stride), count)

    def broadcast(self, form: Span, value: Node, count: int, run: int | None = None) -> Node:
        """Repeat each `run` of lanes, or else the whole vector."""
        run = value.type.lanes if run is None else run
        require(form, run > 0 and value.type.lanes % run == 0, f"runs of {run} lanes do not divide {value.type}")
        return self.node(form, "Broadcast", _repeated(form, value.type, count), (value,), (run, count))

    def shuffle(self, form: Span, vectors: Sequence[Node], indices: Sequence[int]) -> Node:
        lanes = sum(vector.type.lanes for vector in vectors)
        formats = {vector.type.format for vector in vectors}
        require(form, len(formats) == 1, "a Shuffle needs vectors of one element type")
        type = Type(format_in(form, vectors[0].type), len(indices))
        node = self.node(form, "Shuffle", type, vectors, indices)
        are_inside = bool(indices) and min(indices) >= 0 and max(indices) < lanes
        require(form, are_inside, f"a Shuffle needs indices from 0 to {lanes - 1}")
        return node

    def cast(self, form: Span, type: Type, value: Node) -> Node:
        fits = type.lanes == value.type.lanes and None not in (type.format, value.type.format)
        require(form, fits, f"{value.type} cannot be cast to {type}")
        return self.node(form, "Cast", type, (value,))

    def reinterpret(self, form: Span, type: Type, value: Node) -> Node:
        sizes = {format_in(form, each).bits * each.lanes for each in (type, value.type)}
        fits = len(sizes) == 1 and type.is_number and value.type.is_number
        require(form, fits, f"{value.type} and {type} are not the same bytes")
        return self.node(form, "Reinterpret", type, (value,))

    def reduction(self, form: Span, type: Type, op: str, value: Node) -> Node:
        require(form, op in REDUCTIONS, f"{op} is not associative, so it cannot reduce")
        _check_operator(form, op, value.type)
        fits = type.format is value.format and value.type.lanes % type.lanes == 0
        require(form, fits, f"{value.type} cannot be reduced to {type}")
        return self.node(form, "VectorReduce", type, (value,), op)

    def binary(self, form: Span, op: str, left: Node, right: Node) -> Node:
        if left.type != right.type:
            raise form.ill_typed(f"{op} has operands {left.type} and {right.type}, but they must be the same.")
        require(form, op != "SaturatingAdd", f"{op} can only reduce")
        _check_operator(form, op, left.type)
        return self.node(form, "Bop", Type(B1, left.type.lanes) if op in COMPARISONS else left.type, (left, right), op)

    def negation(self, form: Span, value: Node) -> Node:
        _check_operator(form, "Not", value.type)
        return self.node(form, "Not", value.type, (value,))

    def select(self, form: Span, condition: Node, chosen: Node, other: Node, op: str = "Select") -> Node:
        """`op` may be "Branch"."""
        same = chosen.type == other.type
        require(form, same, f"{op} chooses between {chosen.type} and {other.type}, but they must be the same")
        require_condition(form, condition, chosen.type.lanes)
        return self.node(form, op, Type(format_in(form, chosen.type), chosen.type.lanes), (condition, chosen, other))

    def function(self, form: Span, name: str, type: Type, operands: Sequence[Node]) -> Node:
        result, letters = format_in(form, type), functions.letters(name, len(operands))
        require(form, len(letters) == len(operands), f"{name} has {len(operands)} arguments, but takes {len(letters)}")
        for letter, operand in zip(letters, operands, strict=True):
            wanted = [Type(format, type.lanes) for format in functions.allowed(letter, result)]
            if operand.type not in wanted:
                need = f"{type.lanes} lanes" if letter == "?" else either(wanted or ["another result"])
                raise operand.form.ill_typed(f"{name} gives {type}, so it needs {need}, not {operand.type}.")
        require(form, _is_defined(name, result, operands[0].format), f"there is no {name} of {operands[0].type}")
        if name in functions.WIDENING:
            left, right = (each if each.type == type else self.cast(form, type, each) for each in operands)
            return self.binary(form, name[-3:].capitalize(), left, right)
        return self.node(form, "Function", type, operands, name)

    def intrinsic(self, form: Span, name: str, type: Type, arguments: list[Node], *, types_buffer: bool = True) -> Node:
        """Without `types_buffer`, it may see its buffer's bytes as another type."""
        result, accessed = signatures.check_call(form, name, type, arguments)
        if accessed is not None and types_buffer:
            self._use_buffer(form, next(argument for argument in arguments if argument.type == HANDLE), accessed)
        return self.node(form, "Call", result, arguments, name)

    def _access(self, form: Span, type: Type, buffer: Node, index: Node, predicate: Node | None) -> tuple[Node, ...]:
        """Checks it, and gives the predicate if there is one."""
        fits = index.type.is_integer and index.type.lanes == type.lanes
        require(form, fits, f"{type} needs an integer index in each lane, not {index.type}")
        self._use_buffer(form, buffer, format_in(form, type))
        if predicate is None:
            return ()
        require_condition(form, predicate, type.lanes)
        return (predicate,)

    def _use_buffer(self, form: Span, handle: Node, format: Format) -> None:
        """Note that the buffer behind `handle` holds this type."""
        buffer = handle.source
        if buffer.op == "ExprVar":
            name, held = "this ExprVar", buffer.detail
        elif buffer.op == "Allocate":
            name, held = repr(buffer.detail.name), buffer.detail.format
        else:
            name = repr(buffer.detail)
            held = format if buffer.detail == FRESH_BUFFER else self.buffers.setdefault(buffer.detail, format)
        if held is not format:
            raise form.ill_typed(f"{name} holds {held} elsewhere, but {format} here. Use one type, with Reinterpret.")


def require(form: Span, holds: bool, cause: str) -> None:
    if not holds:
        raise form.ill_typed(f"{cause}.")


def require_condition(form: Span, condition: Node, lanes: int = 1) -> None:
    require(form, condition.type == Type(B1, lanes), f"the condition is {condition.type}, not {Type(B1, lanes)}")


def format_in(form: Span, type: Type) -> Format:
    if type.format is None:
        raise form.ill_typed("a Handle is an address, not a vector. Load from it.")
    return type.format


def _repeated(form: Span, type: Type, count: int) -> Type:
    require(form, count > 0, f"the count is {count}, but must be at least 1")
    return Type(format_in(form, type), type.lanes * count)


def _check_operator(form: Span, op: str, type: Type) -> None:
    if type.format is B1:
        allowed = op in ("And", "Or", "Not", "Min", "Max", *COMPARISONS)
    else:
        allowed = type.is_integer if op == "SaturatingAdd" else type.is_number and op not in ("And", "Or", "Not")
    if not allowed:
        raise form.ill_typed(f"there is no {op} on {type}.")


def _is_defined(name: str, result: Format, first_operand: Format) -> bool:
    is_float = isinstance(first_operand, FloatFormat)
    if name in functions.FLOAT_TESTS:
        return is_float and result is B1
    if name in functions.ON_FLOATS:
        return is_float
    return not (is_float and (name in functions.ON_INTEGERS or name == "mux"))
