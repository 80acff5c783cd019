"""Which register layout each operand of an instruction has."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from hwsim.errors import InvalidInput, Unsupported
from hwsim.isa.chips import Chip
from hwsim.isa.opcode import Opcode
from hwsim.isa.sparsity import chunk_length
from hwsim.layout import Layout, fragments
from hwsim.numerics.formats import FORMATS

AXES = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n"), "d": ("m", "n"), "meta": ("m", "chunk")}
OPERANDS = tuple(AXES)


@lru_cache(maxsize=1024)
def layout_of(opcode: Opcode, chip: Chip, operand: str) -> Layout:
    """The layout of one of `OPERANDS` of a legal multiply. Sparse A is the compressed matrix."""
    return replace(_unnamed_layout(opcode, chip, operand), axes=AXES[operand])


def _unnamed_layout(opcode: Opcode, chip: Chip, operand: str) -> Layout:
    types = dict(zip("abcd", opcode.operand_types, strict=True))
    if operand == "meta" and not opcode.sparse:
        raise InvalidInput(f"{opcode} is dense, so it has no metadata. Ask for 'a', 'b', 'c' or 'd'.")
    warps = 4 if opcode.unit == "wgmma" else 1
    if operand == "meta":
        bits = max(FORMATS[types["a"]].bits, opcode.least_bits)
        return fragments.sparse_metadata(bits, opcode.k // chunk_length(bits), warps)

    bits = max(FORMATS[types[operand]].bits, opcode.least_bits)
    order = opcode.orders["ab".index(operand)] if opcode.orders and operand in ("a", "b") else "row"
    if opcode.unit == "wmma":
        return wmma_layout((opcode.m, opcode.n, opcode.k), chip, operand, types[operand], order)
    if opcode.shape == "m8n8k4" and types["a"] == "f16":
        return fragments.m8n8k4_fragment(operand, order, bits)

    if operand == "a":
        return fragments.a_fragment(opcode.m, opcode.k // (2 if opcode.sparse else 1), bits, warps)
    if operand != "b":
        return fragments.accumulator_fragment(opcode.m, opcode.n, bits, warps)
    if opcode.unit == "wgmma":
        raise InvalidInput("wgmma reads B from shared memory only, so B has no registers. Use Descriptor.addresses.")
    return fragments.b_fragment(opcode.k, opcode.n, bits)


@lru_cache(maxsize=256)
def wmma_layout(shape: tuple[int, int, int], chip: Chip, operand: str, type: str, order: str) -> Layout:
    """The layout of a wmma fragment. `order` matters only on sm_70."""
    return replace(_unnamed_wmma_layout(shape, chip, operand, type, order), axes=AXES[operand])


def _unnamed_wmma_layout(shape: tuple[int, int, int], chip: Chip, operand: str, type: str, order: str) -> Layout:
    bits, is_input = FORMATS[type].bits, operand in ("a", "b")
    if chip.number == 70:
        if shape != (16, 16, 16):
            raise Unsupported("On sm_70, the only wmma fragments with a known layout are m16n16k16. Use that shape.")
        return fragments.volta_wmma_fragment(operand, order, bits)
    if shape == (8, 32, 16) and type == "s32" and chip.number == 75:
        return fragments.accumulator_fragment(8, 32, bits)
    return fragments.wmma_fragment(operand, shape, bits, copies=is_input and type == "f16", transposed=shape[1] == 32)


def layout_behaviour(opcode: Opcode, chip: Chip) -> str:
    """The name of an instruction's layouts in the evidence table."""
    bits = FORMATS[opcode.operand_types[0]].bits
    sparse = ".sparse" if opcode.sparse else ""
    if opcode.unit == "wgmma":
        return f"layouts/wgmma{sparse}/{bits}-bit"
    if opcode.unit == "wmma":
        return f"layouts/wmma/{'sm_70' if chip.number == 70 else 'sm_75+'}/{opcode.shape}"
    return f"layouts/mma{sparse}/{opcode.shape}/{max(bits, opcode.least_bits)}-bit"


def addressing_behaviour(opcode: Opcode) -> str:
    """The name of an instruction's memory accesses in the evidence table."""
    return f"addressing/{opcode.unit}{'/b1' if opcode.unit == 'wgmma' and opcode.bit_op else ''}"
