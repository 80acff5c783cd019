from functools import reduce
from itertools import combinations

import numpy as np
import pytest

import hwsim
from conformance.tricks import count_surprises
from hwsim.numerics.tricks import CATALOGUE, SPLITS
from tests.support import assert_same_bits, codes, random_matrix

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")

EVERY_HALF = np.arange(1 << 16, dtype=np.uint32)


@pytest.mark.parametrize("trick", [trick for trick in CATALOGUE.values() if trick.source.bits <= 8], ids=repr)
def test_every_code_of_every_pair_of_elements(trick):
    """An output register draws on at most two bytes. They take every value, and the others are random."""
    rng = np.random.default_rng(0)
    for places in combinations(range(4), 2):
        octets = rng.integers(0, 256, (1 << 16, 4), np.uint8)
        octets[:, places] = EVERY_HALF[:, None] >> np.array([0, 8]) & 0xFF
        assert count_surprises(trick, octets.view(np.uint32)[:, 0]) == 0
    assert len(set(trick.order)) == len(trick.order)


@pytest.mark.parametrize("trick", [trick for trick in CATALOGUE.values() if trick.source.bits == 32], ids=repr)
def test_every_upper_half_with_awkward_lower_ones(trick):
    """`make exhaustive` tries all 2^32."""
    lows = np.array([0, 1, 0xFFF, 0x1000, 0x1FFF, 0x2000, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    words = (EVERY_HALF[:, None] << 16 | lows).ravel()
    assert count_surprises(trick, words, *[np.random.default_rng(0).permutation(words)] * (len(trick.inputs) - 1)) == 0


def test_results_are_the_values_that_numpy_sees():
    weights = np.arange(-128, 128).astype(np.int8)
    assert hwsim.tricks.get("s8_to_bf16")(weights.view(np.uint32)).ravel().tolist() == weights.tolist()
    assert hwsim.tricks.get("u4_to_f16_minus_8")(0x76543210).tolist() == [-8, -4, -7, -3, -6, -2, -5, -1]
    assert next(iter(CATALOGUE)) == "s8_to_bf16"


@pytest.mark.parametrize(
    ("name", "word", "result"),
    [
        ("f32_to_bf16_rn", 0x7FFF8C22, 0x8000),
        ("f32_to_bf16_rz", 0x7F800001, 0x7F80),
        ("f32_to_bf16_rn_guarded", 0x7FFF8C22, 0x7FC0),
        ("e4m3_to_f16", 0xFF00, 0xDF80),  # -480
        ("e5m2_to_bf16", 0x7C00, 0x4780),  # 65536
        ("e2m1_to_bf16_preshuffled_sm80", 0x8000, 0),
        ("ue8m0_to_f32", 0xFF, 0x7F800000),
        ("f32_to_s8", 0x43480000, 200),
    ],
)
def test_what_the_known_failures_give(name, word, result):
    assert codes(CATALOGUE[name](word))[0] == result


def test_stochastic_rounding_is_unbiased_and_has_both_nan_traps():
    trick = CATALOGUE["f32_to_bf16_stochastic"]
    for dropped in (0, 1, 12345, 0x8000, 0xFFFF):
        assert np.count_nonzero(codes(trick(0x3F800000 + dropped, EVERY_HALF)) == 0x3F81) == dropped
    assert codes(trick([0x7F80FFFF, 0x7FFF0001], [0, 0xFFFF])).ravel().tolist() == [0x7F80, 0x8000]


def test_every_trick_describes_and_traces_itself():
    for trick in CATALOGUE.values():
        assert "Domain:" in str(trick)
        assert trick.trace(*[0x3F801234] * len(trick.inputs)).count("element") == len(trick.order)
    assert "WRONG: should be 0x7FFF" in CATALOGUE["f32_to_bf16_rn"].trace(0x7FFFFFFF)
    assert "lo = cvt.rn.bf16.f32 rest" in SPLITS["bf16x3"].trace(np.float32(0.1))


@pytest.mark.parametrize(
    ("name", "bound", "least"), [("bf16x3", 2**-16, -118), ("bf16x6", 0, -110), ("3xtf32", 2**-22, -115)]
)
def test_what_a_split_leaves_over(name, bound, least):
    """A whole binade, which stands for all that are far from underflow, and part of the least and greatest."""
    fractions = np.arange(1 << 23, dtype=np.uint32)
    x = np.r_[fractions | 127 << 23, fractions[::5] | (127 + least) << 23, fractions[::5] | 0xFF000000].view(np.float32)
    parts = (hwsim.convert(part, "f32", dtype=SPLITS[name].format) for part in SPLITS[name](x))
    assert (np.abs(sum(part.astype(np.float64) for part in parts) - x) <= bound * np.abs(x.astype(np.float64))).all()
    assert np.isnan(SPLITS[name](np.float32(np.inf))[-1])


A, B, C = random_matrix(0, (16, 20), "f32"), random_matrix(1, (20, 8), "f32"), random_matrix(2, (16, 8), "f32")


def test_3xtf32_is_three_chained_instructions_per_step():
    op = hwsim.instruction("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", "A100")
    (a_big, a_small), (b_big, b_small) = map(
        SPLITS["3xtf32"], (np.pad(A, ((0, 0), (0, 4))), np.pad(B, ((0, 4), (0, 0))))
    )
    expected = C
    for k in range(0, 24, 8):
        for a, b in ((a_small, b_big), (a_big, b_small), (a_big, b_big)):
            expected = op(a[:, k : k + 8], b[k : k + 8], expected)
    assert_same_bits(hwsim.matmul(A, B, C, arch="A100", emulate="3xTF32"), expected)


def test_bf16x3_is_three_gemms():
    (a_hi, a_lo), (b_hi, b_lo) = map(SPLITS["bf16x3"], (A, B))
    terms = [hwsim.matmul(a_lo, b_hi), hwsim.matmul(a_hi, b_lo), hwsim.matmul(a_hi, b_hi), C]
    assert_same_bits(hwsim.matmul(A, B, C, emulate="bf16x3"), reduce(np.add, terms))


@pytest.mark.parametrize(
    ("name", "error", "at_infinity"), [("bf16x3", 1e-3, np.inf), ("bf16x6", 4e-6, np.inf), ("3xtf32", 2e-5, np.nan)]
)
def test_emulated_products_are_accurate(name, error, at_infinity):
    assert np.abs(hwsim.matmul(A, B, emulate=name) - A.astype(np.float64) @ B).max() < error
    np.testing.assert_equal(hwsim.matmul(np.float32([np.inf]), np.float32([1]), emulate=name), at_infinity)
