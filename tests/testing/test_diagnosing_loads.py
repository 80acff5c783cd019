"""Mistakes planted in kernels for wmma, mma.sync and AMX. They run on the units, and share no code with diagnose."""

import numpy as np
import pytest

import hwsim
from hwsim import wmma
from hwsim.testing import diagnose
from tests.support import random_matrix

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.HwsimWarning")
A, B = random_matrix(0, (32, 64), "f16"), random_matrix(1, (64, 16), "f16")
MMA = hwsim.instruction("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "A100")
LANES = np.arange(32)


def found(*arguments, **options):
    diagnosis = diagnose(*arguments, **options)
    assert diagnosis.verdict == "found", diagnosis
    return str(diagnosis.cause)


def wmma_gemm(orders="row.row", pointer=None, stride=None, start=None, ldd=16):
    """`pointer` and `stride` give an operand another leading dimension, and `start` an offset in elements."""
    op = hwsim.instruction(f"wmma.mma.sync.aligned.{orders}.m16n16k16.f32.f32")

    def load(name, matrix, order, row, col):
        stored, line, along = (matrix, row, col) if order == "row" else (matrix.T, col, row)
        outer, inner = ((given or {}).get(name, stored.shape[1]) for given in (pointer, stride))
        memory = np.append(stored, np.zeros(8192, stored.dtype))
        return wmma.load(op, memory, 2 * (line * outer + along + (start or {}).get(name, 0)), inner, operand=name)

    d, (a_order, b_order) = np.zeros(4096, np.float32), orders.split(".")
    for row in (0, 16):
        acc = wmma.fill(op)
        for k in range(0, 64, 16):
            acc = wmma.mma(op, load("a", A, a_order, row, k), load("b", B, b_order, k, 0), acc)
        wmma.store(acc, d, 4 * row * ldd, ldd)
    return d[: 32 * 16].reshape(32, 16)


def test_a_wmma_gemm_that_loads_a_with_m_as_its_leading_dimension():
    assert diagnose(A, B, wmma_gemm()).verdict == "correct"
    assert found(A, B, wmma_gemm(pointer={"a": 32}, stride={"a": 32})) == (
        "[leading-dimension] The kernel loads row-major A with a leading dimension of 32. It should be 64."
    )


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"stride": {"a": 32}}, "row-major A, but loads it with a leading dimension of 32. It should be 64"),
        ({"pointer": {"a": 32}}, "row-major A is computed with a leading dimension of 32"),
        ({"pointer": {"a": 128}, "stride": {"a": 128}}, "row-major A with a leading dimension of 128"),
        ({"pointer": {"a": 40}, "stride": {"a": 40}}, "row-major A with a leading dimension of 40"),
        ({"pointer": {"b": 56}, "stride": {"b": 56}}, "row-major B with a leading dimension of 56"),
        ({"pointer": {"b": 64}, "stride": {"b": 64}}, "row-major B with a leading dimension of 64. It should be 16"),
        ({"orders": "col.row", "stride": {"a": 64}}, "column-major A, but loads it with a leading dimension of 64"),
        (
            {"orders": "row.col", "stride": {"b": 16}, "pointer": {"b": 16}},
            "column-major B with a leading dimension of 16",
        ),
        ({"orders": "row.col", "stride": {"a": 16, "b": 16}}, "are 16 and 16 within each tile"),
        ({"ldd": 32}, "The output is stored with a leading dimension of 32. It should be 16"),
        ({"start": {"a": 16}}, "[load-offset] The load of row-major A starts 16 elements too late"),
        ({"start": {"a": 3 * 64}}, "[load-offset] The load of A starts 3 rows too late"),
        ({"start": {"b": 16}}, "[load-offset] The load of row-major B starts"),
    ],
    ids=lambda x: str(x) if isinstance(x, dict) else "",
)
def test_wrong_strides_and_offsets_of_each_operand_and_order(mistake, words):
    assert words in found(A, B, wmma_gemm(**mistake), unit="wmma")


