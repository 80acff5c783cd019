"""VNNI packing, which AMX's B needs: each 32-bit word holds neighbouring k of one column.

For int8, `B[k, n]` is in row k // 4 at byte 4 n + k % 4. For 16-bit types the groups are pairs.
"""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput, check_int
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits
from hwsim.numerics.formats import TypeLike, format_of


def vnni_pack(b: ArrayLike) -> Array:
    """(K, N) as (K / g, N g), where g elements fill 32 bits. K is padded with zeros to a multiple of g."""
    bits, group = _read(b)
    *outer, k, n = (padded := bits.padded(-2, group)).shape
    return (
        padded.to_numpy()
        .reshape(*outer, k // group, group, n)
        .swapaxes(-1, -2)
        .copy()
        .reshape(*outer, k // group, n * group)
    )


def vnni_unpack(packed: ArrayLike) -> Array:
    """The inverse of `vnni_pack`, with any padding kept."""
    bits, group = _read(packed)
    if (length := bits.shape[-1]) % group:
        raise InvalidInput(f"Rows of {length} {bits.format} elements are not whole words. Pass a multiple of {group}.")
    return unpacked(bits.to_numpy(), group)


def unpacked(packed: Array, group: int) -> Array:
    """`vnni_unpack`, for an array whose rows are known to be whole words of `group` elements."""
    *outer, rows, length = packed.shape
    n = length // group
    return packed.reshape(*outer, rows, n, group).swapaxes(-1, -2).copy().reshape(*outer, rows * group, n)


def vnni_positions(dtype: TypeLike, k: int, n: int) -> Array:
    """The (k, n) of each element of a packed (k, n) B, as [row, element, 2]. Past k, they are padding."""
    format, (k, n) = format_of(dtype), (check_int(name, size, 1, 256) for name, size in (("k", k), ("n", n)))
    group = _read(np.zeros((1, 1), format.dtype))[1]
    return np.stack(
        [vnni_pack(x.astype(format.code_dtype)) for x in np.indices((-(-k // group) * group, n))], axis=-1
    ).astype(int)


def _read(matrix: ArrayLike) -> tuple[BitArray, int]:
    bits = as_bits(matrix, "b")
    if len(bits.shape) < 2 or bits.format.bits not in (8, 16, 32):
        raise InvalidInput(f"b is {bits.format} of shape {bits.shape}. Pass a matrix of an 8-, 16- or 32-bit type.")
    return bits, 32 // bits.format.bits
