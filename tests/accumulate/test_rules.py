"""Both engines against each other, and against the exact twin."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwsim
from hwsim.accumulate import BlockRule, Rule
from hwsim.isa import CHIPS
from hwsim.isa.arithmetic import datapath_of
from hwsim.isa.nvidia import UNITS, dense_forms
from hwsim.numerics import BitArray, format_of
from hwsim.testing.operands import hard_codes, hard_problem
from tests import twin
from tests.support import assert_same_bits, codes, random_matrix, seeds, values

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")

FORMS = {
    (path.name, path.c, path.rule): (chip, form, path)
    for chip in CHIPS.values()
    for unit in UNITS
    for form in dense_forms(chip, unit)
    for path in [datapath_of(form, chip)]
}.values()
DISTINCT = list({(path.a, path.b, path.c, path.rule): path for _, _, path in FORMS}.values())
INPUTS = st.sampled_from(["f16", "bf16", "tf32", "e4m3", "e5m2", "e3m2", "e2m3", "e2m1"])


def run(path, a, b, c, engine):
    a, b, c = (BitArray(codes(x)[None], format) for x, format in ((a, path.a), (b, path.b), (c, path.c)))
    return path.rule.apply(a.padded(2, path.k), b.padded(1, path.k), c, engine)[0].to_numpy()


@pytest.mark.parametrize("arch", CHIPS)
def test_every_form_equals_the_twin(arch):
    for seed, (chip, form, path) in enumerate(each for each in FORMS if each[0].name == arch):
        k = path.k if path.c != path.d else path.k + 3
        a, b, c = hard_problem(seed, (path.a, path.b, path.c), 7, 6, k)
        dtypes = [format.dtype for format in (path.a, path.b, path.c, path.d)]
        step = partial(twin.instruction, form, chip.number, dtypes=dtypes)
        expected = twin.matmul(a, b, c, path.k, step, path.d.dtype)
        for engine in ("numpy", "numba"):
            assert (codes(run(path, a, b, c, engine)) == codes(expected)).all(), (path.name, engine)


def test_the_engines_agree_on_every_rule():
    rng = np.random.default_rng(0)
    for seed, path in enumerate(DISTINCT):
        m, n, k = rng.integers(1, (80, 140, 3 * path.k if path.c == path.d else path.k + 1))
        a, b, c = hard_problem(seed, (path.a, path.b, path.c), m, n, k)
        assert (codes(run(path, a, b, c, "numba")) == codes(run(path, a, b, c, "numpy"))).all(), path.name


@st.composite
def own_rules(draw):
    output = draw(st.sampled_from(["f32", "f16", "bf16"]))
    return BlockRule(
        draw(st.integers(1, 40)),
        draw(st.integers(1, 42) | st.integers(22, 30)),
        output=output,
        rounding=draw(st.sampled_from(["rz", "rn", "rm", "rp"])),
        floor=draw(st.none() | st.integers(-160, 20)),
        output_bits=draw(st.none() | st.integers(1, format_of(output).fraction_bits)),
    )


@settings(max_examples=250)
@given(own_rules(), INPUTS, INPUTS, st.integers(1, 50), seeds)
def test_a_rule_of_ones_own_equals_the_twin(rule, a_type, b_type, k, seed):
    formats = tuple(map(format_of, (a_type, b_type, rule.output)))
    a, b, c = hard_problem(seed, formats, 3, 4, k)
    emins = [ml_dtypes.finfo(x.dtype).minexp for x in (a, b, c)]

    def step(pairs, c_value):
        return twin.block(
            pairs, c_value, emins, rule.fraction_bits, rule.floor, c.dtype, rule.rounding, rule.output_bits
        )

    expected = twin.matmul(a, b, c, rule.block, step, c.dtype)
    for engine in ("numpy", "numba"):
        assert_same_bits(hwsim.matmul(a, b, c, dtype=(a_type, b_type), rule=rule, engine=engine), expected)


@settings(max_examples=400)
@given(own_rules(), INPUTS, INPUTS, seeds)
def test_the_engines_agree_on_single_outputs(rule, a_type, b_type, seed):
    """Alone in its vector, an output takes the narrow path whenever that claims to be sure."""
    rng, types = np.random.default_rng(seed), (a_type, b_type)
    a, b = (hard_codes(rng, format_of(type), 300, 2 * rule.block) for type in types)
    c = values(hard_codes(rng, rule.result_format, 300, 1), rule.output)
    results = (
        hwsim.matmul(a[:, None], b[:, :, None], c[:, None], dtype=types, rule=rule, engine=engine)
        for engine in ("numpy", "numba")
    )
    assert_same_bits(*results)


@pytest.mark.parametrize("gap", [29, 30, 31, 32, 33, 59, 60, 61, 63, 64, 65, 100, 127])
def test_small_products_count_when_the_large_elements_meet_zeros(engine, gap):
    a = np.array([2.0**gap, 0, 1.5, 1], ml_dtypes.bfloat16)
    for b in ([0, 2.0**gap, 1.25, 2**-20], [0, 1, 1.25, 2**-20]):
        assert hwsim.matmul(a, np.array(b, a.dtype), engine=engine) == 1.875 + 2**-20


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_do_not_wrap(engine, sign):
    big = np.full(16, 2 - 2**-10, np.float16)
    exact = sign * (16 * (2 - 2**-10) ** 2 + 1.5)
    assert hwsim.matmul(sign * big, big, sign * 1.5, engine=engine) == exact
    big = np.full(32, 1.875, ml_dtypes.float8_e4m3fn)
    assert hwsim.matmul(big if sign > 0 else -big, big, arch="sm_120", engine=engine) == sign * 112.5


@pytest.mark.parametrize(
    ("a", "b", "c", "expected"),
    [
        ([np.inf, 1], [0, 1], 0, 0x7FFFFFFF),
        ([np.inf, np.inf], [1, -1], 0, 0x7FFFFFFF),
        ([np.inf], [2.0**-133], 0, 0x7F800000),
        ([np.inf], [1], -np.inf, 0x7FFFFFFF),
        ([2.0**127, -np.inf], [2.0**127, 1], 0, 0xFF800000),  # a finite product never overflows by itself
        ([2.0**127, -(2.0**127)], [2.0**127, 2.0**127], 0, 0),
        ([2.0**127], [2], 0, 0x7F800000),  # toward zero, and still infinity
        ([2.0**127, *[0] * 15, -np.inf], [2, *[0] * 15, 1], 0, 0x7FFFFFFF),  # the first block overflowed
        ([-0.0], [1], -0.0, 0),
        ([-(2.0**-100)], [2.0**-100], 0, 0),
        ([2.0**-100], [2.0**-49], 0, 1),
    ],
)
def test_special_values(engine, a, b, c, expected):
    a, b = (np.array(x, ml_dtypes.bfloat16) for x in (a, b))
    assert codes(hwsim.matmul(a, b, c, engine=engine)) == expected


def test_a_tf32_nan_with_only_low_payload_bits_is_infinity(engine):
    d = hwsim.matmul(values([0x7F800001], "f32"), np.ones(1, np.float32), dtype="tf32", engine=engine)
    assert codes(d) == 0x7F800000


def test_fp8_wgmma_cuts_c_and_fp8_mma_does_not(engine):
    zeros, c = np.zeros(32, ml_dtypes.float8_e4m3fn), values(0x40403017, "f32")
    assert codes(hwsim.matmul(zeros, zeros, c, engine=engine)) == 0x40403000
    assert codes(hwsim.matmul(zeros, zeros, c, unit="mma", engine=engine)) == 0x40403017


def test_satfinite_clamps_after_each_instruction():
    a, b = np.repeat(np.int8([127, -127]), 32), np.full(64, 127, np.int8)
    assert hwsim.matmul(a, b, 2**31 - 1, satfinite=True) == 2**31 - 1 - 32 * 127 * 127
    assert hwsim.matmul(a, b, 2**31 - 1) == 2**31 - 1
    assert hwsim.matmul(a[:1], b[:1], 2**31 - 1) == -(2**31) + 127 * 127 - 1


def test_results_that_rest_on_a_guess_say_so():
    with pytest.warns(hwsim.AssumedWarning, match="one clamp"):
        hwsim.matmul(np.int8([5, -5]), np.int8([1, 1]), 2**31 - 1, satfinite=True)
    with pytest.warns(hwsim.AssumedWarning, match="f64 NaN"):
        hwsim.matmul(np.array([np.inf]), np.zeros(1))


def test_a_subclass_of_rule_runs():
    class Wrapping(Rule):
        k, result_format = 2, format_of("s32")

        def apply(self, a, b, c, engine, trace=None):
            return c.with_codes((c.to_numpy() + (a.to_numpy() @ b.to_numpy())).view(np.uint32))

    a, b = random_matrix(0, (3, 5), "s32"), random_matrix(1, (5, 4), "s32")
    assert_same_bits(hwsim.matmul(a, b, rule=Wrapping()), a @ b)
    Wrapping.apply = lambda *arguments: 0
    with pytest.raises(hwsim.InvalidInput, match="must return a BitArray"):
        hwsim.matmul(a, b, rule=Wrapping())


@pytest.mark.parametrize(
    "wrong",
    [{"block": 0}, {"fraction_bits": 60}, {"output": "s32"}, {"rounding": "up"}, {"output_bits": 24}, {"floor": 0.5}],
)
def test_a_bad_rule_is_refused(wrong):
    with pytest.raises(hwsim.InvalidInput, match=next(iter(wrong))):
        BlockRule(**{"block": 4, "fraction_bits": 20, **wrong})


def test_the_hosts_flush_mode_changes_nothing(engine):
    torch = pytest.importorskip("torch")
    problems = [
        (hard_problem(0, tuple(map(format_of, types)), 30, 30, 64), {"dtype": types[:2], **options})
        for types, options in [
            (("bf16", "bf16", "f32"), {"promote_every": 16, "split_k": 2}),
            (("tf32", "tf32", "f32"), {}),
            (("e5m2", "e5m2", "f32"), {"unit": "mma"}),
            (("f64", "f64", "f64"), {}),
        ]
    ]
    expected = [hwsim.matmul(*operands, engine=engine, **options) for operands, options in problems]
    assert torch.set_flush_denormal(True)
    try:
        flushed = [hwsim.matmul(*operands, engine=engine, **options) for operands, options in problems]
    finally:
        torch.set_flush_denormal(False)
    for pair in zip(flushed, expected, strict=True):
        assert_same_bits(*pair)
