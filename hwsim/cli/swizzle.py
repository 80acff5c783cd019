"""`hwsim swizzle`."""

from __future__ import annotations

from typing import Annotated

import typer

from hwsim.cli.inputs import integer
from hwsim.cli.output import Json, Svg, Table, report, save_picture
from hwsim.errors import InvalidInput, check_int
from hwsim.layout.swizzles import CHUNK_BYTES, ROW_BYTES, Swizzle
from hwsim.numerics.formats import format_of


def command(
    name: Annotated[str, typer.Argument(help="none, 32, 64, 128, or CuTe's Swizzle<3,4,3>.")] = "128",
    address: Annotated[str | None, typer.Option(help="Where this byte goes.")] = None,
    dtype: Annotated[str | None, typer.Option(help="The elements that CuTe's name counts.")] = None,
    svg: Svg = None,
    as_json: Json = False,
) -> None:
    """What a shared-memory swizzle does, and its names in CuTe.

    \b
    Example:
      hwsim swizzle 'Swizzle<3,3,3>' --address 0x490
    """
    pattern, counted = _from_cute(name, dtype) if "," in name else (Swizzle.of(name), dtype)
    names = {f"{format_of(x).bits}-bit": pattern.cute(x) for x in ("u8", "u16", "u32", counted or "u8")}
    rows = [
        [pattern.apply(row * ROW_BYTES + chunk * CHUNK_BYTES) % ROW_BYTES // CHUNK_BYTES for chunk in range(8)]
        for row in range(8)
    ]
    data = {
        "swizzle": pattern.width,
        "description": pattern.describe(),
        "repeat": pattern.atom_bytes,
        "cute": names,
        "chunks": rows,
    }
    parts: list[object] = [
        pattern.describe(),
        "CuTe: " + ", ".join(f"{x} on {bits} elements" for bits, x in names.items()),
    ]
    if address is None:
        parts += [
            "Where each 16-byte chunk of a 128-byte row goes:",
            Table(["address", *range(8)], [[f"{i * ROW_BYTES:#x}", *row] for i, row in enumerate(rows)]),
        ]
    else:
        start = check_int("--address", integer(address, "--address"), 0)
        data["address"] = pattern.apply(start)
        parts.append(f"{start:#x} goes to {pattern.apply(start):#x}")
    save_picture(svg, pattern, dtype=counted or "f16")
    report(as_json, data, *parts)


def _from_cute(name: str, dtype: str | None) -> tuple[Swizzle, str]:
    """Its middle number tells the width of the elements."""
    for type in [dtype] if dtype else ["u16", "u32", "u64", "u4"]:
        try:
            return Swizzle.from_cute(name, type), type
        except InvalidInput:
            if dtype:
                raise
    return Swizzle.from_cute(name), "u8"
