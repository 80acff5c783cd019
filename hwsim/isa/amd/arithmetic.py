"""What AMD's matrix units compute: the table of accumulation rules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from hwsim.accumulate import IntegerRule, Rule
from hwsim.accumulate.cdna import ExactRule, FlushingTreeRule, FusedChainRule, TwoStageRule
from hwsim.accumulate.rdna import ComplementRule, GroupedRule
from hwsim.accumulate.reordered import Reordered
from hwsim.isa.amd.forms import AmdForm
from hwsim.isa.arithmetic import Datapath, input_class
from hwsim.isa.chips import AmdChip
from hwsim.numerics.formats import FORMATS

# fmt: off
_RULES: tuple[tuple[str, tuple[str, ...], Callable[[AmdForm], Rule]], ...] = (
    # generations that start so; inputs; rule
    ("CDNA",  ("f32", "f64"),      lambda form: FusedChainRule(form.output)),
    ("CDNA",  ("int8",),           lambda form: IntegerRule(form.k)),
    ("CDNA1", ("f16",),            lambda form: ExactRule(4)),
    ("CDNA1", ("bf16",),           lambda form: ExactRule(2)),
    ("CDNA2", ("f16", "bf16_1k"),  lambda form: FlushingTreeRule(form.k, 4)),
    ("CDNA2", ("bf16",),           lambda form: FlushingTreeRule(form.k, 2)),
    ("CDNA3", ("f16", "bf16"),     lambda form: TwoStageRule(min(form.k, 8))),
    ("CDNA3", ("xf32",),           lambda form: TwoStageRule(4)),
    ("CDNA3", ("fp8",),            lambda form: TwoStageRule(16, groups=2)),
    ("RDNA3", ("f16", "bf16"),     lambda form: ComplementRule(form.output)),
    ("RDNA3", ("int8",),           lambda form: IntegerRule(2, satfinite=form.clamp, measured=True)),
    ("RDNA3", ("int4",),           lambda form: IntegerRule(4, satfinite=form.clamp, measured=True)),
    ("RDNA4", ("f16", "bf16"),     lambda form: GroupedRule(form.output, 4)),
    ("RDNA4", ("fp8",),            lambda form: GroupedRule(form.output, 8)),
    ("RDNA4", ("int8", "int4"),    lambda form: IntegerRule(form.k // 2, satfinite=form.clamp, measured=True)),
)
# fmt: on

_EIGHT_TO_A_LANE = (*range(4), *range(8, 12), *range(4, 8), *range(12, 16))


def datapath_of(form: AmdForm, chip: AmdChip) -> Datapath:
    """The arithmetic, with k numbered as the instruction's layouts number it."""
    a, b, c, d = form.operand_types
    inputs = "bf16_1k" if form.mnemonic.endswith("_1k") else input_class(a, b).replace("tf32", "xf32")
    (rule,) = (rule for start, classes, rule in _RULES if chip.generation.startswith(start) and inputs in classes)
    unit = form.unit + ("_1k" if inputs == "bf16_1k" else "") + ("" if form.wave == chip.waves[0] else "_w64")
    name = f"{unit} k{form.k} {a} x {b} -> {d} on {chip}".replace("tf32", "xf32")
    behaviour = f"arithmetic/{chip}/{form.unit}/{inputs}/{d}"
    return Datapath(name, form.k, FORMATS[a], FORMATS[b], FORMATS[c], rule(form), behaviour)


def gemm_datapath_of(form: AmdForm, chip: AmdChip) -> Datapath:
    """The arithmetic of a kernel that loads neighbouring k into each lane, as compilers and libraries do.

    That is what the layouts say too, but for RDNA4's 16-bit operands in wave32. There AMD's manual gives lanes 0 to 15
    k = 0..3 and 8..11, where a kernel loads 0..7. The product is the same, but the steps meet K in another order.
    """
    path = datapath_of(form, chip)
    if (chip.generation, form.wave, path.a.bits) == ("RDNA4", 32, 16):
        return replace(path, rule=Reordered(path.rule, _EIGHT_TO_A_LANE))
    return path
