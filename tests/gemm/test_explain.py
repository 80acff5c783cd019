from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwsim
from hwsim.numerics import format_of
from hwsim.numerics.arrays import as_bits
from hwsim.numerics.floats import to_float64
from hwsim.testing.operands import hard_problem
from tests.support import codes, seeds

CASES = [
    ("bf16", "f32", {}),
    ("f16", "f16", {"arch": "sm_70", "split_k": 2}),
    ("tf32", "f32", {"unit": "wmma"}),
    ("e4m3", "f32", {"promote_every": 32}),
    ("e5m2", "f16", {"unit": "mma"}),
    ("f16", "f16", {"unit": "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16"}),
    ("f64", "f64", {}),
    ("s8", "s32", {"split_k": 2}),
    ("b1", "s32", {"unit": "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc"}),
]


@pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
@given(st.sampled_from(CASES), st.integers(0, 50), seeds)
def test_the_story_has_every_product_and_ends_in_matmuls_result(case, k, seed):
    type, acc, options = case
    a, b, c = hard_problem(seed, tuple(map(format_of, (type, type, acc))), 1, 1, k)
    story = hwsim.explain(a[0], b[:, 0], c[0, 0], dtype=type, **options)
    d = hwsim.matmul(a, b, c, dtype=type, **options)
    assert story.bits == codes(d).item()
    assert story.d.format.hex(story.bits) in str(story)
    products = {term.k: term for step in story.steps for term in step.terms if term.k is not None}
    factors = [to_float64(products[i].factors[0]) for i in range(k)]
    np.testing.assert_array_equal(factors, to_float64(as_bits(a[0], "a", type)))


def test_the_lost_bits_are_shown():
    a = np.array([1, 1.5 * 2**-13, 1.75 * 2**-13], np.float16)
    story = hwsim.explain(a, np.array([1, 2**-11, -(2**-12)], np.float16))
    (step,) = story.steps
    assert step.exponent == 0
    assert [term.lost for term in step.terms[:4]] == [0, 0, 0, Fraction(-3, 2**27)]
    assert step.total == 1 + Fraction(2, 2**25)
    assert (story.result, story.exact) == (1, 1 + Fraction(5, 2**27))
    assert "-0.0000000000000000000000001|11 " in str(story)
    assert "evidence: peer" in str(story)


def test_matrices_are_refused():
    with pytest.raises(hwsim.InvalidInput, match="one row and one column"):
        hwsim.explain(np.ones((2, 2)), np.ones((2, 2)))


def test_the_bits_that_tf32_drops_count_as_lost():
    story = hwsim.explain(np.float32([1 + 2**-11]), np.float32([1]), dtype="tf32")
    assert (story.result, story.exact) == (1, 1 + Fraction(1, 2**11))
    assert "low 13 bits of 1 operands" in str(story)
