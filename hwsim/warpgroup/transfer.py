"""Moving a wgmma-layout matrix between registers and swizzled tiles of 64 rows, as Mosaic GPU does.

Each thread moves two adjacent elements at a time. For 32-bit types, half a warp then covers four rows, whose
swizzled chunks fall on the same banks in pairs. The *stagger* makes every other row (64B swizzle: every other
pair of rows) take its column groups in another order, which parts them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hwsim.errors import InvalidInput, Unsupported, check_ints
from hwsim.layout.swizzles import ROW_BYTES, Swizzle
from hwsim.memory import banks
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import Format, TypeLike, format_of
from hwsim.warpgroup.arrangement import TILE_COLS, TILE_ROWS, arrange


@dataclass(frozen=True, eq=False)
class Transfer:
    """In access i, thread t moves `width` bytes at `offsets[i, t]`: its values `values[i, t]` and the next."""

    format: Format
    tiled_shape: tuple[int, int, int, int]
    offsets: Array
    values: Array

    @classmethod
    def plan(
        cls, shape: tuple[int, ...], dtype: TypeLike, swizzle: int | None, stagger: bool | None = None
    ) -> Transfer:
        """By default it staggers wherever that is possible and of use."""
        format, pattern, (m, n) = format_of(dtype), Swizzle.of(swizzle), check_ints("shape", shape, 2, 1)
        size, layout = format.bits // 8, arrange("wgmma", (m, n), format.bits).layout
        if not size or not pattern.width or pattern.width < TILE_COLS * size:
            raise InvalidInput(
                f"No tiled transfer has {format} with {pattern}. "
                "Use a swizzle that holds 8 elements, of a byte or more each."
            )
        per_line = pattern.width // size
        if n > per_line and n % per_line:
            raise InvalidInput(f"{n} columns do not fill whole tiles of {per_line}. Use a multiple of that, or fewer.")
        groups, flip = min(n, per_line) // TILE_COLS, pattern.width // 64
        possible = size > 2 and flip > 0 and groups % (2 * flip) == 0
        if stagger and not possible:
            raise Unsupported(f"Mosaic GPU has no stagger for {(m, n)} of {format} with {pattern}. Pass stagger=False.")

        tiled_shape = m // TILE_ROWS, -(-n // per_line), TILE_ROWS, per_line
        row_tile, col_tile, half, group, thread = np.ogrid[: tiled_shape[0], : tiled_shape[1], :2, :groups, :128]
        if possible and (stagger is None or stagger):
            group = group ^ flip * (thread // 4 // (ROW_BYTES // pattern.width) % 2)
        values = 4 * (row_tile * (n // TILE_COLS) + col_tile * groups + group) + 2 * half + 0 * thread
        row, col = np.moveaxis(layout.coords[thread, values], -1, 0)
        offsets = pattern.apply(
            size
            * np.ravel_multi_index((row // TILE_ROWS, col // per_line, row % TILE_ROWS, col % per_line), tiled_shape)
        )
        return cls(format, tiled_shape, np.reshape(offsets, (-1, 128)), values.reshape(-1, 128))

    @property
    def width(self) -> int:
        return 2 * self.format.bits // 8

    @property
    def conflicts(self) -> int:
        """Wavefronts lost to bank conflicts, over all accesses of all four warps."""
        return int((banks.wavefronts(self.offsets.reshape(-1, 32), self.width) - 1).sum())

    def element_offsets(self) -> Array:
        """Where each value goes, as [thread, value]."""
        result, threads = np.empty((128, 2 * len(self.values)), np.int64), np.arange(128)
        for element in range(2):
            result[threads, self.values + element] = self.offsets + element * self.width // 2
        return result
