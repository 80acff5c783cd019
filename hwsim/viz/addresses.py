"""Pictures of shared memory: swizzles, descriptors and banks."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from hwsim.errors import InvalidInput, check_choice
from hwsim.layout.swizzles import CHUNK_BYTES, ROW_BYTES, Swizzle
from hwsim.memory.banks import BANK_BYTES, BankReport
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import Format, TypeLike, format_of
from hwsim.viz.canvas import LINE, MARGIN, Canvas, Cell, Picture, colour
from hwsim.warpgroup import Descriptor, Tile
from hwsim.warpgroup.descriptor import MAJORS, Major
from hwsim.warpgroup.linting import lint_descriptor, operand_of
from hwsim.warpgroup.meaning import fields_of

_MOST_ROWS, _BIT = 40, 12


def swizzle(pattern: Swizzle, title: str | None, dtype: TypeLike = "f16") -> Picture:
    canvas, format = Canvas(title or pattern.describe()), format_of(dtype)
    canvas.paragraph(
        f"CuTe: {pattern.cute()} on bytes, and {pattern.cute(format)} on {format} elements.\n"
        "Each 16-byte chunk of memory is labelled with the offset that it had before the swizzle.",
        "faint",
    )
    for unit, bits in (("bytes", 8), (f"{format} elements", format.bits)):

        def cell(row: int, chunk: int, bits: int = bits) -> Cell:
            source = pattern.apply(row * ROW_BYTES + chunk * CHUNK_BYTES)
            return 8 * source // bits, colour(source % ROW_BYTES // CHUNK_BYTES)

        rows, cols = (range(0, 64 * step // bits, 8 * step // bits) for step in (ROW_BYTES, CHUNK_BYTES))
        canvas.grid(unit.rjust(14), rows, [f"+{col}" for col in cols], cell)
    return canvas.picture()


def descriptor(
    shown: Descriptor,
    title: str | None,
    shape: tuple[int, int] | None = None,
    dtype: TypeLike = None,
    major: Major | None = None,
) -> Picture:
    if shown.origin is not None:
        dtype = dtype or shown.origin[0].format
    major, (shape, format) = (
        check_choice("major", major or shown.major or "K", MAJORS),
        operand_of(None, "a", shape, dtype),
    )
    canvas, fields = Canvas(title or f"Descriptor {shown:#018x}"), fields_of(shown, major)
    for bit in range(64):
        owner = next((i for i, field in enumerate(fields) if 0 <= bit - field.low < field.width), None)
        digit = shown.encode() >> bit & 1
        style = colour(owner) if owner is not None else "alarm" if digit else "blank"
        canvas.box(MARGIN + (63 - bit) * _BIT, canvas.y + LINE, _BIT, LINE, style, digit)
    for field in fields:
        canvas.text(
            MARGIN + (64 - field.low - field.width / 2) * _BIT,
            canvas.y,
            field.name[: max(4, 2 * field.width - 2)],
            "mid",
        )
    canvas.y += 2 * LINE + 10
    canvas.paragraph("\n".join(f"{x.bits:>5} {x.name} = {x.value}: {x.meaning}" for x in fields))
    for lint in lint_descriptor(shown, shape=shape, dtype=format, major=major):
        canvas.paragraph(str(lint), "alarm")
    _footprint(canvas, shown.addresses(shape, format, major), format, major)
    return canvas.picture()


def tile(shown: Tile, title: str | None) -> Picture:
    if not shown.rows * shown.k:
        raise InvalidInput("The tile is empty, so there is nothing to show.")
    canvas = Canvas(title or f"A tile of {shown.operand.upper()} at {shown.address:#x}, with {Swizzle(shown.swizzle)}")
    _footprint(canvas, shown.addresses(), shown.format, shown.major)
    return canvas.picture()


def _footprint(canvas: Canvas, addresses: Array, format: Format, major: Major) -> None:
    per_chunk, holders = 8 * CHUNK_BYTES // format.bits, defaultdict(list)
    steps = (1, per_chunk) if major == "K" else (per_chunk, 1)
    for (i, j), address in np.ndenumerate(addresses[:: steps[0], :: steps[1]]):
        holders[int(address)].append((i * steps[0], j * steps[1]))
    rows = sorted({address // ROW_BYTES * ROW_BYTES for address in holders})
    canvas.paragraph(
        f"The footprint of {addresses.shape[0]} x {addresses.shape[1]} {format}, {major}-major. Each 16 bytes are "
        "labelled "
        "with their first element, as row,k. A ! marks bytes that several elements share.",
        "faint",
    )

    def cell(i: int, chunk: int) -> Cell:
        if not (found := holders.get(rows[i] + CHUNK_BYTES * chunk)):
            return "", "blank"
        label = "{},{}".format(*found[0])
        return (f"{label}!", "alarm") if len(found) > 1 else (label, colour(found[0][major != "K"] % 8))

    canvas.grid(
        "address", [f"{row:#x}" for row in rows[:_MOST_ROWS]], [f"+{x}" for x in range(0, ROW_BYTES, CHUNK_BYTES)], cell
    )
    if len(rows) > _MOST_ROWS:
        canvas.paragraph(f"and {len(rows) - _MOST_ROWS} more rows, up to {rows[-1]:#x}", "faint")


def banks(report: BankReport, title: str | None) -> Picture:
    lines = str(report).splitlines()
    canvas, banking = Canvas(title or lines[0]), report.banking
    canvas.paragraph(
        "Each row is one wavefront. A cell has the first lane that wants that word; + means that others do too.",
        "faint",
    )
    names, table = [], []
    for phase, count in enumerate(report.phases):
        words: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(banking.banks)]
        for lane in banking.lanes_by_phase[phase].tolist():
            address = int(report.addresses[lane])
            for word in (
                range(address // BANK_BYTES, -(-(address + report.width) // BANK_BYTES)) if address >= 0 else ()
            ):
                words[word % banking.banks][word].append(lane)
        for turn in range(count):
            names.append(f"conflict {turn}" if turn else f"phase {phase}")
            served = ([*bank.values()][turn] if turn < len(bank) else None for bank in words)
            table.append(
                [
                    (f"{x[0]}{'+' * (len(x) > 1)}", "alarm" if turn else colour(phase)) if x else ("", "blank")
                    for x in served
                ]
            )
    canvas.grid("bank", names, range(banking.banks), lambda i, j: table[i][j])
    canvas.paragraph("\n".join(line for line in lines if line.startswith("Cure")))
    return canvas.picture()
