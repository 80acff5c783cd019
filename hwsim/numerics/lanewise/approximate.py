"""The .approx opcodes: the special-function unit, and the scaling that ptxas 13.0 puts around it."""

from __future__ import annotations

import numpy as np

from hwsim.numerics import floats, ieee, sfu
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import F32
from hwsim.numerics.lanewise.floating import flushed
from hwsim.numerics.lanewise.table import Form, define, leave_open

_TURNS_PER_RADIAN = 0x3E22F983
_MINUS_24, _MINUS_126 = 0xC1C00000, 0xC2FC0000

leave_open(
    "no public recording of a GPU settles its bits. Compare within the manual's error bound instead.",
    "tanh approx f32|f16|f16x2|bf16|bf16x2",
    "ex2 approx f16|f16x2",
    "ex2 approx ftz bf16|bf16x2",
    "rcp approx ftz f64",
    "rsqrt approx [ftz] f64",
)


@define("t -> t", "ex2 approx [ftz] f32")
def _ex2(form: Form, x: Array) -> Array:
    """A subnormal result is the square of 2^(x/2)."""
    if "ftz" in form or not (small := x > _MINUS_126).any():
        return sfu.ex2(x)
    result = sfu.ex2(_scaled(x, small * -1))
    return np.where(small, _multiply(result, result), result)


@define("t -> t", "lg2|rsqrt|sqrt approx [ftz] f32")
def _root_or_logarithm(form: Form, x: Array) -> Array:
    """A subnormal argument is scaled up, and the result corrected."""
    unit = {"lg2": sfu.lg2, "rsqrt": sfu.rsqrt, "sqrt": sfu.sqrt}[form.mnemonic]
    if "ftz" in form:
        return unit(x)
    tiny = _is_tiny(x)
    result = unit(_scaled(x, 24 * tiny))
    if form.mnemonic == "lg2":
        return np.where(tiny, ieee.add(BitArray(result, F32), ieee.constant(_MINUS_24, F32)).codes, result)
    return _scaled(result, tiny * (12 if form.mnemonic == "rsqrt" else -12))


@define("t -> t", "rcp approx [ftz] f32")
def _rcp(form: Form, x: Array) -> Array:
    if "ftz" in form:
        return sfu.rcp(x)
    exponent = 24 * _is_tiny(x) - 2 * _is_huge(x)
    return _scaled(sfu.rcp(_scaled(x, exponent)), exponent)


@define("t -> t", "sin|cos approx [ftz] f32")
def _sine(form: Form, x: Array) -> Array:
    turns = ieee.multiply(BitArray(x, F32), ieee.constant(_TURNS_PER_RADIAN, F32), "rz").codes
    return sfu.sin(turns) if form.mnemonic == "sin" else sfu.cos(turns)


@define("t t -> t", "div approx|full [ftz] f32")
def _div(form: Form, a: Array, b: Array) -> Array:
    """a times the reciprocal of b. Only .full copes with a b so large that this is flushed."""
    exponent = 24 * (_is_tiny(b) & ("ftz" not in form)) - 2 * (_is_huge(b) & ("full" in form))
    a, b = (flushed(form, _scaled(flushed(form, x), exponent)) for x in (a, b))
    return flushed(form, _multiply(a, sfu.rcp(b)))


def _is_tiny(x: Array) -> Array:
    return floats.magnitude_of(x, F32) < F32.least_normal_code


def _is_huge(x: Array) -> Array:
    return floats.magnitude_of(x, F32) > (127 + 126) << 23


def _scaled(x: Array, exponent: Array) -> Array:
    return _multiply(x, ((127 + exponent) << 23).astype(np.uint32)) if exponent.any() else x


def _multiply(a: Array, b: Array) -> Array:
    return ieee.multiply(BitArray(a, F32), BitArray(b, F32)).codes
