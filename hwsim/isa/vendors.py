"""From a chip of any vendor to its instruction set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hwsim.isa.chips import Gpu, gpu_of
from hwsim.isa.instruction_set import InstructionSet
from hwsim.isa.nvidia import PtxSet

_SETS: dict[str, Callable[[Any], InstructionSet[Any]]] = {"NVIDIA": PtxSet}


def instruction_set(chip: Gpu) -> InstructionSet[Any]:
    return _SETS[chip.vendor](chip)


def opcodes(arch: str = "sm_90", unit: str | None = None) -> list[str]:
    """Every multiply opcode that is legal on the chip, for one unit or all."""
    return [str(form) for form in instruction_set(gpu_of(arch)).forms(unit)]
