"""Which instruction a GEMM on given types would use."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from hwsim.errors import IllegalInstruction, either
from hwsim.isa.arithmetic import Datapath, datapath_of
from hwsim.isa.chips import CHIPS, Chip
from hwsim.isa.forms import F8F6F4
from hwsim.isa.legality import legal_forms
from hwsim.isa.opcode import Opcode

UNITS = ("tcgen05", "wgmma", "mma", "wmma")
"""In order of preference."""

# Only tcgen05's arithmetic is modelled, so these stand for its kinds and are never parsed or printed.
_TCGEN05 = tuple(
    Opcode("tcgen05.mma", k=k, types=(d, a, b))
    for k, inputs, accumulators in (
        (16, [("f16", "f16")], ("f32", "f16")),
        (16, [("bf16", "bf16")], ("f32",)),
        (8, [("tf32", "tf32")], ("f32",)),
        (32, F8F6F4, ("f32", "f16")),
        (32, [(a, b) for a in ("s8", "u8") for b in ("s8", "u8")], ("s32",)),
    )
    for a, b in inputs
    for d in accumulators
)


@cache
def select(chip: Chip, unit: str | None, a: str, b: str, acc: str, satfinite: bool = False) -> Datapath:
    """The largest dense instruction of `unit`, or of the first unit that takes these types."""
    for name in UNITS if unit is None else (unit,):
        if forms := _matching(chip, name, a, b, acc, satfinite):
            return datapath_of(max(forms, key=lambda form: form.k), chip)
    wanted = f"{a} x {b} -> {acc}{' with satfinite' * satfinite}"
    raise IllegalInstruction(
        f"{chip} has no {unit or 'matrix'} instruction for {wanted}. {_alternative(chip, unit, a, b, acc, satfinite)}"
    )


def dense_forms(chip: Chip, unit: str) -> Iterator[Opcode]:
    if unit == "tcgen05":
        return iter(_TCGEN05 if chip.number == 100 else ())
    return (form for form in legal_forms(unit, chip.target) if form.multiplies and not form.sparse)


def _matching(chip: Chip, unit: str, a: str, b: str, acc: str, satfinite: bool) -> list[Opcode]:
    return [
        form
        for form in dense_forms(chip, unit)
        if form.operand_types == (a, b, acc, acc) and bool(form.satfinite) == satfinite and form.bit_op != "xor"
    ]


def _alternative(chip: Chip, unit: str | None, a: str, b: str, acc: str, satfinite: bool) -> str:
    units = UNITS if unit is None else (unit,)
    if others := [name for name in UNITS if _matching(chip, name, a, b, acc, satfinite)]:
        return f"Use unit={either(map(repr, others))}."
    if satfinite and acc != "s32":
        return "Only integer sums saturate. Leave satfinite out."
    forms = [form for name in units for form in dense_forms(chip, name) if form.bit_op != "xor"]
    if accs := sorted({form.operand_types[3] for form in forms if form.operand_types[:2] == (a, b)} - {acc}):
        return f"Use acc={either(map(repr, accs))}, with a c of that type."
    if chips := [c.name for c in CHIPS.values() if any(_matching(c, name, a, b, acc, satfinite) for name in units)]:
        return f"Use arch={either(map(repr, chips))}."
    if "f32" in (a, b):
        return "For float32 operands, pass dtype='tf32', which drops their low 13 bits, or emulate='3xtf32'."
    inputs = dict.fromkeys(form.operand_types[0] for name in UNITS for form in dense_forms(chip, name))
    return f"Convert both operands to {either(inputs)}."
