"""`python -m tests.fuzz.planted [SEED...]` plants faults in a compiler's PTX, and tells which trial finds each.

A program is compiled once, and run again for each fault that changes its PTX. Those that fail as they are do not count.
"""

import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from hwsim.errors import muting
from hwsim.fuzz.judging import imported, simulated
from hwsim.fuzz.reference import evaluate, initial_arrays
from hwsim.fuzz.trials import Campaign
from hwsim.fuzz.verdicts import Verdict

TRIALS = 60


class Fault(NamedTuple):
    """With `only`, just that one of the matches is changed."""

    name: str
    pattern: str
    replacement: object = ""
    only: int | None = None

    def planted_in(self, ptx):
        if self.only is None:
            return re.sub(self.pattern, self.replacement, ptx)
        matches = list(re.finditer(self.pattern, ptx))
        if not -len(matches) <= self.only < len(matches):
            return ptx
        start, end = matches[self.only].span()
        return ptx[:start] + re.sub(self.pattern, self.replacement, ptx[start:end]) + ptx[end:]


def dropped(opcode, only=None):
    which = {None: "every", 0: "the first", 1: "the second", -1: "the last"}[only]
    return Fault(f"{which} {opcode} dropped", rf"(@!?%p\d+\s+)?{re.escape(opcode)}[^;]*;", only=only)


def swapped(old, new):
    return Fault(f"{old} as {new}", re.escape(old), new)


def with_number(name, before, after, change, only=None):
    """The number that stands between two patterns is changed."""
    pattern = rf"({before})(-?(?:0x[0-9a-fA-F]+|\d+))({after})"
    return Fault(name, pattern, lambda match: f"{match[1]}{change(int(match[2], 0))}{match[3]}", only)


def in_descriptors(name, change):
    """Triton adds a shared address to a constant that has the other fields."""
    return with_number(
        name, r"(?:add\.s64|or\.b64)\s+%rd\d+, %rd\d+, ", ";", lambda x: change(x) if abs(x) >> 40 else x
    )


_SHUFFLED = r"\.b32\s+%r\d+, %r\d+, "
_MOVED = r"mov\.b32\s+%r\d+, "
_XOR = r"xor\.b32\s+%r\d+, %r\d+, "

