import ast

import numpy as np
import pytest
import tensor_layouts
from tensor_layouts import atoms_nv

import hwsim
from hwsim import InvalidInput
from hwsim.layout import Swizzle
from hwsim.layout.swizzles import CuteSwizzle

MMA = hwsim.instruction("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
WGMMA = "wgmma.mma_async.sync.aligned.m64n64k{}.f32.{}"
ATOMS = [
    atom for sm in (70, 75, 80, 89, 90) for atom in getattr(atoms_nv, f"MMA_ATOMS_SM{sm}") if "C64" not in atom.name
]


def table(layout, threads, values):
    return np.array([[layout(thread, value) for value in range(values)] for thread in range(threads)])


def cute_indices(layout):
    """Column-major, with B as (N, K)."""
    coords, shape = (
        (layout.coords[..., ::-1], layout.shape[::-1]) if layout.axes[0] == "k" else (layout.coords, layout.shape)
    )
    return coords[..., 0] + shape[0] * coords[..., 1]


@pytest.mark.parametrize("atom", ATOMS, ids=lambda atom: atom.name)
def test_mma_layouts_equal_those_of_tensor_layouts(atom):
    op = hwsim.instruction(atom.ptx)
    for operand in "abc":
        ours = op.layout(operand)
        indices = cute_indices(ours)[ours.product_of_thread == 0]
        theirs = table(getattr(atom, f"{operand}_layout"), *indices.shape)
        if (atom.name, operand) == ("SM80_16x8x32_S32S4S4S32_TN", "b") and len(np.unique(theirs)) < theirs.size:
            continue  # tensor-layouts 0.3.2 leaves elements of this B out. hwsim's equals CuTe's own table.
        np.testing.assert_array_equal(indices, theirs)


@pytest.mark.parametrize("n", [8, 24, 64, 256])
def test_wgmma_accumulators_equal_those_of_tensor_layouts(n):
    ours = hwsim.instruction(f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16").layout("d")
    np.testing.assert_array_equal(cute_indices(ours), table(atoms_nv.gmma_c_layout(n), 128, n // 2))


def test_the_cute_notation_reads_back():
    assert str(MMA.layout("a")) == "((4,8),(2,2,2)):((32,1),(16,8,128))"
    assert MMA.layout("b").cute() == "((4,8),(2,2)):((16,1),(8,64))"
    for opcode in ("wmma.mma.sync.aligned.row.col.m8n32k16.f32.f32", "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"):
        for ours in map(hwsim.instruction(opcode).layout, "abd"):
            theirs = tensor_layouts.Layout(*map(ast.literal_eval, ours.cute().split(":")))
            np.testing.assert_array_equal(cute_indices(ours), table(theirs, ours.threads, ours.values))


def test_both_directions_agree():
    layout = MMA.layout("a")
    (place,) = layout.locate(9, 11)
    assert str(place) == "(9, 11): thread 5, register 3, bits 31:16"
    assert layout.contents(5, 3)[1] == place
    assert all(layout.locate(each.row, each.col) == (each,) for thread in range(32) for each in layout.contents(thread))
    with pytest.raises(InvalidInput, match="k is 16.*0 to 15"):
        layout.locate(0, 16)


def test_copies_are_all_located():
    opcode = "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"
    assert [place.register for place in hwsim.instruction(opcode).layout("a").locate(0, 0)] == [0, 4]
    assert [place.thread for place in hwsim.instruction(opcode, "sm_70").layout("a").locate(0, 0)] == [0, 8]
    assert hwsim.instruction(opcode, "sm_70").feeds(0, 8).lanes("a") == (8,)


def test_four_lanes_feed_one_output():
    feeds = MMA.feeds(0, 0)
    assert feeds.lanes("a") == feeds.lanes("b") == (0, 1, 2, 3)
    assert (MMA.feeds(9, 5).lanes("a"), MMA.feeds(9, 5).lanes("b")) == ((4, 5, 6, 7), (20, 21, 22, 23))
    assert hwsim.instruction(WGMMA.format(16, "f16.f16")).feeds(63, 0).lanes("a") == (124, 125, 126, 127)


def test_an_accumulator_is_a_16_bit_a_but_not_an_8_bit_one():
    half, fp8 = (hwsim.instruction(WGMMA.format(*form)) for form in ((16, "f16.f16"), (32, "e4m3.e4m3")))
    assert half.layout("d").reuse_as(half.layout("a"), at=(0, 48))
    reuse = fp8.layout("d").reuse_as(fp8.layout("a"))
    assert (bool(reuse), reuse.movement, reuse.exchanges[0], reuse.exchanges[1]) == (
        False,
        "between lanes",
        (1,),
        (2, 3),
    )
    assert "Thread 0 holds (0,0) (0,1) (8,0) (8,1) (0,8) (0,9)" in str(reuse)
    assert "must supply (0,0) (0,1) (0,2) (0,3)" in str(reuse)
    np.testing.assert_array_equal(fp8.layout("d").coords[*np.moveaxis(reuse.sources, -1, 0)], fp8.layout("a").coords)
    assert half.layout("d").reuse_as(half.layout("d").transposed()).movement == "between warps"
    assert MMA.layout("a").reuse_as(MMA.layout("b").transposed()).movement == "within threads"


def test_one_swizzle_has_two_names_in_cute():
    swizzle = Swizzle.from_cute("Swizzle<3,4,3>")
    assert swizzle == Swizzle.from_cute("Sw< 3, 3, 3 >", "f16") == Swizzle(128)
    assert swizzle.describe() == "128B swizzle: address bits 7-9 flip bits 4-6"
    theirs = tensor_layouts.Swizzle(3, 3, 3)
    assert [swizzle.apply(2 * i) // 2 for i in range(1024)] == [theirs(i) for i in range(1024)]
    with pytest.raises(InvalidInput, match="16-bit elements"):
        Swizzle.from_cute("Swizzle<3,3,3>")


@pytest.mark.parametrize("numbers", [(3, 4, 4), (2, 5, 2), (1, 0, 7), (2, 1, -3), (0, 4, 3)])
def test_any_cute_swizzle_equals_tensor_layouts(numbers):
    ours, theirs = CuteSwizzle.parse("Swizzle<{},{},{}>".format(*numbers)), tensor_layouts.Swizzle(*numbers)
    assert ours.apply(np.arange(4096)).tolist() == [theirs(address) for address in range(4096)]
