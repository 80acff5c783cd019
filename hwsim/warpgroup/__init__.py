"""Hopper's warpgroup: shared memory, matrix descriptors, tiles, wgmma, TMA and mbarriers."""

from typing import TYPE_CHECKING

from hwsim.lazy import on_first_use

if TYPE_CHECKING:
    from hwsim.warpgroup.descriptor import Descriptor
    from hwsim.warpgroup.fragmented import FragmentedArray
    from hwsim.warpgroup.linting import lint_descriptor
    from hwsim.warpgroup.mbarrier import MBarrier
    from hwsim.warpgroup.shared import SharedMemory
    from hwsim.warpgroup.solving import solve_descriptor
    from hwsim.warpgroup.tensormap import TensorMap
    from hwsim.warpgroup.tile import Tile
    from hwsim.warpgroup.unit import Warpgroup

__all__ = [
    "Descriptor",
    "FragmentedArray",
    "MBarrier",
    "SharedMemory",
    "TensorMap",
    "Tile",
    "Warpgroup",
    "lint_descriptor",
    "solve_descriptor",
]

_HOMES = ("descriptor", "fragmented", "mbarrier", "shared", "tensormap", "tile", "unit", "linting", "solving")
__getattr__, __dir__ = on_first_use(globals(), dict(zip(__all__, _HOMES, strict=True)))
