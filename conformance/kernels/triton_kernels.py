"""The Triton kernels. `python -m conformance.compilers` compiles them."""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    d: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_row: tl.tensor,
    a_col: tl.tensor,
    b_row: tl.tensor,
    b_col: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """D = A @ B, for any strides, with masked edges."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    steps = tl.arange(0, BK)
    a_tile = a + rows[:, None] * a_row + steps[None, :] * a_col
    b_tile = b + steps[:, None] * b_row + cols[None, :] * b_col
    total = tl.zeros((BM, BN), d.dtype.element_ty)
    for start in range(0, k, BK):
        left = tl.load(a_tile, mask=(rows[:, None] < m) & (steps[None, :] < k - start), other=0.0)
        right = tl.load(b_tile, mask=(steps[:, None] < k - start) & (cols[None, :] < n), other=0.0)
        total = tl.dot(left, right, total, out_dtype=d.dtype.element_ty)
        a_tile += BK * a_col
        b_tile += BK * b_row
    tl.store(d + rows[:, None] * n + cols[None, :], total, mask=(rows[:, None] < m) & (cols[None, :] < n))


@triton.jit
def gemm_tma(
    a: tl.tensor, b: tl.tensor, d: tl.tensor, k: tl.tensor, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
) -> None:
    """The same through tensor descriptors."""
    row, col = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        total = tl.dot(a.load([row, start]), b.load([start, col]), total)
    d.store([row, col], total)


@triton.jit
def gemm_specialised(
    a: tl.tensor, b: tl.tensor, d: tl.tensor, k: tl.tensor, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
) -> None:
    """The same again, with warps of their own for the loads and for the multiplies."""
    row, col = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in tl.range(0, k, BK, warp_specialize=True):
        total = tl.dot(a.load([row, start]), b.load([start, col]), total)
    d.store([row, col], total)


@triton.jit
def gemm_scaled(
    a: tl.tensor,
    b: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    d: tl.tensor,
    n: tl.tensor,
    k: tl.constexpr,
    TYPE: tl.constexpr,
    BLOCK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """D = A @ B with block scales. B and its scales are stored as (n, k), and e2m1 two to a byte."""
    PER_BYTE: tl.constexpr = 2 if TYPE == "e2m1" else 1
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(k // BK):
        bytes = step * (BK // PER_BYTE) + tl.arange(0, BK // PER_BYTE)
        blocks = step * (BK // BLOCK) + tl.arange(0, BK // BLOCK)
        left = tl.load(a + rows[:, None] * (k // PER_BYTE) + bytes[None, :])
        right = tl.load(b + cols[None, :] * (k // PER_BYTE) + bytes[:, None])
        of_left = tl.load(scale_a + rows[:, None] * (k // BLOCK) + blocks[None, :])
        of_right = tl.load(scale_b + cols[:, None] * (k // BLOCK) + blocks[None, :])
        total = tl.dot_scaled(left, of_left, TYPE, right, of_right, TYPE, total)
    tl.store(d + rows[:, None] * n + cols[None, :], total)


@triton.jit
def gemm_dequantising(
    a: tl.tensor,
    weights: tl.tensor,
    scales: tl.tensor,
    d: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """D = A @ bf16(weights * scales), with int8 weights and an f32 scale for each column."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    scale = tl.load(scales + cols)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        steps = start + tl.arange(0, BK)
        right = tl.load(weights + steps[:, None] * n + cols[None, :]).to(tl.float32) * scale[None, :]
        total = tl.dot(tl.load(a + rows[:, None] * k + steps[None, :]), right.to(tl.bfloat16), total)
    tl.store(d + rows[:, None] * n + cols[None, :], total)


@triton.jit
def softmax(x: tl.tensor, d: tl.tensor, n: tl.tensor, BN: tl.constexpr) -> None:
    """One row to a program."""
    cols = tl.arange(0, BN)
    row = tl.load(x + tl.program_id(0) * n + cols, mask=cols < n, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(d + tl.program_id(0) * n + cols, weights / tl.sum(weights), mask=cols < n)


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    d: tl.tensor,
    scale: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Causal flash attention, for one head."""
    rows, across = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, WIDTH)
    queries = tl.load(q + rows[:, None] * WIDTH + across[None, :])
    peak = tl.full((BM,), -float("inf"), tl.float32)
    mass = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM, BN):
        cols = start + tl.arange(0, BN)
        scores = tl.dot(queries, tl.load(k + cols[None, :] * WIDTH + across[:, None])) * scale
        scores = tl.where(cols[None, :] <= rows[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        values = tl.load(v + cols[:, None] * WIDTH + across[None, :])
        total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
    tl.store(d + rows[:, None] * WIDTH + across[None, :], total / mass[:, None])
