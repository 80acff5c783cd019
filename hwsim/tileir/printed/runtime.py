"""Calls to Halide's runtime, and the values that they pass around. All are settled before the program runs."""

from __future__ import annotations

import re
from typing import NamedTuple

from hwsim.numerics.formats import S32, Format
from hwsim.tileir.ir.builder import Builder
from hwsim.tileir.ir.nodes import ELEMENT_TYPES, HANDLE, Node, Type
from hwsim.tileir.ir.program import Field
from hwsim.tileir.printed.inference import TYPE_CODES
from hwsim.tileir.printed.syntax import Form

INT = Type(S32, 1)
_FIELD_KINDS = ("min", "extent", "stride")
_NUMBERS_PER_DIMENSION = 4
_MAX_RANK = 32

# There is one memory and one thread, and nothing is logged. So each of these succeeds, and changes no result.
_WITHOUT_EFFECT = re.compile(
    r"prefetch|debug_to_file|register_destructor|get_user_context|size_of_halide_buffer_t|stringify|profiling_\w+"
    r"|_halide_buffer_set_(host|device)_dirty|_halide_buffer_get_(device|device_interface|host_dirty|device_dirty)"
    r"|_halide_buffer_is_bounds_query"
    r"|halide_(print|trace_helper|copy_to_(host|device)|memoization_cache_(store|release))"
    r"|halide_(device_(and_host_)?(malloc|free)\w*|\w+_device_interface|(mutex_array|msan|profiler)_\w+)"
)


class Address(NamedTuple):
    """A pointer that nothing is loaded through."""

    is_null: bool = False


class Struct(NamedTuple):
    members: list[Value]


class Descriptor(NamedTuple):
    """A halide_buffer_t: the caller's for the buffer `name`, or else one that the pipeline made of a `shape`."""

    name: str = ""
    shape: Struct | None = None


class Closure(NamedTuple):
    name: str


Value = Node | str | Address | Struct | Descriptor | Closure


def has_no_effect(name: str) -> bool:
    return _WITHOUT_EFFECT.fullmatch(name) is not None


class Queries:
    """Answers the questions about buffers, and notes what was asked of the caller's."""

    def __init__(self, builder: Builder, formats: dict[str, Format]) -> None:
        self._builder, self._formats = builder, formats
        self.ranks: dict[str, int] = {}
        self.fields: set[Field] = set()

    def answer(self, form: Form, descriptor: Descriptor, dimension: int | None) -> Value:
        """For a call to _halide_buffer_get_..."""
        what, build = form.text.removeprefix("_halide_buffer_get_"), self._builder
        if what == "max":
            low, extent = (self._field(form, descriptor, kind, dimension) for kind in ("min", "extent"))
            return build.binary(form, "Add", low, build.binary(form, "Sub", extent, build.immediate(form, INT, 1)))
        if what in _FIELD_KINDS:
            return self._field(form, descriptor, what, dimension)
        if what == "shape" or (what == "host" and descriptor.shape is not None):
            return Address()
        if descriptor.shape is None:
            self.ranks.setdefault(descriptor.name, 0)
            if what == "host":
                return build.node(form, "V", HANDLE, (), descriptor.name)
            if what == "dimensions":
                return build.node(form, "Var", INT, (), f"{descriptor.name}.dimensions")
            if what == "type":
                return build.immediate(form, form.type or INT, _type_word(self._formats.get(descriptor.name)))
        raise form.unsupported(f"the call {form.text[:80]!r} is not modelled for this buffer.")

    def _field(self, form: Form, descriptor: Descriptor, kind: str, dimension: int | None) -> Node:
        if dimension is None or not 0 <= dimension < _MAX_RANK:
            raise form.ill_typed(f"{form.text} needs a constant dimension, from 0 to {_MAX_RANK - 1}.")
        if descriptor.shape is not None:
            members = descriptor.shape.members[_NUMBERS_PER_DIMENSION * dimension + _FIELD_KINDS.index(kind) :]
            if not members or not isinstance(members[0], Node):
                raise form.ill_typed(f"this buffer has no dimension {dimension}.")
            return members[0]
        field = Field(descriptor.name, kind, dimension)
        self.fields.add(field)
        self.ranks[field.buffer] = max(self.ranks.get(field.buffer, 0), dimension + 1)
        return self._builder.node(form, "Var", INT, (), str(field))


def _type_word(format: Format | None) -> int:
    """A halide_type_t of one lane, as an integer."""
    for (kind, bits), each in ELEMENT_TYPES.items():
        if each is format:
            return TYPE_CODES.index(kind) | bits << 8 | 1 << 16
    return 0
