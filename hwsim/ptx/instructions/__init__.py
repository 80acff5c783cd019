"""What each instruction does. A decoder checks a statement once, and gives the function that runs it."""

from hwsim.ptx.instructions import collectives, control, copies, lanewise, matrices, mbarriers, memory  # noqa: F401
from hwsim.ptx.instructions.table import decode, supported

__all__ = ["decode", "supported"]
