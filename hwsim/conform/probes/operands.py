"""Hard operands for instructions that work lane by lane."""

from __future__ import annotations

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FloatFormat, Format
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
