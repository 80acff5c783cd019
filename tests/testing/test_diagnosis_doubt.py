"""`diagnose` says no more than it knows, and never raises on a valid product."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import hwsim
from benchmarks import misdiagnosis
from hwsim.isa import GPUS
from hwsim.isa.selection import gemm_forms
from hwsim.testing import diagnose
from tests.support import random_matrix

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
P, V = random_matrix(0, (16, 48), "f16"), random_matrix(1, (48, 16), "f16")
MACHINES = sorted({(name, form.operand_types) for name, chip in GPUS.items() for form in gemm_forms(chip)})


def test_mistakes_that_it_does_not_know_are_not_found():
    """`python -m benchmarks misdiagnose` plants each of them twenty times."""
    results = map(misdiagnosis.planted, range(1, len(misdiagnosis.MISTAKES), 3))
    assert [(name, found) for name, found in results if found.verdict == "found"] == []


@settings(max_examples=8)
@given(st.sampled_from(MACHINES), *[st.integers(1, 70)] * 3)
@example(("amx", ("s8", "u8", "s32", "s32")), 3, 17, 67)
def test_any_shape_and_type_gets_a_verdict(machine, m, n, k):
    arch, (a_type, b_type, c_type, d_type) = machine
    a, b = random_matrix(0, (m, k), a_type), random_matrix(1, (k, n), b_type)
    if c_type == d_type:
        actual = hwsim.matmul(a, b, arch=arch, dtype=(a_type, b_type), acc=d_type)[::-1, ::-1].copy()
        actual[0, 0] = 77
        assert str(diagnose(a, b, actual, arch=arch, dtype=(a_type, b_type), acc=d_type))


def test_a_long_thin_product_from_another_chip():
    """No descriptor can hold this K in one tile, so those hypotheses cannot be posed."""
    a, b = random_matrix(0, (8, 2048), "f16"), random_matrix(1, (2048, 8), "f16")
    found = diagnose(a, b, hwsim.matmul(a, b, arch="V100"))
    assert (found.verdict, found.cause.code, found.cause.harmless) == ("found", "other-architecture", True)
    assert "sm_70" in found.cause.description


@pytest.mark.parametrize(("columns", "words"), [(slice(None), "Every output is NaN"), (slice(8), "Whole columns")])
def test_nan_from_the_padding_is_not_blamed_on_the_store(columns, words):
    p, v = P.copy(), V.copy()
    p[:, 40:], v[40:, columns] = 0, np.nan
    actual = hwsim.matmul(p, v)
    found = diagnose(p[:, :40], v[:40], actual, unit="mma")
    assert (found.verdict, found.cause.code) == ("guess", "nan-leak")
    assert words in str(found)
    assert "beyond the valid K" in str(found)
    with_padding = diagnose(p, v, actual)
    assert with_padding.verdict == "correct"
    assert "B holds NaN or infinity within k = 40..47, where A is 0" in str(with_padding)


def test_a_buffer_of_the_hosts_nans_is_not_stored_only_where_the_rest_is_right():
    actual = hwsim.matmul(P, V)
    actual[8:] = np.nan
    found = diagnose(P, V, actual, unit="mma")
    assert (found.verdict, found.cause.code) == ("found", "not-stored")
    assert diagnose(P, V, np.full_like(actual, np.nan), unit="mma").cause.code == "nan-leak"
    assert diagnose(P, V, np.zeros_like(actual), unit="mma").verdict == "guess"


def test_constant_operands_prove_nothing():
    a, b = np.ones((16, 64), np.float16), np.ones((64, 16), np.float16)
    found = diagnose(a, b, hwsim.matmul(a, b) / 2, unit="mma")
    assert (found.verdict, found.cause.code) == ("guess", "dropped-k-block")
    assert "by chance" in str(found)


def test_a_mistake_on_top_of_another_chips_rounding_is_a_guess():
    found = diagnose(P, V, hwsim.matmul(P[:, 16:], V[16:], arch="V100"), unit="mma")
    assert (found.verdict, found.cause.code) == ("guess", "dropped-k-block")
    assert "The rounding differs too" in str(found)
