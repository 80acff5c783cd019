"""Cutting a problem into tiles of outputs, and running them on threads.

Every output belongs to one tile, which walks all of K in order, so neither tiles nor threads can change
a bit. Tiles also bound the memory in use, and how long Ctrl-C takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hwsim.accumulate.engine import OUTPUTS_PER_CALL, engine_for
from hwsim.accumulate.rule import Engine
from hwsim.gemm.problem import Problem
from hwsim.numerics.arrays import BitArray
from hwsim.progress import Progress, reporting
from hwsim.threads import share_out, thread_count


class _Extent(NamedTuple):
    items: int
    rows: int
    cols: int
    k: int


# NumPy's tiles keep its temporaries in cache. A fast rule wants large ones, to decode each operand less often.
_SLOW_TILE, _FAST_TILE = _Extent(1, 128, 128, 256), _Extent(1, 512, 512, 1024)
_LEAST_PER_THREAD = 1 << 22  # products
_MOST_FETCHED = 1 << 20  # elements of A and B
_MOST_K = 2048


def run(problem: Problem, engine: str, threads: int | None, progress: Progress) -> BitArray:
    """The result, with the shape of `problem.c`."""
    threads = thread_count(threads)
    schedule = problem.schedule
    *batch, m, n = problem.c.shape
    whole = _Extent(math.prod(batch), m, n, schedule.k)
    # NumPy pays for each block in Python, however few outputs there are.
    chosen = engine_for(schedule.datapath.rule, engine, max(whole.items * m * n, OUTPUTS_PER_CALL) * whole.k)
    threads = max(1, min(threads, math.prod(whole) // _LEAST_PER_THREAD))
    tile = _tile_extent(whole, _FAST_TILE if schedule.datapath.rule.is_fast(chosen) else _SLOW_TILE, threads)

    result = BitArray(np.empty((whole.items, m, n), schedule.result_format.code_dtype), schedule.result_format)
    corners = product(*(range(0, size, step) for size, step in zip(whole[:3], tile[:3], strict=True)))
    with reporting(progress, "matmul", math.prod(whole)) as report:
        share_out(
            lambda corner, advance: _run_tile(problem, chosen, corner, tile, result, advance), corners, threads, report
        )
    return result.with_codes(result.codes.reshape(problem.c.shape))


def _tile_extent(whole: _Extent, ideal: _Extent, threads: int) -> _Extent:
    """A tile of about the ideal number of outputs, small enough that the threads share them evenly."""
    items, m, n = (max(1, size) for size in whole[:3])
    area = ideal.rows * ideal.cols
    cols = _even_part(n, max(ideal.cols, min(area // m, 8 * ideal.cols)))
    rows = _even_part(m, min(area // cols, 8 * ideal.rows))
    per_tile = max(1, min(-(-items // threads), area // (rows * cols), _MOST_FETCHED // (32 * (rows + cols))))

    def count() -> int:
        return -(-items // per_tile) * -(-m // rows) * -(-n // cols)

    while count() % threads and count() < 4 * threads and max(rows, cols) > 64:
        if rows >= cols:
            rows = _even_part(rows, -(-rows // 128) * 64)
        else:
            cols = _even_part(cols, -(-cols // 128) * 64)
    k = min(ideal.k * area // (per_tile * rows * cols), _MOST_FETCHED // (per_tile * (rows + cols)), _MOST_K)
    return _Extent(per_tile, rows, cols, k)


def _even_part(size: int, most: int) -> int:
    """The part that cuts `size` most evenly into parts of about `most` or less, in whole vectors of 64."""
    parts = -(-size // most)
    return min(size, -(-size // (parts * 64)) * 64)


def _run_tile(
    problem: Problem,
    engine: Engine,
    corner: tuple[int, ...],
    tile: _Extent,
    result: BitArray,
    advance: Callable[[int], None],
) -> None:
    items, rows, cols = (slice(start, start + size) for start, size in zip(corner, tile[:3], strict=True))
    batch = problem.c.shape[:-2] or (1,)
    where: Any = np.unravel_index(range(len(result.codes))[items], batch)
    if len(where[0]) == 1:  # plain indices give views
        where = (*(axis.item() for axis in where), np.newaxis)
    a, b, c = (x if problem.c.codes.ndim > 2 else x[np.newaxis] for x in (problem.a, problem.b, problem.c))
    start, fetched = c[*where, rows, cols], 0

    def fetch(ks: slice) -> tuple[BitArray, BitArray]:
        nonlocal fetched
        advance(fetched)
        a_part = a[*where, rows, ks]
        fetched = start.codes.size * a_part.shape[-1]
        return a_part, b[*where, ks, cols]

    result.codes[items, rows, cols] = problem.schedule.run(fetch, start, engine, tile.k).codes
    advance(fetched)
