import math
import shutil
import subprocess
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwsim
from hwsim import IllegalInstruction, InvalidInput, Unsupported
from hwsim.accumulate import TwoChainRule
from hwsim.amx import vdpbf16ps
from hwsim.numerics import format_of
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.formats import F32
from hwsim.testing.operands import hard_codes, hard_problem
from tests import twin
from tests.support import assert_same_bits, codes, random_matrix, seeds, values

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")

types, k_steps = st.sampled_from(["bf16", "f16"]), st.sampled_from([2, 6, 16, 32])


def problem(seed, type, *shape):
    return hard_problem(seed, tuple(map(format_of, (type, type, "f32"))), *shape)


def flushed(x):
    return x * 0 if abs(x) < 2.0**-126 else x


def step(a, b, c):
    """In exact rationals: round to 24 bits with an unbounded exponent, and then flush."""
    a, b, c = map(flushed, (a, b, c))
    if all(map(math.isfinite, (a, b, c))) and 0 < abs(total := Fraction(a) * Fraction(b) + Fraction(c)) < 2**-100:
        return flushed(twin.round_exact(total * 2**200, np.float32) / 2**200)
    return twin.fma(a, b, c, np.float32)


@given(types, k_steps, st.integers(1, 70), seeds)
def test_both_engines_equal_an_exact_twin(type, k_step, k, seed):
    a, b, c = problem(seed, type, 4, 4, k)

    def dot(row, column, total):
        pairs = [*zip(row, column, strict=True), *[(0.0, 0.0)] * (k % 2)]
        for start in range(0, len(pairs), k_step):
            chains = [0.0, 0.0]
            for i, pair in enumerate(pairs[start : start + k_step]):
                chains[i % 2] = step(*pair, chains[i % 2])
            total = step(total, 1.0, step(chains[0], 1.0, chains[1]))
        return total

    rows, columns, starts = (twin.numbers(x) for x in (a, b.T, c))
    expected = twin.to_array([[dot(rows[i], columns[j], starts[i][j]) for j in range(4)] for i in range(4)], np.float32)
    for engine in ("numpy", "numba"):
        d = hwsim.matmul(a, b, c, arch="amx", k_step=k_step, engine=engine)
        assert_same_bits(np.where(np.isnan(d), values(0x7FFFFFFF, "f32"), d), expected)


@given(types, k_steps, st.sampled_from([(70, 130), (1, 1), (40, 1)]), st.integers(1, 70), seeds)
def test_the_engines_agree_down_to_the_nans(type, k_step, shape, k, seed):
    operands = problem(seed, type, *shape, k)
    assert_same_bits(
        *(hwsim.matmul(*operands, arch="AMX", k_step=k_step, engine=engine) for engine in ("numpy", "numba"))
    )


@given(types, k_steps, st.sampled_from([(1, 1, 1), (2, 3, 5), (1, 64, 64), (1, 130, 130)]), st.integers(1, 40), seeds)
def test_the_short_way_for_mid_range_operands_equals_the_steps(type, k_step, shape, pairs, seed):
    """A row of infinities puts the same problem on the long way."""
    rng, format, rule = np.random.default_rng(seed), format_of(type), TwoChainRule(k_step)
    (batch, m, n), k = shape, 2 * pairs
    scale = 2.0 ** rng.choice([-40, -7, 0, 30] if type == "bf16" else [-24, -7, 0])
    a, b = (
        rng.choice([-1, 0, 1], size) * rng.uniform(1, 2, size) * 2.0 ** rng.integers(0, 10, size) * scale
        for size in ((batch, m + 1, k), (batch, k, n))
    )
    a[:, m] = np.inf
    a, b = (BitArray(codes(x.astype(format.dtype)), format) for x in (a, b))
    c = rng.choice([0.0, -0.0, 1e-40, 2e-38, scale**2, -np.inf, 3.4028234e38], (batch, m + 1, n))
    c = BitArray(codes(c.astype(np.float32)), F32)

    assert rule.is_easy(a[:, :m], b, c[:, :m])
    assert not rule.is_easy(a, b, c)
    short, long = rule.apply(a[:, :m], b, c[:, :m], "numpy"), rule.apply(a, b, c, "numpy")
    np.testing.assert_array_equal(short.codes, long.codes[:, :m])


@pytest.mark.parametrize("exponent", [-64, -57, -53, -52, -51, -41, -40, 39, 40, 59, 60, 61, 63, 64])
def test_the_engines_agree_at_the_edges_of_the_plain_range(exponent):
    rng = np.random.default_rng(0)
    a, b = (
        values(rng.integers(0, 2, (500, 32)) << 15 | 127 + exponent << 7 | rng.integers(0, 3, (500, 32)), "bf16")
        for _ in range(2)
    )
    assert_same_bits(
        *(hwsim.matmul(a[:, None], b[:, :, None], arch="amx", engine=engine) for engine in ("numpy", "numba"))
    )


