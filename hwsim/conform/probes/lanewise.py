"""Lane-wise opcodes on chosen operands: corner cases, contraction, tricks and the special functions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim.conform.probes.opcodes import LANES, running_each, runs_on
from hwsim.conform.probes.writing import Built, Probe, Writer, seed_of
from hwsim.evidence import is_assumed
from hwsim.isa.chips import Chip
from hwsim.numerics import tricks
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import F32, FORMATS, float_format_of
from hwsim.numerics.lanewise import alu
from hwsim.numerics.lanewise.table import element_of, operation_of
from hwsim.numerics.tricks.program import Program
from hwsim.testing.operands import hard_codes

_ONE = 0x3F800000
# One period of each function's table: its first input and length.
_PERIODS = {"ex2": (_ONE, 23), "rcp": (_ONE, 23), "rsqrt": (_ONE, 24), "sqrt": (_ONE, 24), "lg2": (_ONE, 23)}
_PERIODS |= {"sin": (_ONE, 23), "cos": (_ONE, 23)}
_TANH_START, _TANH_BINADES = 0x38000000, 20  # 2^-15 to 32


def probes(chip: Chip) -> Iterator[Probe]:
    yield Probe("carry-after-subtraction", partial(_carry, chip))
    yield Probe("integer-fns", partial(_nth_set_bit, chip))
    yield Probe("arithmetic-f64-nans", partial(_f64_nans, chip))
    for type in ("f32", "f16"):
        is_open = is_assumed("lanewise/ftz-rounding-up")
        yield Probe(f"arithmetic-ftz-least-normal-{type}", partial(_near_least_normal, chip, type), is_open)
    yield Probe("video-selectors", partial(_video_selectors, chip, _SELECTING))
    yield Probe("video-merge-upper-half", partial(_video_selectors, chip, _MERGING_UPPER_HALF))
    for name in _CONTRACTIONS:
        yield Probe(f"contraction-{name}", partial(_contracting, chip, name))
    for trick in tricks.CATALOGUE.values():
        if all(runs_on(line.split()[2], chip) for line in str(trick.program).splitlines()):
            yield Probe(f"trick-{trick.name}", partial(_trick, chip, trick))
    yield from _special_functions(chip)


def _special_functions(chip: Chip) -> Iterator[Probe]:
    def sweep(name: str, opcode: str, *how: int, behaviour: str = "") -> Probe:
        behaviour = f"lanewise/{behaviour or opcode}"
        return Probe(f"sfu-{name}", partial(_sweep, chip, opcode, *how, behaviour=behaviour), is_assumed(behaviour))

    for name, (start, bits) in _PERIODS.items():
        yield sweep(f"{name}-period", f"{name}.approx.ftz.f32", start, 1, 1024, 1 << bits - 10)
        yield sweep(f"{name}-everywhere", f"{name}.approx.ftz.f32", 0, 524_309, 8192, 1)
    for opcode in ("rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64"):
        yield sweep(opcode, opcode, 0x3FF00000, 33, 1 << 16, 1, behaviour="approx.ftz.f64")
    if chip.number < 90:
        return
    for opcode in ("ex2.approx.f16", "ex2.approx.ftz.bf16", "tanh.approx.f16", "tanh.approx.bf16"):
        behaviour = "tanh.approx" if "tanh" in opcode else "ex2.approx/16-bit"
        yield sweep(f"{opcode}-table", opcode, 0, 1, 1 << 16, 1, behaviour=behaviour)
    # The samples give the coefficients, and the checksums then test them on every input between.
    yield sweep("tanh-samples", "tanh.approx.f32", _TANH_START, 257, _TANH_BINADES << 15, 1, behaviour="tanh.approx")
    yield sweep("tanh-checksums", "tanh.approx.f32", 0, 1, 1 << 17, 1 << 15, behaviour="tanh.approx")


def _f64_nans(chip: Chip) -> Built:
    """Every triple of eight values: quiet and signalling NaNs of both signs, 0, 1 and the infinities."""
    high = np.array([0x7FF8, 0xFFF9, 0x7FF1, 0xFFF2, 0, 0x3FF0, 0x7FF0, 0xFFF0], np.uint64) << 48
    triples = (high | np.array([1, 2, 3, 4, 0, 0, 0, 0], np.uint64))[np.indices((8, 8, 8)).reshape(3, -1)]
    forms = [f"{name}.rn.f64" for name in ("add", "sub", "mul", "fma", "div", "rcp", "sqrt")]
    forms += ["min.f64", "max.f64", "neg.f64", "abs.f64", "cvt.rni.f64.f64", "cvt.rn.f32.f64", "cvt.rn.f16.f64"]
    return running_each(chip, forms, dict(zip(("a64", "b64", "c64"), triples, strict=True)), "lanewise/f64-nans")


def _near_least_normal(chip: Chip, type: str) -> Built:
    """Products (1 + i ulp) (1 - j ulp / 2) times the least normal number, which fall on and just below it."""
    format, (i, j) = float_format_of(type), np.divmod(np.arange(LANES), 32)
    a, b = format.least_normal_code + i + format.sign_bit * (i % 2), format.one_code - j
    inputs = {
        f"{name}{format.bits}": np.asarray(x, format.code_dtype) for name, x in zip("abc", (a, b, 0 * a), strict=True)
    }
    roundings = ("rn", "rm", "rp") if type == "f32" else ("rn",)
    forms = [f"{name}.{rounding}.ftz.{type}" for name in ("mul", "fma") for rounding in roundings]
    return running_each(chip, forms, inputs, "lanewise/ftz-rounding-up")


def _nth_set_bit(chip: Chip) -> Built:
    rng = np.random.default_rng(seed_of("fns"))
    ranges = {"a32": (0, 2**32), "b32": (0, 32), "c32": (-9, 10)}  # the mask, the base and the offset
    inputs = {name: rng.integers(*limits, LANES).astype(np.uint32) for name, limits in ranges.items()}
    return running_each(chip, ["fns.b32"], inputs, "lanewise/integer")


_SELECTING = (
    "vadd.s32.s32.u32.sat {d}.b2, {a}.h1, {b}.b3, {c}",
    "vsub.u32.s32.s32.sat {d}.h0, {a}.b1, {b}.h0, {c}",
    "vabsdiff.s32.u32.s32.add {d}, {a}.b0, {b}.h1, {c}",
    "vmin.s32.s32.s32.max {d}, {a}.h1, {b}.b2, {c}",
    "vshl.u32.s32.u32.sat.clamp {d}.b1, {a}.b3, {b}.b0, {c}",
    "vshr.s32.s32.u32.wrap.add {d}, {a}.h1, {b}.b1, {c}",
    "vset.s32.u32.lt {d}.b3, {a}.b2, {b}.b1, {c}",
    "vmad.s32.s32.u32.sat.shr7 {d}, -{a}.h1, {b}.b0, {c}",
    "vmad.u32.u32.u32.shr15 {d}, {a}.h0, {b}.h1, -{c}",
    "vadd2.s32.s32.u32.sat {d}.h1, {a}.h02, {b}.h31, {c}",
    "vavrg2.u32.s32.s32.add {d}.h0, {a}.h23, {b}.h00, {c}",
    "vabsdiff4.u32.u32.s32.add {d}.b310, {a}.b7150, {b}.b2246, {c}",
    "vset4.s32.s32.ge {d}.b21, {a}.b0123, {b}.b4567, {c}",
)
_MERGING_UPPER_HALF = ("vadd.u32.u32.u32 {d}.h1, {a}, {b}, {c}", "vmax.s32.s32.s32.sat {d}.h1, {a}, {b}.h0, {c}")


def _video_selectors(chip: Chip, lines: tuple[str, ...]) -> Built:
    operands = np.random.default_rng(seed_of("video")).integers(0, 2**32, (LANES, 3), np.uint32)
    writer = Writer(chip.target, {"operands": operands, "d": np.zeros((LANES, len(lines)), np.uint32)})
    a, b, c = writer.load("operands")
    results = [writer.new() for _ in lines]
    writer.add(*(line.format(d=d, a=a, b=b, c=c) for line, d in zip(lines, results, strict=True)))
    writer.store("d", results)
    return Built(writer.job(["d"], 1, LANES, behaviours=["lanewise/video"]))


_CONTRACTIONS = {
    "add": "p = mul.f32 a, b; d = add.f32 p, c",
    "subtract": "p = mul.f32 a, b; d = sub.f32 c, p",
    "rounded": "p = mul.rn.f32 a, b; d = add.f32 p, c",
    "negated": "p = mul.f32 a, b; n = neg.f32 p; d = add.f32 n, c",
    "two-products": "p = mul.f32 a, b; q = mul.f32 c, c; d = add.f32 p, q",
    "two-uses": "p = mul.f32 a, b; d = add.f32 p, c; d2 = sub.f32 p, a",
    "also-stored": "d2 = mul.f32 a, b; d = add.f32 d2, c",
    "ftz": "p = mul.ftz.f32 a, b; d = add.ftz.f32 p, c",
    "f64": "p = mul.f64 a, b; d = add.f64 p, c",
    "f16": "p = mul.f16 a, b; d = add.f16 p, c",
}


def _contracting(chip: Chip, name: str) -> Built:
    """Which of these the driver's compiler fuses. `alu` rounds each opcode by itself, so it has no answer."""
    text, format = _CONTRACTIONS[name], FORMATS.get(name, F32)
    values = np.random.default_rng(seed_of(name)).standard_normal((3, LANES)).astype(format.dtype)
    inputs = dict(zip("abc", values.view(format.code_dtype), strict=True))
    program, outputs = Program(text.replace("; ", "\n")), re.findall(r"\b(d2?) =", text)
    return Built(_running(chip, program, inputs, outputs, "kernels/contraction").job)


