"""`hwsim trick`."""

from __future__ import annotations

from typing import Annotated

import typer

from hwsim.cli.inputs import integer
from hwsim.cli.output import Json, Table, report
from hwsim.numerics import tricks


def command(
    name: Annotated[str | None, typer.Argument(help="Without one, all are listed.")] = None,
    registers: Annotated[list[str] | None, typer.Argument(help="Its 32-bit inputs in hexadecimal, to trace.")] = None,
    as_json: Json = False,
) -> None:
    """Show a conversion trick, or trace it on one input. It exits with 1 if the trick gets that input wrong.

    \b
    Example:
      hwsim trick s8_to_bf16 0x807F01FF
    """
    if name is None:
        records = [
            {"name": x.name, "known_failures": len(x.failures), "users": x.users} for x in tricks.CATALOGUE.values()
        ]
        report(as_json, {"tricks": records}, Table.of(records))
        return
    trick = tricks.get(name)
    data = {
        "name": trick.name,
        "program": str(trick.program).splitlines(),
        "order": trick.order,
        "description": str(trick),
    }
    if not registers:
        report(as_json, data, trick)
        return
    inputs = [integer(text, "A register", hexadecimal=True) for text in registers]
    trace, wrong = trick.trace(*inputs), trick.wrong(*inputs)
    results = [f"0x{word:08X}" for word in trick.registers(*inputs)]
    report(as_json, data | {"registers": results, "wrong": wrong, "trace": trace}, trace, found=bool(wrong.any()))
