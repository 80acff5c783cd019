"""TMA against the manual's formulas, worked one element at a time; and the mbarrier's state machine."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwsim import Fault, Hazard, InvalidInput
from hwsim.warpgroup import SharedMemory, TensorMap, Warpgroup


def loaded(tensor_map, coordinates, address=0):
    wg = Warpgroup(SharedMemory(2**16))
    barrier = wg.mbarrier()
    barrier.arrive(expect_tx=tensor_map.bytes)
    wg.tma_load(address, tensor_map, coordinates, barrier)
    barrier.wait(0)
    return wg


@given(st.integers(1, 5), st.sampled_from([0, 32, 64, 128]), st.sampled_from(["u1", "u2", "u8"]), st.integers(0, 999))
def test_a_box_moves_both_ways_as_the_manual_says(rank, swizzle, dtype, seed):
    rng, size = np.random.default_rng(seed), np.dtype(dtype).itemsize
    array = rng.integers(1, 256, (*rng.integers(1, 6, rank - 1), 96 // size)).astype(dtype)
    box, steps = (*rng.integers(1, 4, rank - 1), (swizzle or 48) // size), (*rng.integers(1, 3, rank - 1), 1)
    start, address = (*rng.integers(-2, 4, rank - 1), rng.integers(-2, 7) * 16 // size), 128 * (seed % 9)
    wg = loaded(TensorMap(array, box, swizzle, element_strides=steps), start, address)
    stored, expected, corner = np.zeros_like(array), np.zeros_like(array), np.abs(start)
    wg.tma_store(TensorMap(stored, box, swizzle, element_strides=steps), tuple(corner), address)
    for number, index in enumerate(np.ndindex(*(-(-x // step) for x, step in zip(box, steps, strict=True)))):
        source, target, linear = start + np.multiply(index, steps), corner + np.multiply(index, steps), address
        linear += number * size
        value = array[tuple(source)] if ((source >= 0) & (source < array.shape)).all() else 0
        assert wg.smem.read(linear ^ (linear >> 7 & max(swizzle // 16 - 1, 0)) << 4, size).view(dtype)[0] == value
        if (target < array.shape).all():
            expected[tuple(target)] = value
    assert (stored == expected).all()


def test_nan_fill_and_tf32_rounding():
    bits = np.array([0x3F801000, 0x3F803000, 0x7F800001, 0xFF800000], np.uint32)
    wg = loaded(TensorMap(bits.view(np.float32), (8,), oob_fill="nan", dtype="tf32"), (0,))
    assert wg.smem.read(0, 8, "u32").tolist() == [0x3F800000, 0x3F804000, *bits[2:], *[0x7FF77FF7] * 4]


X = np.zeros((8, 128), np.float16)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X.T, (8, 8)), {}, "last axis has gaps"),
        ((X[:, :12].copy(), (8, 8)), {}, "24 bytes apart"),
        ((X, (8, 4)), {}, "multiple of 16"),
        ((X, (257, 8)), {}, "1 to 256"),
        ((X, (8,)), {}, "box"),
        ((X, (8, 128), 128), {}, "within the swizzle"),
        ((X, (8, 8)), {"element_strides": (1, 2)}, "last axis"),
        ((X.view(np.int16), (8, 8)), {"oob_fill": "nan"}, "no NaN fill"),
        ((X.reshape(1, 1, 1, 1, 8, 128), (1,) * 6), {}, "6 axes"),
    ],
)
def test_the_drivers_rules(arguments, options, message):
    with pytest.raises(InvalidInput, match=message):
        TensorMap(*arguments, **options)


def test_what_traps_on_hardware():
    tensor_map = TensorMap(X, (8, 8))
    for coordinates, address, message in (((0, 4), 0, "16 bytes"), ((0, 0), 64, "128"), ((0, 0), 2**16, "leaves")):
        with pytest.raises(Fault, match=message):
            loaded(tensor_map, coordinates, address)
    with pytest.raises(Fault, match="0 or more"):
        loaded(tensor_map, (0, 0)).tma_store(tensor_map, (-1, 0), 0)


def test_phases_and_byte_counts():
    wg, data, out = Warpgroup(SharedMemory()), np.arange(32, dtype=np.uint8), np.zeros(32, np.uint8)
    barrier = wg.mbarrier(2)
    assert (barrier.test_wait(1), barrier.test_wait(0)) == (True, False)
    wg.bulk_load(16, data, barrier)  # bytes may land before they are expected
    assert (barrier.arrive(), barrier.tx) == (0, -32)
    with pytest.raises(Fault, match="lacks 1 of 2"):
        barrier.arrive(2)
    barrier.arrive(expect_tx=32)
    barrier.wait(1 - barrier.phase)
    wg.bulk_store(out, 16)
    assert (out == data).all()
    wg.bulk_load(64, data, barrier)
    barrier.wait(0)  # still true, but of the phase before this copy's
    with pytest.raises(Hazard, match="read-before-wait"):
        wg.smem.read(64, 1)
