"""Pictures of tensor memory: where an operand's elements or scales lie, and which parts are in use."""

from __future__ import annotations

from functools import partial

import numpy as np

from hwsim.tcgen05 import TensorCore
from hwsim.tcgen05.address import COLUMNS, LANES, QUARTER
from hwsim.tcgen05.layouts import Cells
from hwsim.tcgen05.memory import GRANULE, STRIP_LANES
from hwsim.viz.canvas import Canvas, Cell, Picture, colour

_MOST_PLACES = 16


def cells(shown: Cells, title: str | None, axes: str = "its indices") -> Picture:
    """A row for each lane, and a column for each place within a lane. Long runs of either are cut in the middle."""
    canvas = Canvas(title or "Cells of tensor memory")
    canvas.paragraph(
        f"Each element is labelled with {axes}. A heading is a column, and any bit at which it starts.", "faint"
    )
    held = {tuple(int(each[at]) for each in shown): at for at in np.ndindex(shown.lane.shape)}
    places = sorted({(column, bit) for _, column, bit in held})
    columns: list[tuple[int, int] | None] = [*places]
    if len(places) > _MOST_PLACES:
        columns = [*places[: _MOST_PLACES - 3], None, *places[-2:]]
    lanes: list[int | None] = []
    for first in range(0, int(shown.lane.max()) + 1, STRIP_LANES):
        lanes += (
            [*range(first, first + STRIP_LANES)]
            if shown.lane.max() < QUARTER
            else [first, first + 1, None, first + STRIP_LANES - 1]
        )

    def cell(row: int, col: int) -> Cell:
        lane, place = lanes[row], columns[col]
        if lane is None or place is None:
            return "", "paper"
        at = held.get((lane, *place))
        return ("", "blank") if at is None else (",".join(map(str, at)), colour(place[0] + lane // QUARTER))

    has_bits = bool(shown.bit.any())
    headings = ["..." if x is None else f"{x[0]}:{x[1]}" if has_bits else x[0] for x in columns]
    canvas.grid("lane", ["..." if lane is None else lane for lane in lanes], headings, cell)
    return canvas.picture()


def usage(core: TensorCore, title: str | None) -> Picture:
    canvas = Canvas(title or "Tensor memory")
    canvas.paragraph(
        f"A box is {STRIP_LANES} lanes of {GRANULE} columns. If they are allocated, it says how many of those columns "
        "have been written.",
        "faint",
    )
    written = core.memory.is_written.reshape(core.cta_group, -1, COLUMNS // GRANULE, GRANULE).sum(axis=3)

    def cell(cta: int, row: int, col: int) -> Cell:
        if not core.memory.is_allocated[cta, col]:
            return "", "blank"
        return written[cta, row, col], colour(2 if written[cta, row, col] else 1)

    for cta in range(core.cta_group):
        canvas.grid(f"CTA {cta}, lane", range(0, LANES, STRIP_LANES), range(0, COLUMNS, GRANULE), partial(cell, cta))
    return canvas.picture()
