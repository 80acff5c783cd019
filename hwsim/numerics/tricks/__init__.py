"""The conversion tricks that production kernels use, as their real instruction sequences."""

from hwsim.numerics.tricks.catalogue import CATALOGUE, get
from hwsim.numerics.tricks.splits import SPLITS, Split
from hwsim.numerics.tricks.trick import Trick

__all__ = ["CATALOGUE", "SPLITS", "Split", "Trick", "get"]