def test_a_row_offset_is_blamed_on_the_load():
    same_rows = hwsim.matmul(np.vstack([A[:16], A[:16]]), B)
    assert found(A, B, same_rows).endswith("wrong rows of A: it makes rows 16-31 from 0-15.")
    # A store would move C with the product, and a load leaves it in place.
    c = random_matrix(2, (32, 16), "f32")
    assert found(A, B, hwsim.matmul(A[::-1], B, c), c, unit="wmma").startswith("[load-offset]")
    assert found(A, B, hwsim.matmul(A, B, c)[::-1], c, unit="wmma").startswith("[permuted-rows]")


def mma_gemm(a_chunks=lambda row, chunk: chunk, b_trans=True, registers=slice(None), wrong_from=0):
    """ldmatrix reads row-major tiles. The mistakes are made from output row `wrong_from` on."""
    d = np.zeros((32, 16), np.float32)
    for row, col in np.ndindex(2, 2):
        acc, is_wrong = None, 16 * row >= wrong_from
        for k in range(0, 64, 16):
            lines, chunks = 16 * row + LANES % 16, k // 8 + LANES // 16
            a = hwsim.warp.ldmatrix(A, 128 * lines + 16 * (a_chunks(lines, chunks) if is_wrong else chunks))
            b = hwsim.warp.ldmatrix(B, 32 * (k + LANES % 16) + 16 * col, 2, trans=b_trans or not is_wrong)
            acc = hwsim.warp.mma(MMA, a[:, registers] if is_wrong else a, b, acc)
        d[16 * row :, 8 * col :][:16, :8] = MMA.from_registers("d", acc)
    return d


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"a_chunks": lambda row, chunk: chunk ^ row % 8}, "[swizzle] The writer and the loads of row-major A"),
        ({"a_chunks": lambda row, chunk: chunk ^ row // 2 % 4}, "(line >> 1) & 3"),
        ({"b_trans": False}, "[transposed] Each 8 x 8 tile of B is transposed, as with a wrong .trans"),
        ({"registers": [0, 2, 1, 3]}, "[fragment-layout] The registers of mma's 16 x 16 fragment of A"),
    ],
    ids=lambda x: "" if isinstance(x, dict) else x[:17],
)
def test_ldmatrix_mistakes_in_every_warp_or_in_one(mistake, words):
    everywhere, in_one = (found(A, B, mma_gemm(**mistake, wrong_from=row), arch="A100") for row in (0, 16))
    assert words in everywhere
    assert in_one == f"{everywhere} This happens only in rows 16-31, columns 0-15."


def test_an_accumulator_reused_as_an_fp8_operand():
    op = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n32k32.f32.e4m3.e4m3")
    a, b = random_matrix(0, (64, 32), "e4m3"), random_matrix(1, (32, 32), "e4m3")
    as_read = op.layout("a").collect(op.layout("d").distribute(a))
    assert "of A are filled in the layout of an accumulator" in found(a, b, op(as_read, b))


@pytest.mark.parametrize(
    ("type", "multiply", "strides", "words"),
    [
        ("bf16", "tdpbf16ps", (32, 64), "row-major A with a leading dimension of 16, as if elements were passed"),
        ("s8", "tdpbssd", (64, 16), "VNNI-packed B with a leading dimension of 16. It should be 64"),
        ("s8", "tdpbusd", (64, 64), "[wrong-type] A is s8 but is read as u8."),
        ("f16", "tdpbf16ps", (64, 64), "[wrong-type] A is f16 but is read as bf16, and B is f16"),
    ],
)
def test_amx_strides_and_types(type, multiply, strides, words):
    k = 64 if type == "s8" else 32
    a, b = random_matrix(0, (16, k), type), random_matrix(1, (k, 16), type)
    (unit := hwsim.amx.TileUnit()).ldtilecfg(hwsim.amx.TileConfig([16] * 3, [64] * 3))
    unit.tileloadd(1, a, 0, strides[0])
    unit.tileloadd(2, hwsim.amx.vnni_pack(b), 0, strides[1])
    getattr(unit, multiply)(0, 1, 2)
    assert words in found(a, b, unit.tile(0, "s32" if type == "s8" else "f32"), arch="amx")
