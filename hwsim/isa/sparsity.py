"""Structured sparsity: A with half of its elements left out, and the metadata that says which.

A row is cut into chunks of four positions, of which two are stored. The chunk's nibble holds those,
the first in bits 1:0 and the second in bits 3:2. So 0b1101 keeps positions 1 and 3. A position is usually
one element. Packed 4-bit elements go two to a position, so a chunk has eight. A tf32 element takes two
positions: its chunks hold two elements, and the nibble is 0x4 or 0xE.
"""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.layout import Layout
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_numpy
from hwsim.numerics.floats import to_float64
from hwsim.numerics.formats import TF32, Format
from hwsim.numerics.packing import pack_codes, unpack_codes

FIRST_TWO = 0x4


def chunk_length(element_bits: int) -> int:
    """The elements in a chunk, given how many bits of a register each takes."""
    return {32: 2, 4: 8}.get(element_bits, 4)


def compress(dense: BitArray, chunk: int) -> tuple[BitArray, Array]:
    """The stored half of a (rows, K) matrix, and its nibbles as (rows, chunks)."""
    rows, run = dense.shape[0], 2 if chunk == 8 else 1
    runs = dense.codes.reshape(rows, -1, chunk // run, run)
    nonzero, kept = np.asarray((to_float64(dense) != 0).reshape(runs.shape).any(axis=-1)), chunk // run // 2
    if (crowded := np.argwhere(nonzero.sum(axis=-1) > kept)).size:
        row, first = crowded[0] * (1, chunk)
        things = "pairs" if run == 2 else "elements"
        raise InvalidInput(
            f"a[{row}, {first}:{first + chunk}] has more than {kept} non-zero {things}. "
            f"Prune A to {kept} in every {2 * kept} along K first."
        )
    positions = np.sort(np.argsort(~nonzero, axis=-1, kind="stable")[..., :kept], axis=-1)
    stored = np.take_along_axis(runs, positions[..., None], axis=-2)
    nibbles = np.where(positions[..., 0], 0xE, 0x4) if chunk == 2 else positions[..., 0] | positions[..., 1] << 2
    return dense.with_codes(stored.reshape(rows, -1)), nibbles.astype(np.uint8)


def stored_columns(nibbles: Array, format: Format, *, pairs: bool = False, ordered: bool = False) -> Array:
    """The logical k of each stored element, as (..., rows, K / 2).

    With `pairs`, a position is two elements. With `ordered`, the first position must be the lower.
    """
    first, second = nibbles & 3, nibbles >> 2
    if format is TF32:
        undefined, fix = ~np.isin(nibbles, (0x4, 0xE)), "0x4 or 0xE for tf32"
    elif ordered:
        undefined, fix = first >= second, "two positions in increasing order: 0x4, 0x8, 0x9, 0xC, 0xD or 0xE"
    else:
        undefined, fix = first == second, "two different positions, such as 0x4 for 0 and 1"
    if undefined.any():
        *_, row, chunk = np.argwhere(undefined)[0]
        raise InvalidInput(
            f"The sparse metadata for row {row}, chunk {chunk} is {nibbles[undefined][0]:#x}, "
            f"for which the instruction is undefined. Use {fix}."
        )
    chunks = np.arange(nibbles.shape[-1])
    if format is TF32:
        return np.asarray(2 * chunks + first // 2)
    columns = np.stack([4 * chunks + first, 4 * chunks + second], axis=-1)
    if pairs:
        columns = 2 * columns[..., None] + np.arange(2)
    return columns.reshape(*nibbles.shape[:-1], -1)


def selectors(layout: Layout) -> range:
    """The values that the sparsity selector can take: one for each copy in the metadata's layout."""
    return range(layout.flat_index.size // (layout.shape[0] * layout.shape[1]))


def selected_nibbles(words: Array, layout: Layout, selector: int) -> Array:
    """The (..., rows, chunks) in the selected threads' uint32 registers, [..., thread]."""
    # The layout reads the first of the copies, so bring the selected lanes there.
    threads = np.arange(layout.threads) ^ (4 // len(selectors(layout)) * selector)
    return layout.collect(unpack_codes(words[..., threads, None], 4))


def read_metadata(meta: ArrayLike, layout: Layout, selector: int = 0) -> Array:
    """The nibbles as (..., rows, chunks), from that very array or from the threads' registers."""
    given, threads = as_numpy(meta, "The sparse metadata"), layout.threads
    if given.dtype.kind in "iu":
        if given.shape[-2:] == layout.shape and ((given >= 0) & (given <= 0xF)).all():
            return given.astype(np.uint8)
        words = given[..., 0] if given.shape[-2:] == (threads, 1) else given
        if words.shape[-1:] in ((), (threads,)) and ((given >= -(2**31)) & (given < 2**32)).all():
            words = np.broadcast_to(words.astype(np.uint32), (*words.shape[:-1], threads))
            return selected_nibbles(words, layout, selector)
    raise InvalidInput(
        f"The sparse metadata is {given.dtype} of shape {given.shape}. Pass nibbles (0 to 15) of shape "
        f"{layout.shape}, as op.compress returns them, or one 32-bit register for each of the {threads} threads."
    )


def metadata_registers(nibbles: Array, layout: Layout) -> Array:
    """Each thread's register for these nibbles. They serve for every selector."""
    return pack_codes(layout.distribute(nibbles), 4)[..., 0]
