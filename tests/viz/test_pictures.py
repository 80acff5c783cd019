from xml.etree import ElementTree

import numpy as np
import pytest

import hwsim
from hwsim.layout import Swizzle
from hwsim.viz import Vnni
from hwsim.warpgroup import Descriptor, FragmentedArray, Tile

OP = hwsim.instruction("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
SMALL = np.float16([1, 2**-13 + 2**-14])


@pytest.mark.parametrize(
    ("thing", "labels"),
    [
        (OP, "0 0.0 0.1 1.0 1.1"),
        (FragmentedArray.from_numpy(np.zeros((64, 8), np.float32)), "63 124.2 124.3"),
        (Swizzle(128), "128 144 128 176 160"),
        (Swizzle(128), "64 72 64 88 80"),
        (Descriptor.decode(0x4000004000010040), "0x480 1,8 1,0"),
        (Descriptor.decode(0xC000000800080000), "0x80 4,8!"),
        (Tile.packed((8, 16), "f16", operand="a", swizzle=0), "0x80 0,8 1,8"),
        (hwsim.warp.bank_conflicts(8 * np.arange(32)), "conflict 1 16 17"),
        (hwsim.explain(SMALL, SMALL), "1 0 0 1 3.352761e-08, loses 3.73e-09"),
        (hwsim.explain(np.float64([1e300]), np.float64([1e300])), "result inf"),
        (Vnni("bf16", 3, 2), "1 2,0 0 2,1 0"),
        (hwsim.testing.compare_bits(np.float32([1, 2, 3 + 2**-22]), np.float32([1, 9, 3])), "X ~"),
    ],
    ids=lambda x: type(x).__name__,
)
def test_each_picture_has_its_numbers_as_text_and_escapes_its_title(thing, labels, tmp_path):
    title = '<script>alert("&")</script>'
    (picture := hwsim.show(thing, title + "\0")).save(tmp_path / "it.svg")
    texts = [node.text for node in ElementTree.parse(tmp_path / "it.svg").iter("{http://www.w3.org/2000/svg}text")]
    assert texts[0].startswith(title)
    assert labels in " ".join(texts)
    assert "<script" not in picture._repr_svg_()


def test_what_has_no_picture():
    with pytest.raises(hwsim.InvalidInput, match="no picture of a int"):
        hwsim.show(3)
    with pytest.raises(hwsim.InvalidInput, match="no option 'colour'"):
        hwsim.show(OP, colour="red")
