"""Hopper's warpgroup: shared memory, matrix descriptors, tiles, wgmma, TMA and mbarriers."""

from hwsim.warpgroup.descriptor import Descriptor
from hwsim.warpgroup.fragmented import FragmentedArray
from hwsim.warpgroup.mbarrier import MBarrier
from hwsim.warpgroup.shared import SharedMemory
from hwsim.warpgroup.tensormap import TensorMap
from hwsim.warpgroup.tile import Tile
from hwsim.warpgroup.unit import Warpgroup

__all__ = ["Descriptor", "FragmentedArray", "MBarrier", "SharedMemory", "TensorMap", "Tile", "Warpgroup"]
