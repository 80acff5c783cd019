"""`hwsim swizzle`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from hwsim.cli.inputs import integer
from hwsim.cli.output import Json, Svg, Table, report, save_picture
from hwsim.errors import InvalidInput, check_int
from hwsim.layout.swizzles import CHUNK_BYTES, ROW_BYTES, CuteSwizzle, Swizzle
from hwsim.numerics.formats import format_of


def command(
    name: Annotated[str, typer.Argument(help="none, 32, 64, 128, or any of CuTe's, such as Swizzle<3,4,3>.")] = "128",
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
    if isinstance(pattern, CuteSwizzle):
        _report_own_swizzle(pattern, address, svg, as_json)
        return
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


def _report_own_swizzle(pattern: CuteSwizzle, address: str | None, svg: Path | None, as_json: bool) -> None:
    if svg:
        raise InvalidInput(f"Only the hardware's swizzles have a picture, and {pattern} is none. Leave --svg out.")
    data: dict[str, object] = {"swizzle": None, "description": pattern.describe(), "cute": {"8-bit": str(pattern)}}
    parts: list[object] = [pattern.describe(), "TMA and descriptors lack it, but a kernel can apply it by itself."]
    if address is not None:
        start = check_int("--address", integer(address, "--address"), 0)
        data["address"] = pattern.apply(start)
        parts.append(f"{start:#x} goes to {pattern.apply(start):#x}")
    report(as_json, data, *parts)


def _from_cute(name: str, dtype: str | None) -> tuple[Swizzle | CuteSwizzle, str]:
    """Without a `dtype`, it counts whichever elements make it one of the hardware's, or else bytes."""
    for type in [dtype] if dtype else ["u8", "u16", "u32", "u64", "u4"]:
        with contextlib.suppress(InvalidInput):
            return Swizzle.from_cute(name, type), type
    return CuteSwizzle.parse(name, dtype or "u8"), dtype or "u8"
