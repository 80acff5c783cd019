"""`cvt`: which forms exist, and how the packed ones arrange their elements. The first source lands highest."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from hwsim.errors import Unsupported
from hwsim.numerics.arrays import Array
from hwsim.numerics.conversion import ROUNDINGS, Conversion
from hwsim.numerics.formats import FORMATS, FloatFormat, IntFormat
from hwsim.numerics.lanewise.table import Form, define, element_of, leave_open
from hwsim.numerics.packing import pack_codes, slot_bits, unpack_codes

_SCALARS = ("u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64", "bf16", "f16", "f32", "f64")
_ROUND, _WHOLE = "rn|rz|rm|rp", "rni|rzi|rmi|rpi"
_NARROW = "e4m3x2|e5m2x2|e3m2x2|e2m3x2|e2m1x2"


def _scalar_patterns() -> Iterator[str]:
    for target, source in product((FORMATS[name] for name in _SCALARS), repeat=2):
        names = target.name, source.name
        ftz, sat = "[ftz]" * ("f32" in names), "[sat]" * ("bf16" not in names)
        if isinstance(target, IntFormat) and isinstance(source, IntFormat):
            rounding, sat = "", sat * (source.min < target.min or source.max > target.max)
        elif isinstance(target, IntFormat):
            rounding = _WHOLE
        elif source is target:
            rounding = f"[{_WHOLE}]"
        elif isinstance(source, FloatFormat) and source.bits <= target.bits:
            rounding = f"[{_ROUND}]" * (source.bits == target.bits)
        else:
            rounding = _ROUND
        yield f"cvt {rounding} {ftz} {sat} {target} {source}"


leave_open(
    "how it shares its random bits among four elements has not been recorded. Use hwsim.convert with rounding='rs'.",
    f"cvt rs [relu] satfinite {_NARROW.replace('x2', 'x4')} f32",
)


@define(
    "t -> d",
    *_scalar_patterns(),
    "cvt rn|rz [relu] [satfinite] f16|bf16|tf32 f32",
    "cvt rna [satfinite] tf32 f32",
    f"cvt rn satfinite [relu] {_NARROW} f16x2|bf16x2",
    f"cvt rn [relu] f16x2 {_NARROW}",
    "cvt rz|rp [satfinite] ue8m0x2 bf16x2",
    "cvt rn bf16x2 ue8m0x2",
)
@define(
    "t t -> d",
    "cvt rn|rz [relu] [satfinite] f16x2|bf16x2 f32",
    f"cvt rn satfinite [relu] {_NARROW} f32",
    "cvt rz|rp [satfinite] ue8m0x2 f32",
)
@define("t t 32 -> d", "cvt rs [relu] [satfinite] f16x2|bf16x2 f32")
def _cvt(form: Form, a: Array, b: Array | None = None, random_bits: Array | None = None) -> Array:
    (target, count), source = element_of(form.types[0]), form.format
    if isinstance(source, IntFormat) and isinstance(target, IntFormat) and "sat" not in form:
        return form.values(a).astype(target.code_dtype)  # address arithmetic is full of these
    flags = ("ftz" in form, "sat" in form, "satfinite" in form, "relu" in form)
    conversion = Conversion(source, target, form.choice(ROUNDINGS, "rn"), *flags)
    if count == 1:
        return conversion(a)
    elements = unpack_codes(a[:, None], slot_bits(source)) if b is None else np.stack([b, a], axis=1)
    if source.bits == 6 and (elements >> 6).any():
        raise Unsupported(f"PTX leaves open what cvt does with the top two bits of an {source} byte. Clear them.")
    noise = None if random_bits is None else unpack_codes(random_bits[:, None], 16)
    return pack_codes(conversion(elements, noise), slot_bits(target), f"uint{2 * slot_bits(target)}")[:, 0]


@define("t t -> t", "cvt pack sat u16|s16 s32")
@define("t t t -> t", "cvt pack sat u8|s8|u4|s4|u2|s2 s32 b32")
def _pack(form: Form, a: Array, b: Array, c: Array | int = 0) -> Array:
    """a and b, clamped, are shifted in below c."""
    bits = int(form.types[0][1:])
    field = IntFormat(form.types[0], bits, "", signed=form.types[0][0] == "s")
    high, low = (np.clip(x.view(np.int32), field.min, field.max).view(np.uint32) & ((1 << bits) - 1) for x in (a, b))
    return np.asarray(c << 2 * bits | high << bits | low)
