import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwsim
from conformance import vectors
from hwsim.layout import Swizzle
from hwsim.testing import strategies
from hwsim.warpgroup import Descriptor, SharedMemory, lint_descriptor, solve_descriptor

OP = "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16"
ROW, K = np.indices((64, 16))


@pytest.mark.parametrize(
    ("descriptor", "codes"),
    [
        (Descriptor(0, 16, 1024, 128), []),
        (Descriptor(96, 0, 1024, 128), []),
        (Descriptor(128, 0, 1024, 128, 1), ["outside"]),
        (Descriptor(0, 16, 0, 128), ["overlap"]),
        (Descriptor(0, 0, 128, 0), ["overlap"]),
        (Descriptor(128, 16, 512, 64), ["misaligned"]),
        (Descriptor(112, 16, 1024, 128), ["misaligned", "outside"]),
        (Descriptor(0, 16, 2048, 128), ["outside"]),
        (Descriptor(0, 512, 1024, 128), ["ignored-field"]),
        (Descriptor(0, 128, 256, 0, 3), ["ignored-field"]),
        (Descriptor(0, 16, 1024, 128, unassigned=1 << 14), ["unassigned-bits"]),
    ],
)
def test_lint(descriptor, codes):
    (smem := SharedMemory()).tile(np.zeros((64, 64), np.float16), "a")
    assert [lint.code for lint in lint_descriptor(descriptor, OP, memory=smem)] == codes


@given(strategies.instructions(unit="wgmma"), st.sampled_from("ab"), st.data())
def test_solving_finds_a_descriptor_that_reads_the_same(op, operand, data):
    descriptor, shape = (
        data.draw(strategies.descriptors(op, operand)),
        op.shape(operand)[:: 1 if operand == "a" else -1],
    )
    addresses = descriptor.addresses(shape, op.format(operand))
    np.testing.assert_array_equal(
        solve_descriptor(addresses, op.format(operand)).addresses(shape, op.format(operand)), addresses
    )


def test_lint_knows_that_only_16_bit_types_transpose():
    assert lint_descriptor(0x4000004000010040, dtype="e4m3", major="MN")[0].code == "illegal"


def test_solving_cutes_tables(vector_root):
    for case, table in vectors.smem_cases():
        if case["major"] == "MN" and case["elem_bytes"] != 2:
            continue  # CuTe lays those out for tcgen05, and wgmma cannot read them
        step, type = case["steps"][-1], f"u{8 * case['elem_bytes']}"
        addresses = table[step["row0"] :, step["k0"] :][: case["rows"], : case["k"]]
        np.testing.assert_array_equal(solve_descriptor(addresses, type).addresses(addresses.shape, type), addresses)


def test_a_writer_that_swizzles_by_the_offset_in_a_misaligned_tile_needs_a_base_offset():
    assert solve_descriptor(384 + Swizzle(128).apply(128 * ROW + 2 * K), "f16") == Descriptor(384, 16, 1024, 128, 3)


@pytest.mark.parametrize(
    ("addresses", "type", "reason"),
    [
        (32 * ROW + 2 * K, "f16", "blocks of 8 rows by 16 bytes, not row-major rows.*32B swizzle"),
        (16 * ROW + K, "f16", "in bytes"),
        (ROW + 64 * K, "s8", "MN-major, and wgmma reads only 16-bit"),
        (
            16 * ROW + 2 * (K % 8) + 1024 * (K // 8) + 2048 * (ROW > 55),
            "f16",
            r"misses 128 elements: it reads \(56, 0\)",
        ),
    ],
)
def test_why_there_is_none(addresses, type, reason):
    with pytest.raises(hwsim.InvalidInput, match=reason):
        solve_descriptor(addresses, type)
