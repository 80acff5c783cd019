"""`hwsim banks`."""

from __future__ import annotations

import re
from typing import Annotated

import typer

from hwsim.cli.formulas import tabulate
from hwsim.cli.inputs import integer, words
from hwsim.cli.output import Json, Svg, report, save_picture
from hwsim.layout.swizzles import Swizzle
from hwsim.memory import bank_conflicts
from hwsim.numerics.arrays import as_numpy


def command(
    addresses: Annotated[list[str], typer.Argument(help="Each lane's byte address, or a formula in lane.")],
    width: Annotated[int, typer.Option(help="Bytes a lane: 1, 2, 4, 8 or 16. For ldmatrix, 16.")] = 4,
    swizzle: Annotated[str, typer.Option(help="Apply this swizzle first.")] = "none",
    pitch: Annotated[int | None, typer.Option(help="Bytes a row, for the advice on padding.")] = None,
    svg: Svg = None,
    as_json: Json = False,
) -> None:
    """The bank conflicts of one warp's access, and their cure. It exits with 1 if there are any.

    \b
    Example:
      hwsim banks 'lane*128' --width 16 --swizzle 128
    """
    text = " ".join(addresses)
    is_formula = re.search(r"lane|[*+^%]", text, re.I)
    is_hex = any(re.fullmatch(r"[0-9]*[a-f][0-9a-f]*", word, re.I) for word in words(text))  # then all of them are
    numbers = (integer(word, "An address", hexadecimal=is_hex) for word in words(text))
    given = tabulate(text, lane=32) if is_formula else as_numpy(list(numbers), "addresses")
    found = bank_conflicts(Swizzle.of(swizzle).apply(given) if given.dtype.kind == "i" else given, width, pitch=pitch)
    save_picture(svg, found)
    names = ("ways", "conflicts", "wavefronts", "phases", "collisions", "cures")
    report(as_json, {name: getattr(found, name) for name in names}, found, found=found.conflicts > 0)
