"""AMD's matrix cores on raw registers, MFMA and WMMA alike, and the banks of the LDS that feeds them."""

from hwsim.mfma.lds import bank_conflicts
from hwsim.mfma.registers import mma

__all__ = ["bank_conflicts", "mma"]
