import numpy as np
import pytest

import hwsim
from conformance import vectors
from hwsim import Fault, InvalidInput, LintWarning, Unsupported, isa, warp, wmma
from hwsim.conform.published import read_published
from tests.support import assert_same_bits, codes, random_matrix

F16 = "wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32"
LOAD_A = "wmma.load.a.sync.aligned.row.m16n16k16.f16"
A, B = random_matrix(0, (16, 16), "f16"), random_matrix(1, (16, 16), "f16")


def multiply(op, a, b, c):
    a, b = (x if order == "row" else x.T.copy() for x, order in zip((a, b), op.form.orders, strict=True))
    fragments = (wmma.load(op, x, operand=name) for name, x in zip("abc", (a, b, c), strict=True))
    d = np.zeros((op.m, op.n), op.format("d").dtype)
    wmma.store(wmma.mma(op, *fragments), d)
    return d


def test_the_gpu_recordings_through_load_mma_and_store(vector_root):
    """Sixteen recorded dot products at a time lie on the diagonal."""
    files = [cases for cases in map(read_published, vectors.gpu_result_files()) if cases.unit == "wmma"]
    assert len(files) >= 18
    for cases in files:
        type, _, acc = cases.types
        types = f"{acc}.{acc}" if type == "f16" else f"{acc}.{type}.{type}.{acc}"
        op = hwsim.instruction(
            f"wmma.mma.sync.aligned.row.col.m16n16k{8 if type == 'tf32' else 16}.{types}", cases.arch
        )
        a, b = (np.pad(x, ((0, 0), (0, op.k - x.shape[1]))) for x in (cases.a, cases.b))
        for rows in np.arange(len(cases.d)).reshape(-1, 16):
            assert_same_bits(np.diag(multiply(op, a[rows], b[rows].T, np.diag(cases.c[rows]))), cases.d[rows])


@pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
@pytest.mark.parametrize("arch", ["sm_70", "sm_75", "sm_90"])
def test_every_form_through_memory(arch):
    for op in (hwsim.instruction(opcode, arch) for opcode in isa.opcodes(arch, "wmma")):
        if arch != "sm_70" or op.m == 16:
            tiles = [random_matrix(i, op.shape(x), op.format(x)) for i, x in enumerate("abc")]
            assert_same_bits(multiply(op, *tiles), op(*tiles))


def test_registers_split_into_mma_sync_as_ptxas_lowers_them():
    op, c = hwsim.instruction(F16), random_matrix(2, (16, 16), "f32")
    fragments = [wmma.load(op, x, operand=name) for name, x in zip("abc", (A, B, c), strict=True)]
    a, b, c = (fragment.registers for fragment in fragments)
    mma = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    halves = [warp.mma(mma, a[:, :4], b[:, 2 * i : 2 * i + 2], c[:, 4 * i : 4 * i + 4]) for i in (0, 1)]
    assert_same_bits(wmma.mma(op, *fragments).registers, np.hstack(halves))


def test_tf32_takes_two_steps():
    op = hwsim.instruction("wmma.mma.sync.aligned.row.row.m16n16k8.f32.tf32.tf32.f32")
    a, b, c = (random_matrix(i, op.shape(x), "f32") for i, x in enumerate("abc"))
    k4, k8 = (f"mma.sync.aligned.m16n8k{k}.row.col.f32.tf32.tf32.f32" for k in (4, 8))
    assert_same_bits(multiply(op, a, b, c), hwsim.matmul(a, b, c, unit=k4))
    assert (codes(multiply(op, a, b, c)) != codes(hwsim.matmul(a, b, c, unit=k8))).any()


def test_only_the_first_copy_of_an_f16_element_is_read():
    a = wmma.load(LOAD_A, A)
    assert_same_bits(a.x[:, 8:], a.x[:, :8])
    a.x[:, 8:] = np.nan
    a.x *= 2
    assert_same_bits(
        wmma.mma(F16, a, wmma.load(F16, B, operand="b"), wmma.fill(F16)).to_numpy(), hwsim.matmul(2 * A, B)
    )
    volta = wmma.load(LOAD_A, A, arch="V100")
    volta.x[0, 0] = 9
    with pytest.raises(Unsupported, match="two lanes"):
        volta.to_numpy()


def test_offsets_strides_and_orders():
    big, out = random_matrix(0, (48, 40), "f32"), np.zeros((48, 40), np.float32)
    c = wmma.load("wmma.load.c.sync.aligned.col.m32n8k16.f32", big, offset=4 * (2 * 40 + 8), stride=40)
    assert_same_bits(c.to_numpy(), big[2:10, 8:].T)
    wmma.store(c, out, offset=32, stride=40)
    assert_same_bits(out[:32, 8:16], c.to_numpy())
    assert np.count_nonzero(out) == 256
    packed = np.arange(128, dtype=np.uint8)
    assert wmma.load("wmma.load.a.sync.aligned.row.m8n8k32.u4", packed).to_numpy()[1, :4].tolist() == [0, 1, 1, 1]


def test_a_view_of_just_the_matrix_needs_no_stride():
    assert_same_bits(wmma.load(LOAD_A, np.hstack([B, A])[:, 16:]).to_numpy(), A)
    assert_same_bits(wmma.load(LOAD_A.replace("row", "col"), np.asfortranarray(A)).to_numpy(), A)
    with pytest.warns(LintWarning, match="64 packed elements"):
        wmma.load("wmma.load.a.sync.aligned.row.m8n8k32.u4", np.ones((8, 32), np.uint8))


def test_overlapping_rows_are_legal_with_a_warning():
    signal = np.arange(136, dtype=np.float16)
    with pytest.warns(LintWarning, match="overlap"):
        assert_same_bits(wmma.load(LOAD_A, signal, stride=8).to_numpy()[3], signal[24:40])
    with pytest.warns(LintWarning, match="default stride is 16"):
        wmma.load(LOAD_A, np.zeros((32, 32), np.float16))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: wmma.load(LOAD_A, A, offset=16), Fault, "multiple of 32"),
        (lambda: wmma.load(LOAD_A, A, stride=17), Fault, "multiple of 8"),
        (lambda: wmma.load(LOAD_A, A, stride=24), Fault, "outside the 512 bytes"),
        (lambda: wmma.load(LOAD_A, A.astype(np.float32)), InvalidInput, "must be f16"),
        (lambda: wmma.load(LOAD_A, A, order="col"), InvalidInput, "'row'"),
        (lambda: wmma.load(LOAD_A, np.zeros((32, 64), np.float16)[:, 16:], stride=64), InvalidInput, "gaps"),
        (lambda: wmma.load(F16, A), InvalidInput, "operand"),
        (lambda: wmma.fill(F16, 0.1), InvalidInput, "exactly"),
        (lambda: wmma.mma(F16, *[wmma.load(LOAD_A, A)] * 3), InvalidInput, "b is m16n16k16 f16 A .row"),
        (lambda: wmma.mma(F16, A, B, 0), InvalidInput, "not a Fragment"),
        (lambda: wmma.store(wmma.load(LOAD_A, A), A.copy()), InvalidInput, "accumulator"),
        (lambda: wmma.store(wmma.fill(F16), np.zeros((16, 32), np.float32)[:, :16]), InvalidInput, "gaps"),
        (lambda: wmma.fill(F16.replace("m16n16", "m32n8"), arch="sm_70"), Unsupported, "m16n16k16"),
    ],
)
def test_bad_input_names_the_fix(call, error, message):
    with pytest.raises(error, match=message):
        call()
