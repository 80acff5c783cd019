"""A user's own tests, with hwsim as the oracle. With the `testing` extra installed: pytest test_my_kernel.py"""

import numpy as np
import pytest
from hypothesis import given, settings

import hwsim
from hwsim.numerics.arrays import Array
from hwsim.testing import assert_bits_equal, diagnose, strategies
from hwsim.warpgroup import SharedMemory, Warpgroup

OP = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16")


def my_descriptor(address: int, k: int, sbo: int = 1024) -> int:
    """The code under test: what a compiler would emit for a K-major tile with the 128B swizzle."""
    return 1 << 62 | sbo // 16 << 32 | 1 << 16 | (address + 2 * k) // 16


def my_kernel(wg: Warpgroup, a: Array, b: Array, sbo: int = 1024) -> Array:
    a_tile, b_tile, acc = wg.smem.tile(a, "a", 128), wg.smem.tile(b, "b", 128), wg.accumulator(OP)
    wg.fence_proxy_async()
    wg.fence()
    for k in range(0, 64, OP.k):
        wg.mma(OP, acc, my_descriptor(a_tile.address, k, sbo), my_descriptor(b_tile.address, k, sbo))
    wg.commit()
    wg.wait(0)
    return acc.to_numpy()


@settings(max_examples=25, deadline=None)
@given(strategies.operands(OP, shape=(64, 32, 64)))
def test_my_descriptors(operands: strategies.Operands) -> None:
    a, b, _ = operands
    assert_bits_equal(my_kernel(Warpgroup(SharedMemory()), a, b), hwsim.matmul(a, b), OP.layout("d"))


def test_a_wrong_stride_is_named(warpgroup: Warpgroup) -> None:
    rng = np.random.default_rng(0)
    a, b = (hwsim.convert(rng.standard_normal(shape), "bf16") for shape in ((64, 64), (64, 32)))
    assert "SBO is wrongly 0 bytes" in str(diagnose(a, b, my_kernel(warpgroup, a, b, sbo=0)))


@pytest.mark.hwsim(arch=["A100", "H100"], unit="mma", match=r"m16n8k\d+.*\.f32\.bf16")
def test_my_accumulator_layout(op: hwsim.Instruction) -> None:
    lane, value = np.indices((32, 4))
    assert (op.layout("d").coords == np.stack([lane // 4 + value // 2 * 8, lane % 4 * 2 + value % 2], axis=-1)).all()
