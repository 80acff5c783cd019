"""The expected values are worked out by hand, from IEEE 754, C's integer rules and OCP's formats."""

import numpy as np
import pytest

from hwsim.fuzz import Program, data, evaluate
from hwsim.fuzz import language as tiles
from hwsim.fuzz.language import Buffer, Cast, Constant, Iota, Load, Pointers, Store, Variable, lanewise
from hwsim.fuzz.operators import Undefined
from hwsim.numerics.formats import BF16, E4M3, F16, F32, INTEGERS, S32

U8 = INTEGERS["u8"]
FOUR = Iota((4,))
GRID = Iota((2, 4))


def output(dtype=S32, size=4):
    return Buffer("y", dtype, (size,), (9, 9))


def stored(tile):
    size = int(np.prod(tile.shape))
    return Store(Pointers(output(tile.dtype, size), Iota(tile.shape)), tile)


def result(*statements, **settings):
    return evaluate(Program(statements, **settings))["y"].array.astype(np.float64).tolist()


def awkward(dtype=F32, shape=(256,), name="x"):
    return Load(Pointers(Buffer(name, dtype, (int(np.prod(shape)),), None), Iota(shape)))


def ones(dtype, *shape):
    return Constant(1, dtype, shape)


def as_f32(x):
    return Cast(x, F32)


@pytest.mark.parametrize(
    ("tile", "expected"),
    [
        (lanewise("div", lanewise("sub", FOUR, 3), 2), [-1, -1, 0, 0]),
        (lanewise("rem", lanewise("sub", FOUR, 3), 2), [-1, 0, -1, 0]),
        (lanewise("shr", lanewise("sub", FOUR, 3), 1), [-2, -1, -1, 0]),
        (Cast(lanewise("add", FOUR, 254), U8), [254, 255, 0, 1]),
        (Cast(as_f32(lanewise("add", FOUR, 2048)), F16), [2048, 2048, 2050, 2052]),
        (Cast(as_f32(lanewise("add", FOUR, 2048)), F16, "rz"), [2048, 2048, 2050, 2050]),
        (Cast(as_f32(lanewise("mul", FOUR, 224)), E4M3, "saturating"), [0, 224, 448, 448]),
        (Cast(lanewise("add", FOUR, 0x4B000000), F32, "bits"), [2**23 + each for each in range(4)]),
        (tiles.Transpose(GRID, (1, 0)), [0, 4, 1, 5, 2, 6, 3, 7]),
        (tiles.Join(FOUR, lanewise("neg", FOUR)), [0, 0, 1, -1, 2, -2, 3, -3]),
        (tiles.Split(tiles.Reshape(GRID, (4, 2)), 1), [1, 3, 5, 7]),
        (tiles.Gather(GRID, lanewise("rem", GRID, 3), 1), [0, 1, 2, 0, 5, 6, 4, 5]),
        (tiles.Reduce("add", GRID, 0), [4, 6, 8, 10]),
        (tiles.Reduce("argmax", lanewise("rem", GRID, 2), 1), [1, 1]),
        (tiles.Scan("add", GRID, 1, reverse=True), [6, 6, 5, 3, 22, 18, 13, 7]),
        (tiles.Dot(Cast(GRID, F16), Cast(Iota((4, 2)), F16), ones(F32, 2, 2)), [29, 35, 77, 99]),
        # 0x31 is 0.5 and then 1.5, and the scale 129 is 4.
        (
            tiles.ScaledDot(
                Constant(0x31, U8, (1, 16)),
                Constant(129, U8, (1, 1)),
                Cast(lanewise("rem", Iota((32, 1)), 2), BF16),
                None,
                Constant(0, F32, (1, 1)),
            ),
            [16 * 1.5 * 4],
        ),
        (Load(Pointers(Buffer("x", S32, (2,), (5, 5)), FOUR, lanewise("lt", FOUR, 2)), other=3), [5, 5, 3, 3]),
        (Load(tiles.Window(Buffer("x", S32, (2, 4), (5, 5)), (Constant(1), Constant(0)), (2, 4))), [5] * 4 + [0] * 4),
    ],
)
def test_a_tile_has_its_value(tile, expected):
    assert result(stored(tile)) == expected


