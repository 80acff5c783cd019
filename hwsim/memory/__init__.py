"""Byte-addressed memory with named allocations."""

from hwsim.memory.space import Allocation, Memory

__all__ = ["Allocation", "Memory"]
