"""LDS bank conflicts. The lane groups are written out as Composable Kernel's documentation lists them."""

import numpy as np
import pytest

import hwsim
from hwsim.mfma import bank_conflicts
from tests.support import cli

LANES = np.arange(64)


def test_the_phases_of_a_128_bit_read_are_not_neighbours():
    report = bank_conflicts(LANES * 128, arch="gfx942")
    assert (report.ways, report.wavefronts) == (8, 64)
    quads = [(0, 20), (4, 16), (8, 28), (12, 24), (32, 52), (36, 48), (40, 60), (44, 56)]
    assert [found.lanes for found in report.collisions] == [(*range(x, x + 4), *range(y, y + 4)) for x, y in quads]


def test_a_pattern_can_suit_a_write_and_not_a_read():
    addresses = LANES // 8 * 128 + 16 * (LANES % 8 ^ LANES // 16 % 2 * 4)
    assert bank_conflicts(addresses, "ds_write_b128", arch="MI250X").conflicts == 0
    assert bank_conflicts(addresses, "ds_read_b128", arch="MI250X").ways == 2


def test_cdna4_has_twice_the_banks_though_its_arithmetic_is_unknown():
    assert bank_conflicts(LANES * 16, arch="gfx950").phases == (1,) * 4
    assert bank_conflicts(LANES * 8, "ds_read_b64", arch="MI355X").phases == (1, 1)
    assert bank_conflicts(LANES * 16, "ds_read_b96", arch="gfx950").phases == (1,) * 8


def test_each_cure_works():
    report = bank_conflicts(LANES * 64, arch="gfx942", pitch=64)
    padding, swizzle = report.cures
    assert bank_conflicts(LANES * (64 + int(padding.split()[-2])), arch="gfx942").conflicts == 0
    shift, mask = swizzle.split(">> ")[1].split(") & ")
    assert bank_conflicts(LANES * 64 ^ (LANES * 64 >> int(shift)) & int(mask, 16), arch="gfx942").conflicts == 0
    assert "conflict 3" in hwsim.show(report).svg


def test_a_mask_has_64_bits():
    assert bank_conflicts(LANES * 128, arch="gfx942", mask=0b11 << 62).phases == (0, 0, 0, 0, 0, 0, 2, 0)


def test_what_is_not_known():
    with pytest.warns(hwsim.AssumedWarning, match="ds_read_b32"):
        assert bank_conflicts(LANES * 8, "ds_read_b32", arch="gfx942").phases == (2, 2)
    with pytest.raises(hwsim.Unsupported, match="RDNA3"):
        bank_conflicts(LANES * 16, arch="gfx1100")
    with pytest.raises(hwsim.Unsupported, match="multiple of 16"):
        bank_conflicts(LANES * 8, arch="gfx942")
    with pytest.raises(hwsim.InvalidInput, match="64 KiB"):
        bank_conflicts(LANES * 2048, arch="gfx942")


def test_the_command():
    assert "4-way" in cli("banks", "lane*64", "--width", 16, "--arch", "MI300X", status=1)
    assert "8 wavefronts in 8 phases" in cli("banks", "lane*16", "--width", 16, "--arch", "gfx90a", "--write")
