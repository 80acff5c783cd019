import numpy as np
import pytest

import hwsim
from hwsim.testing import assert_bits_equal, compare_bits
from tests.support import random_matrix, values

OP = hwsim.instruction("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")


def test_the_report_has_counts_fields_and_registers():
    expected = np.ones((32, 8), np.float32)
    actual = expected.copy()
    actual[25, 3], actual[30, 0], actual[31, 0] = 1 + 2**-22, 1 - 2**-24, np.nan
    with pytest.raises(AssertionError) as caught:
        assert_bits_equal(actual, expected, OP.layout("d"))
    assert str(caught.value).splitlines()[:4] == [
        "3 of 256 f32 elements differ: by 1 to 2 ULP, median 2; 1 with a NaN on one side.",
        "[25, 3]: thread 5, register 3, bits 31:0",
        "  actual   0 01111111 00000000000000000000010  0x3F800002 (1.00000024)",
        "  expected 0 01111111 00000000000000000000000  0x3F800000 (1)",
    ]


@pytest.mark.parametrize(("pair", "switch"), [((0x7FC0, 0xFFC1), "nan_payloads"), ((0, 0x8000), "zero_signs")])
def test_nan_payloads_and_zero_signs_count_unless_waived(pair, switch):
    x, y = values(pair, "bf16")
    with pytest.raises(AssertionError, match="1 only in a NaN's bits or a zero's sign"):
        assert_bits_equal(x, y)
    assert_bits_equal(x, y, **{switch: False})
    assert compare_bits(x, values(1, "bf16"), **{switch: False})


def test_types_and_shapes_must_agree():
    x = random_matrix(0, (16, 8), "f32")
    for other in (x.T, x[:1], x.astype(float), x.view(np.uint32)):
        with pytest.raises(AssertionError, match="but expected is"):
            assert_bits_equal(other, x)
    assert_bits_equal(x.view(np.uint32), x, dtype="f32")
    assert_bits_equal(OP.to_registers("d", x), x, OP.layout("d"))
    assert compare_bits(np.int64([-(2**63), 5]), np.int64([2**63 - 1, 4])).ulps.tolist() == [2.0**64, 1]
