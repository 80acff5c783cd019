"""From s-expressions to typed terms."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from hwsim.errors import unknown_name
from hwsim.tileir.ir import signatures
from hwsim.tileir.ir.builder import COMPARISONS, REDUCTIONS, Builder, require
from hwsim.tileir.ir.nodes import ELEMENT_TYPES, HANDLE, STATEMENT, Node, Type
from hwsim.tileir.ir.spans import Walk
from hwsim.tileir.sexpr.syntax import Sexpr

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
_SAME_ARGUMENTS: dict[str, Callable[..., Node]] = {
    "Ramp": Builder.ramp,
    "Shuffle": Builder.shuffle,
    "Cast": Builder.cast,
    "Reinterpret": Builder.reinterpret,
    "VectorReduce": Builder.reduction,
    "Bop": Builder.binary,
    "Select": Builder.select,
}
_ENUMS = {
    "operator": ("Sub", "Div", "Mod", *REDUCTIONS, *COMPARISONS),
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


class Terms:
    """Reads the terms of one program."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.built: dict[str, Node] = {}
        """The terms that egglog's `let` has named."""
        self.definitions: dict[str, Sexpr] = {}
        """Its other names: of types, numbers and the like."""
        self.referenced: set[str] = set()
        self._first_names: dict[str, str] = {}
        self._scope: dict[str, Node] = {}
        self._shared: dict[Sexpr, Node] = {}

    def term(self, form: Sexpr) -> Walk[Node]:
        if form in self._shared:
            return self._shared[form]
        if form.atom in self.built:
            self.referenced.add(self._first_names.get(form.atom, form.atom))
            return self.built[form.atom]
        if form.head == "Computed":
            raise form.unsupported("(Computed) is a placeholder with no value. Extract a whole term.")
        if form.head == "Let":
            return (yield from self._let(form))
        op, arguments = yield from self._construct(form, _GRAMMAR, "term")
        return self._node(form, op, arguments)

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

    def _node(self, form: Sexpr, op: str, arguments: list[Any]) -> Node:
        build = self.builder
        if "Imm" in op:
            *spelling, value = arguments
            kind, width = op.split("Imm")
            return build.immediate(form, _type(form, kind, [*spelling, 1] if spelling else [int(width), 1]), value)
        match op, arguments:
            case "Var", [type, variable]:
                return self._variable(form, type, variable)
            case "Load", [type, variable, index]:
                return build.load(form, type, self._buffer(form, variable), index)
            case "Store", [name, value, index]:
                return build.store(form, self._buffer(form, Node("V", HANDLE, (), name, form)), index, value)
            case "Evaluate", [value]:
                return build.node(form, "Evaluate", STATEMENT, (value,))
            case "Broadcast", [value, count]:
                return build.broadcast(form, value, count)
            case "BroadcastPer", [run, value, count]:
                return build.broadcast(form, value, count, run)
            case "Uop", [_, value]:
                return build.negation(form, value)
            case "Call", [name, type, operands, _]:
                return build.intrinsic(form, name, type, operands)
        if op in _SAME_ARGUMENTS:
            return _SAME_ARGUMENTS[op](build, form, *arguments)
        return build.node(form, "Loc2Loc", arguments[-1].type, (arguments[-1],))

    def _let(self, form: Sexpr) -> Walk[Node]:
        """Uses of the name become the value's own node."""
        if len(form.items) != 4:
            raise form.malformed(f"Let has {len(form.items) - 1} arguments. Write (Let string term term).")
        name, value = (yield self._argument("string", form.items[1])), (yield self._argument("term", form.items[2]))
        outer, self._scope = self._scope, {**self._scope, name: value}
        body = yield self.term(form.items[3])
        self._scope = outer
        return self.builder.node(form, "Let", body.type, (value, body))

    def _fresh_buffer(self, form: Sexpr, contents: Node) -> Node:
        stored = signatures.stored_format(contents)
        require(form, stored is not None or contents.type.format is not None, "an ExprVar needs a vector to hold")
        return Node("ExprVar", HANDLE, (contents,), stored or contents.format, form)

    def _variable(self, form: Sexpr, type: Type, variable: Node) -> Node:
        if variable.op == "V" and (bound := self._scope.get(variable.detail)):
            require(form, bound.type == type, f"{variable.detail!r} is bound to {bound.type}, not {type}")
            return self.builder.node(form, "Var", type, (bound,))
        if type.format is None:
            require(form, type == HANDLE, f"a buffer's address is {HANDLE}, not {type}")
            return self.builder.node(form, "Var", type, (variable,))
        require(form, variable.op == "V", f"an ExprVar is a buffer, so its Var is {HANDLE}")
        return self.builder.free_variable(form, variable.detail, type)

    def _buffer(self, form: Sexpr, variable: Node) -> Node:
        if variable.op == "V" and (bound := self._scope.get(variable.detail)):
            require(form, bound.type == HANDLE, f"{variable.detail!r} is bound to {bound.type}, which is no buffer")
            return bound
        return variable


def _type(form: Sexpr, kind: str, arguments: list[Any]) -> Type:
    if kind == "UIntOrInt":
        kind = "Int" if arguments.pop(0) else "UInt"
    *width, lanes = arguments
    require(form, lanes > 0, f"a type cannot have {lanes} lanes")
    require(form, kind == "Handle" or (kind, width[0]) in ELEMENT_TYPES, f"there is no {kind} of {arguments[0]} bits")
    return Type(None if kind == "Handle" else ELEMENT_TYPES[kind, width[0]], lanes)
