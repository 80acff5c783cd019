"""The operands and the instruction of a `matmul` with block scales."""

from __future__ import annotations

from typing import NamedTuple

from hwsim.errors import IllegalInstruction, InvalidInput, check_int
from hwsim.isa.arithmetic import Datapath, scaled_datapath
from hwsim.isa.scaling import SCALING_UNITS, block_of, choose_scaling, read_scales, with_scales
from hwsim.numerics.arrays import ArrayLike, BitArray
from hwsim.numerics.formats import E4M3
from hwsim.numerics.scaled import ScaledFormat


class Scales(NamedTuple):
    """The arguments of `matmul` that concern block scales, unchecked."""

    a: ArrayLike = None
    b: ArrayLike = None
    kind: str | None = None

    @property
    def are_given(self) -> bool:
        return any(each is not None for each in self)


def datapath_for(scales: Scales, a: BitArray, b: BitArray, chip: str, unit: object, k_step: int | None) -> Datapath:
    """The block size follows from the shape of A's scales."""
    scale_a = read_scales(scales.a, "a")
    block = block_of(a, scale_a, "a", (16, 32) if scale_a.format is E4M3 else (32, 16))
    k = None if k_step is None else check_int("k_step", k_step, 1)
    scaling = choose_scaling(chip, a.format, b.format, scale_a.format, block, scales.kind, k)
    if unit is not None and str(unit).lower() != SCALING_UNITS[chip]:
        raise IllegalInstruction(f"On {chip}, only {SCALING_UNITS[chip]} has block scales. Leave unit out.")
    return scaled_datapath(chip, scaling, a.format, b.format)


def joined(scales: Scales, a: BitArray, b: BitArray, path: Datapath) -> tuple[BitArray, BitArray]:
    """Both operands with their scales."""
    if not isinstance(path.a, ScaledFormat) or not isinstance(path.b, ScaledFormat):
        raise InvalidInput(f"{path.name} has no block scales. Pass a .block_scale opcode, or leave unit out.")
    if (a.format, b.format) != (path.a.element, path.b.element):
        raise InvalidInput(f"The operands are {a.format} x {b.format}, but unit is {path.name}. Leave unit out.")
    return with_scales(a, read_scales(scales.a, "a"), "a", path.a), with_scales(
        b, read_scales(scales.b, "b"), "b", path.b
    )
