"""From printed expressions to typed terms."""

from __future__ import annotations

import re

from hwsim.errors import Unsupported
from hwsim.numerics.formats import B1, F16, FORMATS, FloatFormat, Format
from hwsim.tileir.ir import functions, signatures
from hwsim.tileir.ir.builder import Builder, format_in, require
from hwsim.tileir.ir.nodes import HANDLE, Message, Node, Type
from hwsim.tileir.ir.spans import Walk
from hwsim.tileir.limits import MAX_LANES
from hwsim.tileir.printed import runtime
from hwsim.tileir.printed.constants import Constant, read_constant
from hwsim.tileir.printed.inference import Inferred, number_format, stored_as
from hwsim.tileir.printed.runtime import INT, Address, Closure, Descriptor, Struct, Value
from hwsim.tileir.printed.syntax import OFFLOADED_FIX, Form

_OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "%": "Mod",
    "&&": "And",
    "||": "Or",
    "==": "EQ",
    "!=": "NE",
    "<": "LT",
    "<=": "LE",
    ">": "GT",
    ">=": "GE",
    "min": "Min",
    "max": "Max",
    **{f"strict_{op.lower()}": op for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "EQ", "LT", "LE")},
}
_HINTS = ("likely", "likely_if_innermost", "promise_clamped", "unsafe_promise_clamped", "strict_float", "memoize_expr")
_FLOAT_CONSTANTS = {"inf": float("inf"), "neg_inf": float("-inf"), "nan": float("nan")}
_FAILURES = re.compile(r"halide_error\w*|signed_integer_overflow|unreachable")
_SHUFFLES = ("shuffle", "slice_vectors", "extract_element", "concat_vectors", "interleave_vectors")
_ALIGNED_ADDRESS = 1 << 20
"""What any pointer but null is as a number. Assertions test for null and for alignment."""


