"""These names are in `hwsim.ptx.host`, and stay importable from here."""

from hwsim.ptx.host.triton_launch import TritonCall, compile_triton, launch_triton

__all__ = ["TritonCall", "compile_triton", "launch_triton"]
