"""Number formats as data, and the names that users call them by.

Nothing here imports ml_dtypes until a format's `dtype` is asked for.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, SupportsIndex

import numpy as np

from hwsim.errors import InvalidInput, unknown_name

TypeLike = Any
"""A PTX name, a usual alias, a NumPy, JAX or torch dtype, or a `Format`."""


@dataclass(frozen=True, repr=False)
class Format:
    """How a value is held in `bits` bits. A *code* is such a bit pattern, as an unsigned integer."""

    name: str
    bits: int
    dtype_name: str

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of arrays of values."""
        module = np if hasattr(np, self.dtype_name) else importlib.import_module("ml_dtypes")
        dtype: np.dtype[Any] = np.dtype(getattr(module, self.dtype_name))
        return dtype

    @cached_property
    def code_dtype(self) -> np.dtype[Any]:
        """The dtype of arrays of codes. Sub-byte formats take a byte each."""
        return np.dtype(f"uint{max(8, self.bits)}")

    def hex(self, code: int) -> str:
        """A code in hexadecimal, at the format's full width."""
        return f"0x{int(code):0{-(-self.bits // 4)}X}"

    def span(self, codes: range) -> str:
        """Consecutive codes, as first..last."""
        return self.hex(codes[0]) + f"..{self.hex(codes[-1])}" * (len(codes) > 1)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Formats are compared by identity, which must survive copying and pickling."""
        return (format_of, (self.name,)) if FORMATS.get(self.name) is self else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class IntFormat(Format):
    """An unsigned or two's complement integer."""

    signed: bool

    @property
    def min(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def max(self) -> int:
        return self.min + (1 << self.bits) - 1


@dataclass(frozen=True, repr=False)
class FloatFormat(Format):
    """From the top down: a sign, the exponent, the fraction, and padding that is ignored (tf32).

    `specials` says what the highest exponent holds: infinity and NaNs as in IEEE 754, numbers
    and one NaN of each sign, or numbers alone. AMD's "fnuz" has numbers there too, but its bias is one
    more, and the code that would be -0 is its only NaN.
    """

    exponent_bits: int
    fraction_bits: int
    specials: Literal["ieee", "nan", "none", "fnuz"] = "ieee"

    @cached_property
    def padding_bits(self) -> int:
        return self.bits - 1 - self.exponent_bits - self.fraction_bits

    @cached_property
    def emin(self) -> int:
        """The exponent of the least normal number, which subnormals share."""
        return (1 if self.specials == "fnuz" else 2) - (1 << (self.exponent_bits - 1))

    @cached_property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @cached_property
    def least_normal_code(self) -> int:
        return 1 << (self.fraction_bits + self.padding_bits)

    @cached_property
    def quiet_bit(self) -> int:
        """The top bit of the fraction, which a quiet NaN has."""
        return self.least_normal_code >> 1

    @cached_property
    def one_code(self) -> int:
        return (1 - self.emin) * self.least_normal_code

    @cached_property
    def max_code(self) -> int:
        """The code of the largest finite value."""
        reserved = {"ieee": 1 << self.fraction_bits, "nan": 1, "none": 0, "fnuz": 0}[self.specials]
        return self.sign_bit - ((reserved + 1) << self.padding_bits)

    @cached_property
    def overflow_code(self) -> int:
        """What too large a magnitude rounds to: infinity, else NaN, else the largest value."""
        return self.max_code + ((self.specials != "none") << self.padding_bits)

    @cached_property
    def nan_code(self) -> int:
        """The NaN that a GPU produces. Formats without one get their largest value."""
        if self.specials == "fnuz":
            return self.sign_bit
        return 0xFFF8 << 48 if self.bits == 64 else self.sign_bit - (1 << self.padding_bits)


F64 = FloatFormat("f64", 64, "float64", 11, 52)
F32 = FloatFormat("f32", 32, "float32", 8, 23)
TF32 = FloatFormat("tf32", 32, "float32", 8, 10)
BF16 = FloatFormat("bf16", 16, "bfloat16", 8, 7)
F16 = FloatFormat("f16", 16, "float16", 5, 10)
E5M2 = FloatFormat("e5m2", 8, "float8_e5m2", 5, 2)
E4M3 = FloatFormat("e4m3", 8, "float8_e4m3fn", 4, 3, "nan")
E5M2_FNUZ = FloatFormat("e5m2fnuz", 8, "float8_e5m2fnuz", 5, 2, "fnuz")
E4M3_FNUZ = FloatFormat("e4m3fnuz", 8, "float8_e4m3fnuz", 4, 3, "fnuz")
E3M2 = FloatFormat("e3m2", 6, "float6_e3m2fn", 3, 2, "none")
E2M3 = FloatFormat("e2m3", 6, "float6_e2m3fn", 2, 3, "none")
E2M1 = FloatFormat("e2m1", 4, "float4_e2m1fn", 2, 1, "none")
UE8M0 = Format("ue8m0", 8, "float8_e8m0fnu")
"""2^(code - 127), with no sign or zero. 0xFF is NaN."""
B1 = IntFormat("b1", 1, "bool", signed=False)
INTEGERS = {
    f"{letter}{bits}": IntFormat(f"{letter}{bits}", bits, f"{stem}{bits}", signed=letter == "s")
    for bits in (4, 8, 16, 32, 64)
    for letter, stem in (("s", "int"), ("u", "uint"))
}
S32 = INTEGERS["s32"]

FNUZ_OF: dict[Format, FloatFormat] = {E4M3: E4M3_FNUZ, E5M2: E5M2_FNUZ}
"""For each OCP fp8, the format of CDNA3 that looks like it."""
OCP_OF: dict[Format, Format] = {fnuz: ocp for ocp, fnuz in FNUZ_OF.items()}

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        F64,
        F32,
        TF32,
        BF16,
        F16,
        E5M2,
        E4M3,
        E3M2,
        E2M3,
        E2M1,
        UE8M0,
        *INTEGERS.values(),
        B1,
        *FNUZ_OF.values(),
    )
}