def _trick(chip: Chip, trick: tricks.Trick) -> Built:
    rng = np.random.default_rng(seed_of(trick.name))
    format = trick.source if trick.source.bits == 32 else FORMATS["u32"]
    inputs = {name: hard_codes(rng, format, LANES, 1)[:, 0] for name in trick.inputs}
    return _running(chip, trick.program, inputs, list(trick.outputs), "lanewise/tricks")


def _carry(chip: Chip) -> Built:
    pairs = np.indices((4, 4), np.uint32).reshape(2, -1).T.copy()
    writer = Writer(chip.target, {"pairs": pairs})
    writer.store("pairs", [writer.compute("sub.cc.u32", *writer.load("pairs")), writer.compute("addc.u32", 0, 0)])
    job = writer.job(["pairs"], 1, len(pairs), behaviours=["lanewise/integer"])
    return Built(job, lambda: {"pairs": np.stack(alu("sub.cc.u32", *pairs.T), axis=1)})


def _running(chip: Chip, program: Program, inputs: dict[str, Array], outputs: list[str], behaviour: str) -> Built:
    writer = Writer(chip.target, {**inputs, "results": np.zeros((len(outputs), LANES), np.uint64)})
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
            writer.add(f"st.global.b{bits} [{at}+{8 * LANES * outputs.index(name)}], {registers[name]}")

    def expected() -> dict[str, Array]:
        results = program.run(inputs)
        return {"results": np.array([results[name] for name in outputs], np.uint64)}

    about = {"family": "lanewise", "results": [spelt[name] for name in outputs], "behaviours": [behaviour]}
    return Built(writer.job(["results"], 1, LANES, 0, **about), expected)


def _sweep(chip: Chip, opcode: str, start: int, step: int, threads: int, each: int, *, behaviour: str) -> Built:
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

    job = writer.job(["d"], threads // 1024, 1024, behaviours=[behaviour], sweep=[start, step, each])
    if "tanh" in opcode:  # the model is not exact, and the checksums cover 2^32 inputs
        job.about["undefined"] = "Which bits does tanh.approx give?"
    return Built(job, expected if bits == 32 and "tanh" not in opcode else None)
