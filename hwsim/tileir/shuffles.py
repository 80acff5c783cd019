"""HardBoiled's shuffles, as plain functions for lowering a convolution or packing a matrix yourself."""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput, check_int
from hwsim.numerics.arrays import Array, ArrayLike, as_numpy
from hwsim.tileir.limits import MAX_LANES


def k_way_interleave(k: int, x: ArrayLike, rows: int) -> Array:
    """`x`, as `rows` row-major rows, with every k rows interleaved: flat VNNI order for k = 4 (int8) or 2 (bf16)."""
    values, k, rows = as_numpy(x, "x"), check_int("k", k, 1), check_int("rows", rows, 1, MAX_LANES)
    if rows % k or values.size % rows:
        raise InvalidInput(
            f"{values.size} elements are not {rows} rows in groups of {k}. Pass the row count, a multiple of k."
        )
    return values.reshape(rows // k, k, values.size // rows).transpose(0, 2, 1).flatten()


def convolution_shuffle(
    kernel: ArrayLike,
    base: int = 0,
    stride: int = 1,
    taps: int | None = None,
    cols: int = 8,
    step: int = 1,
    offset: int = 0,
    repeat_stride: int = 0,
    repeat_count: int = 1,
) -> Array:
    """The Toeplitz matrix T for which a row of signal times T is `cols` outputs of a correlation.

    T has `taps // step + cols` rows. With t = j + offset - i * step, `T[j, i]` is `kernel[base + stride * t]` if
    0 <= t < taps, and else 0. So taps (p, q) and two columns give the rows (p 0), (q p), (0 q), (0 0).

    Args:
        taps: The filter's length; by default all of `kernel`.
        step: Keep every step-th output. Then later bands of rows come from a larger `offset`.
        repeat_count: Interleave this many filters, `repeat_stride` apart, in the columns (ConvolutionShuffle+).
    """
    weights = as_numpy(kernel, "kernel").ravel()
    taps = weights.size if taps is None else taps
    indices, used = toeplitz_indices(base, stride, taps, cols, step, offset, repeat_stride, repeat_count)
    if (outside := indices[(indices < 0) | (indices >= weights.size)]).size:
        raise InvalidInput(
            f"The matrix needs kernel[{outside[0]}], but it has {weights.size} elements. Check base and taps."
        )
    matrix = np.zeros(used.shape, weights.dtype)
    matrix[used] = weights[indices]
    return matrix


def toeplitz_indices(
    base: int, stride: int, taps: int, cols: int, step: int, offset: int, repeat_stride: int = 0, repeat_count: int = 1
) -> tuple[Array, Array]:
    """The kernel's indices in row-major order of the matrix, and the mask of where they go."""
    sizes = {"taps": taps, "cols": cols, "step": step, "repeat_count": repeat_count}
    taps, cols, step, repeat_count = (check_int(name, size, 1, 2**31) for name, size in sizes.items())
    distances = {"base": base, "stride": stride, "offset": offset, "repeat_stride": repeat_stride}
    base, stride, offset, repeat_stride = (check_int(name, size, -(2**31), 2**31) for name, size in distances.items())
    rows = taps // step + cols
    if rows * cols * repeat_count > MAX_LANES:
        raise InvalidInput(f"The matrix would have over {MAX_LANES} elements. Use fewer taps or columns at a time.")
    j, i, q = np.ogrid[:rows, :cols, :repeat_count]
    tap = j + offset - i * step + 0 * q
    used = (tap >= 0) & (tap < taps)
    return (base + stride * tap + q * repeat_stride)[used], used.reshape(rows, -1)
