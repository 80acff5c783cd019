"""Which instruction a GEMM on given types would use."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from hwsim.errors import IllegalInstruction, either
from hwsim.isa.arithmetic import Datapath
from hwsim.isa.chips import GPUS, Gpu
from hwsim.isa.instruction_set import Form
from hwsim.isa.vendors import instruction_set

UNITS = tuple(dict.fromkeys(unit for chip in GPUS.values() for unit in instruction_set(chip).units))
"""Those of every vendor, in order of preference."""


@cache
def select(chip: Gpu, unit: str | None, a: str, b: str, acc: str, satfinite: bool = False) -> Datapath:
    """The largest dense instruction of `unit`, or of the first unit that takes these types."""
    for name in UNITS if unit is None else (unit,):
        if forms := _matching(chip, name, a, b, acc, satfinite):
            return instruction_set(chip).datapath(max(forms, key=lambda form: form.k))
    wanted = f"{a} x {b} -> {acc}{' with satfinite' * satfinite}"
    raise IllegalInstruction(
        f"{chip} has no {unit or 'matrix'} instruction for {wanted}. {_alternative(chip, unit, a, b, acc, satfinite)}"
    )


def gemm_forms(chip: Gpu, unit: str | None = None) -> Iterator[Form]:
    """The forms that `select` chooses from. A unit that the chip lacks has none."""
    instructions = instruction_set(chip)
    for name in instructions.units:
        if unit in (None, name):
            yield from instructions.gemm_forms(name)


def _matching(chip: Gpu, unit: str | None, a: str, b: str, acc: str, satfinite: bool) -> list[Form]:
    forms = gemm_forms(chip, unit)
    return [form for form in forms if form.operand_types == (a, b, acc, acc) and bool(form.satfinite) == satfinite]


def _alternative(chip: Gpu, unit: str | None, a: str, b: str, acc: str, satfinite: bool) -> str:
    if others := [name for name in UNITS if _matching(chip, name, a, b, acc, satfinite)]:
        return f"Use unit={either(map(repr, others))}."
    if satfinite and acc != "s32":
        return "Only integer sums saturate. Leave satfinite out."
    forms = gemm_forms(chip, unit)
    if accs := sorted({form.operand_types[3] for form in forms if form.operand_types[:2] == (a, b)} - {acc}):
        return f"Use acc={either(map(repr, accs))}, with a c of that type."
    same_vendor = (other for other in GPUS.values() if other.vendor == chip.vendor)
    if chips := [other.name for other in same_vendor if _matching(other, unit, a, b, acc, satfinite)]:
        return f"Use arch={either(map(repr, chips))}."
    if "f32" in (a, b):
        return "For float32 operands, pass dtype='tf32', which drops their low 13 bits, or emulate='3xtf32'."
    inputs = dict.fromkeys(form.operand_types[0] for form in gemm_forms(chip))
    return f"Convert both operands to {either(inputs)}."
