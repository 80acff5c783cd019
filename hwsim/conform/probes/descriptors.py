"""Random descriptors over memory in which each element names its own address. B is the identity, so D shows A."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hwsim.conform.job import Job
from hwsim.conform.probes.multiplies import wgmma_job
from hwsim.conform.probes.writing import Built, Probe, seed_of
from hwsim.evidence import is_assumed
from hwsim.isa import instruction
from hwsim.numerics.arrays import Array
from hwsim.warpgroup import Descriptor, SharedMemory

OPCODE = "wgmma.mma_async.sync.aligned.m64n16k16.f16.f16.f16"
KINDS = ("aligned", "off-repeat", "base-offset", "mid-line", "unassigned-bits")
FIRST_NAME = 0x0400
"""The least normal f16. The element at byte address 2 i is this code plus i."""
_NAMED_BYTES, _CASES = 0x8000, 32


def probes() -> Iterator[Probe]:
    for kind in KINDS:
        for major in ("K", "MN"):
            build = partial(reading, kind, major == "MN", seed_of(kind + major))
            yield Probe(f"descriptor-{kind}-{major}", build, is_assumed(_behaviour(kind)))


def _behaviour(kind: str) -> str:
    return "addressing/wgmma" if kind == "aligned" else f"addressing/wgmma/{kind}"


def self_naming() -> tuple[Array, int]:
    """The memory, and the descriptor of an identity matrix after it."""
    smem = SharedMemory()
    smem.write(0, FIRST_NAME + np.arange(_NAMED_BYTES // 2, dtype=np.uint16))
    identity = smem.tile(np.eye(16, dtype=np.float16), "b", 0)
    return smem.read(0, identity.address + identity.size), identity.descriptor().encode()


def job_reading(descriptors: Array, transposed: bool = False) -> Job:
    """`descriptors` are those of A, by CTA or by CTA and warp."""
    (image, identity), op = self_naming(), instruction(OPCODE)
    pairs = np.stack([descriptors, np.full_like(descriptors, identity)], axis=-1)
    sources = "MK" if transposed else "KK"
    return wgmma_job(op, image, pairs, np.zeros((128, 4), np.uint32), np.zeros(len(pairs), bool), sources=sources)


def reading(kind: str, transposed: bool, seed: int) -> Built:
    rng, drawn = np.random.default_rng(seed), []
    for case in range(_CASES):
        swizzle = (0, 32, 64, 128)[case % 4]
        unit = {"off-repeat": 128 if case % 8 < 4 else 32, "mid-line": 16}.get(kind, 8 * swizzle or 16)
        start, lbo, sbo = (unit * int(rng.integers(most // unit + 1)) for most in (4096, 2048, 2048))
        stray = 1 << int(rng.choice([14, 15, 30, 31, 46, 47, 48, *range(52, 62)])) if kind == "unassigned-bits" else 0
        drawn.append(
            Descriptor(start, lbo, sbo, swizzle, int(rng.integers(8)) * (kind == "base-offset"), unassigned=stray)
        )
    job, op = job_reading(np.array([each.encode() for each in drawn], np.uint64), transposed), instruction(OPCODE)

    def expected() -> dict[str, Array]:
        addresses = np.stack([each.addresses((64, 16), "f16", "MN" if transposed else "K") for each in drawn])
        return {"d": op.to_registers("d", (FIRST_NAME + addresses // 2).astype(np.uint16).view(np.float16))}

    return Built(replace(job, about=job.about | {"family": "descriptor", "behaviours": [_behaviour(kind)]}), expected)
