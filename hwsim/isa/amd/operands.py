"""Where an instruction's operands are, and what its modifiers do to them on their way in."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.isa.amd.forms import AmdForm
from hwsim.isa.chips import AmdChip
from hwsim.isa.operands import AXES
from hwsim.layout import Layout, waves
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FORMATS

# For each blgp, the group of 16 lanes that each of the four groups reads B from.
_LANE_GROUPS = ((0, 1, 2, 3), (0, 1, 0, 1), (2, 3, 2, 3), (1, 2, 3, 0), (0,) * 4, (1,) * 4, (2,) * 4, (3,) * 4)


@lru_cache(maxsize=1024)
def layout_of(form: AmdForm, chip: AmdChip, operand: str) -> Layout:
    """Where the registers hold an operand, before any modifier moves it."""
    if operand == "meta":
        raise InvalidInput(f"{form} is dense, so it has no metadata. Ask for 'a', 'b', 'c' or 'd'.")
    bits = FORMATS[form.operand_types["abcd".index(operand)]].bits
    if operand == "b":
        layout = layout_of(form, chip, "a").transposed()
    elif form.unit == "mfma":
        is_a = operand == "a"
        layout = (
            waves.mfma_input(form.m, form.k, form.blocks, bits)
            if is_a
            else waves.mfma_output(form.m, form.blocks, bits)
        )
    elif chip.generation == "RDNA3":
        layout = (
            waves.rdna3_input(form.wave, bits)
            if operand == "a"
            else waves.rdna3_output(form.wave, bits, form.op_sel[2])
        )
    else:
        layout = waves.rdna4_input(form.wave, form.k, bits) if operand == "a" else waves.rdna4_output(form.wave, bits)
    return replace(layout, axes=AXES[operand], warp_threads=form.wave)


def lanes_read(form: AmdForm, operand: str) -> Array:
    """For each lane, the one whose "a" or "b" registers are read in its place."""
    lanes = np.arange(form.wave)
    if operand == "a":
        block = lanes // form.m % form.blocks
        return lanes + form.m * (form.abid - block % (1 << form.cbsz))
    if form.output == "f64":  # its blgp negates
        return lanes
    return np.asarray(16 * np.take(_LANE_GROUPS[form.blgp], lanes // 16) + lanes % 16)


def as_read(form: AmdForm, chip: AmdChip, a: BitArray, b: BitArray, c: BitArray) -> tuple[BitArray, BitArray, BitArray]:
    """The tiles after the form's modifiers."""
    if form.output == "f64":
        return _negated(a, form.blgp & 1), _negated(b, form.blgp >> 1 & 1), _negated(c, form.blgp >> 2)
    if form.cbsz:
        a = _moved(a, layout_of(form, chip, "a"), lanes_read(form, "a"))
    if form.blgp:
        b = _moved(b, layout_of(form, chip, "b"), lanes_read(form, "b"))
    if form.output != "s32" and any(form.neg_lo + form.neg_hi):
        # The low half of a register holds an even k, and the high half an odd one. For C, neg_hi is |C|.
        a = _negated(a, np.resize([form.neg_lo[0], form.neg_hi[0]], form.k))
        b = _negated(b, np.resize([form.neg_lo[1], form.neg_hi[1]], (form.k, 1)))
        if form.neg_hi[2]:
            c = _negated(c, c.codes >> (c.format.bits - 1))
        c = _negated(c, form.neg_lo[2])
    return a, b, c


def _moved(tile: BitArray, layout: Layout, lanes: Array) -> BitArray:
    if layout.products > 1 and tile.shape[-3:] != layout.array_shape:
        raise InvalidInput(
            f"An operand has shape {tile.shape}, but cbsz and blgp move data between the blocks. "
            f"Pass them all, as {layout.array_shape}."
        )
    return tile.with_codes(layout.collect(layout.distribute(tile.codes)[..., lanes, :]))


def _negated(tile: BitArray, where: Array | int) -> BitArray:
    return tile.with_codes(tile.codes ^ (np.asarray(where).astype(tile.codes.dtype) << (tile.format.bits - 1)))
