"""Where the elements of a pipeline's buffer are in memory, as a halide_buffer_t describes it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hwsim.errors import InvalidInput, check_int
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import S32
from hwsim.tileir.ir.program import Field, Pipeline
from hwsim.tileir.limits import MAX_ELEMENTS
from hwsim.tileir.running.lanes import constant


class Dimension(NamedTuple):
    min: int
    extent: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """Dimension 0 is the array's last axis, as in Halide's own Python module.

    With a `flat_size`, the array is just the memory. That serves a pipeline that has strides of its own built in.
    """

    dimensions: tuple[Dimension, ...]
    flat_size: int | None = None

    @classmethod
    def of(cls, extents: Sequence[int], mins: Mapping[int, int], strides: Mapping[int, int]) -> Layout:
        """Other mins are 0, and each other stride is the least that keeps the elements apart."""
        strides = dict(strides)
        for free in (number for number in range(len(extents)) if number not in strides):
            stride = max([1, *(abs(strides[lower]) * extents[lower] for lower in range(free))])
            for higher in sorted((number for number in strides if number > free), key=lambda each: abs(strides[each])):
                if abs(strides[higher]) < stride * extents[free]:
                    stride = max(stride, abs(strides[higher]) * extents[higher])
            strides[free] = stride
        return cls(tuple(Dimension(mins.get(d, 0), extent, strides[d]) for d, extent in enumerate(extents)))

    @property
    def origin(self) -> int:
        """The place of the element at the mins. Negative strides put others before it."""
        return -sum(min(0, each.stride * max(0, each.extent - 1)) for each in self.dimensions)

    @property
    def size(self) -> int:
        if self.flat_size is not None:
            return self.flat_size
        if any(each.extent <= 0 for each in self.dimensions):
            return 0
        return 1 + sum(abs(each.stride) * (each.extent - 1) for each in self.dimensions)

    @property
    def places(self) -> Array:
        """Of each of the array's elements, in memory."""
        if self.flat_size is not None:
            return np.arange(self.flat_size)
        places = np.array(self.origin)
        for each in self.dimensions:
            places = np.add.outer(np.arange(each.extent) * each.stride, places)
        return places

    def fields(self, name: str) -> dict[Field, int]:
        return {
            Field(name, kind, number): value
            for number, dimension in enumerate(self.dimensions)
            for kind, value in dimension._asdict().items()
        }

    def unusual_fields(self, name: str) -> dict[Field, int]:
        """Those that a plain array does not imply."""
        if self.flat_size is not None:
            return {field: value for field, value in self.fields(name).items() if value or field.kind != "min"}
        plain = Layout.of([each.extent for each in self.dimensions], {}, {})
        fields = self.fields(name)
        has_plain_strides = all(a.stride == b.stride for a, b in zip(self.dimensions, plain.dimensions, strict=True))
        return {
            field: value
            for field, value in fields.items()
            if (field.kind == "min" and value) or (field.kind == "stride" and not has_plain_strides)
        }

    def element(self, name: str, place: int) -> str:
        """As Halide would name it, such as out(3, 5); or by its index, if it is between the rows."""
        found = np.argwhere(self.places == place)
        if self.flat_size is not None or not len(found):
            return f"{name}[{place - self.origin}]"
        coordinates = (each.min + int(index) for each, index in zip(self.dimensions, found[0][::-1], strict=True))
        return f"{name}({', '.join(map(str, coordinates))})"


def read_fields(pipelines: Sequence[Pipeline], given: Mapping[str, Any]) -> dict[Field, int]:
    """Those of the caller's variables that are named like a.stride.1."""
    fields = {}
    for name, value in given.items():
        parts = re.fullmatch(r"(.+)\.[a-z]+\.[0-9]+", str(name))
        if parts is None or not any(parts[1] in each.ranks for each in pipelines):
            continue
        if (field := Field.named(name)) is None:
            raise InvalidInput(f"A buffer has no {name}. Use its min, extent or stride, such as {parts[1]}.min.0.")
        number = np.asarray(value).item() if np.size(value) == 1 else value
        fields[field] = check_int(name, number, 0 if field.kind == "extent" else S32.min, S32.max)
    return fields


def layout_of(name: str, shape: tuple[int, ...] | None, rank: int, fields: Mapping[Field, int]) -> Layout:
    """For the caller's array of this `shape`, or for a new one."""
    mins, extents, strides = (
        {field.dimension: value for field, value in fields.items() if field.buffer == name and field.kind == kind}
        for kind in Dimension._fields
    )
    count = max([rank, *(number + 1 for number in extents)])
    is_described = len(extents) == count
    if shape is None and not is_described:
        wanted = ", ".join(str(Field(name, "extent", number)) for number in range(count))
        raise InvalidInput(
            f"The size of the output {name} is not given. Pass an array for it, or the variables {wanted}."
        )
    if shape is None or (is_described and len(shape) == 1 and count > 0):
        layout = Layout.of([extents[number] for number in range(count)], mins, strides)
        layout = layout if shape is None else Layout(layout.dimensions, shape[0])
    elif len(shape) < count:
        raise InvalidInput(
            f"{name} has {count} dimensions, but its array has the shape {shape}. Dimension 0 is the last axis."
        )
    elif any(extents[number] != shape[-1 - number] for number in extents):
        raise InvalidInput(f"The extents given for {name} are not those of its array, {shape[::-1]}. Leave them out.")
    else:
        layout = Layout.of(shape[::-1] if rank or shape != (1,) else (), mins, strides)
    if (last := max([*mins, *strides], default=-1)) >= len(layout.dimensions):
        raise InvalidInput(f"{name} has no dimension {last}. They count from 0, and it has {len(layout.dimensions)}.")
    if max(layout.size, math.prod(each.extent for each in layout.dimensions)) > MAX_ELEMENTS:
        raise InvalidInput(f"{name} would span over {MAX_ELEMENTS} elements. Use smaller extents and strides.")
    return layout


def variables_of(layouts: Mapping[str, Layout]) -> dict[str, BitArray]:
    """The answers to a pipeline's questions about its buffers."""
    answers = {f"{name}.dimensions": len(layout.dimensions) for name, layout in layouts.items()}
    for name, layout in layouts.items():
        answers |= {str(field): value for field, value in layout.fields(name).items()}
    return {name: constant(value, S32) for name, value in answers.items()}
