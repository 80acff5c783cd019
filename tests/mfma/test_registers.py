"""`hwsim.mfma.mma`."""

from itertools import product

import numpy as np
import pytest

import hwsim
from conformance import amd
from hwsim import IllegalInstruction, InvalidInput
from hwsim.isa.chips import AMD_CHIPS
from hwsim.mfma import mma
from tests.support import assert_same_bits, codes, random_matrix


def tiles_for(op, *batch):
    return [random_matrix(i, (*batch, *op.layout(x).array_shape), op.format(x)) for i, x in enumerate("abc")]


def registers_of(op, tiles):
    return [op.to_registers(x, tile) for x, tile in zip("abc", tiles, strict=True)]


@pytest.mark.parametrize("arch", AMD_CHIPS)
def test_every_instruction_on_registers_equals_itself_on_tiles(arch):
    for op in (hwsim.instruction(opcode, arch) for opcode in hwsim.isa.opcodes(arch)):
        tiles = tiles_for(op, 2)
        assert_same_bits(op.from_registers("d", mma(op, *registers_of(op, tiles))), op(*tiles))


@pytest.mark.parametrize("known", amd.KNOWN_ANSWERS, ids=lambda known: known.opcode)
def test_words_that_cards_returned(known, engine):
    assert (known.model(engine) == known.d).all()


def test_rdna4_recordings_on_the_registers_that_the_card_had(vector_root):
    """They were made with neighbouring k in each lane, which in wave32 is not the manual's numbering."""
    paths = [path for path in amd.vector_files("recorded") if "wmma" in path.name]
    for path in paths:
        op = amd.instruction_of(path)
        with np.load(path) as file:
            groups = op.layout("a").threads // 16
            a, b = (file[x].view(np.uint32).reshape(-1, groups, 8 // groups).repeat(16, axis=1) for x in "ab")
            c = np.broadcast_to(file["c"][:, None, None], (len(a), 16 * groups, 16 // groups))
            assert (mma(op, a, b, c) == file["d"][:, None, None]).all()
    assert len(paths) == 4


@pytest.mark.parametrize("opcode", ["v_mfma_f32_32x32x4f16", "v_mfma_i32_16x16x4i8", "v_mfma_f32_4x4x1f32"])
def test_cbsz_and_abid_share_one_blocks_a(opcode):
    op = hwsim.instruction(opcode, "gfx90a")
    a, b, c = tiles = tiles_for(op)
    for cbsz in range(len(a).bit_length()):
        for abid in {0, 2**cbsz - 1}:
            d = mma(op, *registers_of(op, tiles), cbsz=cbsz, abid=abid)
            assert_same_bits(op.from_registers("d", d), op(a[abid :: 2**cbsz].repeat(2**cbsz, axis=0), b, c))


@pytest.mark.parametrize("opcode", ["v_mfma_f32_16x16x16f16", "v_mfma_f32_32x32x1f32"])
def test_blgp_reads_b_from_other_lanes(opcode):
    op, lanes = hwsim.instruction(opcode, "gfx908"), np.arange(64)
    a, b, c = registers_of(op, tiles_for(op))
    sources = [lanes, lanes % 32, lanes % 32 + 32, (lanes + 16) % 64, *(lanes % 16 + 16 * n for n in range(4))]
    for blgp, source in enumerate(sources):
        assert_same_bits(mma(f"{opcode} blgp:{blgp}", a, b, c, arch="MI100"), mma(op, a, b[source], c))


def test_blgp_negates_f64_on_cdna3():
    op = hwsim.instruction("v_mfma_f64_4x4x4_4b_f64", "gfx942")
    tiles = tiles_for(op)
    for blgp in range(8):
        signed = [-x if blgp >> bit & 1 else x for bit, x in enumerate(tiles)]
        assert_same_bits(op.from_registers("d", mma(op, *registers_of(op, tiles), blgp=blgp)), op(*signed))
    assert hwsim.instruction(f"{op} v[0:1], v[2:3], v[4:5], v[0:1] neg:[0,1,1]", "gfx942").form.blgp == 6


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
def test_neg_flips_the_sign_bits_of_register_halves(arch):
    op = hwsim.instruction("v_wmma_f32_16x16x16_bf16", arch)
    a, b, c = registers_of(op, tiles_for(op))
    for low, high in product((0, 1), repeat=2):
        line = f"{op} neg_lo:[{low},{high},{low}] neg_hi:[{high},{low},{high}]"
        flipped = a ^ (low << 15 | high << 31), b ^ (high << 15 | low << 31), c & (0xFFFFFFFF >> high) ^ low << 31
        assert_same_bits(mma(line, a, b, c, arch=arch), mma(op, *flipped))


def test_a_half_result_keeps_the_other_half_of_c():
    op = hwsim.instruction("v_wmma_f16_16x16x16_f16", "gfx1100")
    a, b, c = tiles = tiles_for(op)
    a_words, b_words, c_words = registers_of(op, tiles)
    d = mma(op, a_words, b_words, c_words | 0xABCD0000)
    assert (d == 0xABCD0000 | op.layout("d").distribute(codes(op(a, b, c))).astype(np.uint32)).all()


def test_the_upper_lanes_of_a_short_iu4_are_ignored():
    op = hwsim.instruction("v_wmma_i32_16x16x16_iu4_w64", "gfx1201")
    a, b, c = registers_of(op, tiles_for(op))
    assert_same_bits(mma(op, np.r_[a, ~a], np.r_[b, ~b], c), mma(op, a, b, c))


def test_bad_registers_and_modifiers():
    op = hwsim.instruction("v_wmma_f32_16x16x16_f16", "gfx1100")
    a, b, _ = registers_of(op, tiles_for(op))
    with pytest.raises(InvalidInput, match=r"uint32 of shape \(32, 8\)"):
        mma(op, a[:16], b)
    with pytest.raises(IllegalInstruction, match="cbsz is for several blocks"):
        mma(op, a, b, cbsz=1)
    with pytest.raises(InvalidInput, match="hwsim.warp.mma"):
        mma("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", a, b)
    b[21, 3] ^= 1
    with pytest.raises(InvalidInput, match="lane 21 of b differs from lane 5"):
        mma(op, a, b)
