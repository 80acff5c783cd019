import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwsim
from hwsim import Fault, InvalidInput, isa, warp
from hwsim.memory import Memory
from tests.support import assert_same_bits, codes, random_matrix

LANE = np.arange(32)
MMA = hwsim.instruction("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")


@pytest.mark.parametrize("arch", ["sm_70", "sm_90", "sm_120"])
def test_every_dense_form_on_registers(arch):
    for op in (hwsim.instruction(opcode, arch) for opcode in isa.opcodes(arch, "mma") if ".sp" not in opcode):
        tiles = [random_matrix(i, (2, *op.layout(x).array_shape), op.format(x)) for i, x in enumerate("abc")]
        d = warp.mma(op, *(op.to_registers(x, tile) for x, tile in zip("abc", tiles, strict=True)))
        assert d.shape == (2, 32, op.layout("d").registers)
        assert_same_bits(op.from_registers("d", d), op(*tiles))


def test_fp4_lies_in_the_middle_of_its_byte():
    op = hwsim.instruction("mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e3m2.f32", "sm_120")
    ones = np.full((32, 4), 0x08080808, np.uint32), np.full((32, 2), 0x0C0C0C0C, np.uint32)
    assert (warp.mma(op, *ones).view(np.float32) == 32).all()
    with pytest.raises(InvalidInput, match="outside 5:2"):
        warp.mma(op, ones[0] >> 2, ones[1])


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_and_stmatrix_equal_cutes_tables(vector_root, count, trans):
    with np.load(vector_root / "layouts/fragments.npz") as tables:
        load, store = (tables[f"{name}_x{count}{'_trans' * trans}"] for name in ("ldmatrix", "stmatrix"))
    addresses, memory = np.random.default_rng(0).permutation(32) * 32, np.arange(512, dtype=np.uint16)
    registers = warp.ldmatrix(memory, addresses, count, trans=trans)
    np.testing.assert_array_equal(registers.view(np.uint16), addresses[load[..., 0]] // 2 + load[..., 1])

    out = np.zeros(512, np.uint16)
    warp.stmatrix(out, addresses, registers + 0x10001, trans=trans)
    np.testing.assert_array_equal(out[addresses[store[..., 0]] // 2 + store[..., 1]], registers.view(np.uint16) + 1)
    assert np.count_nonzero(out) == 64 * count


def test_the_usual_ldmatrix_addresses_feed_mma():
    a, b, memory = random_matrix(0, (16, 16), "f16"), random_matrix(1, (16, 8), "f16"), Memory(1024)
    memory.write(0, a)
    memory.write(512, b)
    a_registers = warp.ldmatrix(memory, LANE % 16 * 32 + LANE // 16 * 16, 4)
    d = warp.mma(MMA, a_registers, warp.ldmatrix(memory, 512 + LANE % 16 * 16, 2, trans=True))
    assert d[5].tolist() == codes(hwsim.matmul(a, b))[[1, 1, 9, 9], [2, 3, 2, 3]].tolist()


def test_movmatrix_transposes():
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    assert_same_bits(warp.movmatrix(matrix.view(np.uint32).ravel()), matrix.T.copy().view(np.uint32).ravel())


@given(st.sampled_from(["up", "down", "bfly", "idx"]), st.integers(0, 31), st.sampled_from([1, 2, 4, 8, 16, 32]))
def test_shuffles_follow_cudas_description(mode, b, width):
    def source(lane):
        first = lane // width * width
        wanted = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first + b % width}[mode]
        return wanted if (0 if mode == "bfly" else first) <= wanted < first + width else None

    values, in_range = warp.shfl(mode, LANE * 1.5, b, width=width, predicate=True)
    assert (values / 1.5).tolist() == [lane if source(lane) is None else source(lane) for lane in range(32)]
    assert in_range.tolist() == [source(lane) is not None for lane in range(32)]


def test_masks_clamps_and_votes():
    assert warp.shfl("down", LANE, 1, 5).tolist() == [1, 2, 3, 4, 5, *range(5, 32)]
    assert warp.shfl("idx", LANE, 31 - LANE).tolist() == LANE[::-1].tolist()
    assert warp.shfl("bfly", LANE, 1, mask=0xF).tolist() == [1, 0, 3, 2, *range(4, 32)]
    assert [warp.vote(mode, LANE < 4) for mode in ("all", "any", "uni", "ballot")] == [False, True, False, 0xF]
    assert [warp.vote(mode, LANE < 4, mask=0xF0) for mode in ("all", "any", "uni", "ballot")] == [False, False, True, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: warp.shfl("down", LANE, 1, mask=0xF), InvalidInput, "lane 3 reads lane 4"),
        (lambda: warp.shfl("xor", LANE, 1), InvalidInput, "'bfly'"),
        (lambda: warp.shfl("up", LANE[:8], 1), InvalidInput, "32 lanes"),
        (lambda: warp.vote("all", LANE), InvalidInput, "32 bools"),
        (lambda: warp.ldmatrix(bytes(512), LANE * 8), Fault, "lane 1 "),
        (lambda: warp.ldmatrix(bytes(256), LANE * 16), Fault, "lane 16 "),
        (lambda: warp.stmatrix(bytes(512), LANE * 16, LANE.astype(np.uint32)), InvalidInput, "writable"),
        (lambda: warp.stmatrix(bytearray(512), LANE * 0, LANE.astype(np.uint32)), InvalidInput, "lanes 0 and 1"),
        (lambda: warp.mma(MMA, np.ones((16, 16), np.float16), 0), InvalidInput, r"uint32 of shape \(32, 4\)"),
    ],
)
def test_bad_input_names_the_fix(call, error, message):
    with pytest.raises(error, match=message):
        call()
