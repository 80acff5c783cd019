import math
from fractions import Fraction

import numpy as np
import pytest

from hwsim import InvalidInput
from hwsim.numerics import FORMATS, BitArray, format_of, ieee
from hwsim.numerics.floats import reformat, to_float64
from hwsim.testing.operands import hard_codes
from tests import twin
from tests.support import assert_same_bits


@pytest.mark.parametrize("format", [format for format in FORMATS.values() if format.bits <= 16])
def test_every_code_decodes_as_ml_dtypes_says(format):
    bits = BitArray(np.arange(1 << format.bits).astype(format.code_dtype), format)
    np.testing.assert_array_equal(to_float64(bits), twin.numbers(bits.to_numpy()))


@pytest.mark.parametrize("mode", ["rn", "rna", "rz", "rm", "rp"])
@pytest.mark.parametrize(("source", "target"), [("f64", "f32"), ("f32", "f16"), ("f32", "bf16"), ("bf16", "f16")])
def test_rounding_equals_exact_arithmetic(source, target, mode):
    source, target = format_of(source), format_of(target)
    bits = BitArray(hard_codes(np.random.default_rng(0), source, 200, 10).ravel(), source)
    expected = [
        twin.round_exact(Fraction(x), target.dtype, mode) if x and math.isfinite(x) else x
        for x in twin.numbers(bits.to_numpy())
    ]
    assert_same_bits(reformat(bits, target, mode).to_numpy(), twin.to_array(expected, target.dtype))


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("format", [format_of(name) for name in ("f64", "f32", "f16", "bf16")])
def test_fma_add_and_multiply_equal_exact_arithmetic(format, mode):
    rng = np.random.default_rng(1)
    a, b, c = (BitArray(hard_codes(rng, format, 1000, 4).ravel(), format) for _ in range(3))
    # Make a quarter of the sums cancel down to the product's rounding error.
    c.codes[::4] = (ieee.multiply(a, b).codes[::4] ^ format.sign_bit) + rng.integers(0, 2, 1000, format.code_dtype)
    triples = list(zip(*(twin.numbers(x.to_numpy()) for x in (a, b, c)), strict=True))
    zero = 0.0 if mode == "rm" else -0.0
    for actual, operands in (
        (ieee.fma(a, b, c, mode), triples),
        (ieee.add(a, c, mode), [(x, 1.0, z) for x, _, z in triples]),
        (ieee.multiply(a, b, mode), [(x, y, zero) for x, y, _ in triples]),
    ):
        expected = [twin.fma(*each, format.dtype, mode) for each in operands]
        assert_same_bits(actual.to_numpy(), twin.to_array(expected, format.dtype))


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("f16", "f16"),
        ("u8", "u8"),
        (" BF16", "bf16"),
        (".tf32", "tf32"),
        ("half", "f16"),
        ("i8", "s8"),
        (np.float32, "f32"),
        (bool, "b1"),
    ],
)
def test_type_names(given, name):
    assert format_of(given).name == name


@pytest.mark.parametrize(
    ("given", "hint"), [("bf61", "bf16"), ("float8_e4m3b11fnuz", "float8_e4m3fn"), ("float8_e4m3", "not NVIDIA's")]
)
def test_bad_type_names(given, hint):
    with pytest.raises(InvalidInput, match=hint):
        format_of(given)
