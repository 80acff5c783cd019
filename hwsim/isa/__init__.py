"""Matrix opcodes, which of them are legal where, and `Instruction`, which binds one to a chip."""

from hwsim.isa.chips import CHIPS
from hwsim.isa.instructions import Instruction, instruction
from hwsim.isa.legality import assembles, opcodes

__all__ = ["CHIPS", "Instruction", "assembles", "instruction", "opcodes"]
