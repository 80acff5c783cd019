"""`hwsim layout`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from hwsim.cli.inputs import full_opcode, integers
from hwsim.cli.output import Arch, Json, Svg, Table, report, save_picture
from hwsim.errors import InvalidInput, check_int
from hwsim.isa import instruction
from hwsim.layout import Place
from hwsim.numerics.ptx_text import opcode_in


def command(
    opcode: Annotated[
        str, typer.Argument(help="A multiply of any vendor, or a tcgen05.ld, .st or .cp. A whole line will do.")
    ],
    operand: Annotated[str, typer.Argument(help="a, b, c, d or meta; for tcgen05 also scale_a or scale_b.")] = "d",
    element: Annotated[str | None, typer.Option(help="ROW,COL: which thread and register hold it.")] = None,
    thread: Annotated[int | None, typer.Option(help="What this thread holds.")] = None,
    register: Annotated[int | None, typer.Option(help="With --thread: only this register.")] = None,
    feeds: Annotated[str | None, typer.Option(help="ROW,COL: what goes into this element of D.")] = None,
    reuse_as: Annotated[str | None, typer.Option(help="An opcode: can these registers be its A?")] = None,
    block: Annotated[int, typer.Option(help="Which of an instruction's several blocks or products.")] = 0,
    idesc: Annotated[str | None, typer.Option(help="For tcgen05.mma: its instruction descriptor, or MxN.")] = None,
    arch: Arch = "sm_90",
    svg: Svg = None,
    as_json: Json = False,
) -> None:
    """Which thread and register hold each element of an operand.

    \b
    Example:
      hwsim layout mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 a --element 9,3
    """
    if opcode_in(opcode).startswith("tcgen05."):
        from hwsim.cli import tensor_layouts

        if any(x is not None for x in (thread, register, feeds, reuse_as)):
            raise InvalidInput("Of a layout in tensor memory, ask only for --element.")
        chip = "sm_100" if arch == "sm_90" else arch
        tensor_layouts.describe(opcode_in(opcode), operand, idesc, element, chip, svg, as_json)
        return
    if idesc is not None:
        raise InvalidInput("Only tcgen05.mma has an instruction descriptor. Leave --idesc out.")
    op = instruction(full_opcode(opcode), arch)
    layout = op.layout(operand)
    if sum(x is not None for x in (element, thread, feeds, reuse_as)) > 1 or (register is not None and thread is None):
        raise InvalidInput(
            "Ask one thing at a time: --element, --thread (with or without --register), --feeds or --reuse-as."
        )
    block = check_int("--block", block, 0, layout.products - 1)
    save_picture(svg, op, operand=operand, block=block)
    if feeds is not None:
        row, col = integers(feeds, "--feeds", 2)
        found = op.feeds(row, col, block)
        data = {
            "d": _record(found.d),
            "c": _record(found.c),
            "a": [*map(_record, found.a)],
            "b": [*map(_record, found.b)],
        }
        report(as_json, data | {"a_lanes": found.lanes("a"), "b_lanes": found.lanes("b")}, found)
    elif reuse_as is not None:
        reuse = layout.reuse_as(instruction(full_opcode(reuse_as), arch).layout("a"))
        report(
            as_json,
            {"reusable": bool(reuse), "movement": reuse.movement, "exchanges": reuse.exchanges},
            reuse,
            found=not reuse,
        )
    elif element is not None or thread is not None:
        if thread is not None:
            places = layout.contents(thread, register)
        else:
            row, col = integers(element or "", "--element", 2)
            places = layout.locate(row, col, block)
        records = [_record(place) for place in places]
        if layout.products > 1:
            for record, place in zip(records, places, strict=True):
                record["block"] = int(layout.product_of_value[place.thread, place.value])
        report(as_json, {"places": records}, Table.of(records))
    else:
        rows = [[i, *(f"{t}.{v}" for t, v in row)] for i, row in enumerate(layout.holders(block).tolist())]
        heading = f"{operand.upper()} of {op}, as thread.value, {layout.register_bits // layout.bits} to a register"
        if layout.products > 1:
            heading += f", block {block} of {layout.products}"
        table = Table(["\\".join(layout.axes), *range(layout.shape[1])], rows)
        whole = {
            "shape": layout.shape,
            "cute": layout.cute(),
            "registers": layout.registers,
            "coords": layout.coords if as_json else None,
        }
        report(as_json, whole, heading, table, f"CuTe: {layout}")


def _record(place: Place) -> dict[str, Any]:
    return place._asdict() | {"bits": f"{place.bits[-1]}:{place.bits[0]}"}
