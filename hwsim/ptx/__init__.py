"""Running whole kernels from their PTX, with deterministic hazard reports."""

from hwsim.ptx.kernel import Kernel, Launch, Snapshot, Stop, load
from hwsim.ptx.traffic import BankUse
from hwsim.ptx.triton_launch import compile_triton, launch_triton

__all__ = ["BankUse", "Kernel", "Launch", "Snapshot", "Stop", "compile_triton", "launch_triton", "load"]
