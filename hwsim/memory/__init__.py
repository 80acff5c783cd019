"""Byte-addressed memory with named allocations, and its banks."""

from hwsim.memory.banks import BankReport, bank_conflicts
from hwsim.memory.space import Allocation, Memory

__all__ = ["Allocation", "BankReport", "Memory", "bank_conflicts"]
