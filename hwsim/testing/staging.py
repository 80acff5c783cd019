"""Seeded operands for one `tcgen05.mma`, laid out in shared and tensor memory as a kernel would leave them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim.layout.swizzles import CHUNK_BYTES
from hwsim.numerics.arrays import Array, codes_of
from hwsim.numerics.formats import FORMATS, TF32, Format
from hwsim.numerics.scaled import SCALE_FORMATS
from hwsim.tcgen05 import Address, InstructionDescriptor, SharedDescriptor, TensorCore, layouts, pack_operand
from hwsim.tcgen05.address import LANES, QUARTER
from hwsim.tcgen05.elements import container_shift
from hwsim.tcgen05.instruction_descriptor import PACKED_KINDS
from hwsim.tcgen05.layouts import Cells
from hwsim.testing.operands import hard_problem, hard_scales
from hwsim.warpgroup import SharedMemory

_COLUMNS = {"a": 0, "metadata": 16, "scale_a": 24, "scale_b": 32, "d": 64}
_NIBBLES = (0x4, 0x8, 0x9, 0xC, 0xD, 0xE)
_ROOM_FOR_A = 128 * 128  # enough for the widest lines


@dataclass(frozen=True)
class Staged:
    """`matrices` has the values by name; a sparse A is the stored half, whose "nibbles" are there too.

    `shared` is uint8 [CTA, byte], and `cells` uint32 [CTA, lane, column]. `keywords` are for `TensorCore.mma`.
    """

    fields: InstructionDescriptor
    matrices: dict[str, Array]
    shared: Array
    cells: Array
    keywords: dict[str, Any]


def stage(
    seed: int,
    fields: InstructionDescriptor,
    *,
    cta_group: int = 1,
    ws: bool = False,
    block: int | None = None,
    a_in_tensor_memory: bool = False,
    lane: int = 0,
) -> Staged:
    """`lane` is that of D's address."""
    rng, formats = np.random.default_rng(seed), (FORMATS[fields.a], FORMATS[fields.b], FORMATS[fields.d])
    a, b, c = hard_problem(seed, formats, fields.m, fields.n, fields.k)
    matrices = {"a": a[:, : fields.stored_k], "b": b, "c": c}
    form: dict[str, Any] = {"cta_group": cta_group, "ws": ws, "sparse": fields.sparse}
    lanes = layouts.row_lanes(fields.m, **form)
    width, rows = fields.n // len(lanes), lanes.shape[1]
    cells = np.zeros((cta_group, LANES, _COLUMNS["d"] + width + -width % 32), np.uint32)
    shared = np.zeros((cta_group, _ROOM_FOR_A + 8192 * -(-fields.n // 64)), np.uint8)
    keywords: dict[str, Any] = {"descriptor": fields, "ws": ws, "block": block}

    def put(name: str, where: Cells, codes: Array) -> None:
        """`codes` has a first axis of CTAs."""
        address = keywords[name] = Address.of(0 if name.startswith("scale") else lane, _COLUMNS[name])
        for image, its_codes in zip(cells, codes.astype(np.uint32), strict=True):
            index = where.lane + address.lane, where.column + address.column
            np.bitwise_or.at(image, index, its_codes << where.bit.astype(np.uint32))

    def by_cta(matrix: Array) -> Array:
        return codes_of(matrix).reshape(cta_group, len(matrix) // cta_group, -1)

    put("d", layouts.accumulator(fields.m, fields.n, **form), by_cta(c))
    if a_in_tensor_memory:
        bits = 4 if fields.kind in PACKED_KINDS else max(8, formats[0].bits)
        shift = container_shift(formats[0].bits) if bits == 8 else 0
        put("a", layouts.a_operand(fields.m, bits, k=fields.stored_k, **form), by_cta(matrices["a"]) << shift)
    else:
        keywords["a"] = _store(shared, 0, matrices["a"], fields.kind, formats[0], is_transposed=fields.transpose_a)
    keywords["b"] = _store(shared, _ROOM_FOR_A, b.T, fields.kind, formats[1], is_transposed=fields.transpose_b)
    if fields.sparse:
        where = Cells(*(each[lanes] for each in layouts.metadata(formats[0].bits, fields.sparse_selector)))
        choices = np.array((0x4, 0xE) if formats[0] is TF32 else _NIBBLES, np.uint8)
        matrices["nibbles"] = rng.choice(choices, (fields.m, where.lane.shape[2]))
        put("metadata", where, by_cta(matrices["nibbles"]))
    if fields.scale:
        count, scale = fields.stored_k // (block or fields.default_block), SCALE_FORMATS[fields.scale]
        matrices["scale_a"], by_column = (hard_scales(rng, scale, size, count) for size in (fields.m, fields.n))
        matrices["scale_b"] = by_column.T
        put("scale_a", _in_every_quarter(layouts.scales(rows, count, fields.scale_a_id)), by_cta(matrices["scale_a"]))
        by_quarter = codes_of(by_column).reshape(len(lanes), width, count).repeat(4 // len(lanes), axis=0)
        put(
            "scale_b",
            _in_every_quarter(layouts.scales(width, count, fields.scale_b_id)),
            np.stack([by_quarter] * cta_group),
        )
    return Staged(fields, matrices, shared, cells, keywords)


def loaded_core(arch: str, shared: Array, cells: Array) -> TensorCore:
    """One that holds these images."""
    smems = [SharedMemory() for _ in cells]
    core = TensorCore(smems, arch=arch)
    core.alloc(512)
    for cta, smem in enumerate(smems):
        smem.write(0, shared[cta])
        for first in range(0, cells.shape[2], 32):
            core.st(first, cells[cta, :, first : first + 32], cta=cta)
    core.wait_st()
    core.fence_proxy_async()
    return core


def _in_every_quarter(cells: Cells) -> Cells:
    return Cells.of(cells.lane + np.arange(0, LANES, QUARTER)[:, None, None], cells.column, cells.bit)


def _store(
    shared: Array, start: int, by_row: Array, kind: str, format: Format, *, is_transposed: bool
) -> SharedDescriptor:
    """Each CTA gets an equal share of the rows, with the 128B swizzle."""
    k = by_row.shape[1]
    if not is_transposed:
        descriptor = SharedDescriptor(start, CHUNK_BYTES, 1024, 128, major="K")
    elif format is TF32:
        descriptor = SharedDescriptor(start, 128 * k, 512, 128, major="MN", chunk=32)
    else:
        descriptor = SharedDescriptor(start, 128 * k, 1024, 128, major="MN")
    for image, rows in zip(shared, np.split(by_row, len(shared)), strict=True):
        codes = pack_operand(rows, "b" if is_transposed else "a", kind) if format.bits < 8 else codes_of(rows)
        image.view(codes.dtype)[descriptor.addresses(codes.shape, codes.dtype) // codes.itemsize] = codes
    return descriptor
