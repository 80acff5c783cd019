"""What each instruction does. A decoder checks a statement once, and gives the function that runs it."""

from hwsim.ptx.instructions import (  # noqa: F401
    addresses,
    atomics,
    barriers,
    bulk,
    byte_matrices,
    collectives,
    control,
    copies,
    fences,
    heap,
    launch_control,
    matrices,
    mbarriers,
    memory,
    printing,
    remote,
    stacks,
    tensor_memory,
    tensor_queue,
    tensormaps,
    wgmma,
)
from hwsim.ptx.instructions.table import decode, supported

__all__ = ["decode", "supported"]
