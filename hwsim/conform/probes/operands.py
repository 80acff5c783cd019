"""Hard operands for instructions that work lane by lane."""

from __future__ import annotations

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FloatFormat, Format
from hwsim.numerics.lanewise.table import dtype_of, element_of
from hwsim.numerics.packing import pack_codes, slot_bits
from hwsim.testing.operands import hard_codes


def hard_lanes(rng: np.random.Generator, format: Format, count: int) -> Array:
    """Codes, of which a quarter sit on ties of narrower formats and the last twenty on the format's edges."""
    codes = hard_codes(rng, format, count // 4, 4).ravel()
    if isinstance(format, FloatFormat) and format.bits >= 16:
        ties = codes[: count // 4]
        dropped = rng.integers(1, format.fraction_bits + 1, len(ties)).astype(codes.dtype)
        ties[:] = (ties >> dropped << 1 | 1) << dropped - 1
        edges = [0, 1, format.least_normal_code - 1, format.least_normal_code, format.one_code - 1, format.one_code]
        edges += [format.max_code, format.overflow_code, format.overflow_code + 1, format.sign_bit - 1]
        codes[-20:] = rng.permutation(np.array(edges + [x | format.sign_bit for x in edges], codes.dtype))
    return codes


def hard_words(rng: np.random.Generator, type: str, bits: int, count: int) -> Array:
    """Registers of this width: hard elements if they hold this PTX type of float, and else hard integers."""
    format, elements = element_of(type)
    if isinstance(format, FloatFormat) and bits == slot_bits(format) * elements:
        codes = hard_lanes(rng, format, count * elements).reshape(count, elements)
        return pack_codes(codes, slot_bits(format), dtype_of(bits))[:, 0].copy()
    return _hard_integers(rng, 32 if bits == 1 else bits, count)


def _hard_integers(rng: np.random.Generator, bits: int, count: int) -> Array:
    """A quarter each of any bits, short numbers, shift counts, and numbers near 0 or the sign bit."""
    anything = rng.integers(0, 1 << bits, count, np.uint64)
    short = anything >> rng.integers(0, bits, count, np.uint64)
    counts = rng.integers(0, 70, count, np.uint64)
    edges = (rng.integers(0, 2, count, np.uint64) << bits - 1) + rng.integers(0, 5, count, np.uint64) - 2
    return np.asarray(np.choose(rng.integers(4, size=count), [anything, short, counts, edges]), dtype_of(bits))
