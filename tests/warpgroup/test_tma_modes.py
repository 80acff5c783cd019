"""TMA's other modes, in Python and in PTX. Expected values are the manual's rules, written as loops over elements."""

import inspect
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwsim
from hwsim.warpgroup import SharedMemory, TensorMap, Warpgroup, map_encoding

SIZE = 4096
KERNEL = """.version 8.7\n.target sm_100a\n.address_size 64\n.shared .align 1024 .b8 s[4096];\n.shared .b64 bar;
.entry k(.param .u64 map, .param .u64 image) {{ .reg .b64 m, g; .reg .pred p;
    ld.param.u64 m, [map]; ld.param.u64 g, [image]; mbarrier.init.shared.b64 [bar], 1; {}
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; }}"""
REPORTING = "shared::cluster.global.mbarrier::complete_tx::bytes"


def awaited(copy, size):
    wait = "{ L: mbarrier.try_wait.parity.shared.b64 p, [bar], 0; @!p bra L; }"
    return f"mbarrier.arrive.expect_tx.shared.b64 _, [bar], {size}; {copy} {wait}"


def ptx_operand(tensor_map, coordinates):
    *outer, column = coordinates
    return f"[m, {{{', '.join(map(str, [column, *(outer if tensor_map.tiling.gathers else outer[::-1])]))}}}]"


def loaded(tensor_map, coordinates, offsets=None, mode=""):
    """Shared memory after the load, which must be the same both ways."""
    wg, image = Warpgroup(SharedMemory(SIZE)), np.zeros(SIZE, np.uint8)
    (full := wg.mbarrier(1)).arrive(expect_tx=tensor_map.bytes)
    wg.tma_load(0, tensor_map, coordinates, full, offsets=offsets)
    full.wait(0)
    taps = f", {{{', '.join(map(str, offsets[::-1]))}}}" if offsets else ""
    opcode = f"cp.async.bulk.tensor.{tensor_map.array.ndim}d{mode}.{REPORTING}"
    copy = f"{opcode} [s], {ptx_operand(tensor_map, coordinates)}, [bar]{taps};"
    body = f"st.bulk.shared::cta [s], {SIZE}, 0; fence.proxy.async; {awaited(copy, tensor_map.bytes)}"
    body += f"cp.async.bulk.global.shared::cta.bulk_group [g], [s], {SIZE};"
    hwsim.ptx.load(KERNEL.format(body)).launch(1, 1, args=[plain(tensor_map), image], checks="strict")
    np.testing.assert_array_equal(image, wg.smem.bytes)
    return image


def plain(tensor_map):
    """A kernel chooses gather4 by its opcode."""
    return TensorMap(tensor_map.array, tensor_map.box) if tensor_map.tiling.gathers else tensor_map


def stored(tensor_map, coordinates, data, reduce=None, mode=""):
    """The array after the store, likewise."""
    before, image = tensor_map.array.copy(), np.resize(data.view(np.uint8), SIZE)
    wg = Warpgroup(SharedMemory(SIZE))
    wg.smem.write(0, image)
    wg.fence_proxy_async()
    wg.tma_store(tensor_map, coordinates, 0, reduce=reduce)
    after, tensor_map.array[...] = tensor_map.array.copy(), before
    start = f"cp.reduce.async.bulk.tensor.{reduce}" if reduce else "cp.async.bulk.tensor"
    body = awaited(f"cp.async.bulk.{REPORTING} [s], [g], {SIZE}, [bar];", SIZE)
    body += f"{start}.{before.ndim}d{mode}.global.shared::cta.bulk_group {ptx_operand(tensor_map, coordinates)}, [s];"
    hwsim.ptx.load(KERNEL.format(body)).launch(1, 1, args=[plain(tensor_map), image], checks="strict")
    np.testing.assert_array_equal(tensor_map.array, after)
    return after


def numbered(*shape, dtype="u4"):
    return np.arange(1, 1 + np.prod(shape)).astype(dtype).reshape(shape)


