"""Correctly rounded floating-point arithmetic, with PTX's modifiers. Every NaN result is the GPU's NaN."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hwsim.errors import AssumedWarning, warn
from hwsim.numerics import floats, ieee
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import F32
from hwsim.numerics.lanewise.table import Form, define, leave_open

_ROUND, _HALF, _BRAIN = "rn|rz|rm|rp", "f16|f16x2", "bf16|bf16x2"
_OUT_OF_BOUNDS_NAN = 0x7FF7  # what a tensor copy fills with, as warplens measured it on B200


def flushed(form: Form, codes: Array) -> Array:
    return floats.flush(codes, form.float_format) if "ftz" in form else codes


def _rounded(form: Form, operation: Callable[..., BitArray], *operands: Array) -> Array:
    """An IEEE operation, between the opcode's modifiers."""
    format, inputs = form.float_format, [form.bits(flushed(form, operand)) for operand in operands]
    result = operation(*inputs, form.rounding)
    ieee.warn_of_f64_nan(result)
    codes = flushed(form, result.codes)
    least = "ftz" in form and floats.magnitude_of(codes, format) == format.least_normal_code
    if "ftz" in form and np.any(least) and (least & (operation(*inputs, "rz").codes != codes)).any():
        warn(AssumedWarning, "This assumes that .ftz keeps a result which rounds up to the least normal number.")
    if "sat" in form:
        return floats.saturate(codes, format)
    if "relu" in form and (codes == format.sign_bit).any():
        warn(AssumedWarning, "This assumes that .relu turns -0 into +0.")
    return floats.relu(codes, format) if "relu" in form else codes


@define(
    "t t -> t",
    f"add|sub|mul [{_ROUND}] [ftz] [sat] f32",
    f"add|sub|mul [{_ROUND}] [ftz] f32x2",
    f"add|sub|mul [{_ROUND}] f64",
    f"add|sub|mul [rn] [ftz] [sat] {_HALF}",
    f"add|sub|mul [rn] {_BRAIN}",
    f"div {_ROUND} [ftz] f32",
    f"div {_ROUND} f64",
    per_element=True,
)
def _binary(form: Form, a: Array, b: Array) -> Array:
    operation = {"add": ieee.add, "sub": ieee.add, "mul": ieee.multiply, "div": ieee.divide}[form.mnemonic]
    return _rounded(form, operation, a, b ^ form.float_format.sign_bit if form.mnemonic == "sub" else b)


@define(
    "t t t -> t",
    f"fma|mad {_ROUND} [ftz] [sat] f32",
    f"fma {_ROUND} [ftz] f32x2",
    f"fma|mad {_ROUND} f64",
    f"fma rn [ftz] [sat|relu] {_HALF}",
    f"fma rn [relu] {_BRAIN}",
    f"fma rn oob [relu] {_HALF}|{_BRAIN}",
    per_element=True,
)
def _fma(form: Form, a: Array, b: Array, c: Array) -> Array:
    result = _rounded(form, ieee.fma, a, b, c)
    if "oob" in form and (filled := np.any([x == _OUT_OF_BOUNDS_NAN for x in (a, b, c)], axis=0)).any():
        warn(AssumedWarning, "This assumes that the NaN which .oob looks for is 0x7FF7.")
        return np.where(filled, 0, result)
    return result


@define("t d -> d", f"add|sub [{_ROUND}] [sat] f32 f16|bf16")
@define("t t d -> d", f"fma {_ROUND} [sat] f32 f16|bf16")
def _mixed(form: Form, *operands: Array) -> Array:
    """sm_100's forms that widen all but their last operand."""
    widened = [floats.reformat(form.bits(operand), F32).codes for operand in operands[:-1]]
    in_f32 = Form(form.mnemonic, form.modifiers, form.types[:1])
    return np.asarray((_fma if form.mnemonic == "fma" else _binary)(in_f32, *widened, operands[-1]))


leave_open("it has three inputs. Use abs, and the form with two inputs twice.", "min|max [ftz] [NaN] abs f32")


@define("t -> t", f"rcp|sqrt {_ROUND} [ftz] f32", f"rcp|sqrt {_ROUND} f64")
def _unary(form: Form, a: Array) -> Array:
    if form.mnemonic == "sqrt":
        return _rounded(form, ieee.square_root, a)
    return _rounded(form, ieee.divide, np.full_like(a, form.float_format.one_code), a)


@define("t -> t", f"abs|neg [ftz] f32|{_HALF}", f"abs|neg f64|{_BRAIN}", per_element=True)
def _sign(form: Form, a: Array) -> Array:
    """On their own these compile to an addition, not to a bit operation."""
    format = form.float_format
    result = flushed(form, a & (format.sign_bit - 1) if form.mnemonic == "abs" else a ^ format.sign_bit)
    if (nan := floats.is_nan(a, format)).any():
        warn(AssumedWarning, f"PTX leaves open which NaN {form.mnemonic} gives. This assumes the GPU's usual one.")
    return np.where(nan, format.nan_code, result)


@define("t t -> t", "copysign f32|f64")
def _copysign(form: Form, a: Array, b: Array) -> Array:
    """b with the sign of a."""
    sign_bit = form.float_format.sign_bit
    return np.asarray(a & sign_bit | b & (sign_bit - 1))


@define(
    "t t -> t",
    f"min|max [ftz] [NaN] [xorsign.abs] f32|{_HALF}",
    f"min|max [NaN] [xorsign.abs] {_BRAIN}",
    "min|max f64",
    per_element=True,
)
def _extreme(form: Form, a: Array, b: Array) -> Array:
    """-0 is less than +0. One NaN is ignored, unless the opcode has .NaN."""
    format, sign = form.float_format, (a ^ b) & form.float_format.sign_bit
    a, b = (flushed(form, floats.magnitude_of(x, format) if "abs" in form else x) for x in (a, b))
    choose = np.minimum if form.mnemonic == "min" else np.maximum
    result = _in_order(choose(_in_order(a), _in_order(b))).view(a.dtype)
    a_nan, b_nan = floats.is_nan(a, format), floats.is_nan(b, format)
    if not np.count_nonzero(a_nan | b_nan):
        return result | sign if "xorsign" in form else result
    result = np.where(b_nan, a, np.where(a_nan, b, result))
    result = result | sign if "xorsign" in form else result
    result = np.where(a_nan | b_nan if "NaN" in form else a_nan & b_nan, format.nan_code, result)
    ieee.warn_of_f64_nan(form.bits(result))
    return result


def _in_order(codes: Array) -> Array:
    """Signed integers that order like the floats, with -0 below +0. It is its own inverse."""
    signed = codes.view(f"i{codes.itemsize}")
    return np.asarray(signed ^ (signed >> 8 * codes.itemsize - 1 & np.iinfo(signed.dtype).max))
