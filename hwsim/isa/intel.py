"""AMX's multiplies, as arithmetic."""

from __future__ import annotations

from hwsim.accumulate import IntegerRule, Rule, TwoChainRule
from hwsim.errors import IllegalInstruction, InvalidInput, Unsupported, check_int
from hwsim.isa.arithmetic import Datapath, input_class
from hwsim.numerics.formats import E4M3, E5M2, TF32, Format

ROW_BYTES, DWORD_BYTES = 64, 4

MNEMONICS = {
    ("s8", "s8"): "TDPBSSD",
    ("s8", "u8"): "TDPBSUD",
    ("u8", "s8"): "TDPBUSD",
    ("u8", "u8"): "TDPBUUD",
    ("bf16", "bf16"): "TDPBF16PS",
    ("f16", "f16"): "TDPFP16PS",
}


def amx_datapath(a: Format, b: Format, k_step: int | None = None) -> Datapath:
    """The multiply for these types, with `k_step` of K per instruction; by default a full tile's."""
    if {a, b} <= {E4M3, E5M2, TF32}:
        raise Unsupported(f"No hardware evidence settles AMX's {a} arithmetic. Use bf16, f16, s8 or u8.")
    if (a.name, b.name) not in MNEMONICS:
        raise IllegalInstruction(f"AMX cannot multiply {a} by {b}. Convert both to bf16, to f16, or to s8 or u8.")
    group, most = 8 * DWORD_BYTES // a.bits, 8 * ROW_BYTES // a.bits
    k = most if k_step is None else check_int("k_step", k_step, group, most)
    if k % group:
        raise InvalidInput(f"k_step is {k}, but a tile holds {a} in groups of {group}. Use a multiple of {group}.")
    rule: Rule = IntegerRule(k) if a.bits == 8 else TwoChainRule(k)
    d = rule.result_format
    name = f"{MNEMONICS[a.name, b.name]} k{k} {a} x {b} -> {d} on amx"
    return Datapath(name, k, a, b, d, rule, f"arithmetic/amx/tile/{input_class(a.name, b.name)}/{d}", group)
