import contextlib
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwsim
from hwsim import IllegalInstruction, isa
from hwsim.isa.forms import forms_of
from hwsim.numerics import FORMATS

WGMMA = "wgmma.mma_async.sync.aligned"

# ptxas 13.0 assembles these, but the manual does not define them, so hwsim refuses them.
UNDEFINED = {
    "wgmma.mma_async.sync.m64n16k16.f32.f16.f16",  # .aligned is mandatory
    f"{WGMMA}.m64n16k16.row.col.f32.f16.f16",  # wgmma has no layout qualifiers
    *(  # f64 is m8n8k4 only
        f"wmma.mma.sync.aligned.{orders}.{shape}.f64.f64.f64.f64"
        for orders in ("row.col", "col.row")
        for shape in ("m16n16k16", "m16n16k8")
    ),
    *(  # the accumulator of these shapes is s32
        f"wmma.{transfer}.sync.aligned.{order}.{shape}.f32"
        for transfer in ("load.c", "store.d")
        for order in ("row", "col")
        for shape in ("m8n8k32", "m8n8k128")
    ),
}


def test_assembles_agrees_with_recorded_ptxas_runs(vector_root):
    rows = [line.split("\t") for line in (vector_root / "ptxas-forms.tsv").read_text().splitlines()[1:]]
    disagreements = {
        (opcode, accepted) for opcode, target, accepted in rows if isa.assembles(opcode, target) != int(accepted)
    }
    assert disagreements == {(opcode, "1") for opcode in UNDEFINED}


def statement(form):
    """The instruction with operands of the sizes that hwsim's layouts imply."""
    chip = isa.CHIPS["sm_120" if form.kind else "sm_90"]

    def registers(operand):
        sparse_input = form.sparse and form.unit == "mma" and operand in "ab"
        dense = form._replace(sparse="", k=form.k // 2) if sparse_input else form
        layout = isa.Instruction(dense, chip).layout(operand)
        count = layout.registers * (2 if sparse_input and operand == "b" else 1)
        return "{" + ",".join(f"{operand}{layout.register_bits}_{i}" for i in range(count)) + "}"

    operands = [registers("d"), registers("a")]
    operands += ["b64_0"] if form.unit == "wgmma" else [registers("b"), registers("c")]
    operands += ["c32_0", "0"] * bool(form.sparse)
    operands += ["c32_1", "{0, 0}", "c32_2", "{0, 0}"] * bool(form.block_scale)
    if form.unit == "wgmma":
        operands += ["1"] + ["1", "1"] * (form.types[0] != "s32") + ["0"] * (FORMATS[form.types[1]].bits == 16)
    return f"{form} {','.join(operands)};"


@pytest.mark.parametrize(
    "target",
    ["sm_70", "sm_72", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_120", "sm_120a", "sm_121f"],
)
def test_ptxas_takes_just_the_legal_forms(ptxas, target, tmp_path):
    forms = [form for unit in ("wgmma", "mma", "wmma") for form in forms_of(unit) if form.multiplies]
    forms = [form for form in forms if (form.scale_vec, form.scale_type) != ("scale_vec::4X", "ue8m0")]  # ISA 9.1
    declarations = "".join(f".reg .b{bits} {operand}{bits}_<128>;" for operand in "abcd" for bits in (32, 64))
    lines = [
        ".version 9.0",
        f".target {target}",
        f".address_size 64 .entry k() {{ {declarations}",
        *map(statement, forms),
        "}",
    ]
    (tmp_path / "forms.ptx").write_text("\n".join(lines))
    arch = "sm_75" if target in ("sm_70", "sm_72") else target
    errors = subprocess.run([ptxas, "-arch", arch, "forms.ptx"], cwd=tmp_path, capture_output=True, text=True).stderr
    refused = {str(forms[int(line) - 4]) for line in re.findall(r"line (\d+); error", errors)}
    assert refused == {str(form) for form in forms if not isa.assembles(str(form), target)}


@pytest.mark.parametrize(
    ("opcode", "arch", "reason", "nearest"),
    [
        (
            f"{WGMMA}.m64n40k32.s32.s8.s8",
            "sm_90",
            "N must be 8, 24 or a multiple of 16 up to 256",
            f"{WGMMA}.m64n32k32.s32.s8.s8",
        ),
        (f"{WGMMA}.m64n64k32.f32.bf16.bf16", "sm_90", "K must be 16", f"{WGMMA}.m64n64k16.f32.bf16.bf16"),
        (f"{WGMMA}.m64n64k16.f16.bf16.bf16", "sm_90", "types", f"{WGMMA}.m64n64k16.f32.bf16.bf16"),
        (f"{WGMMA}.m64n8k16.f32.f16.f16.satfinite", "sm_90", "no .satfinite", f"{WGMMA}.m64n8k16.f32.f16.f16"),
        ("wgmma.mma.sync.aligned.m64n8k16.f32.f16.f16", "sm_90", "start with", f"{WGMMA}.m64n8k16.f32.f16.f16"),
        (f"{WGMMA}.m64n8k16.f32.f16.f16", "B200", "needs sm_90a", "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
        (
            "mma.sync.m16n8k8.row.row.f32.f16.f16.f32",
            "T4",
            r"takes .row.col.*needs .aligned",
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32",
        ),
        (
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
            "T4",
            "sm_80 or newer",
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32",
        ),
    ],
)
def test_a_refusal_gives_the_reason_and_the_nearest_form(opcode, arch, reason, nearest):
    with pytest.raises(IllegalInstruction, match=f"{reason}.*nearest legal form is {nearest}.$"):
        hwsim.instruction(opcode, arch)


def test_every_legal_opcode_reads_back():
    for arch in ("sm_70", "sm_90", "sm_120"):
        assert [hwsim.instruction(opcode, arch).opcode for opcode in isa.opcodes(arch)] == isa.opcodes(arch)


def test_a_pasted_line_will_do():
    line = "\t@%p1 WGMMA.mma_async.aligned.sync.m64n8k32.s32.s8.s8.satfinite {%r1, %r2}, %rd1, %rd2, 1;\r\n"
    assert hwsim.instruction(line).opcode == f"{WGMMA}.m64n8k32.satfinite.s32.s8.s8"


@given(st.sampled_from(isa.opcodes()), st.data())
def test_mangled_opcodes_raise_only_hwsim_errors(opcode, data):
    words = opcode.split(".")
    pool = st.sampled_from([*words, "f64", "col", "sp", "m8n8k4", "load", "a"]) | st.text(max_size=3)
    at = data.draw(st.integers(0, len(words)))
    words[at : at + data.draw(st.integers(0, 4))] = data.draw(st.lists(pool, max_size=3))
    text, op = ".".join(words), None
    with contextlib.suppress(hwsim.HwsimError):
        op = hwsim.instruction(text)
    assert (op is not None) == isa.assembles(text, "sm_90a")


def test_what_is_legal_but_unmodelled_is_not_called_illegal():
    with pytest.raises(hwsim.Unsupported, match="tcgen05"):
        isa.assembles("tcgen05.mma.cta_group::1.kind::f16", "sm_100a")