_BY_DTYPE_NAME = {format.dtype_name: format for format in FORMATS.values() if format is not TF32}
_ALIASES: dict[str, Format] = {
    **_BY_DTYPE_NAME,
    **{f"i{format.bits}": format for format in INTEGERS.values() if format.signed},
    **{f"{prefix}{f.name}": f for f in (*FNUZ_OF, *OCP_OF) for prefix in ("fp8_", "fp8", "f8")},
    "double": F64,
    "fp64": F64,
    "float": F32,
    "single": F32,
    "fp32": F32,
    "half": F16,
    "fp16": F16,
    "tfloat32": TF32,
    "xf32": TF32,
    "bfloat": BF16,
    "e4m3fn": E4M3,
    "f8e4m3fn": E4M3,
    "fp4": E2M1,
    "e8m0": UE8M0,
    "i1": B1,
    **FORMATS,
}


def format_of(type: TypeLike) -> Format:
    """The format that `type` names. Names never reach `np.dtype`, where "f16" is another type."""
    if isinstance(type, Format):
        return type
    name = _name_of(type)
    if name in _ALIASES:
        return _ALIASES[name]
    for ours in (E4M3, E5M2):
        if ours.name in name:
            raise InvalidInput(
                f"{name} is not NVIDIA's {ours.name}: its range and special values differ. Use {ours.dtype_name}."
            )
    raise unknown_name("type", name, FORMATS)


def fp8_difference(given: Format, expected: Format) -> str:
    """A sentence for an error, if one format is an OCP fp8 and the other an fnuz one; else nothing."""
    if not ({given, expected} & set(FNUZ_OF) and {given, expected} & set(OCP_OF)):
        return ""
    return (
        "OCP fp8 (NVIDIA, RDNA4) and fnuz fp8 (CDNA3) differ: fnuz has a bias that is one more, so the same bits mean "
        "half as much, and it has no infinity and no -0, whose code 0x80 is its NaN. e4m3fnuz ends at 240, not 448. "
    )


def refuse_fnuz(format: Format, what: str) -> None:
    """For what only NVIDIA's chips read."""
    if ocp := OCP_OF.get(format):
        raise InvalidInput(
            f"{what} is {format.dtype_name}, but NVIDIA's {ocp} is {ocp.dtype_name}. {fp8_difference(format, ocp)}"
            f"Convert it first, with hwsim.convert(x, {ocp.name!r})."
        )


def float_format_of(type: TypeLike) -> FloatFormat:
    """As `format_of`, where only a floating-point format will do."""
    format = format_of(type)
    if not isinstance(format, FloatFormat):
        raise InvalidInput(f"{format} is not a signed floating-point type. Use one such as f32 or f16.")
    return format


def _name_of(type: TypeLike) -> str:
    if isinstance(type, str):
        return type.strip().lower().removeprefix(".")
    if isinstance(type, np.dtype):
        return str(type.name)
    if callable(type):  # a scalar type of Python, NumPy, ml_dtypes or JAX
        try:
            return str(np.dtype(type).name)
        except TypeError:
            pass
    return str(type).removeprefix("torch.")
