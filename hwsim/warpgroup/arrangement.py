"""The ways in which a `FragmentedArray` spreads over a warpgroup, as JAX Mosaic GPU defines them.

splat       every element is the same, and each thread has one copy
strided     the flattened array is dealt out to the threads in turn, `vec_size` elements at a time
wgmma       (m, n), as accumulators of 64 rows one after another
wgmma_row   (m,): one value per row of such a matrix, in each of the four threads that share the row
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from hwsim.errors import InvalidInput, check_choice, check_int
from hwsim.layout import Layout, Mode
from hwsim.layout.threadmap import WARPGROUP_THREADS

KINDS = ("splat", "strided", "wgmma", "wgmma_row")
TILE_ROWS, TILE_COLS = 64, 8

_ROWS_OF_THREADS = Mode(8, row=1), Mode(4, row=16)
_VECTOR_BITS = 64


@dataclass(frozen=True)
class Arrangement:
    """`kind` is one of KINDS, or "other". `layout` maps a 2-D view: flat as one row, or rows as one column."""

    kind: str
    shape: tuple[int, ...]
    layout: Layout
    vec_size: int = 1

    def with_bits(self, bits: int) -> Arrangement:
        return (
            self
            if bits == self.layout.bits
            else Arrangement(self.kind, self.shape, self.layout.with_bits(bits), self.vec_size)
        )

    def __str__(self) -> str:
        return f"{self.shape} {self.kind}" + (f" by {self.vec_size}" if self.kind == "strided" else "")


def arrange(layout: Layout | str, shape: tuple[int, ...], bits: int, vec_size: int | None = None) -> Arrangement:
    """From a kind's name or an instruction's layout."""
    if not isinstance(layout, Layout):
        vec_size = None if vec_size is None else check_int("vec_size", vec_size, 1)
        return _of_kind(check_choice("layout", layout, KINDS), shape, bits, vec_size)
    if shape != layout.array_shape:
        raise InvalidInput(f"The array has shape {shape}. Pass the layout's shape, {layout.array_shape}.")
    if layout.threads != WARPGROUP_THREADS:
        raise InvalidInput(
            f"That layout spans {layout.threads} threads. Pass a wgmma's, or use hwsim.warp for one warp."
        )
    layout = layout.with_bits(bits)
    if shape[0] % TILE_ROWS == shape[1] % TILE_COLS == 0 and _of_kind("wgmma", shape, bits, None).layout == layout:
        return Arrangement("wgmma", shape, layout)
    return Arrangement("other", shape, layout)


@lru_cache(maxsize=256)
def _of_kind(kind: str, shape: tuple[int, ...], bits: int, vec_size: int | None) -> Arrangement:
    size = math.prod(shape)
    if kind == "splat":
        return Arrangement(kind, shape, Layout((1, 1), (Mode(WARPGROUP_THREADS),), (), bits))
    if kind == "strided":
        vec_size = vec_size or max(1, min(_VECTOR_BITS // max(8, bits), size // WARPGROUP_THREADS))
        deal = WARPGROUP_THREADS * vec_size
        if not size or size % deal:
            raise InvalidInput(
                f"{size} elements cannot be dealt to 128 threads {vec_size} at a time. "
                f"Use a multiple of {deal} elements, or another vec_size."
            )
        values = Mode(vec_size, col=1), Mode(size // deal, col=deal)
        return Arrangement(
            kind, shape, Layout((1, size), (Mode(WARPGROUP_THREADS, col=vec_size),), values, bits), vec_size
        )

    tile = (TILE_ROWS, TILE_COLS) if kind == "wgmma" else (TILE_ROWS,)
    if not size or len(shape) != len(tile) or any(extent % unit for extent, unit in zip(shape, tile, strict=True)):
        raise InvalidInput(f"The {kind} layout cannot hold shape {shape}. Use multiples of {tile}.")
    row_tiles = Mode(shape[0] // TILE_ROWS, row=TILE_ROWS)
    if kind == "wgmma_row":
        return Arrangement(
            kind, shape, Layout((size, 1), (Mode(4), *_ROWS_OF_THREADS), (Mode(2, row=8), row_tiles), bits)
        )
    modes = Mode(2, col=1), Mode(2, row=8), Mode(shape[1] // TILE_COLS, col=TILE_COLS), row_tiles
    return Arrangement(kind, shape, Layout((shape[0], shape[1]), (Mode(4, col=2), *_ROWS_OF_THREADS), modes, bits))
