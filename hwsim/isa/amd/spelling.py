"""From a line of AMD's assembly, or the name of a compiler's builtin, to a legal form."""

from __future__ import annotations

import difflib
import re
from dataclasses import replace
from typing import Any

from hwsim.errors import IllegalInstruction, Unsupported, either
from hwsim.isa.amd.forms import AmdForm, instructions_of
from hwsim.isa.chips import AMD_CHIPS, AmdChip
from hwsim.numerics.formats import FORMATS

_PREFIX = re.compile(
    r"""[\s\ufeff"'`]*(?:v_|__builtin_amdgcn_|@?llvm\.amdgcn\.|rocdl\.)((?:mfma|wmma|smfmac|swmmac)[\w.]*)"""
)
_SUFFIX = re.compile(r"(?:_w(32|64))?(?:_gfx12|_e64)?$")
_MODIFIER = re.compile(r"\b(\w+)\s*:\s*(\[[^]]*]|\w+)|\b(clamp)\b")
_REGISTERS = re.compile(r"\b(?:v|a|s|acc)\[[^]]*]|%\[[^]]*]")
_COMMENT = re.compile(r';|//|\n|\\n|(?<=\S)\s*"')


def is_amd(line: str) -> bool:
    """Whether the line starts with one of AMD's matrix instructions, legal or not."""
    return bool(_PREFIX.match(line.lower()))


def parse(line: str, chip: AmdChip) -> AmdForm:
    """Operands and comments are skipped."""
    start = _PREFIX.match(line.lower())
    if start is None:
        example = next(name for name in instructions_of(chip) if name.endswith("x16f16") or "x16_f16" in name)
        raise IllegalInstruction(
            f"{line.strip()[:200]!r} is not a matrix instruction of {chip}. "
            f"Pass a v_{chip.unit} opcode, such as {example}."
        )
    name = "v_" + re.sub(r"(\.v\d+\w+)+$", "", start[1]).replace(".", "_")
    if name.startswith(("v_smfmac", "v_swmmac")):
        raise Unsupported(f"{name[:200]}: AMD's sparse instructions are not modelled. Use a dense v_{chip.unit}.")
    suffix = _SUFFIX.search(name)
    assert suffix is not None
    form = _look_up(name[: suffix.start()], chip)
    rest = _COMMENT.split(line.lower()[start.end() :], maxsplit=1)[0]
    return modified(form, chip, wave=int(suffix[1] or form.wave), **_modifiers(_REGISTERS.sub("", rest), form))


def modified(form: AmdForm, chip: AmdChip, **modifiers: Any) -> AmdForm:
    """`form` with these of its fields changed, if the chip allows that."""
    changed = replace(form, **modifiers)
    if reason := _objection(changed, chip):
        raise IllegalInstruction(f"{changed} is not legal on {chip}: {reason}.")
    return changed


def takes_blgp(form: AmdForm, chip: AmdChip) -> bool:
    if chip.generation == "CDNA3":
        return form.blocks > 1 or form.inputs[0] in ("f32", "f64")
    return form.unit == "mfma" and form.output != "f64"


def _look_up(name: str, chip: AmdChip) -> AmdForm:
    if form := _spellings(chip).get(name):
        return form
    nearest = difflib.get_close_matches(name[:80], instructions_of(chip), n=1, cutoff=0)[0]
    others = [other.name for other in AMD_CHIPS.values() if name in _spellings(other)]
    reason = f"it needs {either(others)}" if others else "no modelled chip has it"
    raise IllegalInstruction(f"{name[:200]} is not legal on {chip}: {reason}. The nearest legal form is {nearest}.")


def _spellings(chip: AmdChip) -> dict[str, AmdForm]:
    """CDNA3 renamed the instructions, but its assembler and clang's builtins keep the older names too."""
    forms = instructions_of(chip)
    if chip.generation != "CDNA3":
        return forms
    older = {re.sub(r"(x\d+)_(\d+b_)?", r"\1", name).replace("bf16", "bf16_1k"): form for name, form in forms.items()}
    return older | forms


def _modifiers(text: str, form: AmdForm) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value, clamp in _MODIFIER.findall(text):
        flags = re.fullmatch(r"\[\s*([01])\s*,\s*([01])\s*(?:,\s*([01])\s*)?]", value)
        if clamp:
            found["clamp"] = True
        elif name in ("cbsz", "abid", "blgp") and re.fullmatch(r"\d{1,3}|0x[\da-f]{1,2}", value):
            found[name] = int(value, 16 if "x" in value else 10)
        elif name in ("op_sel", "neg_lo", "neg_hi") and flags:
            found[name] = tuple(flag == "1" for flag in flags.groups())
        elif name == "neg" and flags and form.output == "f64" and "_f64" in form.mnemonic[-4:]:  # CDNA3's name for it
            found["blgp"] = sum(1 << bit for bit, flag in enumerate(flags.groups()) if flag == "1")
        else:
            raise IllegalInstruction(
                f"{form.mnemonic} takes no {name[:40]}:{value[:40]}. Write a modifier as in cbsz:1 or neg_lo:[1,1,0]."
            )
    return found


def _objection(form: AmdForm, chip: AmdChip) -> str | None:
    if form.wave not in chip.waves:
        return f"its waves have {either(chip.waves)} lanes"
    most_cbsz = 0 if form.output == "f64" else form.blocks.bit_length() - 1
    if form.cbsz > most_cbsz:
        return f"cbsz must be from 0 to {most_cbsz}" if most_cbsz else "cbsz is for several blocks, and not for f64"
    if form.abid >= 1 << form.cbsz:
        return f"abid must be below 2^cbsz, which is {1 << form.cbsz}"
    if form.blgp and not takes_blgp(form, chip):
        return "it takes no blgp"
    if form.blgp > 7:
        return "blgp must be from 0 to 7"
    if form.clamp and (form.unit, form.output) != ("wmma", "s32"):
        return "only WMMA's integer sums clamp"
    halves = chip.generation == "RDNA3" and FORMATS[form.output].bits == 16
    if any(form.op_sel[:2]) or (form.op_sel[2] and not halves):
        return "op_sel:[0,0,1] picks the high halves of RDNA3's 16-bit C and D, and there is no other"
    if form.unit == "wmma" and form.output == "s32":
        if form.neg_lo[2] or any(form.neg_hi):
            return "for integers, neg_lo says whether A and B are signed, and there is no other neg"
    elif any(form.neg_lo + form.neg_hi) and (form.unit, FORMATS[form.inputs[0]].bits) != (
        "wmma",
        16,
    ):
        return "neg_lo and neg_hi are for WMMA on f16, bf16 and integers"
    return None
