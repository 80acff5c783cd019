"""How large whole numbers may be, if nothing is to round.

| In    | e5m2 | e4m3 | bf16 | f16, tf32 | A sum of fp8 products | f32, and all that is wider |
| ----- | ---- | ---- | ---- | --------- | --------------------- | -------------------------- |
| Up to | 8    | 16   | 256  | 2^11      | 2^13                  | 2^24                       |

A sum whose terms' magnitudes add up to no more than that is exact in any order, and on any tensor core.
"""

from __future__ import annotations

import numpy as np

from hwsim.numerics.formats import F32, TF32, FloatFormat, Format, IntFormat

_MOST = 1 << 24
_FP8_SUM = 1 << 13  # Ada and Hopper keep 13 bits below the largest term's first


def capacity(dtype: Format) -> int:
    if isinstance(dtype, FloatFormat):
        return min(2 << dtype.fraction_bits, _MOST)
    assert isinstance(dtype, IntFormat)
    return min(dtype.max, _MOST)


def factor_capacity(dtype: Format) -> int:
    """A tensor core reads f32 as tf32."""
    return capacity(TF32 if dtype is F32 else dtype)


def sum_capacity(factors: Format, accumulator: Format) -> int:
    return min(capacity(accumulator), _FP8_SUM if is_fp8(factors) else _MOST)


def largest(dtype: Format) -> int:
    """The largest finite float."""
    assert isinstance(dtype, FloatFormat)
    return int(np.array(dtype.max_code, dtype.code_dtype).view(dtype.dtype).astype(np.float64))


def is_float(dtype: Format) -> bool:
    return isinstance(dtype, FloatFormat)


def is_fp8(dtype: Format) -> bool:
    return is_float(dtype) and dtype.bits == 8


def is_unsigned(dtype: Format) -> bool:
    return isinstance(dtype, IntFormat) and not dtype.signed
