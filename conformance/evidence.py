"""Generates hwsim/evidence.json by running every comparison.

One differing bit in others' results stops it. One in hwsim's own recordings only marks the behaviour
that it contradicts.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from conformance import amd, amx_vectors, blackwell_vectors, fp8_cards, mmasim_peer, reports, vectors
from hwsim import AssumedWarning, evidence
from hwsim.conform import differences, replay, x86_program
from hwsim.conform.probes import descriptors
from hwsim.conform.published import read_published
from hwsim.conform.replaying import Result
from hwsim.conform.status import recorded_entries
from hwsim.evidence import Entry, Level
from hwsim.isa import CHIPS, instruction, opcodes
from hwsim.isa.arithmetic import datapath_of
from hwsim.isa.nvidia import UNITS, dense_forms
from hwsim.isa.operands import layout_behaviour
from hwsim.warpgroup import Descriptor

RECORDINGS = Path(__file__).parent / "recordings"

Claim = tuple[str | None, Entry]

_MANUAL, _MACHINE_CODE, _CUTE = "PTX ISA manual", "machine code from ptxas 13.0", "CuTe, CUTLASS 4.7.0"


def generate() -> str:
    """The text of the table."""
    best: dict[str, Entry] = {}
    strength = list(reversed(Level)).index

    def claim(behaviour: str | None, entry: Entry) -> None:
        assert behaviour is not None
        held = best.get(behaviour)
        if held is None or strength(entry.level) > strength(held.level):
            best[behaviour] = entry
        elif entry.source == held.source:
            best[behaviour] = Entry(held.level, held.source, held.cases + entry.cases)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AssumedWarning)  # the old table may lack what is being compared
        for found in (
            *_compared_arithmetic(),
            *_compared_layouts(),
            *_compared_amx(),
            *_compared_cvt(),
            *_documented(),
            *_sparse_mma(),
            *_others(),
        ):
            claim(*found)
        for found in (*blackwell_vectors.claims(), *amd.claims()):
            claim(*found)
        best |= fp8_cards.added_to(best)
    for found in list(_shared_by_mma_and_wmma(best)):
        claim(*found)
    best |= reports.added_to(best)
    best |= recorded_entries(recorded(), best)
    rows = (f" {json.dumps(name)}: {json.dumps([e.level, e.source, e.cases])}" for name, e in sorted(best.items()))
    return "{\n" + ",\n".join(rows) + "\n}\n"


@cache
def recorded() -> list[Result]:
    return list(replay(RECORDINGS))


def _require_none(mismatches: int, what: object) -> None:
    if mismatches:
        raise AssertionError(f"{what}: {mismatches} results differ")


def _compared_arithmetic() -> Iterator[Claim]:
    if not (vectors.gpu_result_files() and vectors.hard_files()):
        raise SystemExit(f"No vectors in {vectors.ROOT}. Set HWSIM_VECTORS.")
    for path in vectors.gpu_result_files():
        cases = read_published(path)
        _require_none(cases.count_mismatches("numpy"), path)
        source = f"{path.parent.parent.name}, recorded by Khattak and Mikaitis"
        yield cases.datapath.behaviour, Entry(Level.PUBLISHED, source, len(cases.d))
    for path in vectors.hard_files():
        cases = vectors.read_hard_results(path)
        _require_none(cases.count_mismatches("numpy"), path)
        yield cases.datapath.behaviour, Entry(Level.PEER, "MMA-Sim 2.1.1", len(cases.d))
    for datapath, mismatches in mmasim_peer.comparisons():
        _require_none(mismatches, datapath.name)
        yield datapath.behaviour, Entry(Level.PEER, "MMA-Sim 2.1.1", mmasim_peer.SIDE**2)


def _compared_amx() -> Iterator[Claim]:
    recorded = amx_vectors.recorded_words()
    _require_none(int(np.count_nonzero(recorded[0] != recorded[1])), "AMX's recorded words")
    yield (
        "arithmetic/amx/tile/bf16/f32",
        Entry(Level.PUBLISHED, "Xeon 6962P, in jhan-positron/notebook", recorded[0].size),
    )
    for name, cases, mismatches in amx_vectors.emulated_multiplies("numpy"):
        _require_none(mismatches, name)
        inputs = {"TDPBF16PS": "bf16/f32", "TDPFP16PS": "f16/f32"}.get(
            name, "int8/s32" if name[-1] == "D" else "complex/f32"
        )
        yield f"arithmetic/amx/tile/{inputs}", Entry(Level.PEER, "Bochs, with two of its bugs corrected", cases)


def _compared_cvt() -> Iterator[Claim]:
    for opcode, ours, theirs in vectors.gb300_conversions():
        _require_none(int(np.count_nonzero(ours != theirs)), opcode)
        kind = "stochastic" if ".rs." in opcode else "narrow"
        yield f"lanewise/cvt/{kind}", Entry(Level.PUBLISHED, "digests of a GB300, in meta-pytorch/ptxv", theirs.size)


def _compared_layouts() -> Iterator[Claim]:
    for name, op, ours, theirs in vectors.fragment_tables():
        _require_none(not np.array_equal(ours, theirs), name)
        yield op.behaviours.layouts, Entry(Level.PEER, _CUTE, theirs.size // 2)
    for case, table in vectors.smem_cases():
        for step in case["steps"]:
            shape = case["rows"], case["k"]
            ours = Descriptor.decode(step["desc"]).addresses(shape, f"u{8 * case['elem_bytes']}", case["major"])
            _require_none(
                not np.array_equal(ours, table[step["row0"] :, step["k0"] :][: shape[0], : shape[1]]), case["name"]
            )
            yield "addressing/wgmma", Entry(Level.PEER, _CUTE, ours.size)


def _documented() -> Iterator[Claim]:
    """What was written from a source, with no results to compare."""
    yield from ((f"addressing/{unit}", Entry(Level.DOCUMENTED, _MANUAL)) for unit in ("mma", "wmma"))
    yield "layouts/wmma/sm_70/m16n16k16", Entry(Level.PEER, "the index formulas of wmma_extension")
    for chip in CHIPS.values():
        for form in (form for unit in UNITS for form in dense_forms(chip, unit)):
            behaviour = datapath_of(form, chip).behaviour or ""
            if form.types[0] in ("s32", "f64"):
                yield behaviour, Entry(Level.DOCUMENTED, _MANUAL)
            elif chip.number > 70 and (form.unit == "wmma" or "m8n8k4" in behaviour or "mma/fp8" in behaviour):
                yield behaviour, Entry(Level.DOCUMENTED, _MACHINE_CODE)
            if form.unit == "mma":
                yield layout_behaviour(form, chip), Entry(Level.DOCUMENTED, _MANUAL)
            elif form.unit == "wmma" and chip.number > 70:
                yield layout_behaviour(form, chip), Entry(Level.DOCUMENTED, _MACHINE_CODE)


def _sparse_mma() -> Iterator[Claim]:
    """An integer sum is exact in any order. How the others are added is not known."""
    for op in (instruction(opcode, arch) for arch in CHIPS for opcode in opcodes(arch, "mma") if ".sp" in opcode):
        yield op.behaviours.layouts, Entry(Level.DOCUMENTED, _MANUAL)
        is_exact = op.format("d").name == "s32"
        yield op.datapath.behaviour, Entry(Level.DOCUMENTED, _MANUAL) if is_exact else Entry(Level.ASSUMED, "no source")


def _others() -> Iterator[Claim]:
    """What the tests compare, without a count here; and all that is only assumed."""
    known = {
        Entry(Level.PUBLISHED, "digests of RTX 4090 dumps, in verity"): [
            f"lanewise/{x}.approx.ftz.f32" for x in ("ex2", "rcp", "rsqrt", "sqrt")
        ],
        Entry(Level.PUBLISHED, "A100 outputs, in SFU-Sim"): [
            f"lanewise/{x}.approx.ftz.f32" for x in ("lg2", "sin", "cos")
        ],
        Entry(Level.PUBLISHED, "rules that give the digests of an RTX 3060 and an H100, in pantheonsim"): [
            f"lanewise/{x}"
            for x in ("bit-fields", "division-by-zero", "f64-nans", "ex2.approx/16-bit", "approx.ftz.f64")
        ],
        Entry(Level.PEER, "the CPU code of CUDA 13.0's headers, gfloat and ml_dtypes"): ["lanewise/cvt"],
        Entry(Level.PEER, _CUTE): ["movement/ldmatrix", "movement/stmatrix"],
        Entry(Level.PEER, "Bochs"): ["movement/amx"],
        Entry(Level.DOCUMENTED, _MACHINE_CODE): ["kernels/contraction", "lanewise/sfu", "lanewise/video"],
        Entry(Level.DOCUMENTED, _MANUAL): [
            *(f"lanewise/{name}" for name in ("arithmetic", "compare", "integer", "tricks")),
            *(f"movement/{name}" for name in ("cluster", "collectives", "movmatrix", "multicast", "shfl", "tma")),
            *(f"atomics/{name}" for name in ("global", "shared", "bulk")),
            "kernels/compiled",
        ],
        Entry(Level.DOCUMENTED, "Intel's manual"): [f"x86/{x.partition('.')[0]}" for x in x86_program.INSTRUCTIONS],
        Entry(Level.DOCUMENTED, "warplens's notes on B200"): ["faults/tma-and-mbarrier"],
    }
    yield from ((name, entry) for entry, names in known.items() for name in names)
    assumed = [
        *(f"movement/tma/{x}" for x in ("narrow-box", "interleave", "im2col-strides")),
        *(f"addressing/wgmma/{kind}" for kind in descriptors.KINDS[1:]),
    ]
    assumed += [f"lanewise/{x}" for x in ("cvt/open-nans", "fp8x4", "ftz-rounding-up", "oob-nan", "tanh.approx")]
    assumed += [f"gemm/cublas/{x}" for x in ("gelu", "order", "reductions")]
    assumed += [
        "arithmetic/amx/nans",
        "arithmetic/amx/f16-nans",
        "arithmetic/f64-nan",
        "arithmetic/satfinite",
        "banks/merged-phases",
    ]
    for chip in CHIPS.values():
        assumed += [datapath_of(form, chip).behaviour or "" for unit in UNITS for form in dense_forms(chip, unit)]
    for op in (instruction(opcode) for opcode in opcodes("sm_90", "wgmma") if "m64n8k" in opcode):
        assumed += [op.datapath.behaviour or "", *op.behaviours]
    yield from ((name, Entry(Level.ASSUMED, "no source")) for name in assumed)


def _shared_by_mma_and_wmma(known: dict[str, Entry]) -> Iterator[Claim]:
    """For 16-bit and f64 inputs, ptxas turns both into the same machine instruction."""
    for behaviour, entry in known.items():
        if not behaviour.startswith("arithmetic/sm_"):
            continue
        for unit, other in (("mma", "wmma"), ("wmma", "mma")):
            if any(f"/{unit}/{inputs}/" in behaviour for inputs in ("f16", "bf16", "f64")):
                through = Entry(entry.level, f"{entry.source}, through {unit}", entry.cases)
                yield behaviour.replace(f"/{unit}/", f"/{other}/"), through


if __name__ == "__main__":
    evidence.TABLE_PATH.write_text(generate(), encoding="utf-8")
    for result in (each for each in recorded() if each.is_new_difference):
        print(f"Mend the model, or review this in {differences.PATH.name}: {result.name}: {result.note}")
