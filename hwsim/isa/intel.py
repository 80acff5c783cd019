"""AMX's generations, and its multiplies as arithmetic."""

from __future__ import annotations

import re
from typing import NamedTuple

from hwsim.accumulate import IntegerRule, Rule, TwoChainRule
from hwsim.errors import IllegalInstruction, InvalidInput, Unsupported, check_int, unknown_name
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


class Feature(NamedTuple):
    """A group of instructions, and where CPUID reports it: in leaf 7, at this subleaf, register and bit."""

    name: str
    subleaf: int
    register: str
    bit: int
    mnemonics: tuple[str, ...] = ()
    """Its multiplies."""


AMX_TILE = Feature("AMX-TILE", 0, "edx", 24)
AMX_INT8 = Feature("AMX-INT8", 0, "edx", 25, ("TDPBSSD", "TDPBSUD", "TDPBUSD", "TDPBUUD"))
AMX_BF16 = Feature("AMX-BF16", 0, "edx", 22, ("TDPBF16PS",))
AMX_FP16 = Feature("AMX-FP16", 1, "eax", 21, ("TDPFP16PS",))
AMX_COMPLEX = Feature("AMX-COMPLEX", 1, "edx", 8, ("TCMMRLFP16PS", "TCMMIMFP16PS"))
FEATURES = AMX_TILE, AMX_INT8, AMX_BF16, AMX_FP16, AMX_COMPLEX

GENERATIONS = {
    "sapphirerapids": (AMX_TILE, AMX_INT8, AMX_BF16),
    "emeraldrapids": (AMX_TILE, AMX_INT8, AMX_BF16),
    "graniterapids": (AMX_TILE, AMX_INT8, AMX_BF16, AMX_FP16),
    "graniterapids-d": (AMX_TILE, AMX_INT8, AMX_BF16, AMX_FP16, AMX_COMPLEX),
}
"""From the oldest on, by the names that GCC's and Clang's -march gives them."""
OLDEST_GENERATION, *_, NEWEST_GENERATION = GENERATIONS


def generation_named(name: object) -> str:
    """In any letter case, and with or without spaces and dashes."""
    for generation in GENERATIONS:
        if re.sub("[-_ ]", "", str(name).lower()) == generation.replace("-", ""):
            return generation
    raise unknown_name("generation", name, GENERATIONS)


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
