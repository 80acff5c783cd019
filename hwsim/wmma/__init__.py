"""WMMA: `fill`, `load`, `mma` and `store`, on the fragments that each lane really holds."""

from hwsim.wmma.fragment import Fragment, FragmentType
from hwsim.wmma.operations import fill, load, mma, store

__all__ = ["Fragment", "FragmentType", "fill", "load", "mma", "store"]