FAULTS = {
    "sm_90": (
        dropped("bar.sync", 0),
        dropped("bar.sync", 1),
        dropped("bar.sync", -1),
        dropped("bar.warp.sync"),
        dropped("fence.proxy.async"),
        dropped("fence.proxy.tensormap"),
        dropped("wgmma.fence"),
        dropped("wgmma.wait_group"),
        dropped("cp.async.wait_group"),
        dropped("cp.async.bulk.wait_group"),
        with_number("cp.async.wait_group lets one more by", r"cp\.async\.wait_group\s+", ";", lambda x: x + 1),
        with_number("wgmma.wait_group lets one more by", r"wgmma\.wait_group\.sync\.aligned\s+", ";", lambda x: x + 1),
        swapped("cvt.rn.f16x2.f32", "cvt.rz.f16x2.f32"),
        swapped("cvt.rn.bf16x2.f32", "cvt.rz.bf16x2.f32"),
        swapped("cvt.rn.f16.f32", "cvt.rz.f16.f32"),
        swapped("cvt.rn.bf16.f32", "cvt.rz.bf16.f32"),
        swapped("cvt.rz.f16.f32", "cvt.rn.f16.f32"),
        swapped("cvt.rn.f32.s32", "cvt.rz.f32.s32"),
        swapped("cvt.rn.f32.f64", "cvt.rz.f32.f64"),
        swapped("cvt.rzi.s32.f32", "cvt.rni.s32.f32"),
        swapped("cvt.rn.satfinite.e4m3x2", "cvt.rn.satfinite.relu.e4m3x2"),
        Fault("add.f32 rounds toward zero", r"add(\.rn)?\.f32", "add.rz.f32"),
        Fault("mul.f32 rounds toward zero", r"mul(\.rn)?\.f32", "mul.rz.f32"),
        swapped("fma.rn.f32", "fma.rz.f32"),
        swapped("div.rn.f32", "div.rz.f32"),
        with_number("shfl.bfly by 2 as by 1", rf"shfl\.sync\.bfly{_SHUFFLED}", ",", lambda x: 1 if x == 2 else x),
        with_number("shfl.bfly by 16 as by 8", rf"shfl\.sync\.bfly{_SHUFFLED}", ",", lambda x: 8 if x == 16 else x),
        with_number("shfl.up by one more", rf"shfl\.sync\.up{_SHUFFLED}", ",", lambda x: x + 1),
        with_number("shfl.idx clamped to 15", rf"shfl\.sync\.idx{_SHUFFLED}%r\d+, ", ",", lambda x: 15),
        with_number("shfl's members are half a warp", r"shfl\.sync[^;]*, ", ";", lambda x: 0xFFFF),
        in_descriptors("a descriptor's swizzle", lambda x: x ^ 3 << 62 if x >> 62 & 3 != 3 else x ^ 1 << 62),
        in_descriptors("a descriptor's stride", lambda x: x + (8 << 32)),
        in_descriptors("a descriptor's leading offset", lambda x: x + (8 << 16)),
        with_number("a tensor map's swizzle", r"tensormap\.replace\.tile\.swizzle_mode[^;]*, ", ";", lambda x: x ^ 1),
        Fault("the first XOR as OR", r"xor\.b32", "or.b32", 0),
        with_number("XOR with 64 dropped", _XOR, ";", lambda x: 0 if x == 64 else x),
        with_number("the last XOR's constant doubled", _XOR, ";", lambda x: 2 * x, -1),
        Fault("ldmatrix does not transpose", r"(ldmatrix[\w.]*)\.trans", r"\1"),
    ),
    "sm_100": (
        dropped("tcgen05.wait::ld"),
        dropped("tcgen05.wait::st"),
        dropped("fence.proxy.async"),
        dropped("tcgen05.commit", -1),
        # A descriptor's upper word is a constant of its own, which has a swizzle and the version's bit.
        with_number(
            "a descriptor's stride", _MOVED, ";", lambda x: x + 8 if x >> 29 and x & 0x1FFFC000 == 0x4000 else x
        ),
    ),
}


def findings(seed, arch, faults, enough=1, trials=TRIALS):
    """For each fault, the first trials that find it, with their verdicts."""
    campaign, found = Campaign.of("triton", seed, arch=arch), {fault: [] for fault in faults}
    for number in range(trials):
        sought = [fault for fault in faults if len(found[fault]) < enough]
        if not sought:
            break
        for fault, verdict in _verdicts(campaign, number, sought):
            found[fault] += [(number, verdict)] * verdict.is_failure
    return found


def _verdicts(campaign, number, faults):
    program, compiler, chip = campaign.program(number), campaign.target.compiler, campaign.target.chip
    if program.ctas > 1 or "warp_specialize" in (source := compiler.source(program, chip)):
        return  # the compiler may abort on those, and here it has no process of its own
    arrays, expected = initial_arrays(program), evaluate(program)
    with tempfile.TemporaryDirectory() as folder, muting():
        os.environ["TRITON_CACHE_DIR"] = folder
        try:
            compiled = compiler.compile(imported(Path(folder, "kernel.py"), source), program, arrays, chip)
        except Exception:
            return

        def verdict_on(ptx):
            for name, array in initial_arrays(program).items():
                arrays[name][...] = array
            return simulated(compiled._replace(ptx=ptx), arrays, expected).outcome.verdict

        changed = {fault: ptx for fault in faults if (ptx := fault.planted_in(compiled.ptx)) != compiled.ptx}
        if changed and verdict_on(compiled.ptx) is Verdict.PASSED:
            yield from ((fault, verdict_on(ptx)) for fault, ptx in changed.items())


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or ["0"]):
        for arch, faults in FAULTS.items():
            for fault, hits in findings(seed, arch, faults).items():
                outcome = "trial {}: {}".format(*hits[0]) if hits else f"NOT FOUND in {TRIALS} trials"
                print(f"seed {seed}, {arch}, {fault.name}: {outcome}", flush=True)