def test_the_last_instruction_is_shortened_and_not_padded(engine):
    a, b, c = values([0x8080, 0x8080], "bf16"), values([0x3F00, 0x3F00], "bf16"), values(0x80000000, "f32")
    assert codes(hwsim.matmul(a, b, c, arch="amx", engine=engine)) == 0x80000000
    assert codes(hwsim.matmul(np.pad(a, (0, 2)), np.pad(b, (0, 2)), c, arch="amx", engine=engine)) == 0


@pytest.mark.parametrize("b_type", ["s8", "u8"])
@pytest.mark.parametrize("a_type", ["s8", "u8"])
def test_integers_wrap(a_type, b_type):
    a, b, c = hard_problem(0, tuple(map(format_of, (a_type, b_type, "s32"))), 30, 30, 1301)
    assert_same_bits(hwsim.matmul(a, b, c, arch="amx"), (a.astype(np.int64) @ b + c).astype(np.int32))


@pytest.mark.parametrize("type", ["bf16", "u8"])
def test_explain(type):
    a, b = random_matrix(0, 71, type), random_matrix(1, 71, type)
    story = hwsim.explain(a, b, arch="amx", k_step=16)
    assert story.result == hwsim.matmul(a, b, arch="amx", k_step=16)
    assert ("odd chain" if type == "bf16" else "wrap to s32") in str(story)


def test_vdpbf16ps_takes_the_odd_pair_first():
    a, b, c = problem(0, "bf16", 300, 300, 2)
    expected = [
        step(x[0], y[0], step(x[1], y[1], z)) for x, y, z in zip(*map(twin.numbers, (a, b.T, c[0])), strict=True)
    ]
    np.testing.assert_array_equal(vdpbf16ps(c[0], a.ravel(), b.T.ravel()), expected)


PROBE = """#include <immintrin.h>
#include <stdio.h>
int main(void) {
    struct { __m512 c; __m512bh a, b; } in;
    while (fread(&in, sizeof in, 1, stdin)) {
        __m512 d = _mm512_dpbf16_ps(in.c, in.a, in.b);
        __m256bh narrow = _mm512_cvtneps_pbh(in.c);
        fwrite(&d, sizeof d, 1, stdout);
        fwrite(&narrow, sizeof narrow, 1, stdout);
    }
}"""


@pytest.mark.hardware
def test_avx512_bf16_on_this_cpu(tmp_path):
    cpuinfo = Path("/proc/cpuinfo")
    if not (cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text() and shutil.which("cc")):
        pytest.skip("no AVX512-BF16")
    (tmp_path / "probe.c").write_text(PROBE)
    subprocess.run(["cc", "-O1", "-mavx512bf16", "probe.c", "-o", "probe"], cwd=tmp_path, check=True)
    rng = np.random.default_rng(0)
    c, a, b = (
        values(hard_codes(rng, format_of(type), 60000, n), type)
        for type, n in (("f32", 16), ("bf16", 32), ("bf16", 32))
    )
    given = np.hstack([x.view(np.uint8) for x in (c, a, b)]).tobytes()
    output = np.frombuffer(
        subprocess.run([tmp_path / "probe"], input=given, capture_output=True, check=True).stdout, np.uint8
    )
    d, narrow = (part.copy() for part in np.hsplit(output.reshape(-1, 96), [64]))
    assert_same_bits(codes(vdpbf16ps(c, a, b)), d.view(np.uint32))
    assert_same_bits(codes(hwsim.convert(c, "bf16", variant="x86")), narrow.view(np.uint16))


@pytest.mark.parametrize(
    ("type", "options", "error", "message"),
    [
        ("bf16", {"k_step": 3}, InvalidInput, "multiple of 2"),
        ("s8", {"k_step": 128}, InvalidInput, "4 to 64"),
        ("bf16", {"acc": "f16"}, InvalidInput, "accumulates in f32"),
        ("bf16", {"unit": "mma"}, InvalidInput, "Leave out unit"),
        ("bf16", {"arch": "H100", "k_step": 8}, InvalidInput, "arch='amx'"),
        ("e4m3", {}, Unsupported, "evidence"),
        ("f64", {}, IllegalInstruction, "bf16"),
    ],
)
def test_bad_input_names_the_fix(type, options, error, message):
    with pytest.raises(error, match=message):
        hwsim.matmul(*[random_matrix(0, 8, type)] * 2, **{"arch": "amx", **options})


@pytest.mark.parametrize(("type", "assumptions"), [("bf16", 0), ("f16", 1)])
def test_only_the_nans_that_no_cpu_has_shown_are_called_assumed(type, assumptions):
    nans = np.full((2, 2), np.nan, format_of(type).dtype)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hwsim.matmul(nans, nans, arch="amx")
    assert [warning.category for warning in caught] == [hwsim.AssumedWarning] * assumptions
