"""`hwsim convert`."""

from __future__ import annotations

from typing import Annotated

import typer

from hwsim.cli.inputs import values, words
from hwsim.cli.output import Json, Table, report
from hwsim.numerics.arrays import as_bits
from hwsim.numerics.conversion import convert
from hwsim.numerics.floats import describe
from hwsim.numerics.formats import format_of


def command(
    numbers: Annotated[list[str], typer.Argument(help="Numbers such as -1.5, or bit patterns such as 0x7FFF8C22.")],
    to: Annotated[str, typer.Option(help="The type to convert to, or several.")],
    source: Annotated[
        str, typer.Option("--from", help="Their type. A number is first rounded to it, as in C.")
    ] = "f32",
    rounding: Annotated[str, typer.Option(help="rn, rna, rz, rm, rp, rni, rzi, rmi or rpi.")] = "rn",
    ftz: Annotated[bool, typer.Option("--ftz")] = False,
    sat: Annotated[bool, typer.Option("--sat")] = False,
    satfinite: Annotated[bool, typer.Option("--satfinite")] = False,
    relu: Annotated[bool, typer.Option("--relu")] = False,
    as_json: Json = False,
) -> None:
    """Convert as PTX's cvt does.

    \b
    Example:
      hwsim convert 0.1 -500 0x7FFF8C22 --to bf16,e4m3 --satfinite
    """
    given = as_bits(values(numbers, format_of(source), "A value", rounds=True), "values", source)
    columns = [given]
    for target in words(to) or [to]:
        columns.append(
            as_bits(
                convert(given, target, rounding, ftz=ftz, sat=sat, satfinite=satfinite, relu=relu), "result", target
            )
        )
    data = [
        {"type": x.format, "bits": [*map(x.format.hex, x.codes)], "values": [value.item() for value in x.to_numpy()]}
        for x in columns
    ]
    rows = zip(*([describe(code, x.format) for code in x.codes] for x in columns), strict=True)
    report(as_json, {"input": data[0], "results": data[1:]}, Table([x.format for x in columns], list(rows)))
