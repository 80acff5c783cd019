"""`Dialect`: the part of the language that one compiler takes, on one chip."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

from hwsim.fuzz.exactness import is_fp8
from hwsim.fuzz.language import Shape
from hwsim.numerics.formats import Format


class Feature(Flag):
    POINTERS = auto()
    WINDOWS = auto()
    RAGGED_WINDOWS = auto()
    """They may start anywhere, and reach past a buffer's end."""
    WINDOW_ATOMICS = auto()
    ARGUMENTS = auto()
    TRANSPOSES = auto()
    RESHAPES = auto()
    """With joins, splits and gathers."""
    SCANS = auto()
    BATCHED_DOTS = auto()
    SCALED_DOTS = auto()
    ROUNDING_TO_ZERO = auto()
    BYTE_ARITHMETIC = auto()
    UNFUSED = auto()
    """It can be told to round a product before it adds to that."""
    LAYOUTS = auto()
    SPECIALISATION = auto()
    CLUSTERS = auto()


class DotTypes(NamedTuple):
    factors: Format
    accumulator: Format


@dataclass(frozen=True)
class Dialect:
    """What stands more than once in a tuple is drawn more often, and the first is the plainest.

    `extents` has, for each rank, those that an axis may have. `lacks` names operators, and "reduce xor" one's fold.
    """

    features: Feature
    dtypes: tuple[Format, ...]
    dots: tuple[DotTypes, ...]
    extents: Mapping[int, tuple[tuple[int, ...], ...]]
    warps: tuple[int, ...]
    lacks: frozenset[str] = frozenset()

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    def computes_in(self, dtype: Format) -> bool:
        """Other dtypes are only moved and converted."""
        return dtype.bits > 8 or (dtype.bits == 8 and not is_fp8(dtype) and self.has(Feature.BYTE_ARITHMETIC))

    @property
    def computed_dtypes(self) -> list[Format]:
        return list(filter(self.computes_in, self.dtypes))

    def takes(self, shape: Shape) -> bool:
        choices = self.extents.get(len(shape))
        return choices is not None and all(extent in axis for extent, axis in zip(shape, choices, strict=True))

    def takes_window(self, shape: Shape, dtype: Format) -> bool:
        """TMA moves rows of at least 16 bytes."""
        is_box = bool(shape) and max(shape) <= 256 and shape[-1] * dtype.bits >= 128 and dtype.bits <= 32
        return self.has(Feature.WINDOWS) and is_box
