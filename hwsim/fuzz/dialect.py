"""`Dialect`: the part of the language that one compiler takes, on one chip."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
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
    SATURATION = auto()
    """What is too large for fp8 becomes its largest value."""
    BYTE_ARITHMETIC = auto()
    UNFUSED = auto()
    """It can be told to round a product before it adds to that."""
    LAYOUTS = auto()
    SPECIALISATION = auto()
    CLUSTERS = auto()


_FEATURES = {
    "descriptors": Feature.WINDOWS,
    "transposes": Feature.TRANSPOSES,
    "reshapes": Feature.RESHAPES,
    "scans": Feature.SCANS,
    "batched-dots": Feature.BATCHED_DOTS,
    "scaled-dots": Feature.SCALED_DOTS,
    "specialisation": Feature.SPECIALISATION,
    "clusters": Feature.CLUSTERS,
}
_OPERATORS = ("neg", "fma", "sqrt")
AVOIDABLE = (*_FEATURES, *_OPERATORS, "e4m3", "e5m2", "bf16", "f64")
"""What a campaign can do without, so that a known bug does not drown the others."""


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
    least_dot_extent: int = 16
    """Of M and N."""

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    def among(self, operators: Iterable[str], fold: str = "") -> list[str]:
        """Those that it has, lane-wise or as a fold such as "reduce"."""
        return [each for each in operators if f"{fold} {each}".strip() not in self.lacks]

    def without(self, name: str) -> Dialect:
        """One of `AVOIDABLE` is no longer drawn."""
        if name in _FEATURES:
            return replace(self, features=self.features & ~_FEATURES[name])
        if name in _OPERATORS:
            return replace(self, lacks=self.lacks | {name})
        dtypes = tuple(each for each in self.dtypes if each.name != name)
        return replace(self, dtypes=dtypes, dots=tuple(each for each in self.dots if each.factors.name != name))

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