@settings(max_examples=25)
@given(st.data(), st.integers(1, 3))
@pytest.mark.filterwarnings("ignore:An im2col walk")
def test_im2col_is_a_convolutions_matrix(data, spatial):
    def each(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=spatial, max_size=spatial))

    extents, lower, upper, steps, taps = each(3, 4), each(-2, 0), each(-2, 1), each(1, 2), each(0, 2)
    array = numbered(3, *extents, 4)
    axes = [range(low, extent + up, step) for low, extent, up, step in zip(lower, extents, upper, steps, strict=True)]
    places = [
        (n, *(axis[i] for axis, i in zip(axes, at, strict=True)))
        for n in range(40)
        for at in np.ndindex(*map(len, axes))
    ]
    first, padded = data.draw(st.integers(0, len(places) // 20)), np.pad(array, [(0, 40), *[(2, 4)] * spatial, (0, 0)])
    expected = [padded[n, *(np.add(at, taps) + 2)] for n, *at in places[first : first + 20]]
    tensor_map = TensorMap(array, (20, 4), element_strides=(1, *steps, 1), corners=(lower, upper))
    assert (
        loaded(tensor_map, (*places[first], 0), taps, ".im2col").view("u4")[:80].tolist() == np.ravel(expected).tolist()
    )


def test_an_im2col_store():
    tensor_map = TensorMap(np.zeros((2, 4, 4), "u4"), (5, 4), corners=((1,), (-1,)))
    expected, rows = np.zeros((2, 4, 4), "u4"), numbered(5, 4)
    expected[0, 2], expected[1, 1:3] = rows[0], rows[1:3]
    assert stored(tensor_map, (0, 2, 0), rows, mode=".im2col_no_offs").tolist() == expected.tolist()


def test_gather4_and_scatter4():
    array = numbered(6, 12)
    got = loaded(TensorMap(array, (1, 8)).gather4, (5, -1, 0, 5, 4), mode=".tile::gather4").view("u4")[:32]
    assert got.reshape(4, 8).tolist() == [array[5, 4:].tolist(), [0] * 8, array[0, 4:].tolist(), array[5, 4:].tolist()]
    expected = array.copy()
    expected[[3, 1, 0], 8:] = numbered(4, 8)[[0, 1, 3], :4]
    scatter = TensorMap(array, (1, 8)).gather4
    assert stored(scatter, (3, 1, 9, 0, 8), numbered(4, 8), mode=".tile::scatter4").tolist() == expected.tolist()


@pytest.mark.parametrize(("packing", "row", "kept"), [("b4x16", 64, 16), ("b4x16_p64", 64, 8), ("b6x16_p32", 96, 12)])
def test_sub_byte_loads(packing, row, kept):
    array = numbered(3, 2 * row, dtype="u1")
    tensor_map = TensorMap(array, (2, 128), packing=packing)
    chunks = loaded(tensor_map, (2, 128)).reshape(-1, 16)
    assert chunks[: 2 * row // kept, :kept].ravel().tolist() == [*array[2, row:].tolist(), *[0] * row]
    assert tensor_map.bytes == 2 * row


def test_a_store_packs_6_bit_elements():
    elements = np.random.default_rng(0).integers(0, 256, 128, np.uint8)
    packed = sum(int(each & 63) << 6 * i for i, each in enumerate(elements)).to_bytes(96, "little")
    assert (
        stored(TensorMap(np.zeros((1, 96), "u1"), (1, 128), packing="b6x16_p32"), (0, 0), elements).tobytes() == packed
    )


def test_the_newer_swizzles():
    array, x = numbered(8, 16, dtype="u8"), np.arange(0, 1024, 8)
    by_32 = x ^ (x >> 7 & 3) << 5
    for atom, places in (("32B", by_32), ("32B_flip_8B", by_32 ^ (x >> 7 & 1) << 3)):
        assert loaded(TensorMap(array, (8, 16), 128, swizzle_atom=atom), (0, 0)).view("u8")[
            places // 8
        ].tolist() == list(range(1, 129))
    by_64 = TensorMap(array.copy(), (8, 16), 128, swizzle_atom="64B")
    assert stored(by_64, (0, 0), array).ravel().tolist() == array.ravel()[(x ^ (x >> 7 & 1) << 6) // 8].tolist()
    with pytest.raises(hwsim.Fault, match="load cannot use"):
        by_64.read((0, 0))


def test_interleaving_is_assumed():
    array = numbered(2, 2, 24, dtype="u2")
    with pytest.warns(hwsim.AssumedWarning, match="count slices"):
        got = loaded(TensorMap(array, (1, 2, 3), element_strides=(1, 1, 2), interleave=16), (1, 0, 0))
    assert got.view("u2")[:32].tolist() == array[1].reshape(2, 3, 8)[:, ::2].ravel().tolist()


@pytest.mark.parametrize(
    ("reduce", "dtype", "function"),
    [("add", "f2", np.add), ("add", "f4", np.add), ("min", "i8", np.minimum), ("xor", "u4", np.bitwise_xor)],
)
def test_reductions(reduce, dtype, function):
    array, box = (numbered(*shape, dtype=dtype) for shape in ((3, 8), (2, 8)))
    box, expected = (20 - box).astype(dtype), array.copy()
    expected[2] = function(array[2], box[0])
    assert stored(TensorMap(array, (2, 8)), (2, 0), box, reduce).tolist() == expected.tolist()


def test_a_bulk_sum_of_floats_flushes_subnormals():
    wg, total, tiny = Warpgroup(SharedMemory()), np.ones(4, "f4"), np.array([1, 0, 0x3F800000, 0], "u4")
    total[0] = 0
    wg.smem.write(0, tiny)
    wg.fence_proxy_async()
    wg.bulk_store(from_python := total.copy(), 0, reduce="add")
    body = awaited(f"cp.async.bulk.{REPORTING} [s], [g], 16, [bar];", 16)
    body += "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [m], [s], 16;"
    hwsim.ptx.load(KERNEL.format(body)).launch(3, 1, args=[total, tiny], checks="strict")
    assert (from_python.tolist(), total.tolist()) == ([0, 1, 2, 1], [0, 1, 4, 1])
    with pytest.raises(hwsim.IllegalInstruction, match="cannot min f32"):
        wg.bulk_store(total, 0, reduce="min")


def test_an_im2col_map_is_the_drivers_bytes(vector_root):
    maps = json.loads((vector_root / "blackwell/tensor_maps.json").read_text())["maps"]
    (known,), names = (
        (each for each in maps if each["mode"] == "im2col"),
        inspect.signature(map_encoding.encode_im2col).parameters,
    )
    assert map_encoding.encode_im2col(*(known[name] for name in names)).hex() == known["bytes"]
