"""The table of lane-wise opcodes, on hard operands. Inputs are loaded, so nothing is folded."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from hwsim.conform.probes.operands import hard_words
from hwsim.conform.probes.writing import Built, Probe, Writer, seed_of, vector
from hwsim.evidence import is_assumed
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise import alu
from hwsim.numerics.lanewise.selectors import is_video
from hwsim.numerics.lanewise.table import mnemonics, opcodes, operation_of

LANES = 512
# Forms that take more than PTX 8.7. Of the x4 arithmetic, those with e4m3x4 as their result and last type will do.
_NEWER = r"e\dm\dx2\.bf16x2|e[23]m\dx2\.f16x2|bf16x2\.e\dm|s2f6|^(?!cvt).*x4|^m..(?!.*xorsign).*\.abs"
_NEVER = (
    r"rz\..*\.e\dm\dx2|[us]8x4|^(add|sub|mul|fma)\..*x4(?<!e4m3x4)$|^(?!cvt).*e5m2x4\.\w+x4\.e4m3x4$"
    r"|^(add|sub|mul|fma)\..*f(16|32)(x2)?\.b?f(16|32)|^clmad|^add\.sat\.(u32|.16x2)|^sub.*[us]16x2|^tanh|^set.*x4"
)
# The first that an opcode matches names its probe and its behaviour.
_GROUPS = (
    (r"^cvt.*\.r[nz].*tf32", "cvt-nans", "cvt/tf32-nan"),
    (r"^cvt.*(bf16\.f64|f64\.bf16)", "cvt-nans", "cvt/open-nans"),
    (r"^cvt\.rs", "cvt-rs", "cvt/stochastic"),
    (r"^cvt", "cvt", "cvt"),
    (r"x4", "arithmetic-x4", "fp8x4"),
    (r"\.oob", "arithmetic-oob", "oob-nan"),
    (r"approx|\.full", "sfu", "sfu"),
    (r"^bf[ei]\.", "integer-fields", "bit-fields"),
    (r"^(div|rem)\.[us]", "integer-division", "division-by-zero"),
    (r"^v", "video", "video"),
    (r"^(set|testp|selp|slct)", "compare", "compare"),
    (r"f\d\d", "arithmetic", "arithmetic"),
    (r"", "integer", "integer"),
)
_CARRIES_IN = ("addc", "subc", "madc")
_OUT_OF_BOUNDS_NAN = 0x7FF7
_TRUTH_TABLE = 0xB4  # of lop3, which must be a literal


def probes(chip: Chip) -> Iterator[Probe]:
    groups = defaultdict(list)
    for opcode in (x for x in _probed_opcodes() if runs_on(x, chip)):
        name, behaviour = next(group[1:] for group in _GROUPS if re.search(group[0], opcode))
        name += f"-{operation_of(opcode).form.types[-1]}{'-newer' if re.search(_NEWER, opcode) else ''}"
        groups[name, f"lanewise/{behaviour}"].append(opcode)
    for (name, behaviour), forms in groups.items():
        yield Probe(name, partial(_on_hard_inputs, chip, name, forms, behaviour), is_assumed(behaviour))


def _probed_opcodes() -> Iterator[str]:
    """`set` and the video instructions have thousands of forms that differ little, so every seventh stands for them."""
    for mnemonic in mnemonics():
        if mnemonic != "fns":  # most operands are out of its range, so it has a probe of its own
            yield from opcodes(mnemonic)[:: 7 if mnemonic == "set" or is_video(mnemonic) else 1]


def runs_on(opcode: str, chip: Chip) -> bool:
    """Before sm_90, only forms that every chip has."""
    if re.search(_NEVER, opcode):
        return False
    if re.search(rf"{_NEWER}|\.rs\.|e[23]m[123]|ue8m0|f32x2|r[nz]\..*satfinite\.tf32", opcode):
        return chip.number in (100, 103)
    return chip.number >= 90 or not re.search(
        r"bf16|tf32|e\dm\d|relu|satfinite|oob|NaN|xorsign|pack|^m..\..*f16|f16x2\.f32|[us]16x2|^ex2.*f16", opcode
    )


def _on_hard_inputs(chip: Chip, name: str, forms: list[str], behaviour: str) -> Built:
    """An input is named by its place and width, as in b32. In every eighth lane, b equals a."""
    rng, type = np.random.default_rng(seed_of(name)), operation_of(forms[0]).form.types[-1]
    keys = sorted({key for form in forms for key in _input_keys(form)})
    inputs = {key: hard_words(rng, type, int(key[1:]), LANES) for key in keys}
    for key, words in inputs.items():
        if "oob" in name:
            halves = words.view(np.uint16)
            halves[rng.random(len(halves)) < 0.1] = _OUT_OF_BOUNDS_NAN
        if key[0] == "b" and f"a{key[1:]}" in inputs:
            words[::8] = inputs[f"a{key[1:]}"][::8]
    return running_each(chip, forms, inputs, behaviour)


def _input_keys(opcode: str) -> list[str]:
    return [f"{place}{bits}" for place, bits in zip("abcef", operation_of(opcode).operands, strict=False)]


def running_each(chip: Chip, forms: list[str], inputs: dict[str, Array], behaviour: str) -> Built:
    """The results have a row for each result of each opcode. A predicate's input is a word, and true if it is odd."""
    spelt = [opcode for opcode in forms for _ in operation_of(opcode).results]
    writer = Writer(chip.target, {**inputs, "results": np.zeros((len(spelt), LANES), np.uint64)})
    registers, at = {key: writer.load(key, count=1)[0] for key in inputs}, writer.address("results", "%id", 8)
    row = 0
    for opcode in forms:
        results = _written(writer, opcode, [registers[key] for key in _input_keys(opcode)])
        for register, bits in zip(results, operation_of(opcode).results, strict=True):
            writer.add(f"st.global.b{32 if bits == 1 else bits} [{at}+{8 * LANES * row}], {register}")
            row += 1

    def operand(opcode: str, key: str) -> Array | int:
        if opcode.startswith("lop3") and key == "e8":
            return _TRUTH_TABLE
        return inputs[key] % 2 == 1 if key[1:] == "1" else inputs[key]

    def expected() -> dict[str, Array]:
        results = (alu(opcode, *(operand(opcode, key) for key in _input_keys(opcode))) for opcode in forms)
        return {"results": np.vstack([np.array(each, np.uint64) for each in results])}

    about = {"family": "lanewise", "results": spelt, "behaviours": [behaviour]}
    return Built(writer.job(["results"], 1, LANES, 0, **about), expected)


