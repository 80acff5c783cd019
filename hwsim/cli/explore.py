"""`hwsim explore`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hwsim.cli.inputs import full_opcode
from hwsim.cli.output import Json, report
from hwsim.files import write_atomically
from hwsim.viz import explorer_page


def command(
    out: Annotated[Path, typer.Option("--out", "-o")] = Path("hwsim-explorer.html"),
    instruction: Annotated[str | None, typer.Option(help="The opcode to open on.")] = None,
    title: str = "hwsim explorer",
    as_json: Json = False,
) -> None:
    """Write an interactive page of layouts and addresses, which works offline.

    \b
    Example:
      hwsim explore --out explorer.html
    """
    write_atomically(out, explorer_page(title, instruction and full_opcode(instruction)).encode(errors="replace"))
    report(as_json, {"out": out}, f"Open {out.resolve().as_uri()}")
