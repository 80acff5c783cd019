"""`hwsim list`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from hwsim.cli.output import Arch, Json, Table, report
from hwsim.errors import check_choice
from hwsim.isa.chips import GPUS
from hwsim.isa.selection import UNITS, gemm_forms
from hwsim.isa.vendors import opcodes

_KINDS = ("architectures", "instructions", "ptx")


def command(
    what: Annotated[
        str, typer.Argument(help="architectures, instructions (matrix multiplies), or ptx (all that `run` takes).")
    ] = _KINDS[0],
    match: Annotated[list[str] | None, typer.Argument(help="Only entries that have all of these words.")] = None,
    arch: Arch = "sm_90",
    as_json: Json = False,
) -> None:
    """List the chips, or the instruction forms.

    \b
    Example:
      hwsim list instructions wgmma m64n64 bf16
    """
    what = "arch" if what.lower() == "chips" else what
    kind = check_choice(
        "What to list", next((x for x in _KINDS if x.startswith(what.lower().rstrip("s"))), what), _KINDS
    )
    entries: list[Any]
    if kind == "architectures":
        entries = [
            {
                "arch": name,
                "units": ", ".join(x for x in UNITS if any(gemm_forms(chip, x))),
                "also_known_as": ", ".join(chip.aliases),
            }
            for name, chip in GPUS.items()
        ] + [{"arch": "amx", "units": "tile", "also_known_as": ""}]
    elif kind == "instructions":
        entries = opcodes(arch)
    else:
        from hwsim.ptx.instructions import supported

        entries = supported()
    entries = [
        x
        for x in entries
        if all(word.lower() in (x if isinstance(x, str) else " ".join(x.values())).lower() for word in match or ())
    ]
    report(as_json, {kind: entries}, Table.of(entries) if kind == "architectures" else "\n".join(entries))
