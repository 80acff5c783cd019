"""Whether an opcode is legal on a target, and if not, why not and which form is nearest."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from hwsim.errors import IllegalInstruction, InvalidInput, check_choice, either
from hwsim.isa.chips import Target, chip_of, target_of
from hwsim.isa.forms import forms_of
from hwsim.isa.opcode import Opcode, parse
from hwsim.numerics.ptx_text import opcode_in

UNITS = ("wgmma", "mma", "wmma")

_QUALIFIERS = Opcode._fields[Opcode._fields.index("orders") :]
_WGMMA_ORDERING = {f"wgmma.{name}.sync.aligned" for name in ("fence", "commit_group", "wait_group")}


def assembles(opcode: str, target: str) -> bool:
    """Whether `opcode` is a matrix instruction that PTX defines and ptxas takes for `target`.

    Unlike an `arch`, a target tells "sm_90" from "sm_90a". ptxas also lets a few undefined forms
    through; those give False.
    """
    text, compiled_for = opcode_in(opcode), target_of(target)
    if text in _WGMMA_ORDERING:
        return compiled_for == Target(90, "a")
    try:
        parsed, strays = parse(text)
    except IllegalInstruction:
        return False
    needs = forms_of(parsed.unit).get(parsed)
    return not strays and needs is not None and needs.met_by(compiled_for)


def opcodes(arch: str = "sm_90", unit: str | None = None) -> list[str]:
    """Every multiply opcode of PTX that is legal on the chip, for one unit or all."""
    return [str(form) for form in legal_multiplies(unit, chip_of(arch).target)]


def legal_multiplies(unit: str | None, target: Target) -> Iterator[Opcode]:
    units = UNITS if unit is None else (check_choice("unit", unit, UNITS),)
    return (form for name in units for form in legal_forms(name, target) if form.multiplies)


def legal_forms(unit: str, target: Target) -> Iterator[Opcode]:
    return (form for form, needs in forms_of(unit).items() if needs.met_by(target))


def check_legal(text: str, target: Target) -> Opcode:
    """Parse an opcode, or raise `IllegalInstruction` with the reasons and the nearest legal form."""
    if text in _WGMMA_ORDERING:
        raise InvalidInput(f"{text} multiplies nothing. Use Warpgroup's fence, commit or wait.")
    opcode, reasons = parse(text)
    needs = forms_of(opcode.unit).get(opcode)
    if needs is not None and needs.met_by(target) and not reasons:
        return opcode

    candidates = [form for form in legal_forms(opcode.unit, target) if form.mnemonic == opcode.mnemonic]
    nearest = min(candidates or legal_forms("mma", target), key=lambda form: _distance(opcode, form))
    if needs is not None and not needs.met_by(target):
        reasons.append(f"it needs {needs}")
    elif not candidates:
        reasons.append(f"this target has no {opcode.unit}")
    else:
        reasons.extend(_differences(opcode, nearest, candidates))
    raise IllegalInstruction(
        f"{text[:200]} is not legal on {target}: {'; '.join(reasons[:6])}. The nearest legal form is {nearest}."
    )


def _distance(given: Opcode, form: Opcode) -> tuple[float, int]:
    """Input types weigh most, since they are the user's data. Ties go to the nearest shape."""
    wanted = given.operand_types if len(given.types) > 1 and given.multiplies else given.types
    offered = form.operand_types if form.multiplies else form.types
    cost = sum(
        weight * (x != y) for weight, (x, y) in zip((2, 2, 0.7, 0.8), zip_longest(wanted, offered), strict=False)
    )
    cost += sum(getattr(given, name) != getattr(form, name) for name in _QUALIFIERS)
    cost += 0.9 * sum(x != y for x, y in zip(given[1:4], form[1:4], strict=True))
    return cost, sum(abs(x - y) for x, y in zip(given[1:4], form[1:4], strict=True))


def _differences(given: Opcode, nearest: Opcode, candidates: list[Opcode]) -> Iterator[str]:
    """For each field that differs, what it may be when the rest is as in `nearest`."""
    if not given.m:
        yield "it has no shape"
        given = given._replace(m=nearest.m, n=nearest.n, k=nearest.k)
    for name in Opcode._fields:
        value = getattr(given, name)
        if value == getattr(nearest, name):
            continue
        allowed = [getattr(f, name) for f in candidates if f._replace(**{name: getattr(nearest, name)}) == nearest]
        if name in ("m", "n", "k"):
            yield f"{name.upper()} must be {_sizes(allowed)}, not {value}"
        elif not value:
            yield f"it needs {either(map(_dotted, allowed[:4]))}"
        elif name == "types":
            yield f"it has no form with the types {_dotted(value)}"
        elif any(allowed) and value not in allowed:
            yield f"it takes {either(_dotted(option) for option in allowed if option)}, not {_dotted(value)}"
        else:
            yield f"it takes no {_dotted(value)}"


def _dotted(qualifiers: str | tuple[str, ...]) -> str:
    return "." + (qualifiers if isinstance(qualifiers, str) else ".".join(qualifiers[:8]))


def _sizes(sizes: list[int]) -> str:
    if len(sizes) < 8:
        return either(sorted(sizes))
    step = sizes[-1] - sizes[-2]
    return either([*(size for size in sizes if size % step), f"a multiple of {step} up to {sizes[-1]}"])
