"""AMD's instruction set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hwsim.errors import InvalidInput, check_choice
from hwsim.isa.amd import arithmetic, operands, spelling
from hwsim.isa.amd.forms import AmdForm, variants_of
from hwsim.isa.arithmetic import Datapath
from hwsim.isa.chips import AmdChip
from hwsim.isa.instruction_set import Behaviours, InstructionSet
from hwsim.layout import Layout, Place
from hwsim.numerics.arrays import BitArray


@dataclass(frozen=True)
class AmdSet(InstructionSet[AmdForm]):
    chip: AmdChip
    units = ("mfma", "wmma")

    def recognises(self, line: str) -> bool:
        return spelling.is_amd(line)

    def parse(self, line: str) -> AmdForm:
        return spelling.parse(line, self.chip)

    def forms(self, unit: str | None) -> Iterator[AmdForm]:
        wanted = self.chip.unit if unit is None else check_choice("unit", unit, self.units)
        return (form for form in variants_of(self.chip) if form.unit == wanted)

    def gemm_forms(self, unit: str) -> Iterator[AmdForm]:
        return self.forms(unit)

    def rival_forms(self, forms: Sequence[AmdForm]) -> Iterator[AmdForm]:
        """CDNA2's older bf16, and RDNA4's wave64."""
        first, *others = (form for form in sorted(forms, key=lambda form: -form.k) if (form.m, form.blocks) == (16, 1))
        return (form for form in others if self.gemm_datapath(form).rule != self.gemm_datapath(first).rule)

    def datapath(self, form: AmdForm) -> Datapath:
        return arithmetic.datapath_of(form, self.chip)

    def gemm_datapath(self, form: AmdForm) -> Datapath:
        if form.cbsz or form.blgp or (form.output != "s32" and any(form.neg_lo + form.neg_hi)):
            raise InvalidInput(
                f"The modifiers of {form} move or negate its operands, which a GEMM would not. "
                "Leave them out, or call op(a, b, c) on one tile."
            )
        return arithmetic.gemm_datapath_of(form, self.chip)

    def layout(self, form: AmdForm, operand: str) -> Layout:
        return operands.layout_of(form, self.chip, operand)

    def behaviours(self, form: AmdForm) -> Behaviours:
        return Behaviours(f"layouts/{self.chip}/{form.unit}", "addressing/amd")

    def source(self, form: AmdForm, operand: str, copies: tuple[Place, ...], output: Place) -> Place:
        # On RDNA3, each group of 16 lanes has its own copy.
        place = min(copies, key=lambda place: place.thread // 16 != output.thread // 16)
        lane = int(operands.lanes_read(form, operand)[place.thread])
        return self.layout(form, operand).contents(lane)[place.value]

    def as_read(self, form: AmdForm, a: BitArray, b: BitArray, c: BitArray) -> tuple[BitArray, BitArray, BitArray]:
        return operands.as_read(form, self.chip, a, b, c)
