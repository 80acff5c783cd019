"""Forms with several lanes are compared with NumPy on their elements, and those with one with the machine code."""

import numpy as np
import pytest

import hwsim
from hwsim import IllegalInstruction

RULES = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vavrg": lambda a, b: np.sign(a + b) * ((abs(a + b) + 1) // 2),
}


@pytest.mark.parametrize("lanes", [2, 4])
@pytest.mark.parametrize("name", RULES)
def test_several_lanes(name, lanes):
    a, b, c = np.random.default_rng(0).integers(0, 2**32, (3, 200), np.uint32)
    signed, unsigned = np.dtype(f"i{4 // lanes}"), np.dtype(f"u{4 // lanes}")
    exact = RULES[name](a.view(signed).astype(int), b.view(unsigned).astype(int))
    clamped = exact.clip(np.iinfo(signed).min, np.iinfo(signed).max)
    for modifier, expected in (
        ("", exact.astype(unsigned).view(np.uint32)),
        (".sat", clamped.astype(signed).view(np.uint32)),
        (".add", (c + exact.reshape(-1, lanes).sum(axis=1)).astype(np.uint32)),
    ):
        np.testing.assert_array_equal(hwsim.alu(f"{name}{lanes}.s32.s32.u32{modifier}", a, b, c), expected)


@pytest.mark.parametrize(
    ("line", "operands", "expected"),
    [
        ("vset4.s32.u32.lt", (0x80010203, 0x00010300, 0), 0x01000100),
        ("vsub2.s32.s32.s32 d.h1, a.h30, b.h12, c", (0x00010000, 0x00050000, 0xAAAABBBB), 0x0004BBBB),
        ("vmax4.u32.u32.u32.add d.b30, a, b.b0000, c", (0x09080701, 0, 100), 110),
        ("vadd.s32.u32.s32.sat %r1, %r2.b0, %r3.h1;", (0x1FF, 0xFFFE0000), 253),
        ("vshr.s32.s32.u32.clamp", (0x80000000, 99), 0xFFFFFFFF),
        ("vshr.u32.u32.u32.wrap.add", (0x100, 36, 1), 0x11),
        ("vabsdiff.s32.s32.s32 d.b2, a.b0, b.b1, c", (0xFF, 0x0200, 0xAABBCCDD), 0xAA03CCDD),
        ("vadd.u32.u32.u32 d.h1, a, b, c", (0x10001, 0x20001, 0xAAAABBBB), 0x0002BBBB),
        ("vmad.s32.s32.s32.sat.shr7 d, -a.h0, b, c", (0x100, 3, 0), 0xFFFFFFFA),
        ("vmad.u32.u32.u32.po", (3, 4, 5), 18),
        # Where the machine code departs from the manual.
        ("vadd.u32.u32.u32.sat", (0xFFFFFFFE, 3), 1),
        ("vmin.s32.s32.s32.sat d.b0, a, b, c", (-1, 0, 0), 0x7F),
        ("vshl.u32.u32.u32.sat.clamp d.b0, a, b, c", (0x81, 1, 0), 2),
        ("vadd.s32.s32.s32.max", (0x7FFFFFFF, 1, 5), 5),
        ("vmin.u32.s32.s32.max", (-1, 0, 5), 0xFFFFFFFF),
        ("vmad.u32.u32.u32.sat", (0xFFFFFFFF, 1, 0), 0),
    ],
)
def test_worked_cases(line, operands, expected):
    assert hwsim.alu(line, *operands) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vadd4.u32.u32.u32 d.b01, a, b, c", "no .b01 on d"),
        ("vadd2.u32.u32.u32 d, a.b0, b, c", "no .b0 on a"),
        ("vadd.u32.u32.u32 d, a, b, c", "needs a selector on d or"),
        ("vadd.u32.u32.u32.add d, -a, b, c", "Only the sources of vmad"),
        ("vmad.s32.s32.s32 d, -a, b, -c", "not both"),
    ],
)
def test_illegal_operands(line, message):
    with pytest.raises(IllegalInstruction, match=message):
        hwsim.alu(line, 1, 2, 3)
