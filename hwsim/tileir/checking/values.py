"""The numbers that a trial fills its buffers with."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import B1, FORMATS, FloatFormat, Format, IntFormat
from hwsim.tileir.running.lanes import cast, from_numbers, numbers

_PER_KIND = 64
"""Edges of each kind, in one buffer."""
_TIES = (0.5, -0.5, 1.5, -1.5, 2.5, -2.5)


class Edges(NamedTuple):
    """A `share` of the elements are values at which a program may change course, and that chance would seldom give.

    Some are at or next to the `constants`. For integers of at most `bits`, as many are the type's least and greatest,
    and as many have any bits. For floats, the others are ties, and the constants' multiples and midpoints.
    """

    constants: tuple[float, ...]
    bits: int
    share: float


class Level(NamedTuple):
    """Whole numbers up to `most` (None: as many bits as the type holds), of which a `share` is not zero.

    Floats are then multiplied by a power of two: `scale` is its exponent, as a part of the type's largest.
    """

    most: int | None
    share: float = 1.0
    scale: float = 0.0
    edges: Edges | None = None


LEVELS = (Level(2000), Level(30), Level(4), Level(1, 0.6), Level(1, 0.1))
"""Later ones keep longer sums exact."""
WIDE_LEVELS = (Level(30, scale=-0.03), Level(4, scale=-0.3), Level(4, scale=0.3), Level(30, scale=0.7), Level(None))
"""Fractions, large values and full significands, which show a detour through a narrower type."""


def edge_levels(constants: Iterable[float]) -> list[Level]:
    """One overflow of an int32 spoils a whole trial, so only some have its extremes."""
    finite = tuple(sorted(filter(math.isfinite, constants)))
    mixes = ((16, 0.9), (64, 0.9), (16, 0.5), (64, 0.2), (0, 0.9))
    return [Level(4, edges=Edges(finite, bits, share)) for bits, share in mixes]


def draw_values(rng: np.random.Generator, level: Level, format: Format, size: int) -> BitArray:
    """With the same `rng`, a larger `size` gives the same first values."""
    edges = level.edges
    if edges is None or format is B1:
        return _ordinary(rng.random((size, 2)), level, format)
    pool = _pool(rng, edges, format)
    chances = rng.random((size, 4))
    ordinary = _ordinary(chances[:, :2], level, format)
    picks = (chances[:, 2] * pool.size).astype(np.int64)
    return ordinary.with_codes(np.where(chances[:, 3] < edges.share, pool[picks], ordinary.codes))


def special_codes(format: Format) -> tuple[int, ...]:
    """Infinity, NaN and minus infinity; none for integers."""
    if not isinstance(format, FloatFormat):
        return ()
    return format.overflow_code, format.nan_code, format.overflow_code | format.sign_bit


def _ordinary(chances: Array, level: Level, format: Format) -> BitArray:
    value, chance = chances.T
    most = level.most or (2 << format.fraction_bits if isinstance(format, FloatFormat) else 1 << min(format.bits, 62))
    low, high = -most, most
    if isinstance(format, IntFormat):  # the first level has to reach a narrow type's overflow
        most = 1 << min(format.bits, 16 if format.signed else 32) if level == LEVELS[0] else most
        low, high = max(format.min, -most), min(format.max, most)
    whole = np.floor(low + value * (high - low + 1)) * (chance < level.share) + 0.0
    if not isinstance(format, FloatFormat):
        return cast(BitArray(whole.astype(np.int64).view(np.uint64), FORMATS["s64"]), format)
    exponent = math.floor(level.scale * (2 ** (format.exponent_bits - 1) - 1))
    return cast(BitArray(np.ldexp(whole, exponent).view(np.uint64), FORMATS["f64"]), format)


def _pool(rng: np.random.Generator, edges: Edges, format: Format) -> Array:
    """Codes, as many of each kind."""
    if isinstance(format, FloatFormat):
        kinds = _float_edges(edges, format)
    else:
        assert isinstance(format, IntFormat)
        kinds = _integer_edges(rng, edges, format)
    zero = np.zeros(1, format.code_dtype)
    return np.concatenate([zero, *(np.resize(rng.permutation(kind), _PER_KIND) for kind in kinds if kind.size)])


def _integer_edges(rng: np.random.Generator, edges: Edges, format: IntFormat) -> list[Array]:
    near = [int(constant) + step for constant in edges.constants for step in (-1, 0, 1)]
    kinds = [[each for each in near if format.min <= each <= format.max]]
    if format.bits <= edges.bits:
        kinds.append([format.min, format.max] * 3 + [format.min + 1, format.max - 1])
        kinds.append(rng.integers(1 << 64, size=_PER_KIND, dtype=np.uint64).tolist())
    return [from_numbers(np.array(kind, object), format).codes for kind in kinds]


def _float_edges(edges: Edges, format: FloatFormat) -> list[Array]:
    """Only normal numbers, since AMX takes the others for zeros."""
    constants = np.array(edges.constants, np.float64)
    at = from_numbers(constants, format).codes
    multiples = np.outer(constants, (0.25, 0.5, 2, 4, 256)).ravel()
    midpoints = (constants[1:] + constants[:-1]) / 2
    kinds = [
        np.concatenate([at - 1, at, at + 1]),
        from_numbers(np.array(_TIES), format).codes,
        from_numbers(np.concatenate([multiples, midpoints]), format).codes,
    ]
    least = 2.0**format.emin
    sizes = [np.abs(numbers(BitArray(codes, format))) for codes in kinds]
    return [codes[np.isfinite(size) & (size >= least)] for codes, size in zip(kinds, sizes, strict=True)]
