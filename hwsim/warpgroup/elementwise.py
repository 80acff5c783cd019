"""The instructions behind a `FragmentedArray`'s operators, on plain `BitArray`s."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.numerics import floats, tricks
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import B1, BF16, F16, F32, F64, FORMATS, UE8M0, FloatFormat, Format, IntFormat
from hwsim.numerics.lanewise.table import Operation, operation_of

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

_LOG2_E = BitArray(np.array(0x3FB8AA3B, np.uint32), F32)
_FLOAT_OPCODES = {
    "add": "add.rn",
    "sub": "sub.rn",
    "mul": "mul.rn",
    "div": "div.rn",
    "neg": "neg",
    "max": "max.nan",
    "min": "min.nan",
}
_INTEGER_OPCODES = {"add": "add", "sub": "sub", "mul": "mul.lo", "rem": "rem", "max": "max", "min": "min"}
_PRECISE: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "sin": np.sin,
    "cos": np.cos,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def apply(name: str, *operands: BitArray) -> BitArray:
    """Arithmetic, logic or a comparison on operands of one format. Types that PTX lacks it for are widened."""
    format = operands[0].format
    operation, working = _operation(name, format)
    (codes,) = operation(*(cast(operand, working).codes for operand in operands))
    if name in COMPARISONS:
        return BitArray(codes.view(np.uint8), B1)
    if format is F64 and name in ("max", "min"):  # f64 has no .NaN form
        codes = np.where(
            floats.is_nan(operands[0].codes, F64) | floats.is_nan(operands[1].codes, F64), F64.nan_code, codes
        )
    return BitArray((codes & 1).astype(np.uint8), B1) if format is B1 else cast(BitArray(codes, working), format)


def cast(bits: BitArray, target: Format) -> BitArray:
    """As compilers cast: floats to nearest even, or toward zero into integers; integers extend by their own sign."""
    source = bits.format
    if source is target:
        return bits
    if target in (B1, UE8M0):
        fix = "Compare with 0 instead" if target is B1 else "Use hwsim.convert, with a rounding"
        raise InvalidInput(f"There is no cast from {source} to {target}. {fix}.")
    if (source.name, target) == ("s8", BF16):
        words = bits.with_codes(bits.codes.ravel()).padded(0, 4).codes.view(np.uint32)
        converted = tricks.get("s8_to_bf16").registers(words).view(np.uint16).ravel()
        return BitArray(converted[: bits.codes.size].reshape(bits.shape), BF16)
    if isinstance(target, IntFormat):
        return BitArray(Conversion(source, target, "rz")(bits.codes), target)
    return BitArray(
        Conversion.of(source, target, satfinite=target.bits <= 8)(bits.codes), target
    )  # cvt to fp8 always is


def special_function(name: str, x: BitArray, approx: bool) -> BitArray:
    """exp, sin, cos or rsqrt. The precise ones are computed in float64 and rounded once."""
    format = x.format
    if format not in ((F32,) if approx else (F16, BF16, F32, F64)):
        raise InvalidInput(f"There is no {'approximate ' * approx}{name} of {format}. Call astype('f32') first.")
    if approx:
        argument, opcode = (apply("mul", x, _LOG2_E), "ex2") if name == "exp" else (x, name)
        return x.with_codes(operation_of(f"{opcode}.approx.f32")(argument.codes)[0])
    with np.errstate(all="ignore"):
        ideal = np.asarray(_PRECISE[name](floats.to_float64(x)))
    assert isinstance(format, FloatFormat)
    return floats.reformat(BitArray(ideal.view(np.uint64), F64), format)


@lru_cache(maxsize=256)
def _operation(name: str, format: Format) -> tuple[Operation, Format]:
    """The opcode, and the format that it works in."""
    if isinstance(format, IntFormat):
        working = format if format.bits >= 16 else FORMATS["s16" if format.signed else "u16"]
        if name in ("and", "or", "xor", "not"):
            return operation_of(f"{name}.b{working.bits}"), working
        opcode = f"setp.{name}" if name in COMPARISONS else _INTEGER_OPCODES.get(name)
    elif format in (F16, BF16, F32, F64):
        working = F32 if name == "div" and format.bits == 16 else format
        opcode = f"setp.{'neu' if name == 'ne' else name}" if name in COMPARISONS else _FLOAT_OPCODES.get(name)
        opcode = opcode and (opcode.removesuffix(".nan") if format is F64 else opcode)
    else:
        raise InvalidInput(f"GPUs have no arithmetic on {format}. Call astype('f32') or astype('f16') first.")
    if opcode is None:
        raise InvalidInput(f"There is no {name!r} on {format}. Use astype or bitcast to get a type that has it.")
    return operation_of(f"{opcode}.{working}"), working
