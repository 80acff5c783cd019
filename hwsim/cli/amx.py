"""`hwsim amx`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from hwsim.amx import TileConfig
from hwsim.amx.vnni import vnni_positions
from hwsim.cli.inputs import integers, words
from hwsim.cli.output import Json, Svg, Table, group, report, save_picture
from hwsim.errors import InvalidInput, check_int
from hwsim.files import read_text
from hwsim.numerics.formats import format_of

app = group("Intel AMX's tile configuration and VNNI packing.", "hwsim amx vnni")


@app.command()
def config(
    given: Annotated[
        list[str], typer.Argument(help="ROWSxBYTES for each tile; or 64 bytes, in hexadecimal or in a file.")
    ],
    as_json: Json = False,
) -> None:
    """Build or decode a tile configuration. It exits with 1 if LDTILECFG would fault.

    \b
    Example:
      hwsim amx config 16x64 16x64 16x64
    """
    parts = words(given)
    file = Path(given[0]) if len(given) == 1 and len(given[0]) < 128 and Path(given[0]).is_file() else None
    parts = words(read_text(file)) if file else parts
    if file and file.stat().st_size == 64:
        found = TileConfig.decode(file.read_bytes())
    elif 0 < len(parts) <= 8 and all(re.fullmatch(r"\d{1,3}x\d{1,5}", part, re.I) for part in parts):
        shapes = [[int(x) for x in part.lower().split("x")] for part in parts]
        found = TileConfig([rows for rows, _ in shapes], [colsb for _, colsb in shapes])
    else:
        try:
            found = TileConfig.decode(
                bytes.fromhex("".join(re.sub("0x|_", "", part.lower()).zfill(2) for part in parts))
            )
        except ValueError as error:
            cause = error if isinstance(error, InvalidInput) else "That is no file, and no configuration."
            raise InvalidInput(f"{cause} Or pass up to eight shapes such as 16x64.") from None
    problems = list(found.problems())
    data = {name: getattr(found, name) for name in ("palette", "start_row", "rows", "colsb")}
    report(
        as_json,
        data | {"bytes": found.encode().hex(), "problems": problems},
        found,
        found.encode().hex(" ", -16),
        found=bool(problems),
    )


@app.command()
def vnni(
    dtype: str = "s8",
    shape: Annotated[str, typer.Option(help="KxN of B.")] = "8x4",
    element: Annotated[str | None, typer.Option(help="K,N: where this one goes.")] = None,
    svg: Svg = None,
    as_json: Json = False,
) -> None:
    """Where each element of B goes.

    \b
    Example:
      hwsim amx vnni --dtype bf16 --element 5,3
    """
    (k, n), size = integers(shape, "--shape", 2), format_of(dtype).bits // 8
    places, group = vnni_positions(dtype, k, n), 4 // max(1, size)
    rule = f"B[k, n] sits in row k // {group}, byte 4n + {f'{size} * (k % {group})' if size > 1 else 'k % 4'}."
    if svg:
        from hwsim.viz import Vnni

        save_picture(svg, Vnni(dtype, k, n))
    if element is None:
        rows = [[i, *(f"{x},{y}" if x < k else "zero" for x, y in row)] for i, row in enumerate(places.tolist())]
        report(as_json, {"rule": rule, "rows": places}, rule, Table(["row\\byte", *range(0, 4 * n, size)], rows))
    else:
        i, j = (check_int("--element", x, 0) for x in integers(element, "--element", 2))
        row, at = divmod(int((vnni_positions(dtype, i + 1, j + 1) == (i, j)).all(axis=-1).argmax()), group * (j + 1))
        report(
            as_json, {"rule": rule, "row": row, "byte": at * size}, rule, f"B[{i}, {j}]: row {row}, byte {at * size}"
        )
