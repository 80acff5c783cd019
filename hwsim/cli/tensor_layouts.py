"""`hwsim layout` for tcgen05's opcodes, whose operands lie in tensor memory."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from hwsim.cli.inputs import integer, integers
from hwsim.cli.output import Json, Svg, Table, report, save_picture
from hwsim.errors import IllegalInstruction, InvalidInput, check_choice, either
from hwsim.numerics.formats import FORMATS
from hwsim.tcgen05 import InstructionDescriptor, layouts
from hwsim.tcgen05.instruction_descriptor import KINDS, PACKED_KINDS
from hwsim.tcgen05.layouts import Cells

_ROWS_SHOWN, _COLUMNS_SHOWN = 40, 12


class _Shown(NamedTuple):
    """`cells` has two axes, and any copies before them."""

    what: str
    axes: tuple[str, str]
    cells: Cells


def describe(
    opcode: str, operand: str, descriptor: str | None, element: str | None, arch: str, svg: Svg, as_json: Json
) -> None:
    words = opcode.split(".")
    if words[1:2] == ["mma"]:
        what, axes, cells = _operand(words, operand, descriptor, arch)
    elif words[1:2] in (["ld"], ["st"]):
        what, axes, cells = _transfer(words)
    elif words[1:2] == ["cp"]:
        what, axes, cells = _copy(opcode)
    else:
        raise InvalidInput(f"{opcode[:80]} has no layout. Pass a tcgen05.mma, .ld, .st or .cp.")
    by_copy = Cells(*(each.reshape(-1, *each.shape[-2:]) for each in cells))
    save_picture(svg, cells, title=what, axes=", ".join([*["its copy"] * (cells.lane.ndim - 2), *axes]))
    shape = by_copy.lane.shape[1:]
    if element is not None:
        row, col = integers(element, "--element", 2)
        if not (0 <= row < shape[0] and 0 <= col < shape[1]):
            raise InvalidInput(
                f"--element is {row},{col}. Pass {axes[0]} below {shape[0]}, and {axes[1]} below {shape[1]}."
            )
        records = [
            dict(zip(Cells._fields, place, strict=True)) for place in np.stack(by_copy, axis=-1)[:, row, col].tolist()
        ]
        report(as_json, {"places": records}, Table.of(records))
        return
    rows = range(shape[0]) if shape[0] <= _ROWS_SHOWN else [r for r in range(shape[0]) if r % 16 in (0, 1, 15)]
    cols = (
        range(shape[1])
        if shape[1] <= _COLUMNS_SHOWN
        else sorted({*range(4), shape[1] // 2 - 1, shape[1] // 2, shape[1] - 1})
    )
    form = "{}.{}:{}" if cells.bit.any() else "{}.{}"
    lines = [[row, *(form.format(*(each[0, row, col] for each in by_copy)) for col in cols)] for row in rows]
    heading = f"{what}, as {form.format('lane', 'column', 'bit')} from its address"
    if len(by_copy.lane) > 1:
        heading += f". This is the first of {len(by_copy.lane)} copies; --element gives all"
    report(as_json, {"axes": axes, **cells._asdict()}, heading, Table(["\\".join(axes), *cols], lines))


def _operand(words: list[str], operand: str, descriptor: str | None, arch: str) -> _Shown:
    kinds = [word.removeprefix("kind::") for word in words if word.startswith("kind::")]
    if not kinds or descriptor is None:
        raise InvalidInput(
            f"A tcgen05.mma needs its .kind::, such as {either(list(KINDS)[:2])}, and --idesc: its instruction "
            "descriptor, or its shape as MxN."
        )
    cta_group, ws = 2 if "cta_group::2" in words else 1, "ws" in words
    block = (
        16 if {"block16", "scale_vec::4x"} & set(words) else 32 if {"block32", "scale_vec::2x"} & set(words) else None
    )
    fields = _fields(kinds[0], descriptor, is_sparse="sp" in words, scale="ue8m0" if block == 32 else "")
    if problems := fields.lint(cta_group=cta_group, ws=ws, block=block, arch=arch):
        raise IllegalInstruction(f"The instruction descriptor {fields} is illegal: {'; '.join(problems)}.")
    lanes = layouts.row_lanes(fields.m, cta_group=cta_group, ws=ws, sparse=fields.sparse)
    offered = ["d", "a", *(["meta"] if fields.sparse else []), *(["scale_a", "scale_b"] if fields.scale else [])]
    operand, bits = check_choice("The operand", operand.replace("-", "_"), offered), FORMATS[fields.a].bits
    what = f"{operand.upper()} of {fields}" + (", in each CTA" if cta_group == 2 else "")
    if operand == "d":
        return _Shown(
            what, ("m", "n"), layouts.accumulator(fields.m, fields.n, cta_group=cta_group, ws=ws, sparse=fields.sparse)
        )
    if operand == "a":
        bits = bits if fields.kind in PACKED_KINDS else max(8, bits)
        cells = layouts.a_operand(fields.m, bits, k=fields.stored_k, cta_group=cta_group, ws=ws, sparse=fields.sparse)
        return _Shown(what, ("m", "k"), cells)
    if operand == "meta":
        return _Shown(
            what, ("m", "chunk"), Cells(*(each[lanes] for each in layouts.metadata(bits, fields.sparse_selector)))
        )
    count, what = fields.stored_k // (block or fields.default_block), f"{what}, in each quarter"
    if operand == "scale_a":
        return _Shown(what, ("m", "block"), layouts.scales(lanes.shape[1], count, fields.scale_a_id))
    return _Shown(what, ("n", "block"), layouts.scales(fields.n // len(lanes), count, fields.scale_b_id))


def _fields(kind: str, descriptor: str, *, is_sparse: bool, scale: str) -> InstructionDescriptor:
    if re.fullmatch(r"\s*(0x\w+|-?\d+u?)\s*", descriptor, re.IGNORECASE):
        return InstructionDescriptor.decode(integer(descriptor, "--idesc"), kind)
    m, n = integers(descriptor, "--idesc", 2)
    return InstructionDescriptor(
        kind, m, n, next(iter(KINDS[check_choice("kind", kind, tuple(KINDS))].inputs)), sparse=is_sparse, scale=scale
    )


def _transfer(words: list[str]) -> _Shown:
    shape = next((word for word in words if word in layouts.TRANSFER_SHAPES), None)
    if shape is None:
        raise InvalidInput(f"tcgen05.{words[1]} needs a shape: {either(f'.{x}' for x in layouts.TRANSFER_SHAPES)}.")
    repeats = next((int(word[1:]) for word in words if re.fullmatch("x[0-9]{1,3}", word)), 1)
    is_packed = any(word.endswith("pack::16b") for word in words)
    cells = layouts.transfer(shape, repeats, packed=is_packed, split=2 * repeats if is_packed else repeats)
    what = f".{shape}.x{repeats} within the warp's quarter" + (
        ", with its halves side by side" if shape == "16x32bx2" else ""
    )
    return _Shown(
        what, ("thread", "half register" if is_packed else "register"), Cells(*(each.reshape(32, -1) for each in cells))
    )


def _copy(opcode: str) -> _Shown:
    shape = next((each for each in layouts.COPY_SHAPES if set(each.split(".")) <= set(opcode.split("."))), None)
    if shape is None:
        raise InvalidInput(f"tcgen05.cp needs {either(f'.{each}' for each in layouts.COPY_SHAPES)}.")
    rows = layouts.copy_rows(shape)
    lanes = np.stack([np.flatnonzero(rows == row) for row in range(rows.max() + 1)], axis=1)
    return _Shown(
        f"The source of .{shape}", ("row", "word"), Cells.of(lanes[:, :, None], np.arange(8 if "256b" in shape else 4))
    )