def _written(writer: Writer, opcode: str, words: Sequence[str]) -> list[str]:
    """Add the instruction, and give its results. Predicates and carries go in and come out as words."""
    operation = operation_of(opcode)
    sources = [_is_odd(writer, x) if bits == 1 else x for x, bits in zip(words, operation.operands, strict=True)]
    if operation.form.mnemonic in _CARRIES_IN:
        writer.compute("add.cc.u32", writer.compute("selp.u32", 1, 0, sources.pop()), -1)
    if operation.form.mnemonic == "lop3":
        sources[3] = str(_TRUTH_TABLE)
    if opcode.endswith("x4.f32"):
        sources[:4] = [vector(sources[:4])]
    if re.search(_NEWER, opcode):
        writer.version = "9.4"
    carries_out = "cc" in operation.form
    widths = operation.results[:-1] if carries_out else operation.results
    registers = [writer.new(bits) for bits in widths]
    writer.add(f"{opcode} {', '.join(['|'.join(registers), *sources])}")
    pairs = zip(registers, widths, strict=True)
    results = [writer.compute("selp.u32", 1, 0, register) if bits == 1 else register for register, bits in pairs]
    return [*results, writer.compute("addc.u32", 0, 0)] if carries_out else results


def _is_odd(writer: Writer, word: str) -> str:
    return writer.compute("setp.ne.u32", writer.compute("and.b32", word, 1), 0, bits=1)
