import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwsim import AssumedWarning, Fault, InvalidInput
from hwsim.memory import bank_conflicts

LANE = np.arange(32)
widths = st.sampled_from([1, 2, 4, 8, 16])


@given(widths)
def test_contiguous_accesses_are_free(width):
    report = bank_conflicts(LANE * width, width)
    assert (report.conflicts, report.wavefronts, report.cures) == (0, max(1, width // 4), ())


@pytest.mark.filterwarnings("ignore::hwsim.AssumedWarning")
@given(widths, st.lists(st.integers(0, 200), min_size=32, max_size=32), st.integers(0, 2**32 - 1))
def test_wavefronts_equal_a_count_of_every_word(width, slots, mask):
    lanes_per_phase, expected = min(32, 128 // width), []
    for first in range(0, 32, lanes_per_phase):
        lanes = [lane for lane in range(first, first + lanes_per_phase) if mask >> lane & 1]
        words = {(slots[lane] * width + byte) // 4 for lane in lanes for byte in range(width)}
        expected.append(max(sum(word % 32 == bank for word in words) for bank in range(32)))
    report = bank_conflicts(np.array(slots) * width, width, mask=mask)
    assert (list(report.phases), bool(report.collisions)) == (expected, max(expected) > 1)


def test_a_column_of_an_unswizzled_tile():
    report = bank_conflicts(LANE[:8] * 128, 16)
    assert (report.ways, report.collisions[0].lanes) == (8, tuple(range(8)))
    assert report.cures == (
        "pad each 128-byte row by 16 bytes",
        "use the 128B swizzle, which is Swizzle<3,4,3> on bytes",
    )
    assert bank_conflicts(LANE * 0).conflicts == 0


@given(st.sampled_from([4, 8, 16]), st.sampled_from([64, 128, 256, 1024]), st.sampled_from([1, 2, 4]))
def test_the_cures_cure(width, pitch, per_row):
    addresses = LANE // per_row * pitch + LANE % per_row * width
    report = bank_conflicts(addresses, width)
    assert len(report.cures) == (2 if report.conflicts else 0)
    for cure in report.cures:
        if match := re.match(r"pad each (\d+)-byte row by (\d+)", cure):
            moved = addresses + addresses // int(match[1]) * int(match[2])
        else:
            bits, base, shift = map(int, re.search(r"<(\d),(\d),(\d+)>", cure).groups())
            moved = addresses ^ (addresses >> shift & (2**bits - 1) << base)
        assert bank_conflicts(moved, width).conflicts == 0


def test_what_is_unsettled_or_wrong_is_said():
    with pytest.warns(AssumedWarning, match="merge"):
        bank_conflicts(LANE // 2 * 8, 8)
    with pytest.raises(Fault, match="Lane 1 "):
        bank_conflicts(LANE * 4, 8)
    with pytest.raises(InvalidInput, match="up to 32"):
        bank_conflicts(np.arange(128) * 4)
