"""`Program`: the terms of a text, and what they need from a caller."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hwsim.numerics.formats import Format
from hwsim.tileir.ir.nodes import Node, Type


class Field(NamedTuple):
    """One number of a buffer's layout. Its name is that of Halide's variable for it, such as a.stride.1."""

    buffer: str
    kind: str
    """"min", "extent" or "stride"."""
    dimension: int

    @classmethod
    def named(cls, name: object) -> Field | None:
        parts = re.fullmatch(r"(.+)\.(min|extent|stride)\.([0-9]{1,2})", str(name))
        return None if parts is None else cls(parts[1], parts[2], int(parts[3]))

    def __str__(self) -> str:
        return f"{self.buffer}.{self.kind}.{self.dimension}"


@dataclass(frozen=True)
class Pipeline:
    """What only a whole lowered pipeline has: buffers with dimensions."""

    arguments: tuple[str, ...]
    """In the order of the function's heading, if it has one."""
    ranks: Mapping[str, int]
    """Each buffer's count of dimensions, as far as the text shows."""
    outputs: tuple[str, ...]
    fields: frozenset[Field]
    """Those that it asks for."""
    is_guarded: bool
    """It has Halide's assertions about its buffers."""


@dataclass(frozen=True, repr=False, eq=False)
class Program:
    """Terms that run in order, with the types of their buffers and free variables. `names` are from egglog's `let`."""

    terms: tuple[Node, ...]
    names: tuple[str | None, ...]
    buffers: Mapping[str, Format]
    variables: Mapping[str, Type]
    pipeline: Pipeline | None = None
    notes: tuple[str, ...] = ()
    """Where the text leaves a result in doubt."""
    rounded_constants: Mapping[float, float] = field(default_factory=dict)
    """The floats that printing may have changed, and by how much."""
    unsettled: frozenset[str] = frozenset()
    """The buffers whose types in `buffers` are only the likeliest."""
    syntax: Any = None
    """Of printed IR, so that it can be built again for buffers of other types."""
    given_types: Mapping[str, Format] = field(default_factory=dict)
    dependent_loops: set[Node] = field(default_factory=set)
    """Runs add those whose iterations they could not batch, so that later runs need not try."""
    plans: dict[Node, Any] = field(default_factory=dict)
    """Runs add how they evaluate each expression."""

    @property
    def is_guarded(self) -> bool:
        return self.pipeline is not None and self.pipeline.is_guarded

    @property
    def texts(self) -> list[str]:
        """Each term as it was written."""
        return [term.form.source[term.form.start : term.form.end] for term in self.terms]

    def __repr__(self) -> str:
        return f"<{len(self.terms)} terms on buffers {dict(self.buffers)} and variables {list(self.variables)}>"
