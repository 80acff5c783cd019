"""`v_mfma` and `v_wmma` on registers [lane, register]."""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput, check_int
from hwsim.isa import Instruction, instruction
from hwsim.isa.amd.forms import AmdForm
from hwsim.isa.amd.spelling import modified
from hwsim.isa.chips import DEFAULT_ARCH, AmdChip
from hwsim.layout.registers import to_registers, unpack_values
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_numpy


def mma(
    op: Instruction | str,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    arch: str = DEFAULT_ARCH,
    cbsz: int | None = None,
    abid: int | None = None,
    blgp: int | None = None,
    d: ArrayLike | None = None,
    engine: str = "auto",
) -> Array:
    """The registers of D, from those of A, B and C (zeros by default), as uint32 [lane, register].

    An f64 takes one uint64. Leading axes count further waves. `op.to_registers` and `op.from_registers` convert from
    and to matrices.

    Args:
        op: An instruction, or its line of assembly together with `arch`. Any modifier may be written there.
        cbsz: Each group of 2^cbsz blocks shares one A.
        abid: Which block of the group supplies that A.
        blgp: The pattern by which B is read from other lanes. For CDNA3's f64, its bits negate A, B and C.
        d: What the destination held. RDNA3's 16-bit results keep its other halves. By default, `c`.
    """
    op = _with_modifiers(instruction(op, arch), cbsz=cbsz, abid=abid, blgp=blgp)
    left, right, layout = _read_input(op, "a", a), _read_input(op, "b", b), op.layout("d")
    addend = op.read_tile("c", 0) if c is None else op.read_registers("c", c)
    result = to_registers(op.execute(left, right, addend, None, engine), layout)
    before = c if d is None else d
    if layout.used_bits is None or before is None:
        return result
    op.read_registers("d", before)
    other_half = np.uint32(0xFFFF0000 >> layout.used_bits.start)
    return np.asarray(result | as_numpy(before, "d").view(np.uint32) & other_half)


def _with_modifiers(op: Instruction, **modifiers: int | None) -> Instruction:
    if not (isinstance(op.form, AmdForm) and isinstance(op.chip, AmdChip)):
        raise InvalidInput(f"{op} is {op.chip.vendor}'s. Pass a v_mfma or v_wmma, or run it with hwsim.warp.mma.")
    given = {name: check_int(name, value, 0) for name, value in modifiers.items() if value is not None}
    return Instruction(modified(op.form, op.chip, **given), op.chip) if given else op


def _read_input(op: Instruction, operand: str, registers: ArrayLike) -> BitArray:
    layout, words = op.layout(operand), as_numpy(registers, operand)
    if words.shape[-2:] == (layout.warp_threads, layout.registers):
        words = words[..., : layout.threads, :]  # the rest of the wave takes no part
    values = unpack_values(words, layout, op.format(operand), operand)
    tile = layout.collect(values.codes)
    if (differing := np.argwhere(layout.distribute(tile) != values.codes)).size:
        lane = differing[0, -2]
        raise InvalidInput(
            f"{op}: lane {lane} of {operand} differs from lane {lane % 16}. "
            "RDNA3 needs the same A and B in every group of 16 lanes, so copy lanes 0 to 15 into the others."
        )
    return values.with_codes(tile)
