"""What each instruction does. A decoder checks a statement once, and gives the function that runs it."""

from hwsim.ptx.instructions import (  # noqa: F401
    addresses,
    atomics,
    barriers,
    bulk,
    collectives,
    control,
    copies,
    fences,
    matrices,
    mbarriers,
    memory,
    remote,
    tensormaps,
    wgmma,
)
from hwsim.ptx.instructions.table import decode, supported

__all__ = ["decode", "supported"]
