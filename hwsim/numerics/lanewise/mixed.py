"""Blackwell's floating-point arithmetic on operands of different types."""

from __future__ import annotations

import numpy as np

from hwsim.evidence import assume
from hwsim.numerics import floats
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import E2M1, F32, F64
from hwsim.numerics.lanewise.table import ONLY_ON_SM_107, Form, define, element_of, leave_open, operation_of
from hwsim.numerics.packing import pack_codes, slot_bits, unpack_codes

_ROUND, _FP8 = "rn|rz|rm|rp", "e4m3x4|e5m2x4"
_NARROW = f"{_FP8}|e3m2x4|e2m3x4|e2m1x4|e2m1p4x4|ue8m0x4"

leave_open(
    ONLY_ON_SM_107,
    f"add|sub [{_ROUND}] f32x2 f16x2|bf16x2 f32x2",
    f"fma {_ROUND} f32x2 f16x2|bf16x2 f32x2 f32x2",
    "add|sub|mul [rz] [ftz] f16x2|bf16x2 f32x2 f32x2",
    "mul f16x2 f16x2 bf16x2",
    "mul bf16x2 bf16x2 f16x2",
)


@define("t d -> d", f"add|sub [{_ROUND}] [sat] f32 f16|bf16")
@define("t t d -> d", f"fma {_ROUND} [sat] f32 f16|bf16")
def _widening(form: Form, *operands: Array) -> tuple[Array, ...]:
    """All operands but the last are widened to f32."""
    widened = [floats.reformat(form.bits(operand), F32).codes for operand in operands[:-1]]
    return operation_of(".".join([form.mnemonic, *form.modifiers, "f32"])).on_lanes(*widened, operands[-1])


@define("a d -> d", f"add|sub [rn] [satfinite] {_FP8} {_NARROW}")
@define("a b -> d", f"mul [rn] [satfinite] {_FP8} {_NARROW} {_NARROW}")
@define("a b d -> d", f"fma [rn] [satfinite] {_FP8} {_NARROW} {_NARROW}")
def _four_narrow(form: Form, *operands: Array) -> Array:
    """Four elements into fp8. An addend has the result's type. No sum that float64 rounds is near a tie."""
    assume("lanewise/fp8x4", f"This assumes that {form.mnemonic}.{form.types[0]} rounds once, as cvt does.")
    types = (*form.types[1:], form.types[0])
    a, b, *c = (_values(words, type) for words, type in zip(operands, types, strict=False))
    with np.errstate(invalid="ignore"):
        exact = {"add": np.add, "sub": np.subtract}.get(form.mnemonic, np.multiply)(a, b)
        exact = exact + c[0] if c else exact
    to_fp8 = Conversion(F64, element_of(form.types[0])[0], satfinite="satfinite" in form)
    return pack_codes(to_fp8(exact.view(np.uint64)), 8)[:, 0]


def _values(words: Array, type: str) -> Array:
    """As [lane, element]. Bits that pad an element are ignored."""
    slot = element_of(type)[0]
    format = E2M1 if type == "e2m1p4x4" else slot
    return floats.to_float64(BitArray(unpack_codes(words[:, None], slot_bits(slot)) & (1 << format.bits) - 1, format))
