"""From s-expressions to typed terms. Nothing is broadcast or converted implicitly."""

from __future__ import annotations

import re
from typing import Any

from hwsim.errors import Unsupported, unknown_name
from hwsim.numerics.formats import B1, Format, IntFormat
from hwsim.tileir import signatures
from hwsim.tileir.limits import MAX_LANES, MAX_TOTAL_LANES
from hwsim.tileir.nodes import ELEMENT_TYPES, FRESH_BUFFER, HANDLE, STATEMENT, Node, Type
from hwsim.tileir.sexpr import Sexpr, Walk

COMPARISONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_REDUCTIONS = ("Add", "Mul", "Min", "Max", "And", "Or")

# What each constructor takes. A name in _ENUMS is a constant such as (Add).
_GRAMMAR = {
    "IntImm": "int int",
    "UIntImm": "int int",
    "FloatImm": "int float",
    "UIntOrIntImm": "bool int int",
    **dict.fromkeys(("IntImm16", "IntImm32", "IntImm64"), "int"),
    "Var": "type variable",
    "Load": "type variable term",
    "Store": "string term term",
    "Evaluate": "term",
    "Ramp": "term term int",
    "Broadcast": "term int",
    "BroadcastPer": "int term int",
    "Shuffle": "terms ints",
    "Cast": "type term",
    "Reinterpret": "type term",
    "VectorReduce": "type operator term",
    "Bop": "operator term term",
    "Uop": "negation term",
    "Select": "term term term",
    "Let": "string term term",
    "Call": "string type terms call-type",
    "Loc2Loc": "location location term",
    **dict.fromkeys(("Mem2AMX", "AMX2Mem", "Mem2WMMA", "WMMA2Mem"), "term"),
}
TERM_HEADS = frozenset(_GRAMMAR)
_ENUMS = {
    "operator": ("Sub", "Div", "Mod", *_REDUCTIONS, *COMPARISONS),
    "negation": ("Not",),
    "location": ("Mem", "AMX", "WMMA_A", "WMMA_B", "WMMA_C"),
    "call-type": ("Intrinsic", "PureIntrinsic", "Image", "Extern", "ExternCPlusPlus", "PureExtern", "Halide"),
}
_TYPES = {"Handle": "int", "UIntOrInt": "bool int int", **dict.fromkeys(("Int", "UInt", "Float", "BFloat"), "int int")}
_VARIABLES = {"V": "string", "ExprVar": "location term"}
_PART_HEADS = {"vec-of", "vec-empty", *_TYPES, *_VARIABLES, *(name for names in _ENUMS.values() for name in names)}
_LITERALS = {
    "int": (r"[+-]?[0-9]{1,20}", int),
    "float": (r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|inf|NaN|nan)", float),
    "bool": ("true|false", "true".__eq__),
}

_Typed = tuple[Type, tuple[Node, ...], Any]
"""A constructor's type, children and detail."""


