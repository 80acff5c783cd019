"""Blackwell's tensor core (sm_100 and sm_103): tensor memory, its loads, stores and copies, and `tcgen05.mma`."""

from typing import TYPE_CHECKING

from hwsim.lazy import on_first_use

if TYPE_CHECKING:
    from hwsim.tcgen05 import layouts
    from hwsim.tcgen05.address import Address
    from hwsim.tcgen05.descriptor import SharedDescriptor, lint_descriptor, solve_descriptor
    from hwsim.tcgen05.elements import pack_operand
    from hwsim.tcgen05.instruction_descriptor import InstructionDescriptor
    from hwsim.tcgen05.unit import TensorCore

_HOMES = {
    "Address": "address",
    "InstructionDescriptor": "instruction_descriptor",
    "SharedDescriptor": "descriptor",
    "TensorCore": "unit",
    "lint_descriptor": "descriptor",
    "pack_operand": "elements",
    "solve_descriptor": "descriptor",
}

__all__ = [
    "Address",
    "InstructionDescriptor",
    "SharedDescriptor",
    "TensorCore",
    "layouts",
    "lint_descriptor",
    "pack_operand",
    "solve_descriptor",
]

__getattr__, __dir__ = on_first_use(globals(), _HOMES)
