"""The element types that Halide does not print: those of a pipeline's buffers, and of 16-bit float constants.

Assertions and bounds queries state a buffer's type. Without them it follows from use, since operands must agree, but
often only in part: `(int16x8)widening_mul(a[i], b[i])` is the same text whether one of the two is unsigned or neither.
So each unknown type is a set of candidates, and those that must agree are merged. Nothing is reported here: a
contradiction leaves a set as it was, and the builder finds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hwsim.numerics.formats import B1, BF16, F16, F32, F64, FORMATS, S32, Format, IntFormat
from hwsim.tileir.ir import functions
from hwsim.tileir.ir.nodes import ELEMENT_TYPES
from hwsim.tileir.ir.spans import Walk, drive
from hwsim.tileir.printed.syntax import Form, Module

U8 = FORMATS["u8"]
TYPE_CODES = ("Int", "UInt", "Float", "Handle", "BFloat")
"""In the order of halide_type_code_t."""
_COMMONEST_FIRST = tuple(dict.fromkeys([U8, F32, S32, *ELEMENT_TYPES.values()]))
_KEEP_THE_TYPE = {"ramp", "min", "max", "concat_vectors", "interleave_vectors", "likely", "likely_if_innermost"}
_SHUFFLES = {"shuffle", "slice_vectors", "extract_element"}


@dataclass(eq=False)
class Unknown:
    candidates: tuple[Format, ...] = _COMMONEST_FIRST
    suggested: Format | None = None
    """The plainest reading of a use that allows several."""
    merged_into: Unknown | None = None

    @property
    def root(self) -> Unknown:
        while self.merged_into is not None:
            self.merged_into = self.merged_into.merged_into or self.merged_into
            self = self.merged_into
        return self

    @property
    def certain(self) -> Format | None:
        return self.root.candidates[0] if len(self.root.candidates) == 1 else None

    @property
    def likely(self) -> Format | None:
        return self.root.suggested if self.root.suggested in self.root.candidates else self.certain

    @property
    def choice(self) -> Format:
        return self.likely or self.root.candidates[0]

    def narrow(self, allowed: Iterable[Format | None], suggested: Format | None = None) -> None:
        root, allowed = self.root, set(allowed)
        root.candidates = tuple(each for each in root.candidates if each in allowed) or root.candidates
        root.suggested = root.suggested or suggested


@dataclass
class Inferred:
    buffers: dict[str, Unknown] = field(default_factory=dict)
    halves: dict[Form, Unknown] = field(default_factory=dict)
    """The constants that end in h, which are f16 or bf16."""
    stated: dict[str, Format] = field(default_factory=dict)
    """The buffers' types that the text gives outright."""


def infer(module: Module, given: Mapping[str, Format]) -> Inferred:
    """`given` has the caller's types for buffers. They count where the text states none."""
    inference = _Inference(module, given)
    for function in (module.main, *module.closures.values()):
        drive(inference.visit(function.body))
    return inference.found


def stored_as(format: Format) -> Format:
    """Halide loads and stores a boolean as a byte."""
    return U8 if format is B1 else format


def _known(format: Format | None) -> Unknown:
    return Unknown() if format is None else Unknown((format,))


def _merge(first: Unknown, *others: Unknown) -> Unknown:
    for other in others:
        ours, theirs = first.root, other.root
        if ours is not theirs and not set(ours.candidates).isdisjoint(theirs.candidates):
            ours.narrow(theirs.candidates, theirs.suggested)
            theirs.merged_into = ours
    return first


def _stated_type(form: Form) -> tuple[str, Format | None] | None:
    """The buffer and the type that a call names, if it is an assertion's error or the answer to a bounds query."""
    texts = [part.text for part in form.parts]
    if form.text == "halide_error_bad_type" and len(texts) == 3 and texts[2].isdecimal():
        name, code, bits = texts[0].strip('"').split(" ")[-1], int(texts[2][:20]) & 0xFF, int(texts[2][:20]) >> 8 & 0xFF
    elif form.text == "_halide_buffer_init" and len(texts) == 10 and texts[5].isdecimal() and texts[6].isdecimal():
        name, code, bits = texts[0].removesuffix(".buffer"), int(texts[5][:20]), int(texts[6][:20])
    else:
        return None
    return name, ELEMENT_TYPES.get((TYPE_CODES[code], bits)) if code < len(TYPE_CODES) else None