def test_a_loop_carries_a_tile_through_a_branch():
    total, counter = Variable("v", S32, (4,)), Variable("i")
    doubling = tiles.Assign(total, lanewise("mul", total, 2))
    body = tiles.If(lanewise("eq", counter, 1), (doubling,), (tiles.Assign(total, lanewise("add", total, counter)),))
    assert result(tiles.Assign(total, FOUR), tiles.Loop(counter, Constant(3), (body,)), stored(total)) == [2, 4, 6, 8]


def test_atomics_of_all_instances_meet():
    atomic = tiles.Atomic("add", Pointers(output(size=2), lanewise("rem", FOUR, 2)), FOUR)
    assert result(atomic, grid=3) == [9 + 3 * 2, 9 + 3 * 4]


PRODUCT = tiles.Dot(ones(F16, 16, 16), ones(F16, 16, 16), Constant(0, F32, (16, 16)))


@pytest.mark.parametrize(
    ("statement", "settings", "fault"),
    [
        (stored(FOUR), {"grid": 2}, "two writes race"),
        (Store(Pointers(output(), lanewise("div", FOUR, 2)), FOUR), {}, "two writes race"),
        (Store(Pointers(output(), lanewise("add", FOUR, 1)), FOUR), {}, "out of bounds"),
        (stored(Load(Pointers(output(), FOUR))), {}, "used in two ways"),
        (stored(Variable("v", S32, (4,))), {}, "no value"),
        (stored(lanewise("div", FOUR, FOUR)), {}, "divisor"),
        (stored(lanewise("shl", FOUR, 32)), {}, "shift"),
        (stored(Cast(awkward(), S32)), {}, "out of an integer's range"),
        (stored(Cast(awkward(), E4M3)), {}, "too large for fp8"),
        (stored(Cast(awkward(), S32, "bits")), {}, "bits of a NaN"),
        (stored(lanewise("max", awkward(), 0)), {}, "maximum of a NaN"),
        (stored(lanewise("add", lanewise("mul", awkward(), 3), 1)), {"fuses": True}, "must be whole"),
        (stored(tiles.Scan("add", Constant(513, F16, (4,)), 0)), {}, "a sum may round"),
        (stored(tiles.Dot(Constant(2049, F32, (1, 1)), ones(F32, 1, 1), ones(F32, 1, 1))), {}, "tf32"),
        (stored(tiles.Dot(ones(E4M3, 1, 1), ones(E4M3, 1, 1), Constant(8192, F32, (1, 1)))), {}, "dot's sum may round"),
        (stored(lanewise("add", PRODUCT, 2**24)), {}, "a dot may take over"),
        (stored(tiles.Reshape(FOUR, (8,))), {}, "do not fit"),
    ],
)
def test_a_program_with_no_one_right_answer_is_refused(statement, settings, fault):
    with pytest.raises(Undefined, match=fault):
        evaluate(Program((statement,), **settings))


def test_only_a_sum_leaves_the_sign_of_zero_open():
    negated = lanewise("neg", as_f32(FOUR))
    exact, open = (evaluate(Program((stored(x),)))["y"] for x in (negated, tiles.Scan("add", negated, 0)))
    assert np.signbit(exact.array[0])
    assert (exact.zero_signs, open.zero_signs) == (True, False)


def test_awkward_floats_have_what_casts_get_wrong():
    x = data.awkward((4096,), np.float32, 23, seed=0)
    codes, magnitudes = x.view(np.uint32), np.abs(x)
    is_in_f16 = (magnitudes > 2**-14) & (magnitudes < 2**15)
    kinds = {
        "NaNs that bf16 would cut to infinity": np.isnan(x) & (codes & 0x7F0000 == 0),
        "infinities": np.isinf(x),
        "subnormals": (x != 0) & (magnitudes < 2**-126),
        "f16's subnormals": (magnitudes > 2**-24) & (magnitudes < 2**-14),
        "f16's ties": is_in_f16 & (codes & 0x1FFF == 0x1000),
        "bf16's ties": is_in_f16 & (codes & 0xFFFF == 0x8000),
    }
    assert [kind for kind, has in kinds.items() if not has.any()] == []


def test_a_checksum_sees_all_but_what_is_open():
    def checksum(*codes, zero_signs=True):
        return data.checksum(np.array(codes, np.uint16).view(np.float16), zero_signs)

    assert checksum(0x7E00, 0) == checksum(0xFC01, 0) != checksum(0x7C00, 0)
    assert checksum(0x8000) != checksum(0) == checksum(0x8000, zero_signs=False) != checksum(1, zero_signs=False)
