"""Structured sparsity: A with half of its elements left out, and the metadata that says which.

A row is cut into chunks of four elements, of which two are stored. The chunk's nibble holds their
positions, the first in bits 1:0 and the second in bits 3:2. So 0b1101 keeps positions 1 and 3. A tf32
element counts as two halves: its chunks hold two elements, and the nibble is 0x4 or 0xE.
"""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.layout.fragments import sparse_metadata
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_numpy
from hwsim.numerics.floats import to_float64
from hwsim.numerics.formats import TF32, Format
from hwsim.numerics.packing import pack_codes, unpack_codes


def compress(dense: BitArray) -> tuple[BitArray, Array]:
    """The stored half of a (rows, K) matrix, and its nibbles as (rows, chunks)."""
    chunk = 2 if dense.format is TF32 else 4
    rows = dense.shape[0]
    nonzero = (to_float64(dense) != 0).reshape(rows, -1, chunk)
    if (crowded := np.argwhere(nonzero.sum(axis=-1) > chunk // 2)).size:
        row, first = crowded[0] * (1, chunk)
        raise InvalidInput(
            f"a[{row}, {first}:{first + chunk}] has more than {chunk // 2} non-zero elements. "
            f"Prune A to {chunk // 2} in every {chunk} along K first."
        )
    positions = np.sort(np.argsort(~nonzero, axis=-1, kind="stable")[..., : chunk // 2], axis=-1)
    stored = np.take_along_axis(dense.codes.reshape(nonzero.shape), positions, axis=-1)
    nibbles = np.where(positions[..., 0], 0xE, 0x4) if chunk == 2 else positions[..., 0] | positions[..., 1] << 2
    return dense.with_codes(stored.reshape(rows, -1)), nibbles.astype(np.uint8)


def stored_columns(nibbles: Array, format: Format) -> Array:
    """The logical k of each stored element, as (rows, K / 2)."""
    first, second = nibbles & 3, nibbles >> 2
    undefined = ~np.isin(nibbles, (0x4, 0xE)) if format is TF32 else first == second
    if undefined.any():
        row, chunk = np.argwhere(undefined)[0]
        fix = "0x4 or 0xE for tf32" if format is TF32 else "two different positions, such as 0x4 for 0 and 1"
        raise InvalidInput(
            f"The sparse metadata for row {row}, chunk {chunk} is {nibbles[row, chunk]:#x}, "
            f"for which wgmma is undefined. Use {fix}."
        )
    chunks = np.arange(nibbles.shape[1])
    if format is TF32:
        return np.asarray(2 * chunks + first // 2)
    return np.stack([4 * chunks + first, 4 * chunks + second], axis=-1).reshape(len(nibbles), -1)


def read_metadata(meta: ArrayLike, format: Format, selector: int = 0) -> Array:
    """The nibbles as (64, chunks), from that very array or from the 128 threads' `sp-meta` registers."""
    layout, given = sparse_metadata(format.bits), as_numpy(meta, "The sparse metadata")
    if given.dtype.kind in "iu":
        if given.shape == layout.shape and ((given >= 0) & (given <= 0xF)).all():
            return given.astype(np.uint8)
        if given.shape in ((), (128,), (128, 1)) and ((given >= -(2**31)) & (given < 2**32)).all():
            words = np.broadcast_to(given.astype(np.uint32).reshape(-1), (128,))
            # The layout reads the first of two copies, so bring the selected lanes there.
            return layout.collect(unpack_codes(words[np.arange(128) ^ (2 * selector), None], 4))
    raise InvalidInput(
        f"The sparse metadata is {given.dtype} of shape {given.shape}. Pass nibbles (0 to 15) of shape "
        f"{layout.shape}, as op.compress returns them, or one 32-bit register for each of the 128 threads."
    )


def metadata_registers(nibbles: Array, format: Format) -> Array:
    """The 128 `sp-meta` registers for these nibbles. They serve for either `sp-sel`."""
    return pack_codes(sparse_metadata(format.bits).distribute(nibbles), 4)[:, 0]
