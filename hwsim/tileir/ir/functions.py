"""The types of Halide's lane-wise functions. Each parameter is a letter, which relates it to the result:

| Letter | Its elements |
| --- | --- |
| T | are the result's |
| w | are as wide, but their signedness may differ |
| h | are half as wide |
| ? | are of any type |

A final * repeats the letter before it.
"""

from __future__ import annotations

import re

from hwsim.numerics.formats import FloatFormat, Format
from hwsim.tileir.ir.nodes import ELEMENT_TYPES


def _rows(parameters: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), parameters)


ON_INTEGERS = {
    **_rows("T", "bitwise_not popcount count_leading_zeros count_trailing_zeros"),
    **_rows("TT", "bitwise_and bitwise_or bitwise_xor div_round_to_zero mod_round_to_zero"),
    **_rows("TT", "saturating_add saturating_sub halving_add halving_sub rounding_halving_add sorted_avg"),
    **_rows("Tw", "shift_left shift_right rounding_shift_left rounding_shift_right"),
    **_rows("h?", "widening_shift_left widening_shift_right"),
    **_rows("TTw", "mul_shift_right rounding_mul_shift_right"),
}
APPROXIMATED = {
    **_rows("T", "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log fast_inverse fast_inverse_sqrt"),
    **_rows("TT", "atan2 pow"),
}
"""Each target has its own code for these, which is not correctly rounded."""
ON_FLOATS = {**APPROXIMATED, **_rows("T", "sqrt floor ceil trunc round")}
FLOAT_TESTS = _rows("?", "is_nan is_inf is_finite")
WIDENING = {
    **_rows("hh", "widening_add widening_sub widening_mul"),
    **_rows("Th", "widen_right_add widen_right_sub widen_right_mul"),
}
"""Each is an operator on operands that have been cast to the result's type."""
PARAMETERS = {
    **ON_INTEGERS,
    **ON_FLOATS,
    **FLOAT_TESTS,
    **WIDENING,
    "abs": "w",
    "absd": "ww",
    "saturating_cast": "?",
    "lerp": "TT?",
    "mux": "?T*",
    "extract_bits": "??",
    "concat_bits": "?*",
}


def plain_name(name: str) -> str:
    """Without the type that the math library's names end in, as sqrt_f32 does."""
    return re.sub(r"_f(16|32|64)$", "", name)


def letters(name: str, count: int) -> str:
    """A function's letters, for a call with this many operands."""
    parameters = PARAMETERS[name]
    if parameters.endswith("*"):
        return parameters[:-1].ljust(count, parameters[-2])
    return parameters


def allowed(letter: str, result: Format) -> list[Format]:
    """The element types that an operand may have."""
    formats = list(ELEMENT_TYPES.values())
    if letter == "?":
        return formats
    if letter == "T":
        return [result]
    bits = result.bits if letter == "w" else result.bits // 2
    is_float = isinstance(result, FloatFormat)
    return [format for format in formats if format.bits == bits and isinstance(format, FloatFormat) == is_float]