class _Inference:
    """Lowering has made names unique, and a closure keeps its caller's, so one scope serves for all."""

    def __init__(self, module: Module, given: Mapping[str, Format]) -> None:
        self.found = Inferred()
        self._variables: dict[str, Unknown] = {}
        self._allocations: dict[str, Format | None] = {}
        for form in module.forms():
            if form.kind in ("allocate", "tile") and form.type is not None:
                self._allocations[form.text] = form.type.format
            elif form.kind == "call" and (stated := _stated_type(form)) and stated[1] is not None:
                self.found.stated[stated[0]] = stated[1]
        for name, format in {**given, **self.found.stated}.items():
            self.found.buffers[name] = _known(stored_as(format))

    def visit(self, form: Form) -> Walk[Unknown]:
        if form.kind in ("let", "let-in"):
            self._variables[form.text] = yield self.visit(form.parts[0])
            return (yield self.visit(form.parts[1])) if form.kind == "let-in" else Unknown()
        parts: list[Unknown] = []
        for part in form.parts:
            if not (form.text in _SHUFFLES and parts and part.kind == "number"):  # an index is no operand
                parts.append((yield self.visit(part)))
        printed = form.type.format if form.type else None
        match form.kind:
            case "number":
                return self._number(form)
            case "name":
                return _known(printed) if form.type else self._variables.get(form.text) or _known(S32)
            case "load":
                parts[0].narrow([S32, FORMATS["s64"]], S32)
                return _merge(self._buffer(form.text), _known(printed))
            case "store":
                return _merge(self._buffer(form.text), parts[1])
            case "loop":
                return _merge(_known(S32), *parts[1:3])
            case "operator":
                operands = _merge(*parts)
                return operands if form.text in "+-*/%" else _known(B1)
            case "cast":  # Halide drops a cast that does nothing
                parts[0].narrow(each for each in _COMMONEST_FIRST if each is not printed)
            case "reinterpret" if printed is not None:
                same_width = [each for each in _COMMONEST_FIRST if each.bits == printed.bits and each is not printed]
                parts[0].narrow(_COMMONEST_FIRST, next(iter(same_width), None))
            case "call":
                return self._call(form, parts)
        return _known(printed)

    def _buffer(self, name: str) -> Unknown:
        if name in self._allocations:
            return _known(self._allocations[name])
        return self.found.buffers.setdefault(name, Unknown())

    def _number(self, form: Form) -> Unknown:
        if form.type is not None:
            return _known(form.type.format)
        if form.text.endswith("h"):
            return self.found.halves.setdefault(form, Unknown((F16, BF16)))
        return _known(number_format(form.text))

    def _call(self, form: Form, parts: list[Unknown]) -> Unknown:
        name = functions.plain_name(form.text)
        if not parts:
            return _known(form.type.format if form.type else S32)
        if name in _KEEP_THE_TYPE or name in _SHUFFLES:
            return _merge(*parts[: 2 if name == "ramp" else None])
        if name[0] == "x" and name[1:].isdecimal():
            return parts[0]
        if name == "select":
            return _merge(*parts[-2:])

        result = form.type.format if form.type else S32
        if name in ("if_then_else", "require", "return_second") or name.startswith("vector_reduce_"):
            _merge(_known(result), *(parts[1:] if name == "if_then_else" else parts[:2][-1:]))
        elif name.startswith("strict_") or name.endswith("promise_clamped"):
            _merge(*parts, *([] if result is B1 else [_known(result)]))
        elif name in functions.PARAMETERS and result is not None:
            self._function(form, result, parts)
        elif name in ("tile_load", "tile_store") and len(parts) > 4:
            self._buffer(form.parts[2].text).narrow(
                _COMMONEST_FIRST, result if name == "tile_load" else parts[-1].certain
            )
        elif name.startswith(("wmma.load", "wmma.store", "ConvolutionShuffle")) and form.parts[0].kind == "name":
            self._buffer(form.parts[0].text).narrow([F32 if form.text.endswith(".f32") else F16])
        elif name == "tile_matmul" and len(parts) > 3:
            parts[3].narrow([result])
        return _known(result)

    def _function(self, form: Form, result: Format, operands: list[Unknown]) -> None:
        name = functions.plain_name(form.text)
        for letter, operand in zip(functions.letters(name, len(operands)), operands, strict=False):
            allowed = functions.allowed(letter, result)
            alike = [each for each in allowed if _is_signed(each) == _is_signed(result)]
            if name == "abs":
                allowed = [each for each in allowed if _is_signed(each)]
            elif letter == "h" and not (name in ("widening_sub", "widening_mul") and _is_signed(result)):
                allowed = alike
            operand.narrow(allowed, alike[0] if name == "widening_mul" and len(alike) == 1 else None)
        if name in ("absd", "widening_add", "widening_sub"):
            _merge(*operands)
        elif name in functions.FLOAT_TESTS:
            operands[0].narrow([FORMATS.get(form.text[-3:])])


def number_format(text: str) -> Format:
    """Of a number with no printed type, unless it ends in h."""
    if text.lstrip("-").isdecimal():
        return S32
    return F32 if text.endswith("f") and text.lstrip("-") != "inf" else F64


def _is_signed(format: Format) -> bool:
    return not isinstance(format, IntFormat) or format.signed
