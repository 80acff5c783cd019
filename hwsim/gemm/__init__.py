"""Whole matrices: `matmul` for the bits, and `explain` for the reason."""

from hwsim.gemm.api import explain, matmul
from hwsim.gemm.explanation import Explanation

__all__ = ["Explanation", "explain", "matmul"]
