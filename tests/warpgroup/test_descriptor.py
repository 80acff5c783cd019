import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance import vectors
from hwsim import InvalidInput, LintWarning, Unsupported
from hwsim.warpgroup import Descriptor

EXAMPLE = Descriptor.decode(0x4000004000010040)


def test_cutes_descriptors_reach_cutes_addresses(vector_root):
    cases = list(vectors.smem_cases())
    assert len(cases) >= 45
    for case, table in cases:
        rows, k = case["rows"], case["k"]
        for step in case["steps"]:
            ours = Descriptor.decode(int(step["desc"], 16)).addresses(
                (rows, k), f"u{8 * case['elem_bytes']}", case["major"]
            )
            np.testing.assert_array_equal(ours, table[step["row0"] :, step["k0"] :][:rows, :k], err_msg=case["name"])


def test_a_worked_example():
    assert Descriptor(start=0x400, lbo=16, sbo=1024, swizzle=128) == EXAMPLE
    assert EXAMPLE.addresses(shape=(64, 16), dtype="f16", major="K")[[1, 1, 8], [0, 8, 0]].tolist() == [
        0x490,
        0x480,
        0x800,
    ]
    assert EXAMPLE.advance(bytes=32).encode() == 0x4000004000010042
    assert EXAMPLE.advance(bytes=576 * 64 * 2).encode() - int(EXAMPLE) == 4608


@pytest.mark.parametrize(("start", "base_offset", "chunk"), [(384, 3, 0), (0, 1, 7), (128, 7, 2)])
def test_the_base_offset_as_warplens_measured_it_on_b200(start, base_offset, chunk):
    assert Descriptor(start, 0, 1024, 128, base_offset).addresses((8, 16), "f16")[0, 0] == start + 16 * chunk


def test_too_small_an_sbo_makes_rows_overlap():
    assert len(np.unique(Descriptor.decode(0xC000000800080000).addresses((64, 16), "bf16"))) == 576


@pytest.mark.filterwarnings("ignore::hwsim.LintWarning")
@given(st.integers(0, 2**64 - 1))
def test_any_bits_come_back_however_they_are_written(bits):
    for spelling in (
        bits,
        np.uint64(bits),
        np.uint64(bits).astype(np.int64),
        f" {bits:#_x}ULL",
        f"{Descriptor.decode(bits):#X}",
    ):
        assert Descriptor.decode(spelling).encode() == bits


def test_unassigned_bits_are_kept_with_a_warning():
    with pytest.warns(LintWarning, match="tcgen05"):
        assert Descriptor.decode(1 << 46).advance(bytes=16).encode() == 1 << 46 | 1


def test_the_major_is_outside_bits_and_equality():
    assert len({Descriptor(0, major="MN"), Descriptor(0)}) == 1
    assert Descriptor(0, major="mn").advance(bytes=16).major == "MN"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Descriptor(8), InvalidInput, "start = 8.*multiple of 16"),
        (lambda: Descriptor(0, sbo=1 << 18), InvalidInput, "sbo"),
        (lambda: Descriptor(0, swizzle=1), InvalidInput, "32, 64 or 128"),
        (lambda: Descriptor(0, base_offset=8), InvalidInput, "0 to 7"),
        (lambda: Descriptor.decode(1 << 64), InvalidInput, "64-bit"),
        (lambda: Descriptor.decode(1.0), InvalidInput, "integer"),
        (lambda: Descriptor.decode("0xZ"), InvalidInput, "not a descriptor"),
        (lambda: EXAMPLE.advance(bytes=2), InvalidInput, "bytes=32"),
        (lambda: EXAMPLE.advance(bytes=-2048), InvalidInput, "start = -1024"),
        (lambda: EXAMPLE + 2, TypeError, "advance"),
        (lambda: EXAMPLE.addresses((16, 256), "f16"), InvalidInput, r"\(M or N, K\)"),
        (lambda: EXAMPLE.addresses((10**9, 16), "f16"), InvalidInput, "more than shared memory"),
        (lambda: EXAMPLE.addresses((64, 4), "f64"), InvalidInput, "f64"),
        (lambda: Descriptor(0, swizzle=32).addresses((8, 32), "f16"), Unsupported, "32B swizzle"),
    ],
)
def test_bad_input_names_the_fix(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_sixteen_plain_digits_are_read_the_way_that_makes_sense():
    assert Descriptor.decode("4000004000010040") == EXAMPLE
    with_base_offset = Descriptor(1024, 16, 16, 0, 2)
    assert Descriptor.decode(str(int(with_base_offset))) == with_base_offset
