"""Hopper's warpgroup: shared memory, matrix descriptors, tiles and wgmma."""

from hwsim.warpgroup.descriptor import Descriptor
from hwsim.warpgroup.fragmented import FragmentedArray
from hwsim.warpgroup.shared import SharedMemory
from hwsim.warpgroup.tile import Tile
from hwsim.warpgroup.unit import Warpgroup

__all__ = ["Descriptor", "FragmentedArray", "SharedMemory", "Tile", "Warpgroup"]
