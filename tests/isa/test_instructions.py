import contextlib

import numpy as np
import pytest

import hwsim
from hwsim import InvalidInput, Unsupported, isa
from tests.support import assert_same_bits, random_matrix

MMA = hwsim.instruction("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
SPARSE = hwsim.instruction("wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16")
A, B = random_matrix(0, (16, 16), "f16"), random_matrix(1, (16, 8), "f16")


def test_tiles_may_have_batch_axes():
    assert_same_bits(MMA(np.stack([A, -A]), B), np.stack([MMA(A, B), MMA(-A, B)]))


def test_evidence_levels():
    assert (MMA.evidence.arithmetic, MMA.evidence.layouts) == ("published", "peer")
    assert (SPARSE.evidence.arithmetic, SPARSE.evidence.addressing) == ("assumed", "peer")
    assert hwsim.instruction("wgmma.mma_async.sync.aligned.m64n8k256.s32.b1.b1.and.popc").evidence.layouts == "assumed"


@pytest.mark.parametrize("arch", ["sm_70", "sm_75", "sm_90", "sm_120"])
def test_every_layout_covers_its_matrix_evenly(arch):
    layouts = set()
    for op in (hwsim.instruction(opcode, arch) for opcode in isa.opcodes(arch)):
        for operand in "acd" if op.unit == "wgmma" else "abcd":
            with contextlib.suppress(Unsupported):
                layouts.add((op.layout(operand), op.shape(operand)))
    assert len(layouts) > 10
    for layout, shape in layouts:
        assert layout.shape == shape
        assert (layout.coords.max(axis=(0, 1)) + 1 == shape).all()
        assert len(set(np.bincount(layout.flat_index.ravel()))) == 1


def test_compress_keeps_the_non_zero_elements():
    a = np.tile(np.float16([0, 1, 0, 2, 3, 0, 0, 0]), (64, 4))
    stored, meta = SPARSE.compress(a)
    assert (stored[5, :4].tolist(), meta[5, :2].tolist()) == ([1, 2, 3, 0], [0b1101, 0b0100])


def test_a_sparse_form_never_sees_the_unselected_rows_of_b():
    b = np.ones((32, 8), np.float16)
    b[2::4] = np.nan
    with pytest.warns(hwsim.AssumedWarning, match="wgmma.sp") as caught:
        assert (SPARSE(np.ones((64, 16), np.float16), b, meta=np.full((64, 8), 0x4)) == 16).all()
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: MMA(A, B.T), InvalidInput, r"Pass b\.T"),
        (lambda: MMA(A[:8], B), InvalidInput, "hwsim.matmul"),
        (lambda: MMA(A.view(np.uint16), B), InvalidInput, r"a.view\(float16\)"),
        (lambda: MMA(A, B, meta=0), InvalidInput, "dense"),
        (lambda: MMA.layout("e"), InvalidInput, "'d'"),
        (lambda: SPARSE.layout("b"), InvalidInput, "shared memory"),
        (lambda: SPARSE.compress(np.ones((64, 32), np.float16)), InvalidInput, r"a\[0, 0:4\] has more than 2"),
        (lambda: SPARSE(np.tile(A, (4, 1)), np.tile(B, (2, 1))), InvalidInput, "metadata"),
        (
            lambda: SPARSE(np.tile(A, (4, 1)), np.tile(B, (2, 1)), meta=np.full((64, 8), 5)),
            InvalidInput,
            "0x5.*undefined",
        ),
        (
            lambda: hwsim.instruction("mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32")(A, np.tile(B, (2, 1))),
            InvalidInput,
            "metadata",
        ),
        (lambda: hwsim.instruction("wmma.load.a.sync.aligned.row.m16n16k16.f16"), InvalidInput, "wmma.mma"),
        (lambda: hwsim.instruction("mma" + ".row" * 10**6), InvalidInput, "limit"),
    ],
)
def test_bad_input_names_the_fix(call, error, message):
    with pytest.raises(error, match=message):
        call()
