"""Matrix opcodes, which of them are legal where, and `Instruction`, which binds one to a chip."""

from hwsim.isa.chips import CHIPS, GPUS
from hwsim.isa.instructions import Instruction, instruction
from hwsim.isa.legality import assembles
from hwsim.isa.vendors import opcodes

__all__ = ["CHIPS", "GPUS", "Instruction", "assembles", "instruction", "opcodes"]
