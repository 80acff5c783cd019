"""`hwsim exec`."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

import typer

from hwsim.cli.output import AcceptFile, writable
from hwsim.errors import InvalidInput
from hwsim.files import printable, write_atomically
from hwsim.frontends import amx
from hwsim.frontends.session.files import Files
from hwsim.frontends.session.programs import Ending
from hwsim.frontends.session.report import MARGIN
from hwsim.frontends.session.settings import Settings
from hwsim.frontends.session.summary import Summary

CONTEXT_SETTINGS = {"allow_interspersed_args": False}
"""Options after the program's name are the program's."""


def command(
    program: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
    arch: Annotated[str | None, typer.Option(help="A GPU, or amx. By default, sm_90.")] = None,
    generation: Annotated[
        str | None, typer.Option(help="For amx: sapphirerapids (the default), graniterapids or graniterapids-d.")
    ] = None,
    sms: Annotated[int | None, typer.Option(help="How many SMs the device has. By default, the chip's own.")] = None,
    checks: Annotated[
        str | None, typer.Option(help="error (the default), strict (notes too), warn (run on past hazards) or off.")
    ] = None,
    accept: AcceptFile = None,
    max_steps: Annotated[int | None, typer.Option(help="The most instructions for one CTA.")] = None,
    budget: Annotated[str | None, typer.Option(help="The most instructions for one launch, such as 1e9.")] = None,
    autotune: Annotated[str | None, typer.Option(help="Which of a Triton autotuner's configurations run.")] = None,
    leaks: Annotated[bool, typer.Option("--leaks", help="Count memory that is never freed as an error.")] = False,
    capture: Annotated[
        Path | None, typer.Option(help="A folder in which to save each launch, or AMX multiply.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="End with a line of JSON.")] = False,
    html: Annotated[Path | None, typer.Option(help="A page for the findings, and each kernel's source.")] = None,
    lcov: Annotated[Path | None, typer.Option(help="An lcov file for the lines of CUDA that ran.")] = None,
    line: Annotated[str | None, typer.Option("--watch", help="Show what a line such as a.cu:42 computes.")] = None,
    junit: Annotated[
        Path | None, typer.Option(help="A file in which to save the outcome, as JUnit's XML.", callback=writable)
    ] = None,
) -> None:
    """Run a CUDA program, or a Python one, on a simulated GPU; or any program with simulated AMX.

    Findings go to standard error. The exit status is 1 after a finding, 2 if hwsim could not do some of the program's
    work, and otherwise the program's own. A setting that is not given comes from the nearest hwsim.toml.

    \b
    Example:
      hwsim exec --arch sm_90 -- nvcc -run examples/reduction.cu
    """
    files = Files.of(html, lcov)
    settings = Settings.of(
        accept,
        arch=arch,
        generation=generation,
        sms=sms,
        checks=checks,
        max_steps=max_steps,
        budget=budget,
        autotune=autotune,
        leaks=leaks or None,
        watch=line,
        keeps_exercises=files.need_exercises,
    )
    if settings.arch == "amx":
        for_gpus = {"sms": sms, "max-steps": max_steps, "budget": budget, "autotune": autotune, "leaks": leaks}
        _refuse_options(settings.arch, {**for_gpus, "lcov": lcov, "watch": line})
        own_status, summary = amx.run(program, settings, os.environ, capture)
    else:
        _refuse_options(settings.arch, {"generation": generation})
        own_status, summary = _run_on_gpu(program, settings, capture)
    status = summary.status or own_status
    if as_json:
        print(json.dumps({"ok": status == 0, "status": own_status, **summary.to_json()}))
    elif not summary.is_empty:
        remarks = [f"hwsim: {remark}" for remark in summary.remarks]
        for line in [*remarks, *summary.instruction_counts, summary.headline]:
            print(f"{MARGIN}{printable(line)}", file=sys.stderr)
    files.write(summary)
    if junit:
        write_atomically(junit, _junit(program, summary, status))
    raise typer.Exit(status)


def _refuse_options(arch: str, options: dict[str, object]) -> None:
    for name, value in options.items():
        if value:
            raise InvalidInput(f"--{name} does not apply to {arch}. Leave it out, or change --arch.")


def _run_on_gpu(program: list[str], settings: Settings, capture: Path | None) -> Ending:
    from hwsim.frontends.cuda import supervisor  # it is slow to import

    watch = None
    if capture:
        from hwsim.conform.capture import Capture

        watch = Capture(capture).watching
    return supervisor.run(program, settings, os.environ, watch)


def _junit(program: list[str], summary: Summary, status: int) -> bytes:
    suite = ElementTree.Element("testsuite", name="hwsim", tests="1", failures=str(int(status != 0)))
    case = ElementTree.SubElement(suite, "testcase", classname="hwsim exec", name=printable(" ".join(program)))
    properties = ElementTree.SubElement(case, "properties")
    for name, value in summary.junit_properties():
        ElementTree.SubElement(properties, "property", name=name, value=value)
    if status:
        ElementTree.SubElement(case, "failure", message=f"It ended with status {status}.").text = str(summary)
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))
