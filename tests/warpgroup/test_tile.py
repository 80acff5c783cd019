import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance import vectors
from hwsim import InvalidInput
from hwsim.warpgroup import SharedMemory, Tile
from tests.support import assert_same_bits, random_matrix

swizzles = st.sampled_from([0, 32, 64, 128])


def test_tiles_equal_cutes(vector_root):
    for case, table in vectors.smem_cases():
        size, width = case["elem_bytes"], case["swizzle"] or 16
        atom = (8, width // size) if case["major"] == "K" else (width // size, 8)
        counts = case["tile_rows"] // atom[0], case["tile_k"] // atom[1]
        outer = (
            (8 * width, 8 * width * counts[0])
            if case["atom_order"] == "row_first"
            else (8 * width * counts[1], 8 * width)
        )
        inner = (width, size) if case["major"] == "K" else (size, width)
        options = {"dtype": f"u{8 * size}", "operand": "a", "swizzle": case["swizzle"], "address": case["base"]}
        tiles = [Tile.from_tiled((*counts, *atom), (*outer, *inner), **options)]
        if (case["atom_order"] == "row_first") == (case["major"] == "K"):
            tiles.append(Tile.packed(table.shape, major=case["major"], **options))
        for tile in tiles:
            np.testing.assert_array_equal(tile.addresses(), table, err_msg=case["name"])
            for step in case["steps"]:
                extent = case["rows"], case["k"]
                ours = tile.descriptor(step["row0"], step["k0"], extent=extent).addresses(extent, tile.format)
                np.testing.assert_array_equal(ours, table[step["row0"] :, step["k0"] :][: extent[0], : extent[1]])


@given(
    st.sampled_from(["f16", "s8", "tf32", "b1"]),
    swizzles,
    st.sampled_from("ab"),
    st.sampled_from(["K", "MN"]),
    st.integers(0, 70),
    st.integers(0, 70),
)
def test_a_tile_holds_any_matrix_inside_its_allocation(type, swizzle, operand, major, rows, cols):
    smem, matrix = SharedMemory(), random_matrix(0, (rows, cols), type)
    smem.write(0, b"\1")
    tile = smem.tile(matrix, operand, swizzle, "K" if type == "b1" else major, dtype=type, name="t")
    assert_same_bits(smem.load(tile), matrix)
    allocation, addresses = smem.allocations["t"], tile.addresses(padded=True)
    assert allocation.address % (8 * (swizzle or 16)) == 0
    assert ((addresses >= allocation.address) & (addresses < allocation.end)).all()


@given(st.sampled_from([32, 64, 128]), st.sampled_from("ab"), st.booleans(), st.booleans(), st.booleans())
def test_a_loop_over_steps_reads_a_tiled_buffer(swizzle, operand, large, transposed, tiles_transposed):
    """The buffer is written with NumPy alone, as a compiler's own copy would write it."""
    matrix = np.arange(128 * 128, dtype=np.uint16).reshape(128, 128)
    r, c = (64 if large else 8, swizzle // 2)[:: -1 if transposed else 1]
    order = [*((1, 0) if tiles_transposed else (0, 1)), *((3, 2) if transposed else (2, 3))]
    stored = matrix.reshape(128 // r, r, 128 // c, c).transpose(0, 2, 1, 3).transpose(order).copy()
    buffer = stored.transpose(order)
    offsets = np.arange(0, matrix.nbytes, 2)
    memory = stored.ravel()[(offsets ^ (offsets >> 7 & swizzle // 16 - 1) << 4) // 2]

    tile = Tile.from_tiled(buffer.shape, buffer.strides, dtype="f16", operand=operand, swizzle=swizzle)
    group = swizzle // 2 if tile.major == "K" else 64
    steps, first = tile.steps(rows=64, k=group), tile.descriptor(extent=(64, 16))
    for row, k in np.ndindex(2, 8):
        moved = row * steps.row_group + 16 * k // group * steps.k_group + k % (group // 16) * steps.k_instruction
        read = memory[first.advance(bytes=moved).addresses((64, 16), "f16") // 2]
        np.testing.assert_array_equal(read, (matrix if operand == "a" else matrix.T)[64 * row :, 16 * k :][:64, :16])


def test_a_tiled_buffer_gets_no_padding():
    assert Tile.from_tiled((1, 2, 8, 64), dtype="f16", operand="b", swizzle=128).size == 2048


def test_a_copied_tile_is_as_good():
    smem, bits = SharedMemory(), random_matrix(0, (8, 256), "b1")
    assert_same_bits(smem.load(copy.deepcopy(smem.tile(bits, "a"))), bits)


OVERLAPPING = Tile.from_tiled((2, 2, 8, 64), (1024, 1024, 128, 2), dtype="f16", operand="a", swizzle=128)
LARGE_B = Tile.from_tiled((2, 2, 64, 64), (8192, 16384, 2, 128), dtype="f16", operand="b", swizzle=128)
PACKED = Tile.packed((128, 128), "f16", operand="a", swizzle=128)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SharedMemory().store(OVERLAPPING, np.zeros((16, 128), np.float16)), "overlap"),
        (lambda: SharedMemory().load(PACKED.descriptor()), "not a Tile"),
        (lambda: LARGE_B.descriptor(), "one stride"),
        (lambda: LARGE_B.steps(rows=128), "one stride"),
        (lambda: PACKED.descriptor(row=4), "multiple of 8"),
        (lambda: PACKED.descriptor(k=128), "0 to 127"),
        (lambda: PACKED.descriptor(k=56, extent=(64, 16)), "end of a 128-byte line"),
        (lambda: PACKED.descriptor(row=96, extent=(64, 16)), "reach past"),
        (lambda: PACKED.steps(64, k=128), "not evenly spaced"),
        (lambda: Tile.from_tiled((1, 1, 8, 32), dtype="f16", operand="a", swizzle=128), "64 elements long"),
        (
            lambda: Tile.from_tiled((1, 1, 8, 64), (512, 512, 64, 1), dtype="f16", operand="a", swizzle=128),
            "Strides are bytes",
        ),
        (lambda: SharedMemory().tile(np.zeros((512, 512), np.float16), "a"), "do not fit"),
        (lambda: SharedMemory().tile(np.zeros((8, 8), np.float16), "a", address=16), "multiple of 128"),
        (lambda: SharedMemory().tile(np.zeros((8, 8)), "a"), "f64"),
        (lambda: SharedMemory().tile(np.zeros(8, np.float16), "a"), "Pass a matrix"),
        (lambda: SharedMemory().store(PACKED, np.zeros((8, 8), np.float16)), "tile's shape"),
    ],
)
def test_bad_input_names_the_fix(call, message):
    with pytest.raises(InvalidInput, match=message):
        call()
