"""`BatchingUnit` has the bits and the faults of `TileUnit`, whatever comes between its multiplies."""

import numpy as np
import pytest

from hwsim import Fault
from hwsim.amx import TileConfig, TileUnit
from hwsim.amx.batching import BatchingUnit
from hwsim.isa.intel import FEATURES
from tests.support import random_matrix

MULTIPLIES = [name.lower() for feature in FEATURES for name in feature.mnemonics]


def outcome(unit, name, operands):
    try:
        return getattr(unit, name)(*operands)
    except Fault as fault:
        return str(fault)


@pytest.mark.filterwarnings("ignore:Which NaN")
@pytest.mark.parametrize("seed", range(8))
def test_any_program_leaves_the_same_tiles(seed):
    """tmm0 and tmm1 accumulate, from two pairs of operands that differ in K. tmm0 also serves as A for tmm1."""
    rng, memory = np.random.default_rng(seed), random_matrix(seed, 1024, "bf16")
    config = TileConfig(rows=(3, 3, 3, 2, 3, 4), colsb=(8, 8, 8, 8, 16, 8))
    units = TileUnit(), BatchingUnit(generation="graniterapids-d")
    steps = [("ldtilecfg", [config])]
    for _ in range(40):
        tile, multiply = int(rng.integers(6)), MULTIPLIES[seed if rng.random() < 0.8 else rng.integers(8)]
        operands = [(0, 2, 3), (0, 4, 5), (1, 2, 3), (1, 0, 3), (0, 2, 5)][rng.integers(5)]
        steps += [("tileloadd", [each, memory, 2 * int(rng.integers(900))]) for each in (2, 3, 4, 5)]
        steps += [(multiply, operands)] * int(rng.choice([1, 2, 20]))
        between = [
            ("tilezero", [tile]),
            ("tileloaddt1", [tile, memory, 1980]),
            ("tile", [tile]),
            ("ldtilecfg", [config]),
        ]
        steps += between[rng.integers(12) :][:1]
    for name, operands in [*steps, *(("tile", [tile]) for tile in range(6))]:
        np.testing.assert_equal(*(outcome(unit, name, operands) for unit in units))
