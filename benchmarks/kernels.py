"""The PTX runner, on the Triton bf16 GEMM of conformance/kernels (128 x 128 x 64 tiles, eight warps, three stages)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import hwsim
from benchmarks.measure import Ratio, peak_bytes, time_ratio
from conformance.compilers import FOLDER


def triton_gemm(m: int, n: int, k: int) -> tuple[Callable[[], object], Callable[[], object]]:
    """The launch with all checks on, and the same product by `matmul` on one thread."""
    rng, kernel = np.random.default_rng(0), hwsim.ptx.load(FOLDER / "triton_gemm_bf16.ptx")
    a, b = (hwsim.convert(rng.standard_normal(shape, np.float32), "bf16") for shape in ((m, k), (k, n)))
    args = [a, b, np.ones((m, n), np.float32), m, n, k, k, n, None, None]
    launch = partial(kernel.launch, grid=(m // 128, n // 128), shared=98304, args=args, engine="numba")
    return launch, partial(hwsim.matmul, a, b, threads=1, engine="numba")


def against_matmul() -> Iterator[Ratio]:
    yield time_ratio("Triton bf16 GEMM of 1024³ / one-thread matmul", *triton_gemm(1024, 1024, 1024), 50, rounds=3)
    large, small = triton_gemm(1024, 1024, 256)[0], triton_gemm(512, 512, 256)[0]
    yield time_ratio("64 CTAs / 16 CTAs", large, small, 4.4, rounds=3)
    program = "from benchmarks.kernels import triton_gemm; triton_gemm(128, 128, 256)[0](grid={})"
    many, one = (peak_bytes(program.format(ctas)) for ctas in (200, 1))
    yield Ratio("Peak memory, 200 CTAs / 1 CTA", many / one, 1.05, detail=f"{many >> 20} MiB / {one >> 20} MiB")
