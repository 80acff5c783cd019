"""`hwsim exec`."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, get_args

import typer

from hwsim import ptx
from hwsim.cli.output import Arch
from hwsim.errors import check_choice, check_int
from hwsim.frontends.cuda import supervisor
from hwsim.frontends.cuda.options import Options
from hwsim.frontends.cuda.report import MARGIN, Event, Kind
from hwsim.frontends.triton import child_environment
from hwsim.memory.findings import CHECKS
from hwsim.ptx.host.kernel import DEFAULT_MAX_STEPS

CONTEXT_SETTINGS = {"allow_interspersed_args": False}
"""Options after the program's name are the program's."""


def command(
    program: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
    arch: Arch = "sm_90",
    sms: Annotated[int | None, typer.Option(help="How many SMs the device has. By default, the chip's own.")] = None,
    checks: Annotated[
        str, typer.Option(help="error, strict (notes too), warn (run on past hazards) or off.")
    ] = "error",
    max_steps: Annotated[int, typer.Option(help="The most instructions for one CTA.")] = DEFAULT_MAX_STEPS,
    autotune: Annotated[str, typer.Option(help="Which of a Triton autotuner's configurations run.")] = "first",
    capture: Annotated[Path | None, typer.Option(help="A folder in which to save each launch.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="End with a line of JSON.")] = False,
) -> None:
    """Run a CUDA program, or a Python one, on a simulated GPU. Findings go to standard error.

    The exit status is 1 after a finding, and otherwise the program's own. But it is 2 in place of 0 if hwsim could
    not run the program's code.

    \b
    Example:
      hwsim exec --arch sm_90 -- nvcc -run examples/reduction.cu
    """
    device, checks = ptx.Device(arch, sms), check_choice("--checks", checks, CHECKS)
    watch = None
    if capture:
        from hwsim.conform.capture import Capture

        watch = Capture(capture).watching
    options = Options(device.arch, device.sms, checks, check_int("--max-steps", max_steps, 1), watch)
    environment = {**os.environ, **child_environment(device.arch, checks, device.sms, autotune, max_steps=max_steps)}
    ending = supervisor.run(program, options, environment)
    counts = Counter(event.kind for event in ending.events)
    status = 1 if counts["error"] else ending.status or (2 if counts["refusal"] else 0)
    if as_json:
        print(json.dumps({"ok": status == 0, "status": ending.status, **_details(ending.events)}))
    elif ending.events:
        kinds = [kind for kind in get_args(Kind) if counts[kind] or kind in ("launch", "error")]
        tally = ", ".join(_counted(counts[kind], kind) for kind in kinds)
        print(f"{MARGIN}hwsim on {device.arch}: {tally}", file=sys.stderr)
    raise typer.Exit(status)


def _details(events: list[Event]) -> dict[str, object]:
    def of_kind(kind: str) -> list[dict[str, str]]:
        return [
            {"in": each.subject, "code": each.code, "message": each.message} for each in events if each.kind == kind
        ]

    return {
        "launches": Counter(event.subject for event in events if event.kind == "launch"),
        "findings": of_kind("error"),
        "notes": of_kind("note"),
        "warnings": of_kind("warning"),
        "refusals": of_kind("refusal"),
    }


def _counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"
