"""x86's vector conversions and dot products, on hard operands."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim.conform.job import Job
from hwsim.conform.probes.operands import hard_lanes
from hwsim.conform.probes.writing import Built, Probe, seed_of
from hwsim.conform.x86_program import DEFAULT_MXCSR, INSTRUCTIONS, c_source
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import BF16, F32, FORMATS, format_of
from hwsim.testing.operands import hard_problem

_OTHER_MXCSR = 0xFFC0  # toward zero, with subnormals flushed in and out


def probes() -> Iterator[Probe]:
    for name, instruction in INSTRUCTIONS.items():
        yield Probe(f"x86-{name}", partial(_running, name, DEFAULT_MXCSR, 512))
        if instruction.flag == "avx512_bf16":  # these ignore the MXCSR
            yield Probe(f"x86-{name}-other-mxcsr", partial(_running, name, _OTHER_MXCSR, 128))


def _running(name: str, mxcsr: int, rows: int) -> Built:
    mnemonic = name.partition(".")[0]
    arrays = _operands(mnemonic, np.random.default_rng([seed_of(name), mxcsr]), rows)
    about = {"family": "x86", "behaviours": [f"x86/{mnemonic}"]}
    return Built(Job(c_source(name, mxcsr), arrays, [name], ["d"], about=about))


def _operands(mnemonic: str, rng: np.random.Generator, rows: int) -> dict[str, Array]:
    def hard(type: str, lanes: int) -> Array:
        return hard_lanes(rng, FORMATS[type], rows * lanes).view(FORMATS[type].dtype).reshape(rows, lanes)

    def zeros(type: str, lanes: int) -> Array:
        return np.zeros((rows, lanes), format_of(type).dtype)

    if mnemonic == "vcvtph2ps":
        every = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 8)
        return {"a": every, "d": np.zeros(every.shape, np.float32)}
    if mnemonic == "vcvtps2ph":
        near_f16 = hard("f16", 8).astype(np.float32).view(np.uint32)
        near_f16 |= rng.choice(np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x1FFF], np.uint32), near_f16.shape)
        a = np.vstack([hard("f32", 8), near_f16.view(np.float32)])
        return {"a": a, "d": np.zeros(a.shape, np.float16)}
    if mnemonic == "vcvtneps2bf16":
        return {"a": hard("f32", 16), "d": zeros("bf16", 16)}
    if mnemonic == "vcvtne2ps2bf16":
        return {"a": hard("f32", 16), "b": hard("f32", 16), "d": zeros("bf16", 32)}
    if mnemonic == "vdpbf16ps":
        return _bf16_dot_products(rng, 3 * rows)
    a, b = (hard("u8", 64), hard("s8", 64)) if mnemonic.startswith("vpdpbusd") else (hard("s16", 32), hard("s16", 32))
    near_limit = rng.integers(2**31 - 2**16, 2**31 + 2**16, (rows, 16)).astype(np.int32)
    c = np.where(rng.random((rows, 16)) < 0.5, near_limit, hard("s32", 16))
    return {"a": a, "b": b, "c": c, "d": zeros("s32", 16)}


def _bf16_dot_products(rng: np.random.Generator, rows: int) -> dict[str, Array]:
    """Each register holds the diagonal of a hard 16 x 16 x 2 problem."""
    problems = [hard_problem(int(rng.integers(2**32)), (BF16, BF16, F32), 16, 16, 2) for _ in range(rows)]
    return {
        "a": np.stack([a.ravel() for a, _, _ in problems]),
        "b": np.stack([b.T.ravel() for _, b, _ in problems]),
        "c": np.stack([c.diagonal() for _, _, c in problems]),
        "d": np.zeros((rows, 16), np.float32),
    }