class Builder:
    """Builds the terms of one program, and notes the types of the buffers and free variables that they use."""

    def __init__(self) -> None:
        self.buffers: dict[str, Format] = {}
        self.variables: dict[str, Type] = {}
        self.built: dict[str, Node] = {}
        """The terms that egglog's `let` has named."""
        self.definitions: dict[str, Sexpr] = {}
        """Its other names: of types, numbers and the like."""
        self.referenced: set[str] = set()
        self._first_names: dict[str, str] = {}
        self._scope: dict[str, Node] = {}
        self._shared: dict[Sexpr, Node] = {}
        self._total_lanes = 0

    def term(self, form: Sexpr) -> Walk[Node]:
        if form in self._shared:
            return self._shared[form]
        if form.atom in self.built:
            self.referenced.add(self._first_names.get(form.atom, form.atom))
            return self.built[form.atom]
        if form.head == "Computed":
            raise Unsupported(str(form.malformed("(Computed) is a placeholder with no value. Extract a whole term.")))
        if form.head == "Let":
            return (yield from self._let(form))
        op, arguments = yield from self._construct(form, _GRAMMAR, "term")
        if op.endswith("Imm") or op.startswith("IntImm"):
            return self._immediate(form, op, arguments)
        rule = getattr(self, f"_{op.lower()}", self._move)
        type, children, detail = rule(form, *arguments)
        return self._node(form, "Loc2Loc" if "2" in op else op, type, children, detail)

    def define(self, name: str, value: Sexpr) -> Walk[None]:
        """egglog's `let`."""
        value = self.definitions.get(value.atom or "", value)
        if value.atom in self.built:
            self.built[name], self._first_names[name] = (
                self.built[value.atom],
                self._first_names.get(value.atom, value.atom),
            )
            return
        if value.items and value.head not in _PART_HEADS:
            self.built[name] = yield self.term(value)
            return
        # A part is read anew at each use. The terms in it are built now, once, so they can use only earlier names.
        if value.head in ("ExprVar", "vec-of"):
            for item in value.items[1:]:
                if item.head in TERM_HEADS or item.atom in self.built:
                    self._shared[item] = yield self.term(item)
        self.definitions[name] = value

    def use_buffer(self, handle: Node, format: Format, form: Sexpr) -> None:
        """Note that the buffer behind `handle` holds this type."""
        while handle.op != "V" and handle.op != "ExprVar":
            handle = handle.children[-1]
        if handle.op == "ExprVar":
            name, held = "this ExprVar", handle.detail
        else:
            name = repr(handle.detail)
            held = format if handle.detail == FRESH_BUFFER else self.buffers.setdefault(handle.detail, format)
        if held is not format:
            raise form.ill_typed(f"{name} holds {held} elsewhere, but {format} here. Use one type, with Reinterpret.")

    def _construct(self, form: Sexpr, grammar: dict[str, str], what: str) -> Walk[tuple[str, list[Any]]]:
        """A constructor's name, and its arguments as the grammar reads them."""
        if form.head is None:
            raise form.malformed(
                f"{form.excerpt} is not a {what}. Write a constructor and its arguments in parentheses."
            )
        if form.head not in grammar:
            raise form.malformed(str(unknown_name(what, form.head, grammar)))
        kinds, arguments = grammar[form.head].split(), []
        if len(form.items) - 1 != len(kinds):
            raise form.malformed(
                f"{form.head} has {len(form.items) - 1} arguments. Write ({' '.join([form.head, *kinds])})."
            )
        for kind, item in zip(kinds, form.items[1:], strict=True):
            arguments.append((yield self._argument(kind, item)))
        return form.head, arguments

    def _argument(self, kind: str, form: Sexpr) -> Walk[Any]:
        if kind == "term":
            node = yield self.term(form)
            if node.type == STATEMENT:
                raise form.ill_typed("a statement has no value. Put it at the top level.")
            return node
        form = self.definitions.get(form.atom or "", form)
        if kind in _ENUMS:
            return (yield from self._construct(form, dict.fromkeys(_ENUMS[kind], ""), kind))[0]
        if kind == "type":
            return _type(form, *(yield from self._construct(form, _TYPES, kind)))
        if kind == "variable":
            op, arguments = yield from self._construct(form, _VARIABLES, kind)
            return Node("V", HANDLE, (), arguments[0], form) if op == "V" else self._fresh_buffer(form, arguments[1])
        if kind in ("terms", "ints"):
            if form.head not in ("vec-of", "vec-empty"):
                raise form.malformed(f"{form.excerpt} is not a list of {kind}. Write (vec-of ...).")
            items = []
            for item in form.items[1:]:
                items.append((yield self._argument(kind[:-1], item)))
            return items
        if kind == "string" and form.string is not None:
            return re.sub(r"\\(.)", r"\1", form.string)
        if kind != "string" and re.fullmatch(_LITERALS[kind][0], (form.atom or "")[:400]):
            return _LITERALS[kind][1](form.atom)  # type: ignore[operator]
        raise form.malformed(f"{form.excerpt} is not what belongs here. Write a literal {kind}.")

    def _node(self, form: Sexpr, op: str, type: Type, children: tuple[Node, ...], detail: Any) -> Node:
        self._total_lanes += type.lanes
        if type.lanes > MAX_LANES or self._total_lanes > MAX_TOTAL_LANES:
            raise form.malformed(
                f"a value may have {MAX_LANES} lanes, and a program {MAX_TOTAL_LANES} in all. Use smaller tiles."
            )
        return Node(op, type, children, detail, form)

    def _let(self, form: Sexpr) -> Walk[Node]:
        """Uses of the name become the value's own node."""
        if len(form.items) != 4:
            raise form.malformed(f"Let has {len(form.items) - 1} arguments. Write (Let string term term).")
        name, value = (yield self._argument("string", form.items[1])), (yield self._argument("term", form.items[2]))
        outer, self._scope = self._scope, {**self._scope, name: value}
        body = yield self.term(form.items[3])
        self._scope = outer
        return self._node(form, "Let", body.type, (value, body), None)

    def _immediate(self, form: Sexpr, op: str, arguments: list[Any]) -> Node:
        *spelling, value = arguments
        kind, width = op.split("Imm")
        type = _type(form, kind, [*spelling, 1] if spelling else [int(width), 1])
        if isinstance(type.format, IntFormat) and not type.format.min <= value <= type.format.max:
            raise form.ill_typed(f"{value} is not an {type}. Use {type.format.min} to {type.format.max}.")
        return self._node(form, "Imm", type, (), value)

    def _fresh_buffer(self, form: Sexpr, contents: Node) -> Node:
        stored = signatures.stored_format(contents)
        _require(form, stored is not None or contents.type.format is not None, "an ExprVar needs a vector to hold")
        return Node("ExprVar", HANDLE, (contents,), stored or contents.format, form)

    def _var(self, form: Sexpr, type: Type, variable: Node) -> _Typed:
        if variable.op == "V" and (bound := self._scope.get(variable.detail)):
            _require(form, bound.type == type, f"{variable.detail!r} is bound to {bound.type}, not {type}")
            return type, (bound,), None
        if type.format is None:
            _require(form, type == HANDLE, f"a buffer's address is {HANDLE}, not {type}")
            return type, (variable,), None
        _require(form, variable.op == "V", f"an ExprVar is a buffer, so its Var is {HANDLE}")
        known = self.variables.setdefault(variable.detail, type)
        _require(form, known == type, f"{variable.detail!r} is {known} elsewhere, but {type} here")
        return type, (), variable.detail

    def _load(self, form: Sexpr, type: Type, variable: Node, index: Node) -> _Typed:
        return type, self._access(form, type, variable, index), None

    def _store(self, form: Sexpr, name: str, value: Node, index: Node) -> _Typed:
        return STATEMENT, (*self._access(form, value.type, Node("V", HANDLE, (), name, form), index), value), None

    def _access(self, form: Sexpr, type: Type, variable: Node, index: Node) -> tuple[Node, Node]:
        _require(
            form,
            index.type.is_integer and index.type.lanes == type.lanes,
            f"{type} needs an integer index in each lane, not {index.type}",
        )
        if variable.op == "V" and (bound := self._scope.get(variable.detail)):
            _require(form, bound.type == HANDLE, f"{variable.detail!r} is bound to {bound.type}, which is no buffer")
            variable = bound
        self.use_buffer(variable, _format(form, type), form)
        return variable, index

    def _evaluate(self, form: Sexpr, value: Node) -> _Typed:
        return STATEMENT, (value,), None

    def _move(self, form: Sexpr, *arguments: Any) -> _Typed:
        return arguments[-1].type, (arguments[-1],), None

    def _ramp(self, form: Sexpr, base: Node, stride: Node, count: int) -> _Typed:
        fits = base.type == stride.type and base.type.is_number
        _require(
            form,
            fits,
            f"a Ramp's base is {base.type} and its stride {stride.type}, but they must be numbers of one type",
        )
        return _repeated(form, base.type, count), (base, stride), count

    def _broadcast(self, form: Sexpr, value: Node, count: int) -> _Typed:
        return self._broadcastper(form, value.type.lanes, value, count)

    def _broadcastper(self, form: Sexpr, run: int, value: Node, count: int) -> _Typed:
        _require(form, run > 0 and value.type.lanes % run == 0, f"runs of {run} lanes do not divide {value.type}")
        return _repeated(form, value.type, count), (value,), (run, count)

    def _shuffle(self, form: Sexpr, vectors: list[Node], indices: list[int]) -> _Typed:
        lanes = sum(vector.type.lanes for vector in vectors)
        _require(
            form, len({vector.type.format for vector in vectors}) == 1, "a Shuffle needs vectors of one element type"
        )
        _require(
            form,
            bool(indices) and all(0 <= i < lanes for i in indices),
            f"a Shuffle needs indices from 0 to {lanes - 1}",
        )
        return Type(_format(form, vectors[0].type), len(indices)), tuple(vectors), indices

    def _cast(self, form: Sexpr, type: Type, value: Node) -> _Typed:
        _require(
            form,
            type.lanes == value.type.lanes and None not in (type.format, value.type.format),
            f"{value.type} cannot be cast to {type}",
        )
        return type, (value,), None

    def _reinterpret(self, form: Sexpr, type: Type, value: Node) -> _Typed:
        sizes = {_format(form, each).bits * each.lanes for each in (type, value.type)}
        _require(
            form,
            len(sizes) == 1 and type.is_number and value.type.is_number,
            f"{value.type} and {type} are not the same bytes",
        )
        return type, (value,), None

    def _vectorreduce(self, form: Sexpr, type: Type, op: str, value: Node) -> _Typed:
        _require(form, op in _REDUCTIONS, f"{op} is not associative, so it cannot reduce")
        _check_operator(form, op, value.type)
        _require(
            form,
            type.format is value.format and value.type.lanes % type.lanes == 0,
            f"{value.type} cannot be reduced to {type}",
        )
        return type, (value,), op

    def _bop(self, form: Sexpr, op: str, left: Node, right: Node) -> _Typed:
        _require(
            form, left.type == right.type, f"{op} has operands {left.type} and {right.type}, but they must be the same"
        )
        _check_operator(form, op, left.type)
        return Type(B1, left.type.lanes) if op in COMPARISONS else left.type, (left, right), op

    def _uop(self, form: Sexpr, op: str, value: Node) -> _Typed:
        _check_operator(form, op, value.type)
        return value.type, (value,), op

    def _select(self, form: Sexpr, condition: Node, chosen: Node, other: Node) -> _Typed:
        _require(
            form,
            chosen.type == other.type,
            f"Select chooses between {chosen.type} and {other.type}, but they must be the same",
        )
        _require(
            form,
            condition.type == Type(B1, chosen.type.lanes),
            f"the condition is {condition.type}, not {Type(B1, chosen.type.lanes)}",
        )
        return Type(_format(form, chosen.type), chosen.type.lanes), (condition, chosen, other), None

    def _call(self, form: Sexpr, name: str, type: Type, arguments: list[Node], _: str) -> _Typed:
        result, accessed = signatures.check_call(form, name, type, arguments)
        if accessed is not None:
            self.use_buffer(next(argument for argument in arguments if argument.type == HANDLE), accessed, form)
        return result, tuple(arguments), name


