"""The grammar of Halide's printed IR. A `Form` is one of these, where a part in brackets may be absent:

| kind | text | parts |
| --- | --- | --- |
| number, string, name | itself | |
| operator | its sign | operands |
| call | the function | arguments |
| cast, reinterpret | | value |
| load | the buffer | index, [predicate] |
| let-in | the name | value, body |
| let | the name | value |
| store | the buffer | index, value, [predicate] |
| allocate, tile | the buffer | condition or an empty block, the factors of its size |
| free | the buffer | |
| assert | | condition, message |
| if | | condition, block, ..., [block] |
| loop | its kind | name, first value, extent, block |
| acquire | | semaphore, count, block |
| fork | | blocks |
| block | produce, atomic and so on | statements |

An expression may stand as a statement.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hwsim.tileir.ir.nodes import ELEMENT_TYPES, HANDLE, Type
from hwsim.tileir.ir.spans import Span, Walk, drive
from hwsim.tileir.limits import MAX_DEPTH
from hwsim.tileir.printed.tokens import NUMERIC_TYPE, Token, Tokens

_PRECEDENCE = {
    sign: level
    for level, signs in enumerate(("||", "&&", "== !=", "< <= > >=", "+ -", "* / %"))
    for sign in signs.split()
}
_TYPE_KINDS = {"int": "Int", "uint": "UInt", "float": "Float", "bfloat": "BFloat"}
_LINKAGES = ("internal", "external", "external_plus_metadata", "external_plus_argv")
_LOOPS = ("for", "parallel", "unrolled", "vectorized", "gpu_block", "gpu_thread", "gpu_lane")
_TOO_EARLY = ("realize", "prefetch", "hoisted_storage", "extern")
_EARLY_FIX = "is from before storage flattening, and is not modelled. Pass the IR of a later pass."
OFFLOADED_FIX = "Print the pipeline as conceptual_stmt, which has the device's loops."


@dataclass(eq=False, repr=False)
class Form(Span):
    kind: str
    text: str = ""
    parts: list[Form] = field(default_factory=list)
    type: Type | None = None
    """If one is printed."""
    alignment: tuple[int, int] | None = None
    """The modulus and the remainder that a load or a store claims for its first index."""


class Function(NamedTuple):
    parameters: tuple[str, ...]
    body: Form


class Module(NamedTuple):
    """Text with no heading is a `main` with no parameters."""

    main: Function
    closures: dict[str, Function]

    def forms(self) -> Iterator[Form]:
        pending = [self.main.body, *(closure.body for closure in self.closures.values())]
        while pending:
            yield (form := pending.pop())
            pending += reversed(form.parts)


def read(source: str) -> Module:
    return _Parser(source).module()


class _Parser:
    def __init__(self, source: str) -> None:
        self.tokens = Tokens(source)
        self._depth = 0

    def module(self) -> Module:
        tokens, mains, closures, loose = self.tokens, [], {}, []
        tokens.skip_newlines()
        while tokens.next.kind != "end":
            first, here, is_heading = tokens.next, tokens.here, tokens.after_next.kind == "name"
            if is_heading and first.text in ("module", "buffer"):
                if tokens.after_next.text.endswith("_gpu_source_kernels"):
                    raise here.unsupported(f"the kernels are already compiled for a GPU. {OFFLOADED_FIX}")
                tokens.skip_line()
            elif is_heading and first.text in _LINKAGES:
                name, function = self._function()
                if first.text == "internal":
                    closures[name] = function
                else:
                    mains.append(function)
            else:
                loose.append(drive(self._statement()))
            if len(mains) + bool(loose) > 1:
                raise here.unsupported("a second pipeline starts here. Pass one at a time.")
            tokens.skip_newlines()
        if not mains and not loose:
            raise tokens.unexpected("a pipeline, a statement or an expression")
        whole = Form(tokens.source, 0, len(tokens.source), "block", "", loose)
        return Module(mains[0] if mains else Function((), whole), closures)

    def _function(self) -> tuple[str, Function]:
        tokens, parameters = self.tokens, list[str]()
        tokens.take()
        tokens.expect("func")
        name = tokens.name()
        tokens.expect("(")
        while not tokens.accept(")"):
            if parameters:
                tokens.expect(",")
            parameters.append(tokens.name())
        return name, Function(tuple(parameters), drive(self._block()))

    def _block(self, label: str = "") -> Walk[Form]:
        tokens, first, statements = self.tokens, self.tokens.next, []
        tokens.expect("{")
        self._descend()
        tokens.skip_newlines()
        while not tokens.accept("}"):
            if tokens.next.kind == "end":
                raise tokens.unexpected("'}'")
            statements.append((yield self._statement()))
            tokens.skip_newlines()
        self._depth -= 1
        return self._form(first, "block", label, statements)

    def _statement(self) -> Walk[Form]:
        form: Form = yield from self._unended_statement()
        if self.tokens.next.kind not in ("newline", "end") and self.tokens.next.text != "}":
            if form.kind == "call" and self.tokens.next.text == "=":
                raise form.unsupported(f"a store to {form.text}(...) {_EARLY_FIX}")
            raise self.tokens.unexpected("the end of the line")
        return form

    def _unended_statement(self) -> Walk[Form]:
        tokens, first = self.tokens, self.tokens.next
        # A Func may have a keyword's name.
        keyword = first.text if tokens.after_next.text != "[" else None
        if keyword in _TOO_EARLY:
            raise tokens.here.unsupported(f"{keyword} {_EARLY_FIX}")
        if keyword in _LOOPS:
            return (yield from self._loop())
        match keyword:
            case "let":
                return (yield from self._let(is_statement=True))
            case "if":
                return (yield from self._if())
            case "allocate":
                return (yield from self._allocate())
            case "free":
                tokens.take()
                return self._form(first, "free", tokens.name())
            case "produce" | "consume" | "atomic":
                while tokens.next.text != "{" and tokens.next.kind not in ("newline", "end"):
                    tokens.take()
                block: Form = yield self._block(first.text)
                return block
            case "fork":
                tokens.take()
                blocks = []
                while tokens.next.text == "{":
                    blocks.append((yield self._block()))
                return self._form(first, "fork", "", blocks)
            case "acquire":
                tokens.take()
                return self._form(first, "acquire", "", [*(yield from self._heading(2)), (yield self._block())])
            case "assert(":
                tokens.take()
                return self._form(first, "assert", "", (yield from self._arguments(2)))
            case "predicate":
                tokens.take()
                predicates = yield from self._heading(1)
                tokens.skip_newlines()
                return (yield from self._store((yield self._expression()), predicates))
        expression: Form = yield self._expression()
        if expression.kind == "load" and tokens.next.text == "=":
            return (yield from self._store(expression, []))
        return expression

    def _store(self, target: Form, predicates: list[Form]) -> Walk[Form]:
        if target.kind != "load":
            raise target.unsupported(f"a store to {target.excerpt} {_EARLY_FIX}")
        self.tokens.expect("=")
        parts = [target.parts[0], (yield self._expression()), *predicates]
        return replace(target, end=self.tokens.last.end, kind="store", parts=parts)

    def _loop(self) -> Walk[Form]:
        tokens, first = self.tokens, self.tokens.take()
        if tokens.accept("<"):
            tokens.name()
            tokens.expect(">")
        heading = yield from self._heading(3)
        if heading[0].kind != "name":
            raise heading[0].malformed(f"{heading[0].excerpt} is not the name of a loop's variable.")
        return self._form(first, "loop", first.text, [*heading, (yield self._block())])

    def _if(self) -> Walk[Form]:
        tokens, first, parts = self.tokens, self.tokens.next, []
        while tokens.accept("if"):
            parts += [*(yield from self._heading(1)), (yield self._block())]
            if not tokens.accept("else"):
                return self._form(first, "if", "", parts)
        return self._form(first, "if", "", [*parts, (yield self._block())])

    def _allocate(self) -> Walk[Form]:
        """One in AMXTile is of the kind "tile"."""
        tokens, first = self.tokens, self.tokens.take()
        name = tokens.name()
        tokens.expect("[")
        type, factors = self._type(tokens.take()), []
        while tokens.accept("*"):
            factors.append((yield self._unary()))
        tokens.expect("]")
        memory = tokens.name() if tokens.accept("in") else ""
        condition = (yield self._expression()) if tokens.accept("if") else self._form(first, "block")
        form = self._form(first, "tile" if memory == "AMXTile" else "allocate", name, [condition, *factors], type)
        while tokens.after_next.text in ("custom_new", "custom_delete"):  # memory is memory, whoever gives it
            tokens.take()
            tokens.skip_line()
        return form

    def _let(self, *, is_statement: bool = False) -> Walk[Form]:
        tokens, first = self.tokens, self.tokens.take()
        name = tokens.name()
        tokens.expect("=")
        value = yield self._expression()
        if is_statement and tokens.next.text != "in":
            return self._form(first, "let", name, [value])
        tokens.expect("in")
        return self._form(first, "let-in", name, [value, (yield self._expression())])

    def _heading(self, count: int) -> Walk[list[Form]]:
        self.tokens.expect("(")
        return (yield from self._arguments(count))

    def _arguments(self, count: int | None = None) -> Walk[list[Form]]:
        """Up to the closing parenthesis."""
        tokens, arguments = self.tokens, list[Form]()
        while len(arguments) != count and (count or tokens.next.text != ")"):
            if arguments:
                tokens.expect(",")
            if tokens.next.kind == "number" and tokens.after_next.text == ",":  # a shuffle has thousands
                arguments.append(self._form(tokens.take(), "number", tokens.last.text))
            else:
                arguments.append((yield self._expression()))
        tokens.expect(")")
        return arguments

    def _expression(self, least: int = 0) -> Walk[Form]:
        """Halide brackets every operand, but a person who edits its text may not."""
        tokens = self.tokens
        tokens.skip_newlines()
        first = tokens.next
        left: Form = yield self._unary()
        while (level := _PRECEDENCE.get(tokens.next.text, -1)) >= least:
            sign = tokens.take().text
            left = self._form(first, "operator", sign, [left, (yield self._expression(level + 1))])
        return left

    def _unary(self) -> Walk[Form]:
        self._descend()
        first = self.tokens.next
        type = self._type(self.tokens.take()) if first.kind == "prefix" else None
        form = yield from self._primary(first, type)
        self._depth -= 1
        return form

    def _primary(self, first: Token, type: Type | None) -> Walk[Form]:
        tokens, token = self.tokens, self.tokens.next
        if token.text == "let" and tokens.after_next.kind == "name":
            return (yield from self._let())
        if token.kind in ("number", "string"):
            return self._form(first, token.kind, tokens.take().text, type=type)
        if token.text == "-" and tokens.after_next.kind == "number":
            return self._form(first, "number", tokens.take().text + tokens.take().text, type=type)
        if tokens.accept("!"):
            return self._form(first, "operator", "!", [(yield self._unary())])
        if tokens.accept("("):
            inner: Form = (yield from self._arguments(1))[0]
            return inner if type is None else self._form(first, "cast", "", [inner], type)
        if token.kind == "reinterpret" or (token.kind == "caller" and re.fullmatch(NUMERIC_TYPE, token.text[:-1])):
            kind, type = "cast" if token.kind == "caller" else token.kind, self._type(tokens.take())
            return self._form(first, kind, "", (yield from self._arguments(1)), type)
        if token.kind == "caller":
            return self._form(first, "call", tokens.take().text[:-1], (yield from self._arguments()), type)
        if token.kind != "name":
            raise tokens.unexpected("an expression")
        if re.fullmatch(r"\d+_[iu]\d+", token.text):
            raise tokens.here.unsupported("a Halide after 21 printed this, whose loops are not modelled. Use 21.")
        tokens.take()
        if not tokens.accept("["):
            return self._form(first, "name", token.text, type=type)
        parts = [(yield self._expression())]
        claim = (yield from self._arguments(2)) if tokens.accept("aligned(") else []
        if not all(number.text.isdecimal() and len(number.text) < 19 for number in claim):
            raise claim[0].malformed("an alignment is a modulus and a remainder. Write one such as aligned(8, 0).")
        tokens.expect("]")
        if tokens.accept("if"):
            parts.append((yield self._unary()))
        load = self._form(first, "load", token.text, parts, type)
        load.alignment = (int(claim[0].text), int(claim[1].text)) if claim else None
        return load

    def _type(self, token: Token) -> Type:
        here = Span(self.tokens.source, token.start, token.end)
        spelling = re.fullmatch(r"(?:reinterpret<|\()?(u?int|b?float)(\d+)(?:x(\d+))?[>()]*", token.text)
        if spelling is None:
            if token.kind not in ("prefix", "reinterpret"):
                raise here.malformed(f"{token.text[:40]!r} is not a type. Write one such as int32 or float32x8.")
            return HANDLE
        format, lanes = ELEMENT_TYPES.get((_TYPE_KINDS[spelling[1]], int(spelling[2]))), int(spelling[3] or 1)
        if format is None or lanes == 0:
            raise here.ill_typed(f"there is no {spelling[1]} of {spelling[2]} bits and {lanes} lanes.")
        return Type(format, lanes)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.tokens.here.malformed(f"terms may nest {MAX_DEPTH} deep. Name inner ones with let.")

    def _form(
        self, first: Token, kind: str, text: str = "", parts: list[Form] | None = None, type: Type | None = None
    ) -> Form:
        return Form(self.tokens.source, first.start, self.tokens.last.end, kind, text, parts or [], type)
