"""AMD's rules on both engines, against the exact twin; and the kernel for plain operands, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import hwsim
from hwsim.accumulate.compiled import plain_kernel
from hwsim.isa.chips import AMD_CHIPS
from hwsim.numerics import BitArray
from hwsim.testing.operands import hard_codes, hard_problem
from tests import amd_twin
from tests.support import assert_same_bits, codes, random_matrix, values

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")

EVERY = [hwsim.instruction(opcode, arch) for arch in AMD_CHIPS for opcode in hwsim.isa.opcodes(arch)]
DISTINCT = list({(op.arch, op.form.operand_types, op.rule): op for op in EVERY}.values())


def formats_of(op):
    return tuple(map(op.format, "abc"))


def run(op, a, b, c, engine):
    a, b, c = (BitArray(codes(x)[None], format) for x, format in zip((a, b, c), formats_of(op), strict=True))
    return op.rule.apply(a, b, c, engine)[0].codes


@pytest.mark.parametrize("arch", AMD_CHIPS)
def test_every_rule_equals_the_twin(arch):
    for seed, op in enumerate(op for op in DISTINCT if op.arch == arch):
        a, b, c = hard_problem(seed, formats_of(op), 9, 8, op.k * (2 if op.k <= 8 else 1))
        expected = amd_twin.matmul(arch, op.opcode, op.k, a, b, c)
        for engine in ("numpy", "numba"):
            assert (run(op, a, b, c, engine) == expected).all(), (op, engine)


def test_the_engines_agree_on_every_rule():
    for seed, op in enumerate(DISTINCT):
        a, b, c = hard_problem(seed, formats_of(op), 70, 67, 2 * op.k)
        assert (run(op, a, b, c, "numba") == run(op, a, b, c, "numpy")).all(), op


def plain_problem(seed, op, m, n, k):
    """Hard operands, less those that the kernel for plain ones would refuse."""

    def within(x, format, low, high):
        with np.errstate(invalid="ignore"):
            size = np.abs(x.astype(np.float64))
        return np.where((size >= 2.0**low) & (size < 2.0**high), codes(x), 0).view(format.dtype)

    rng, (a_format, b_format, c_format) = np.random.default_rng(seed), formats_of(op)
    centre = int(rng.choice([0, 0, -38, 17])) if a_format.exponent_bits == 8 else None
    a, b = (hard_codes(rng, f, rows, k, centre=centre).view(f.dtype) for f, rows in ((a_format, m), (b_format, n)))
    c = hard_codes(rng, c_format, m, n, centre=2 * (centre or 0) + int(rng.integers(-8, 32))).view(np.float32)
    a[::3, 1::2], b[::2, 1::2] = -a[::3, ::2], b[::2, ::2]
    return within(a, a_format, -42, 21), within(b, b_format, -42, 21).T, within(c, c_format, -84, 96)


PLAIN = [op for op in DISTINCT if type(op.rule).__name__ == "TwoStageRule"] + [
    hwsim.instruction(f"mma.sync.aligned.{form}", arch)
    for form, arch in (
        ("m16n8k8.row.col.f32.tf32.tf32.f32", "sm_80"),
        ("m16n8k16.row.col.f32.bf16.bf16.f32", "sm_80"),
        ("m16n8k16.row.col.f32.f16.f16.f32", "sm_80"),
        ("m16n8k32.row.col.f32.e4m3.e5m2.f32", "sm_89"),
        ("m16n8k16.row.col.f32.bf16.bf16.f32", "sm_90"),
    )
]


@pytest.mark.parametrize("op", PLAIN, ids=repr)
def test_the_plain_kernel_is_exact_up_to_its_limits(op, monkeypatch):
    answers, attempt = [], plain_kernel._start
    monkeypatch.setattr(plain_kernel, "_start", lambda *given: answers.append(attempt(*given)) or answers[-1])
    for seed in range(8):
        a, b, c = plain_problem(seed, op, 66, 70, op.k * (1 + seed % 3))
        assert (run(op, a, b, c, "numba") == run(op, a, b, c, "numpy")).all(), seed
    assert sum(done > 0 for _, done in answers) >= 4

    a, b, c = (
        random_matrix(i, shape, op.format(x))
        for i, (x, shape) in enumerate(zip("abc", [(5, 96), (96, 7), (5, 7)], strict=True))
    )
    a[2, 70] = np.nan
    assert (run(op, a, b, c, "numba") == run(op, a, b, c, "numpy")).all()
    assert answers[-1][1] == 64


def test_cdna2_takes_subnormals_as_zero(engine):
    a, b = np.float16([2.0**-20]), np.float16([1024])
    results = {arch: hwsim.matmul(a, b, arch=arch, engine=engine) for arch in ("A100", "MI100", "MI250X", "MI300X")}
    assert results == {"A100": 2.0**-10, "MI100": 2.0**-10, "MI250X": 0, "MI300X": 2.0**-10}


def test_rdna3_is_inexact_on_small_integers(engine):
    d = hwsim.matmul(np.float16([3, 8]), np.float16([8, 4]), -1.0, arch="gfx1100", engine=engine)
    assert codes(d) == 0x425C0001  # as a Radeon gives it


def test_cdna3_rounds_down_so_a_sign_matters():
    one, tiny = np.ones(1, ml_dtypes.bfloat16), np.float32(2.0**-40)
    assert hwsim.matmul(one, one, tiny, arch="gfx942") == 1
    assert hwsim.matmul(one, one, -tiny, arch="gfx942") == 1 - 2.0**-24
    assert hwsim.matmul(-one, one, tiny, arch="gfx942") == -1


@pytest.mark.parametrize(
    ("c", "products", "expected"),
    [
        (1, (-24, -32), 1),  # the last bit is the 33rd, so what is left is a tie
        (1, (-24, -31), 1 + 2.0**-23),
        (2 - 2.0**-23, (-22, -31), 2),  # the sum's carry makes it the 33rd
        (2 - 2.0**-23, (-22, -30), 2 + 2.0**-22),
    ],
)
def test_cdna3_keeps_32_bits_before_it_rounds(engine, c, products, expected):
    a = np.exp2(products).astype(ml_dtypes.bfloat16)
    assert hwsim.matmul(a, np.ones_like(a), np.float32(c), arch="gfx942", engine=engine) == expected


@pytest.mark.parametrize("op", DISTINCT, ids=repr)
def test_an_explanation_ends_in_the_result_and_its_terms_add_up(op):
    a, b, c = hard_problem(3, formats_of(op), 4, 4, op.k)
    types, plain = formats_of(op)[:2], [random_matrix(i, op.k, op.format(x)) for i, x in enumerate("ab")]
    for row, column, start in [*zip(a, b.T, c.diagonal(), strict=True), (*plain, values(0, op.format("c")))]:
        told = hwsim.explain(row, column, start, unit=op, dtype=types)
        assert_same_bits(np.asarray(told.result), hwsim.matmul(row, column, start, unit=op, dtype=types))
        assert told.steps[-1].result.codes == told.bits
        assert op.arch in str(told)
    assert sorted(term.k for step in told.steps for term in step.terms if term.k is not None) == list(range(op.k))
    for step in told.steps:
        assert float(step.total) == pytest.approx(step.result.to_numpy().item(), rel=2.0**-7)
    assert hwsim.show(told).svg


def test_a_nan_that_no_card_has_shown_is_marked():
    nan = np.float16([np.nan])
    with pytest.warns(hwsim.AssumedWarning, match="Which NaN"):
        hwsim.matmul(nan, nan, arch="gfx90a")