def _type(form: Sexpr, kind: str, arguments: list[Any]) -> Type:
    if kind == "UIntOrInt":
        kind = "Int" if arguments.pop(0) else "UInt"
    *width, lanes = arguments
    _require(form, lanes > 0, f"a type cannot have {lanes} lanes")
    _require(form, kind == "Handle" or (kind, width[0]) in ELEMENT_TYPES, f"there is no {kind} of {arguments[0]} bits")
    return Type(None if kind == "Handle" else ELEMENT_TYPES[kind, width[0]], lanes)


def _format(form: Sexpr, type: Type) -> Format:
    if type.format is None:
        raise form.ill_typed("a Handle is an address, not a vector. Load from it.")
    return type.format


def _repeated(form: Sexpr, type: Type, count: int) -> Type:
    _require(form, count > 0, f"the count is {count}, but must be at least 1")
    return Type(_format(form, type), type.lanes * count)


def _check_operator(form: Sexpr, op: str, type: Type) -> None:
    is_bool = type.format is B1
    allowed = (
        is_bool if op in ("And", "Or", "Not") else type.is_number or (is_bool and op in ("Min", "Max", *COMPARISONS))
    )
    _require(form, allowed, f"there is no {op} on {type}")


def _require(form: Sexpr, holds: bool, cause: str) -> None:
    if not holds:
        raise form.ill_typed(f"{cause}.")
