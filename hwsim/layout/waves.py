"""The register layouts of AMD's MFMA and WMMA operands, as its matrix instruction calculator gives them.

Each function lists the digits of a position, fastest first: those of the lane, and those of the slot in a lane's
registers. B is always A transposed. A *block* is one of the independent products that an MFMA may run side by side.
"""

from __future__ import annotations

from hwsim.layout.threadmap import Layout, Mode

_ROWS, _COLUMNS = Mode(16, row=1), Mode(16, col=1)


def mfma_input(m: int, k: int, blocks: int, bits: int) -> Layout:
    """A: lanes count rows, then blocks, then runs of K. A lane holds one run."""
    run = m * k * blocks // 64
    lanes = Mode(m, row=1), Mode(blocks, product=1), Mode(k // run, col=run)
    return Layout((m, k), lanes, (Mode(run, col=1),), bits)


def mfma_output(m: int, blocks: int, bits: int) -> Layout:
    """C and D: a lane holds runs of four rows. Columns, runs and blocks fill the 64 lanes, and then further slots."""
    if bits == 64:
        return Layout((m, m), (Mode(m, col=1), Mode(blocks, product=1), Mode(4, row=1)), (Mode(m // 4, row=4),), bits)
    runs_in_lanes = min(m // 4, 64 // m)
    blocks_in_lanes = 64 // (m * runs_in_lanes)
    lanes = Mode(m, col=1), Mode(runs_in_lanes, row=4), Mode(blocks_in_lanes, product=1)
    slots = (
        Mode(4, row=1),
        Mode(m // 4 // runs_in_lanes, row=4 * runs_in_lanes),
        Mode(blocks // blocks_in_lanes, product=blocks_in_lanes),
    )
    return Layout((m, m), lanes, slots, bits)


def rdna3_input(wave: int, bits: int) -> Layout:
    """A: a lane holds a whole row, and every 16 lanes hold a copy."""
    return Layout((16, 16), (_ROWS, Mode(wave // 16)), (_COLUMNS,), bits)


def rdna3_output(wave: int, bits: int, high_half: bool) -> Layout:
    """C and D: row after row across the lanes. A 16-bit element has a register to itself, and uses one half."""
    rows = wave // 16
    used = None if bits == 32 else range(16, 32) if high_half else range(16)
    return Layout((16, 16), (_COLUMNS, Mode(rows, row=1)), (Mode(16 // rows, row=rows),), 32, used_bits=used)


def rdna4_input(wave: int, k: int, bits: int) -> Layout:
    """A: the groups of 16 lanes share K. Sixteen 4-bit elements fill only 32 lanes, even in wave64."""
    groups = wave // 16
    if bits == 16:
        return Layout((16, k), (_ROWS, Mode(groups, col=4)), (Mode(4, col=1), Mode(4 // groups, col=4 * groups)), bits)
    quarters = 2 if wave == 64 and k * bits > 64 else 1
    run = k // (2 * quarters)
    return Layout((16, k), (_ROWS, Mode(2, col=k // 2), Mode(quarters, col=run)), (Mode(run, col=1),), bits)


def rdna4_output(wave: int, bits: int) -> Layout:
    """C and D: a lane holds eight rows of one column, or four in wave64."""
    run = 256 // wave
    return Layout((16, 16), (_COLUMNS, Mode(2, row=8), Mode(8 // run, row=run)), (Mode(run, row=1),), bits)
