"""Which cell of tensor memory holds what. Every position is an offset from the instruction's address.

The manual shows these only as pictures. They follow CUTLASS, and what warplens and ptxv report from a B200 and a GB300.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hwsim.errors import IllegalInstruction, check_choice, check_int, either
from hwsim.numerics.arrays import Array
from hwsim.tcgen05.address import LANES, QUARTER

__all__ = ["Cells", "a_operand", "accumulator", "copy_rows", "metadata", "scales", "transfer"]

TRANSFER_SHAPES = {"32x32b": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4, "16x32bx2": 1}
"""The shapes of `ld` and `st`, each with the registers that a thread has for one repeat."""
COPY_SHAPES = ("128x256b", "128x128b", "4x256b", "64x128b.warpx2::02_13", "64x128b.warpx2::01_23", "32x128b.warpx4")
_MOST_REGISTERS = 128


class Cells(NamedTuple):
    """Arrays of one shape. `bit` is the lowest that the element takes in its cell."""

    lane: Array
    column: Array
    bit: Array

    @classmethod
    def of(cls, lane: Array | int, column: Array | int, bit: Array | int = 0) -> Cells:
        return cls(*np.broadcast_arrays(lane, column, bit))


def transfer(shape: str, repeats: int = 1, *, packed: bool = False, split: int = 0) -> Cells:
    """The cells of one warp's `ld` or `st`, as [thread, register], within the warp's quarter.

    If it is `packed`, they are [thread, register, half], and only their low 16 bits move. `split` is the
    `immHalfSplitoff` of 16x32bx2, in columns.
    """
    shape = check_choice("shape", shape, tuple(TRANSFER_SHAPES))
    legal = [1 << power for power in range(8) if TRANSFER_SHAPES[shape] << power <= _MOST_REGISTERS]
    if check_int("repeats", repeats) not in legal:
        raise IllegalInstruction(f".{shape} cannot repeat {repeats} times. Use {either(f'.x{n}' for n in legal)}.")
    thread, register = np.ogrid[:32, : TRANSFER_SHAPES[shape] * repeats]
    group, member = divmod(thread, 4)
    lane, column = {
        "32x32b": (thread, register),
        "16x64b": (group + 8 * (thread % 2), 2 * register + thread // 2 % 2),
        "16x128b": (group + 8 * (register % 2), 4 * (register // 2) + member),
        "16x256b": (group + 8 * (register // 2 % 2), 8 * (register // 4) + 2 * member + register % 2),
        "16x32bx2": (thread % 16, register),
    }[shape]
    further = np.where(thread >= 16, split if shape == "16x32bx2" else 0, 0)
    if packed:
        return Cells.of(lane[..., None], (2 * column + further)[..., None] + np.arange(2))
    return Cells.of(lane, column + further)


def row_lanes(m: int, *, cta_group: int = 1, ws: bool = False, sparse: bool = False) -> Array:
    """The lanes of one CTA's rows of D and A, as [part, row]. Each part has an equal slice of N.

    Rows per CTA    lanes                                   the manual's layout
    128             row r in lane r                         A, D
    64              the first 16 of each quarter            C, F
    64, two parts   0-63 and 64-127, each half of N         B, E
    32, four parts  a quarter for each quarter of N         G
    """
    cta_group = check_choice("cta_group", cta_group, (1, 2))
    rows = check_choice("m", m, (128, 256) if cta_group == 2 else (32, 64, 128) if ws else (64, 128)) // cta_group
    if rows == 64 and not ws and (cta_group == 1 or sparse):
        return np.arange(LANES).reshape(4, QUARTER)[:, :16].reshape(1, rows)
    return np.arange(LANES).reshape(-1, rows)


def accumulator(m: int, n: int, *, cta_group: int = 1, ws: bool = False, sparse: bool = False) -> Cells:
    """D, as [row within the CTA, n]. An f16 takes the low half of a whole cell."""
    lanes = row_lanes(m, cta_group=cta_group, ws=ws, sparse=sparse)
    part, column = np.divmod(np.arange(check_int("n", n, 8, 256)), n // len(lanes))
    return Cells.of(lanes[part].T, column)


def a_operand(
    m: int, element_bits: int, *, k: int | None = None, cta_group: int = 1, ws: bool = False, sparse: bool = False
) -> Cells:
    """An A in tensor memory, as [part, row within the CTA, stored k]. Each part needs a copy of its own.

    `element_bits` is the room that one takes: 4 in the packed kinds, and at least 8 in the others. By default, a row
    has 32 bytes.
    """
    bits = check_choice("element_bits", element_bits, (4, 8, 16, 32))
    column, bit = np.divmod(bits * np.arange(256 // bits if k is None else check_int("k", k, 1, 96)), 32)
    return Cells.of(row_lanes(m, cta_group=cta_group, ws=ws, sparse=sparse)[:, :, None], column, bit)


def scales(rows: int, count: int, scale_id: int = 0) -> Cells:
    """The `count` scales of each of the `rows` of A, or columns of B, as [row, scale], within one quarter.

    Every quarter that holds part of D reads its own copy.
    """
    row, scale = np.ogrid[: check_int("rows", rows, 1, 256), : check_int("count", count, 1, 6)]
    word, byte = divmod(check_int("scale_id", scale_id, 0, 3) + scale, 4)  # only K = 96 reaches a second word
    return Cells.of(row % QUARTER, row // QUARTER + 4 * word * -(-rows // LANES), 8 * byte)


def metadata(element_bits: int, selector: int = 0) -> Cells:
    """A sparse A's nibbles, as [the lane of the row in D, chunk]."""
    if element_bits <= 8:
        lane, chunk = np.ogrid[:LANES, :16]
        return Cells.of(lane, chunk // 8, 4 * (chunk % 8))
    lane, chunk = np.ogrid[:LANES, :8]
    return Cells.of(lane // 16 * 16 + lane % 8 + 8 * (chunk // 4), selector, 16 * (lane // 8 % 2) + 4 * (chunk % 4))


def copy_rows(shape: str) -> Array:
    """For each lane, the row of the source that `cp` puts there, or -1."""
    lane = np.arange(LANES)
    quarter, within = divmod(lane, QUARTER)
    rows = lane, lane, np.where(within == 0, quarter, -1), lane % 64, QUARTER * (quarter // 2) + within, within
    return np.asarray(rows[COPY_SHAPES.index(check_choice("shape", shape, COPY_SHAPES))])


def b_rows(mask: int, m: int, n: int) -> Array:
    """For each column of D, the row of B that `.ws` reads under a zero-column mask, or -1 for zeros.

    The manual's table swaps the two spans. Its examples agree with this.
    """
    column = np.arange(n)
    part, within = divmod(column, n * m // LANES)
    zeros, used = (mask >> 40 & 0xFF) + 1, (mask >> 48 & 0xFF) + 1
    zeros_come_first = (mask >> 32 & 0xF) >> part & 1 == 1
    start = np.minimum((mask & 0xFFFFFFFF) >> 8 * part & 0xFF, np.where(zeros_come_first, zeros, used) - 1)
    place = (within + start) % (zeros + used)
    is_zero = np.where(zeros_come_first, place < zeros, place >= used) & bool(mask >> 39 & 1)
    return np.where(is_zero, -1, column + (mask >> 56 & 0x3F))
