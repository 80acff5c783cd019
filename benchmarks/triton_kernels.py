"""Triton kernels to time, beside the GEMM of conformance/kernels."""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit
def axpy(x: tl.tensor, y: tl.tensor, d: tl.tensor, a: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(d + at, a * tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


@triton.jit
def rms_norm(x: tl.tensor, weights: tl.tensor, d: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    cols = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + cols, mask=cols < n, other=0.0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(row * row) / n + 1e-6)
    scaled = row * scale * tl.load(weights + cols, mask=cols < n).to(tl.float32)
    tl.store(d + tl.program_id(0) * n + cols, scaled.to(tl.float16), mask=cols < n)


@triton.jit
def attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, d: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    """Causal flash attention, so each program's loop has a length of its own."""
    head, across = tl.program_id(1) * n * WIDTH, tl.arange(0, WIDTH)
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own = head + rows[:, None] * WIDTH + across[None, :]
    queries = tl.load(q + own)
    peak, mass = tl.full((BLOCK,), -float("inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        others = head + cols[:, None] * WIDTH + across[None, :]
        scores = tl.dot(queries, tl.load(k + others).T) * WIDTH**-0.5
        scores = tl.where(cols[None, :] <= rows[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = tl.dot(weights.to(tl.float16), tl.load(v + others), total * decay[:, None])
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
    tl.store(d + own, (total / mass[:, None]).to(tl.float16))
