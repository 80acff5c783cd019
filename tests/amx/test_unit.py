import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwsim
from conformance import amx_vectors
from hwsim import Fault, InvalidInput, Unsupported
from hwsim.amx import GeneralProtection, InvalidOpcode, TileConfig, TileUnit, vnni_pack, vnni_unpack
from tests.support import assert_same_bits, random_matrix

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")


def configured(rows=(16,) * 3, colsb=(64,) * 3, engine="auto", **options):
    unit = TileUnit(engine=engine)
    unit.ldtilecfg(TileConfig(rows, colsb, **options))
    return unit


def test_the_granite_rapids_run(vector_root, engine):
    np.testing.assert_array_equal(*amx_vectors.recorded_words(engine))
    attested = amx_vectors.load("hw_attested")
    d = hwsim.matmul(attested["a"], attested["b"], arch="amx", dtype="bf16", engine=engine)
    assert_same_bits(d.view(np.uint32), attested["d"])


def test_bochs_multiplies(vector_root, engine):
    mismatches = [count for _, _, count in amx_vectors.emulated_multiplies(engine)]
    assert (len(mismatches) >= 108, sum(mismatches)) == (True, 0)


def test_bochs_faults(vector_root):
    def fault_of(call, *arguments):
        try:
            call(*arguments)
        except (InvalidOpcode, GeneralProtection) as fault:
            return 6 if isinstance(fault, InvalidOpcode) else 13
        return 0

    data = amx_vectors.load("emu_faults")
    for image, name, tiles, *expected in zip(
        *(data[key] for key in ("cfg", "op", "tiles", "cfg_fault", "op_fault", "start_row_after")), strict=True
    ):
        unit = TileUnit()
        arguments = (
            tiles if name.startswith("TDP") else tiles[:1] if name == "TILEZERO" else (tiles[0], bytearray(1024))
        )
        assert [
            fault_of(unit.ldtilecfg, image),
            fault_of(getattr(unit, name.lower()), *arguments),
            unit.start_row,
        ] == expected


def test_bochs_loads_and_stores(vector_root):
    data = amx_vectors.load("emu_loadstore")
    for case in ({key: column[i] for key, column in data.items()} for i in range(len(data["rows"]))):
        unit, out = configured([case["rows"]], [case["colsb"]], start_row=case["start_row"]), np.zeros(4096, np.uint8)
        unit.tileloadd(0, data["mem"], case["load_base"], case["load_stride"])
        unit.tilestored(0, out, case["store_base"], case["store_stride"])
        assert_same_bits(unit.data[0], case["tile"])
        assert_same_bits(out, case["stored"])


