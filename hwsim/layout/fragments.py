"""The register layouts of wgmma, mma and wmma operands.

Those of mma are in the PTX manual. Those of wgmma follow CUTLASS. Those of wmma are officially
unspecified: from sm_75 on they are what ptxas 13.0 emits, and on sm_70 they follow wmma_extension.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from hwsim.layout.threadmap import Layout, Mode
from hwsim.numerics.arrays import Array

_WMMA_F16_VALUES = 16


@cache
def quad_layout(rows: int, cols: int, run: int, bits: int, *, warps: int = 1, row_pairs: bool = True) -> Layout:
    """The pattern behind nearly every fragment.

    Four neighbouring lanes share a row, each with `run` adjacent elements, so a warp covers eight rows.
    With `row_pairs`, a thread's next values lie eight rows down; then they move right, and then down.
    """
    warp_rows = rows // warps
    pair = 2 if row_pairs and warp_rows >= 16 else 1
    threads = Mode(4, col=run), Mode(8, row=1), Mode(warps, row=warp_rows)
    values = (
        Mode(run, col=1),
        Mode(pair, row=8),
        Mode(cols // (4 * run), col=4 * run),
        Mode(warp_rows // (8 * pair), row=8 * pair),
    )
    return Layout((rows, cols), threads, values, bits)


def a_fragment(m: int, k: int, bits: int, warps: int = 1) -> Layout:
    """A, where a run is one register."""
    return quad_layout(m, k, max(1, 32 // bits), bits, warps=warps)


def b_fragment(k: int, n: int, bits: int) -> Layout:
    """B, which a thread walks down before it moves right."""
    return quad_layout(n, k, max(1, 32 // bits), bits, row_pairs=False).transposed()


def accumulator_fragment(m: int, n: int, bits: int, warps: int = 1) -> Layout:
    """C and D, where a run is two elements of any type."""
    return quad_layout(m, n, 2, bits, warps=warps)


@cache
def matrix_transfer(count: int, transposed: bool) -> Layout:
    """ldmatrix and stmatrix. A row here is the lane that gives its address, so matrix j is rows 8j to 8j + 7."""
    one = quad_layout(8, 8, 2, 16)
    one = one.transposed() if transposed else one
    return Layout((8 * count, 8), one.thread_modes, (*one.value_modes, Mode(count, row=8)), 16)


@cache
def byte_transfer(shape: str, count: int) -> Layout:
    """The same for 8-bit elements: ldmatrix's m8n16 and m16n16, and stmatrix's m16n8. The last two transpose."""
    rows, threads, values = {
        "m8n16": (8, (Mode(4, col=4), Mode(8, row=1)), (Mode(4, col=1),)),
        "m16n16": (16, (Mode(4, row=4), Mode(8, col=1)), (Mode(4, row=1), Mode(2, col=8))),
        "m16n8": (8, (Mode(4, row=2), Mode(8, col=1)), (Mode(2, row=1), Mode(2, col=8))),
    }[shape]
    return Layout((rows * count, 16), threads, (*values, Mode(count, row=rows)), 8)


@cache
def sparse_metadata(element_bits: int, chunks: int, warps: int) -> Layout:
    """The metadata of wgmma.sp and mma.sp: which (row, chunk) each 4-bit field describes.

    Four neighbouring lanes serve two rows, eight apart. Where one or two of them are enough, the others are copies,
    and the sparsity selector picks between them.
    """
    quad: tuple[Mode, ...]
    if element_bits <= 8:  # a lane has eight chunks of one row
        quad, values = (Mode(2, row=8), Mode(chunks // 8, col=8), Mode(16 // chunks)), [Mode(8, col=1)]
    else:  # a lane has four chunks of each row
        quad, values = (Mode(chunks // 4, col=4), Mode(16 // chunks)), [Mode(4, col=1), Mode(2, row=8)]
    return Layout((16 * warps, chunks), (*quad, Mode(8, row=1), Mode(warps, row=16)), tuple(values), 4)


def scale_threads(operand: str, thread_id: Array | int) -> Array:
    """For each row of "a" or column of "b", the thread whose register has its block scales in sm_120's mma."""
    if operand == "b":
        return np.asarray(4 * np.arange(8) + thread_id)
    half, row = np.divmod(np.arange(16), 8)
    return np.asarray(4 * row + 2 * thread_id + half)


def m8n8k4_fragment(operand: str, order: str, bits: int) -> Layout:
    """f16 `mma.m8n8k4`, in which lanes 4p..4p+3 and 4p+16..4p+19 run product p."""
    products, high_lanes = Mode(4, product=1), Mode(2, row=4)
    if operand == "b":
        return m8n8k4_fragment("a", "row" if order == "col" else "col", bits).transposed()
    if operand == "a" and order == "col":
        return Layout((8, 4), (Mode(4, col=1), products, high_lanes), (Mode(4, row=1),), bits)
    if bits == 16:
        cols = 4 if operand == "a" else 8
        return Layout((8, cols), (Mode(4, row=1), products, high_lanes), (Mode(cols, col=1),), bits)
    threads = Mode(2, row=1), Mode(2, col=2), products, high_lanes
    return Layout((8, 8), threads, (Mode(2, col=1), Mode(2, row=2), Mode(2, col=4)), bits)


def wmma_fragment(operand: str, shape: tuple[int, int, int], bits: int, *, copies: bool, transposed: bool) -> Layout:
    """wmma from sm_75 on: a few mma fragments side by side.

    With `copies`, the values repeat until there are 16, as f16 A and B do. `transposed` is for m8n32k16,
    which runs as m32n8k16 with A and B exchanged.
    """
    m, n, k = shape
    if transposed:
        other = {"a": "b", "b": "a"}.get(operand, operand)
        return wmma_fragment(other, (n, m, k), bits, copies=copies, transposed=False).transposed()
    if operand not in ("a", "b"):
        return accumulator_fragment(m, n, bits)
    layout = a_fragment(m, k, bits) if operand == "a" else b_fragment(k, n, bits)
    repeats = _WMMA_F16_VALUES // layout.values if copies else 1
    return replace(layout, value_modes=(*layout.value_modes, Mode(repeats)))


def volta_wmma_fragment(operand: str, order: str, bits: int) -> Layout:
    """wmma m16n16k16 on sm_70, where two lanes hold each element of A and B."""
    if operand in ("a", "b"):
        # Lane bit 2 picks the half of A and bit 3 the half of B. Each is a copy for the other operand.
        halves = (Mode(2, row=8), Mode(2)) if operand == "a" else (Mode(2), Mode(2, row=8))
        if (order == "row") == (operand == "a"):
            layout = Layout((16, 16), (Mode(4, row=1), *halves, Mode(2, row=4)), (Mode(16, col=1),), bits)
        else:
            values = Mode(4, row=1), Mode(4, col=4)
            layout = Layout((16, 16), (Mode(4, col=1), *halves, Mode(2, row=4)), values, bits)
        return layout if operand == "a" else layout.transposed()
    octet = m8n8k4_fragment("c", "row", bits)
    *quad, _, high_lanes = octet.thread_modes
    return Layout((16, 16), (*quad, Mode(2, row=8), Mode(2, col=8), high_lanes), octet.value_modes, bits)
