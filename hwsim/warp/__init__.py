"""What the 32 lanes of a warp do together. A register is an array whose first axis is the lane."""

from hwsim.memory import bank_conflicts
from hwsim.warp.exchange import shfl, vote
from hwsim.warp.matrices import ldmatrix, mma, movmatrix, stmatrix

__all__ = ["bank_conflicts", "ldmatrix", "mma", "movmatrix", "shfl", "stmatrix", "vote"]
