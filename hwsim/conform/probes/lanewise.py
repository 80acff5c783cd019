"""Conversions, tricks, 16-bit arithmetic and the special functions. Inputs are loaded, so nothing is folded."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim.conform.probes.writing import Built, Probe, Writer, seed_of
from hwsim.isa.chips import Chip
from hwsim.numerics import tricks
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FORMATS, FloatFormat
from hwsim.numerics.lanewise import alu
from hwsim.numerics.lanewise.table import element_of, opcodes, operation_of
from hwsim.numerics.packing import pack_codes, slot_bits
from hwsim.numerics.tricks.program import Program
from hwsim.testing.operands import hard_codes

_LANES = 512
_ONE = 0x3F800000
_NEWER_THAN_PTX_8_7 = (
    r"e\dm\dx2\.bf16x2|e[23]m\dx2\.f16x2|bf16x2\.e\dm|s2f6|x4|rz\..*\.e\dm\dx2|^m..(?!.*xorsign).*\.abs"
)
# One period of each function's table: its first input and length.
_PERIODS = {"ex2": (_ONE, 23), "rcp": (_ONE, 23), "rsqrt": (_ONE, 24), "sqrt": (_ONE, 24), "lg2": (_ONE, 23)}
_PERIODS |= {"sin": (_ONE, 23), "cos": (_ONE, 23)}
_TANH_START, _TANH_BINADES = 0x38000000, 20  # 2^-15 to 32


def probes(chip: Chip) -> Iterator[Probe]:
    groups = defaultdict(list)
    for opcode in (
        x for name in ("cvt", "add", "sub", "mul", "fma", "neg", "abs", "min", "max", "div") for x in opcodes(name)
    ):
        form = operation_of(opcode).form
        is_float = isinstance(form.format, FloatFormat) and len(form.types) == 1
        if (form.mnemonic == "cvt" or is_float) and _runs_on(opcode, chip):
            groups[f"{'cvt' if form.mnemonic == 'cvt' else 'arithmetic'}-{form.types[-1]}"].append(opcode)
    functions = [f"{name}.approx{ftz}.f32" for name in _PERIODS for ftz in ("", ".ftz")]
    for name, forms in {**groups, "sfu-f32": functions}.items():
        yield Probe(name, partial(_on_hard_inputs, chip, name, forms))
    yield Probe("carry-after-subtraction", partial(_carry, chip))
    for trick in tricks.CATALOGUE.values():
        if all(_runs_on(line.split()[2], chip) for line in str(trick.program).splitlines()):
            yield Probe(f"trick-{trick.name}", partial(_trick, chip, trick))
    for name, (start, bits) in _PERIODS.items():
        opcode = f"{name}.approx.ftz.f32"
        yield Probe(f"sfu-{name}-period", partial(_sweep, chip, opcode, start, 1, 1024, 1 << bits - 10))
        yield Probe(f"sfu-{name}-everywhere", partial(_sweep, chip, opcode, 0, 524_309, 8192, 1))
    if chip.number >= 90:
        yield from _unmodelled(chip)


def _unmodelled(chip: Chip) -> Iterator[Probe]:
    for opcode in ("ex2.approx.f16", "ex2.approx.ftz.bf16", "tanh.approx.f16", "tanh.approx.bf16"):
        yield Probe(f"sfu-{opcode}-table", partial(_sweep, chip, opcode, 0, 1, 1 << 16, 1, modelled=False))
    tanh = partial(_sweep, chip, "tanh.approx.f32", modelled=False)
    # The samples give the coefficients, and the checksums then test them on every input between.
    yield Probe("sfu-tanh-samples", partial(tanh, _TANH_START, 257, _TANH_BINADES << 15, 1))
    yield Probe("sfu-tanh-checksums", partial(tanh, 0, 1, 1 << 17, 1 << 15))
    for opcode in ("rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64"):
        yield Probe(f"sfu-{opcode}", partial(_sweep, chip, opcode, 0x3FF00000, 33, 1 << 16, 1, modelled=False))


def _runs_on(opcode: str, chip: Chip) -> bool:
    """Before sm_90, only forms that every chip has."""
    if re.search(_NEWER_THAN_PTX_8_7, opcode):
        return False
    if re.search(r"\.rs\.|e[23]m[123]|ue8m0|f32x2|r[nz]\..*satfinite\.tf32", opcode):
        return chip.number == 100
    return chip.number >= 90 or not re.search(
        r"bf16|tf32|e\dm\d|relu|satfinite|oob|NaN|xorsign|pack|^m..\..*f16|f16x2\.f32", opcode
    )


def _on_hard_inputs(chip: Chip, name: str, forms: list[str]) -> Built:
    """Each row of hard codes has its own range of exponents. The first rows also sit on ties of narrower formats."""
    rng, (format, count) = np.random.default_rng(seed_of(name)), element_of(operation_of(forms[0]).form.types[-1])
    inputs, slot = {}, slot_bits(format)
    for letter in "abc":
        codes = hard_codes(rng, format, _LANES * count // 4, 4).reshape(_LANES, count)
        if isinstance(format, FloatFormat) and format.bits >= 16:
            dropped = rng.integers(1, format.fraction_bits + 1, (_LANES // 4, 1)).astype(codes.dtype)
            codes[: _LANES // 4] = (codes[: _LANES // 4] >> dropped << 1 | 1) << dropped - 1
            edges = [0, 1, format.least_normal_code - 1, format.least_normal_code, format.one_code - 1, format.one_code]
            edges += [format.max_code, format.overflow_code, format.overflow_code + 1, format.sign_bit - 1]
            codes[-20:] = rng.permutation(np.array(edges + [x | format.sign_bit for x in edges], codes.dtype))[:, None]
        inputs[letter] = pack_codes(codes, slot, f"uint{slot * count}")[:, 0]
    lines = [f"d{i} = {x} {', '.join('abc'[: len(operation_of(x).operands)])}" for i, x in enumerate(forms)]
    behaviour = f"lanewise/{'sfu' if name.startswith('sfu') else name.split('-')[0]}"
    return _running(chip, Program("\n".join(lines)), inputs, [f"d{i}" for i in range(len(forms))], behaviour)


def _trick(chip: Chip, trick: tricks.Trick) -> Built:
    rng = np.random.default_rng(seed_of(trick.name))
    format = trick.source if trick.source.bits == 32 else FORMATS["u32"]
    inputs = {name: hard_codes(rng, format, _LANES, 1)[:, 0] for name in trick.inputs}
    return _running(chip, trick.program, inputs, list(trick.outputs), "lanewise/tricks")


def _carry(chip: Chip) -> Built:
    pairs = np.indices((4, 4), np.uint32).reshape(2, -1).T.copy()
    writer = Writer(chip.target, {"pairs": pairs})
    writer.store("pairs", [writer.compute("sub.cc.u32", *writer.load("pairs")), writer.compute("addc.u32", 0, 0)])
    job = writer.job(["pairs"], 1, len(pairs), behaviours=["lanewise/integer"])
    return Built(job, lambda: {"pairs": np.stack(alu("sub.cc.u32", *pairs.T), axis=1)})


def _running(chip: Chip, program: Program, inputs: dict[str, Array], outputs: list[str], behaviour: str) -> Built:
    writer = Writer(chip.target, {**inputs, "results": np.zeros((len(outputs), _LANES), np.uint64)})
    registers, at = {name: writer.load(name, count=1)[0] for name in inputs}, writer.address("results", "%id", 8)
    spelt = {}
    for line in str(program).splitlines():
        name, _, opcode, *sources = line.replace(",", " ").split()
        bits, spelt[name] = operation_of(opcode).results[0], opcode
        # Float opcodes take no integer literals, and lop3's table must be one.
        held = [
            registers.get(source) or (source if width == 8 else writer.compute(f"mov.b{width}", source, bits=width))
            for source, width in zip(sources, operation_of(opcode).operands, strict=True)
        ]
        registers[name] = writer.compute(opcode, *held, bits=bits)
        if name in outputs:
            writer.add(f"st.global.b{bits} [{at}+{8 * _LANES * outputs.index(name)}], {registers[name]}")

    def expected() -> dict[str, Array]:
        results = program.run(inputs)
        return {"results": np.array([results[name] for name in outputs], np.uint64)}

    about = {"family": "lanewise", "results": [spelt[name] for name in outputs], "behaviours": [behaviour]}
    return Built(writer.job(["results"], 1, _LANES, 0, **about), expected)


def _sweep(chip: Chip, opcode: str, start: int, step: int, threads: int, each: int, modelled: bool = True) -> Built:
    """Thread t takes `each` inputs from start + t * each * step, and sums result * (2 i + 1) over them, modulo 2^32.

    For f64, the input and the result are the upper words.
    """
    bits = element_of(opcode.rpartition(".")[2])[0].bits
    writer = Writer(chip.target, {"d": np.zeros(threads, np.uint16 if bits == 16 else np.uint32)})
    x, total, weight = (
        writer.compute(*x) for x in (("mad.lo.u32", "%id", each * step, start), ("mov.u32", 0), ("mov.u32", 1))
    )
    writer.add("AGAIN:")
    if bits == 64:
        y = writer.new()
        writer.add(
            f"mov.b64 {{_, {y}}}, "
            f"{writer.compute(opcode, writer.compute('mov.b64', f'{{{total}, {x}}}', bits=64), bits=64)}"
        )
    elif bits == 16:
        y = writer.compute("cvt.u32.u16", writer.compute(opcode, writer.compute("cvt.u16.u32", x, bits=16), bits=16))
    else:
        y = writer.compute(opcode, x)
    writer.add(
        f"mad.lo.u32 {total}, {y}, {weight}, {total}", f"add.u32 {x}, {x}, {step}", f"add.u32 {weight}, {weight}, 2"
    )
    writer.add(f"@{writer.compute('setp.lt.u32', weight, 2 * each, bits=1)} bra AGAIN")
    writer.store("d", [total])

    def expected() -> dict[str, Array]:
        results = alu(opcode, start + step * np.arange(threads * each, dtype=np.uint32)).reshape(threads, each)
        return {"d": (results * np.arange(1, 2 * each, 2, dtype=np.uint32)).sum(axis=1, dtype=np.uint32)}

    job = writer.job(["d"], threads // 1024, 1024, behaviours=[f"lanewise/{opcode}"], sweep=[start, step, each])
    if "tanh" in opcode:  # the model is not exact, and the checksums cover 2^32 inputs
        job.about["undefined"] = "Which bits does tanh.approx give?"
    return Built(job, expected if modelled else None)
