"""AMD's layouts, against the formulas of its matrix instruction calculator and against Triton's back end."""

from itertools import product

import numpy as np
import pytest

import hwsim
from conformance import amd
from hwsim.isa.chips import AMD_CHIPS
from tests.support import cli

PLAIN = [
    hwsim.instruction(opcode, arch) for arch in AMD_CHIPS for opcode in hwsim.isa.opcodes(arch) if " " not in opcode
]


def calculator_input(op, wave, blocks, block, i, k):
    """The lanes and the slot of A[block][i][k]."""
    bits = op.format("a").bits
    if op.unit == "mfma":
        run = op.k * op.m * blocks // 64
        return [i + op.m * (block + blocks * (k // run))], k % run
    if op.arch == "gfx1100":
        return list(range(i, wave, 16)), k
    if bits == 16:
        return [i + 16 * (k // 4 % (wave // 16))], 4 * (k // 4 // (wave // 16)) + k % 4
    if wave == 32 or op.k * bits == 64:
        return [i + 16 * (k // (op.k // 2))], k % (op.k // 2)
    register, slot = divmod(k, 32 // bits)
    return [i + 16 * (register // 2) + 32 * (register % 2)], slot


def calculator_output(op, wave, blocks, block, i, j):
    if op.format("d").bits == 64:
        return [j + op.n * (block + blocks * (i % 4))], i // 4
    if op.unit == "mfma":
        q = j + op.n * (i // 4 + block * op.m // 4)
        return [q % 64], 4 * (q // 64) + i % 4
    if op.arch == "gfx1100":
        return [(16 * i + j) % wave], (16 * i + j) // wave
    return ([j + 16 * (i // 8)], i % 8) if wave == 32 else ([j + 16 * (i // 8) + 32 * (i // 4 % 2)], i % 4)


def test_there_are_as_many_dense_instructions_as_the_calculator_has():
    assert sum(not op.opcode.endswith("_w64") for op in PLAIN) == 96


def test_every_position_equals_the_calculators():
    for op in {(op.layout("a"), op.layout("d")): op for op in PLAIN}.values():
        wave, blocks = op.layout("d").threads, op.layout("d").products
        for operand, formula in (("a", calculator_input), ("d", calculator_output)):
            layout = op.layout(operand)
            expected = np.full((layout.threads, layout.values), -1)
            for index, element in enumerate(product(range(blocks), *map(range, layout.shape))):
                expected[formula(op, wave, blocks, *element)] = index
            np.testing.assert_array_equal(layout.flat_index, expected, err_msg=repr(op))
        assert (op.layout("b"), op.layout("c")) == (op.layout("a").transposed(), op.layout("d"))


def test_layouts_equal_tritons():
    pytest.importorskip("triton")
    compared = 0
    for op, operand in product(PLAIN, "abd"):
        if (theirs := amd.triton_positions(op, operand)) is not None:
            np.testing.assert_array_equal(op.layout(operand).coords, theirs, err_msg=f"{operand} of {op!r}")
            compared += 1
    assert compared == 3 * 55


def test_a_sixteen_bit_result_of_rdna3_takes_half_a_register():
    low, high = (hwsim.instruction(f"v_wmma_f16_16x16x16_f16 op_sel:[0,0,{half}]", "gfx1100") for half in (0, 1))
    assert str(low.layout("d").locate(3, 2)[0]) == "(3, 2): thread 18, register 1, bits 15:0"
    assert str(high.layout("d").locate(3, 2)[0]) == "(3, 2): thread 18, register 1, bits 31:16"


def test_feeds_follow_the_modifiers():
    op = hwsim.instruction("v_mfma_f32_16x16x1f32 cbsz:2 abid:3 blgp:3", "gfx90a")
    feeds = op.feeds(5, 7, product=1)
    assert (feeds.d.thread, feeds.d.register, feeds.lanes("a"), feeds.lanes("b")) == (23, 5, (53,), (39,))
    assert hwsim.instruction("v_wmma_f32_16x16x16_f16", "gfx11").feeds(1, 2).lanes("a") == (17,)


def test_a_wave_of_64_is_one_warp():
    op = hwsim.instruction("v_mfma_f32_16x16x16_f16", "gfx942")
    assert op.layout("d").reuse_as(op.layout("b"))
    assert op.layout("d").reuse_as(op.layout("a")).movement == "between lanes"


def test_the_command_and_its_picture_show_one_block(tmp_path):
    asked = "layout", "v_mfma_f32_32x32x4_2b_f16 a[0:31], v[0:1], v[2:3], a[0:31]", "--arch", "MI300X", "--block"
    assert cli(*asked, 1, "--element", "4,3").split()[-7:] == ["4", "3", "35", "16", "16", "31:0", "1"]
    assert "block 1 of 2" in cli(*asked, 1, "--svg", tmp_path / "d.svg")
    assert "block 1 of 2" in (tmp_path / "d.svg").read_text()
    assert "from 0 to 1" in cli(*asked, 2, status=2)