class Expressions:
    """`scope` has what each name stands for. With `parameters`, any other name is a mistake and not a free variable."""

    def __init__(self, inferred: Inferred, formats: dict[str, Format], parameters: tuple[str, ...]) -> None:
        self.builder = Builder()
        self.queries = runtime.Queries(self.builder, formats)
        self.scope: dict[str, Value] = {}
        self.constants: dict[Form, Constant] = {}
        self.freed: set[Node] = set()
        self.is_in_assertion = False
        self._halves, self._formats, self._parameters = inferred.halves, formats, parameters

    def node(self, form: Form) -> Walk[Node]:
        """An expression that must be a number or a vector of them."""
        value = yield self.value(form)
        if not isinstance(value, Node) or value.type.format is None:
            raise _is_a_pointer(form)
        return value

    def nodes(self, form: Form, count: int | None = None) -> Walk[list[Node]]:
        """Its parts, of which it must have `count`."""
        _check_count(form, count)
        nodes = []
        for part in form.parts:
            nodes.append((yield from self.node(part)))
        return nodes

    def value(self, form: Form) -> Walk[Value]:
        match form.kind:
            case "number":
                return self._number(form)
            case "string":
                return form.text[1:-1]
            case "name":
                return self._name(form)
            case "operator":
                return (yield from self._operator(form))
            case "cast" | "reinterpret":
                return self._converted(form, (yield self.value(form.parts[0])))
            case "load":
                return self._load(form, *(yield from self.nodes(form)))
            case "let-in":  # uses of the name share the value's node
                outer = self.scope
                self.scope = {**outer, form.text: (yield self.value(form.parts[0]))}
                body: Value = yield self.value(form.parts[1])
                self.scope = outer
                return body
        return (yield from self._call(form))

    def buffer(self, form: Form) -> tuple[Node, Format]:
        """The handle and the element type of the buffer that a load, a store or a name refers to."""
        handle = self.scope.get(form.text) or self._free_name(form, HANDLE)
        if not isinstance(handle, Node):
            raise form.unsupported(
                f"{form.text[:80]!r} holds pointers or is reached through one, which is not modelled."
            )
        require(form, handle.type == HANDLE, f"{form.text!r} is {handle.type}, which is no buffer")
        buffer = handle.source
        require(form, buffer not in self.freed, f"{form.text!r} is used after it was freed")
        if buffer.op == "Allocate":
            return handle, buffer.detail.format
        return handle, self.builder.buffers.setdefault(buffer.detail, self._formats.get(buffer.detail, FORMATS["u8"]))

    def _name(self, form: Form) -> Value:
        if form.text in self.scope:
            value = self.scope[form.text]
            if form.type is not None and isinstance(value, Node):
                require(form, value.type == form.type, f"{form.text!r} is {value.type}, not {form.type}")
            return value
        if form.text.startswith("::"):
            return Closure(form.text[2:])
        if form.type == HANDLE and form.text.endswith(".buffer"):
            return Descriptor(form.text.removesuffix(".buffer"))
        return Address() if form.text == "__user_context" else self._free_name(form, form.type or INT)

    def _free_name(self, form: Form, type: Type) -> Node:
        require(form, not self._parameters or form.text in self._parameters, f"{form.text[:80]!r} is not defined here")
        if type == HANDLE:
            return self.builder.node(form, "V", HANDLE, (), form.text)
        return self.builder.free_variable(form, form.text, type)

    def _number(self, form: Form) -> Node:
        if form.text.endswith("h"):
            format: Format = self._halves[form].choice if form in self._halves else F16
        else:
            format = number_format(form.text)
        digits = form.text if format.name == "f64" else re.sub("[fh]$", "", form.text)
        type = form.type or Type(format, 1)
        require(form, type.lanes == 1 and type.format is not None and len(digits) < 400, f"this is no {type}")
        if isinstance(type.format, FloatFormat):
            self.constants[form] = read_constant(digits, type.format)
            return self.builder.immediate(form, type, self.constants[form].value)
        require(form, not isinstance(format, FloatFormat), f"{form.text} is no {type}")
        return self.builder.immediate(form, type, int(digits))

    def _operator(self, form: Form) -> Walk[Node]:
        if form.text == "!":
            return self.builder.negation(form, *(yield from self.nodes(form)))
        _check_count(form, 2)
        operands = []
        for part in form.parts:
            is_equality = form.text in ("==", "!=")
            operands.append(self._as_number(part, (yield self.value(part))) if is_equality else (yield self.node(part)))
        return self.builder.binary(form, _OPERATORS[form.text], *operands)

    def _as_number(self, form: Form, value: Value) -> Node:
        if isinstance(value, Node) and value.type != HANDLE:
            return value
        if not self.is_in_assertion:
            raise _is_a_pointer(form)
        return self.builder.immediate(form, Type(FORMATS["u64"], 1), 0 if value == Address(True) else _ALIGNED_ADDRESS)

    def _converted(self, form: Form, value: Value) -> Value:
        assert form.type is not None
        if form.type != HANDLE:
            convert = self.builder.cast if form.kind == "cast" else self.builder.reinterpret
            return convert(form, form.type, self._as_number(form, value))
        if isinstance(value, Node) and value.type != HANDLE:
            return Address(is_null=value.op == "Imm" and value.detail == 0)
        return value

    def _load(self, form: Form, index: Node, predicate: Node | None = None) -> Node:
        handle, format = self.buffer(form)
        type = Type(stored_as(format), index.type.lanes)
        require(form, form.type in (None, type), f"this load is {type}, not {form.type}")
        loaded = self.builder.load(form, Type(format, type.lanes), handle, index, predicate, form.alignment)
        return self.builder.cast(form, type, loaded) if format is B1 else loaded

    def _call(self, form: Form) -> Walk[Value]:
        build, name, type = self.builder, functions.plain_name(form.text), form.type or INT
        if name in _OPERATORS:
            return (yield from self._operator(form))
        if name in functions.PARAMETERS and form.parts:
            return build.function(form, name, type, (yield from self.nodes(form)))
        if name in _SHUFFLES:
            return (yield from self._shuffle(form))
        if signatures.is_intrinsic(name):
            return (yield from self._intrinsic(form))
        if name == "ramp":
            base, stride, count = yield from self.nodes(form, 3)
            return build.ramp(form, base, stride, _count(count))
        if re.fullmatch(r"x\d{1,20}", name):
            return build.broadcast(form, (yield from self.nodes(form, 1))[0], int(name[1:]))
        if name.startswith("vector_reduce_"):
            op = name.removeprefix("vector_reduce_").title().replace("_", "")
            return build.reduction(form, type, op, (yield from self.nodes(form, 1))[0])
        if name in ("select", "if_then_else", "require"):
            has_one_value = name == "if_then_else" and len(form.parts) < 3
            return self._choice(form, (yield from self.nodes(form, 2 if has_one_value else 3)))
        if name in _HINTS and form.parts:
            return (yield from self.node(form.parts[0]))
        if name in _FLOAT_CONSTANTS and isinstance(type.format, FloatFormat):
            return self._spread(form, build.immediate(form, Type(type.format, 1), _FLOAT_CONSTANTS[name]), type.lanes)
        return (yield from self._runtime_call(form))

    def _choice(self, form: Form, operands: list[Node]) -> Node:
        """A scalar condition may choose between vectors, and if_then_else may leave out its second value."""
        condition, chosen, *others = operands
        if not others:
            other = self._zero(form, chosen.type)
        elif others[0].op == "Error":
            other = self.builder.node(others[0].form, "Error", chosen.type, others[0].children, others[0].detail)
        else:
            other = others[0]
        condition = self._spread(form, condition, chosen.type.lanes)
        return self.builder.select(form, condition, chosen, other, "Select" if form.text == "select" else "Branch")

    def _shuffle(self, form: Form) -> Walk[Node]:
        require(form, bool(form.parts), f"{form.text} needs a vector")
        if form.text == "shuffle":
            count = next((i + 1 for i in reversed(range(len(form.parts))) if not _is_index(form.parts[i])), 1)
        else:
            count = max(1, len(form.parts) - {"slice_vectors": 3, "extract_element": 1}.get(form.text, 0))
        vectors = []
        for part in form.parts[:count]:
            vectors.append((yield from self.node(part)))
        require(form, all(map(_is_index, form.parts[count:])), f"{form.text} needs constant indices")
        indices = [int(part.text) for part in form.parts[count:]]

        lanes = sum(vector.type.lanes for vector in vectors)
        require(form, lanes <= MAX_LANES, f"a value may have {MAX_LANES} lanes")
        if form.text == "concat_vectors":
            indices = list(range(lanes))
        elif form.text == "interleave_vectors":
            require(form, len({vector.type for vector in vectors}) == 1, "it interleaves vectors of different types")
            indices = [start + lane for lane in range(lanes // count) for start in range(0, lanes, lanes // count)]
        elif form.text == "slice_vectors":
            require(form, len(indices) == 3 and indices[2] <= lanes, "a slice needs its start, stride and length")
            indices = [indices[0] + indices[1] * lane for lane in range(indices[2])]
        return self.builder.shuffle(form, vectors, indices)

    def _intrinsic(self, form: Form) -> Walk[Node]:
        """AMX moves bytes, so a tile's type says how to read them, whatever the buffer's is."""
        arguments = []
        for position, part in enumerate(form.parts):
            if part.kind == "name" and signatures.parameter_kind(form.text, position) == "@":
                arguments.append(self.buffer(part)[0])
            else:
                arguments.append((yield from self.node(part)))
        is_amx = form.text.startswith("tile_")
        return self.builder.intrinsic(form, form.text, form.type or INT, arguments, types_buffer=not is_amx)

    def _runtime_call(self, form: Form) -> Walk[Value]:
        name, type = form.text, form.type or INT
        if runtime.has_no_effect(name):
            return Address(is_null=True) if type == HANDLE else self._zero(form, type)
        if name == "halide_memoization_cache_lookup":
            return self.builder.immediate(form, INT, 1)  # a miss
        if name == "alloca":
            return Address()
        known = ("make_struct", "return_second", "load_typed_struct_member", "_halide_buffer_init")
        if not (name in known or name.startswith("_halide_buffer_get_") or _FAILURES.fullmatch(name)):
            is_offloaded = re.fullmatch(r"halide_\w+_(run|initialize_kernels)", name)
            fix = OFFLOADED_FIX if is_offloaded else "If it is an extern stage, pass its result as an input."
            raise form.unsupported(f"the call {name[:80]!r} is not modelled. {fix}")

        values: list[Value] = []
        for part in form.parts:
            values.append((yield self.value(part)))
        numbers = [each for each in values if isinstance(each, Node) and each.type != HANDLE]
        if _FAILURES.fullmatch(name):
            texts = tuple(None if each in numbers else each if isinstance(each, str) else "..." for each in values)
            return self.builder.node(form, "Error", type, numbers, Message(name, texts))
        match name, values:
            case "make_struct", _:
                return Struct(values)
            case "return_second", [_, second]:
                return second
            case "load_typed_struct_member", [Struct(members), _, Node() as at] if _count(at) < len(members):
                return members[_count(at)]
            case "_halide_buffer_init", [_, _, _, _, _, _, _, _, shape, _]:
                return Descriptor(shape=shape if isinstance(shape, Struct) else Struct([]))
            case _, [Descriptor() as descriptor, *_]:
                return self.queries.answer(form, descriptor, _count(numbers[0]) if numbers else None)
        raise form.unsupported(f"{name} is not modelled with these arguments.")

    def _zero(self, form: Form, type: Type) -> Node:
        return self._spread(form, self.builder.immediate(form, Type(format_in(form, type), 1), 0), type.lanes)

    def _spread(self, form: Form, value: Node, lanes: int) -> Node:
        return self.builder.broadcast(form, value, lanes) if value.type.lanes == 1 and lanes > 1 else value


def _is_a_pointer(form: Form) -> Unsupported:
    return form.unsupported(f"{form.excerpt} is a pointer, and computing with those is not modelled.")


def _check_count(form: Form, count: int | None) -> None:
    if count not in (None, len(form.parts)):
        raise form.malformed(f"{form.text} has {len(form.parts)} arguments, but takes {count}.")


def _count(node: Node) -> int:
    require(node.form, node.op == "Imm" and node.type.is_integer and node.detail >= 0, "this must be a constant count")
    return int(node.detail)


def _is_index(form: Form) -> bool:
    return form.kind == "number" and form.type is None and len(form.text) < 20 and form.text.lstrip("-").isdecimal()
