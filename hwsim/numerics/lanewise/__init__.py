"""Lane-wise PTX opcodes on bit patterns. Importing the modules below fills the one table."""

from hwsim.numerics.lanewise import approximate, bitwise, compare, cvt, floating, integer, mixed, video  # noqa: F401
from hwsim.numerics.lanewise.table import alu, opcodes

__all__ = ["alu", "opcodes"]
