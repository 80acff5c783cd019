"""From a chip of any vendor to its instruction set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hwsim.errors import IllegalInstruction, either
from hwsim.isa.amd.instruction_set import AmdSet
from hwsim.isa.chips import GPUS, Gpu, gpu_of
from hwsim.isa.instruction_set import Form, InstructionSet
from hwsim.isa.nvidia import PtxSet

_SETS: dict[str, Callable[[Any], InstructionSet[Any]]] = {"NVIDIA": PtxSet, "AMD": AmdSet}


def instruction_set(chip: Gpu) -> InstructionSet[Any]:
    return _SETS[chip.vendor](chip)


def parse(line: str, chip: Gpu) -> Form:
    """The multiply in a line of the chip's assembly. Another vendor's is told apart from a misspelling."""
    instructions = instruction_set(chip)
    if not instructions.recognises(line) and (
        others := [other for other in GPUS.values() if instruction_set(other).recognises(line)]
    ):
        raise IllegalInstruction(
            f"{line.strip()[:200]} is {others[0].vendor}'s, and {chip} is {chip.vendor}'s. "
            f"Pass the chip as arch: {either(others)}."
        )
    form: Form = instructions.parse(line)
    return form


def opcodes(arch: str = "sm_90", unit: str | None = None) -> list[str]:
    """Every multiply opcode that is legal on the chip, for one unit or all."""
    return [str(form) for form in instruction_set(gpu_of(arch)).forms(unit)]