@pytest.mark.parametrize(
    ("name", "a", "b", "c", "expected"),
    [
        ("tdpbf16ps", "4B80 3F80 CB80 3F80", "3F80 3F80 3F80 3F80", 0x0, 0x40000000),
        ("tdpbf16ps", "8000 8000", "3F80 3F80", 0x80000000, 0x00000000),
        ("tdpbf16ps", "8080 8080", "3F00 3F00", 0x80000000, 0x80000000),
        ("tdpbf16ps", "0100 0 0080 0", "3F80 0 BF40 0", 0x0, 0x00A00000),
        ("tdpbf16ps", "FF00 0 7F00 0", "3F80 0 4000 0", 0x0, 0x7F000000),
        ("tdpbf16ps", "0080 0 0080 0", "3F00 0 3F00 0", 0x0, 0x00000000),
        ("tdpbf16ps", "0080 0 0080 0", "3F80 0 B380 0", 0x0, 0x00000000),
        ("tdpbf16ps", "0080 0 0080 0", "3F80 0 B300 0", 0x0, 0x00800000),
        ("tdpbf16ps", "0040 0", "7E80 0", 0x0, 0x00000000),
        ("tdpbf16ps", "0080 0", "3F80 0", 0x00400000, 0x00800000),
        ("tdpbf16ps", "7F80 0", "0001 0", 0x0, 0xFFC00000),
        ("tdpbf16ps", "7FC1 0", "7FC2 0", 0x0, 0x7FC10000),
        ("tdpbf16ps", "7FC1 0 7FC2 0", "3F80 3F80 3F80 3F80", 0x0, 0x7FC20000),
        ("tdpbf16ps", "7FC1 7FC2", "3F80 3F80", 0x0, 0x7FC10000),
        ("tdpbf16ps", "7FC1 0", "3F80 0", 0x7FC30000, 0x7FC30000),
        ("tdpbf16ps", "7FC1 0 7F80 0", "3F80 0 0 0", 0x0, 0x7FC10000),
        ("tdpfp16ps", "6C00 0 3C00 0 3C00 0", "6C00 0 3C00 0 3C00 0", 0x0, 0x4B800000),
        ("tcmmrlfp16ps", "0 7E01", "0 3C00", 0x0, 0xFFC02000),
        ("tdpbf16ps", "4B80 3F80", "3F80 3F80", 0xCB800000, 0),
        ("tdpbf16ps", "8100 0", "3F80 0", 0x01400000, 0x00800000),
        ("tdpbf16ps", "7F81 0", "3F80 0", 0, 0x7FC10000),
        ("tdpfp16ps", "0001 0", "0001 0", 0, 0x27800000),
    ],
)
def test_the_corners_as_intels_manual_and_x86s_rules_give_them(engine, name, a, b, c, expected):
    """No CPU has confirmed most of these."""
    a, b = (np.array([int(word, 16) for word in words.split()], np.uint16) for words in (a, b))
    unit = configured((1, 1, len(a) // 2), (4, a.nbytes, 4), engine)
    for tile, contents in enumerate((np.uint32([c]), a, b)):
        unit.tileloadd(tile, contents, stride=4)
    getattr(unit, name)(0, 1, 2)
    assert unit.tile(0, "u32").item() == expected


def test_b_must_be_vnni_packed():
    a, b = random_matrix(0, (16, 64), "s8"), random_matrix(1, (64, 16), "u8")
    packed = vnni_pack(b)
    assert all(packed[k // 4, 4 * n + k % 4] == b[k, n] for k, n in np.ndindex(b.shape))
    assert_same_bits(vnni_unpack(packed), b)
    assert vnni_pack(b[:5]).shape == (2, 64)

    def is_right(b, stored):
        unit = configured()
        unit.tileloadd(1, a)
        unit.tileloadd(2, stored)
        unit.tdpbsud(0, 1, 2)
        return (unit.tile(0, "s32") == a.astype(np.int32) @ b).all()

    assert [is_right(b, packed), is_right(b, b), is_right(0 * b + 7, 0 * b + 7)] == [True, False, True]


def test_a_fault_leaves_start_row_where_a_retry_resumes():
    unit, memory = configured(), random_matrix(0, (16, 64), "u8")
    with pytest.raises(Fault, match="row 5 is bytes 320 to 384"):
        unit.tileloadd(0, memory[:5])
    assert unit.sttilecfg()[1] == 5
    unit.tileloadd(0, np.vstack([0 * memory[:5], memory[5:]]))
    assert (unit.tile(0) == memory).all()
    assert unit.start_row == 0


def test_configuring_or_releasing_zeroes_everything():
    unit = configured()
    unit.tileloadd(1, bytes([1]) * 64, stride=0)
    with pytest.raises(GeneralProtection, match="tmm1 is 17 rows"):
        unit.ldtilecfg(TileConfig((1, 17), (4, 4)))
    assert unit.tile(1).all()
    unit.ldtilecfg(unit.sttilecfg())
    assert not unit.data.any()
    unit.tilerelease()
    assert unit.sttilecfg() == bytes(64)


@given(st.binary(min_size=64, max_size=64), st.integers(0, 2))
def test_any_configuration_reads_back_and_explains_itself(image, palette):
    image = bytes([palette]) + image[1:]
    config = TileConfig.decode(image)
    assert config.encode() == image
    assert config.explain().count("#GP") == len(list(config.problems()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: TileUnit().tilezero(0), InvalidOpcode, "ldtilecfg"),
        (lambda: configured().tilezero(8), InvalidOpcode, "no tmm8"),
        (lambda: configured().tilezero(3), InvalidOpcode, "no shape"),
        (lambda: configured((1,), (6,)).tileloadd(0, bytes(8)), InvalidOpcode, "multiple of 4"),
        (lambda: configured(start_row=16).tileloadd(0, bytes(1024)), InvalidOpcode, "start_row is 16"),
        (lambda: configured().tdpbssd(0, 1, 1), InvalidOpcode, "three different"),
        (lambda: configured((16, 16, 8)).tdpbssd(0, 1, 2), InvalidOpcode, "B has 8 rows"),
        (lambda: configured().tdpbf8ps(0, 1, 2), Unsupported, "FP8"),
        (lambda: configured().tilestored(0, bytes(1024)), InvalidInput, "writable"),
        (lambda: configured(palette=2), GeneralProtection, "palette is 2"),
        (lambda: TileUnit().ldtilecfg(bytes(63)), InvalidInput, "exactly 64"),
        (lambda: TileConfig([16] * 9), InvalidInput, "up to 8"),
    ],
)
def test_each_refusal_gives_its_reason(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("generation", "count"), [("sapphirerapids", 5), ("graniterapids", 6), ("graniterapids-d", 8)])
def test_a_generation_has_just_its_multiplies(generation, count):
    names = "tdpbssd tdpbsud tdpbusd tdpbuud tdpbf16ps tdpfp16ps tcmmrlfp16ps tcmmimfp16ps"
    unit = TileUnit(generation=generation)
    unit.ldtilecfg(TileConfig([1] * 3, [4] * 3))
    for name in names.split()[:count]:
        getattr(unit, name)(0, 1, 2)
    for name in names.split()[count:]:
        with pytest.raises(InvalidOpcode, match=f"{generation} does not have it"):
            getattr(unit, name)(0, 1, 2)
