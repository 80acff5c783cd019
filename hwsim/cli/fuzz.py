"""`hwsim fuzz`."""

from __future__ import annotations

import math
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from hwsim.cli.output import Json, Table, complain, report
from hwsim.errors import Unsupported, either
from hwsim.files import as_argument, check_writable_folder
from hwsim.fuzz.campaign import Schedule
from hwsim.fuzz.dialect import AVOIDABLE
from hwsim.fuzz.folder import run_into
from hwsim.fuzz.judging import DEFAULT_TIMEOUT
from hwsim.fuzz.summary import Summary
from hwsim.fuzz.trials import Campaign
from hwsim.fuzz.verdicts import Verdict

_WIDTH = 120


def command(
    compiler: Annotated[str, typer.Argument(help="triton, gluon or mosaic.")],
    arch: Annotated[str | None, typer.Option(help="The chip.", show_default="sm_90, or the device's")] = None,
    seed: Annotated[int, typer.Option(help="With a trial's number, it decides the program.")] = 0,
    trials: Annotated[int | None, typer.Option(help="With no limit, it runs until Ctrl-C.")] = None,
    minutes: Annotated[float | None, typer.Option(help="No trial starts after this time.")] = None,
    first: Annotated[int, typer.Option(help="The first trial's number.")] = 0,
    out: Annotated[Path, typer.Option(help="The folder for each failure's script and note.")] = Path("found"),
    jobs: Annotated[int | None, typer.Option(help="Trials at once.", show_default="one for each core")] = None,
    without: Annotated[list[str] | None, typer.Option(help=f"Do not draw this: {either(AVOIDABLE)}.")] = None,
    shrink: Annotated[bool, typer.Option(help="Make failing programs small.")] = True,
    device: Annotated[bool, typer.Option("--device", help="Also hold a real GPU's bits against hwsim's.")] = False,
    timeout: Annotated[float, typer.Option(help="A compiler hangs after these seconds of CPU time.")] = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> None:
    """Draw kernels, and find those that a compiler gets wrong. After Ctrl-C, the same command goes on.

    \b
    Example:
      hwsim fuzz triton --arch sm_90 --seed 7 --trials 2 --out found
    """
    schedule = Schedule(first, trials, None if minutes is None else 60 * minutes, jobs)
    check_writable_folder(out)
    campaign = Campaign.of(
        compiler, seed, arch=arch, without=without or (), shrinks=shrink, on_device=device, timeout=timeout
    )
    with _progress_bar(schedule) as show:
        summary = run_into(out, campaign, schedule, show)
    if summary.was_interrupted:
        complain("warning", "Interrupted. The same command goes on from here.")
    report(as_json, summary.to_json(), *_told(summary), found=bool(summary.failures))
    if summary.was_interrupted and (trials or minutes):
        raise typer.Exit(2)
    if not summary.verdicts[Verdict.PASSED]:
        raise Unsupported("No program was both compiled and run, so nothing has been tested. See the causes above.")


@contextmanager
def _progress_bar(schedule: Schedule) -> Iterator[Callable[[Summary], object]]:
    """On a terminal. With no limit, it only shows that something is going on."""
    console, start = Console(stderr=True), time.monotonic()
    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1 if schedule.trials or schedule.seconds else None)

        def show(summary: Summary) -> None:
            of_trials = summary.trials / (schedule.trials or math.inf)
            of_time = (time.monotonic() - start) / (schedule.seconds or math.inf)
            counts = f"Trials: {summary.trials:,}, causes of failure: {len(summary.scripts)}"
            bar.update(task, description=counts, completed=max(of_trials, of_time))

        yield show


def _told(summary: Summary) -> list[object]:
    campaign, families = summary.campaign, summary.opcode_families
    counts = ", ".join(f"{summary.verdicts[each]:,} {each}" for each in Verdict if summary.verdicts[each])
    parts: list[object] = [f"{campaign.versions}; {campaign.target.chip}, seed {campaign.seed}"]
    parts.append(f"Trials: {summary.trials:,} ({counts or 'none ended'})")
    if summary.resumed:
        parts.append(f"Of those, from before the interruption: {summary.resumed:,}")
    if device := campaign.device:
        parts.append(
            f"Equal on {device.name}: {summary.device_programs:,} programs, {summary.device_elements:,} elements"
        )
    parts.append(textwrap.fill(f"PTX opcodes reached: {len(summary.opcodes):,} forms of {', '.join(families)}", _WIDTH))
    others = [(each["verdict"], len(each["trials"]), each["cause"]) for each in summary.skipped]
    others += [("accepted", count, reason) for reason, count in summary.accepted.most_common()]
    if others:
        parts += [" ", Table(("no failure", "trials", "cause"), others)]
    if failures := summary.failures:
        rows = [
            (x["verdict"], len(x["trials"]), x["script"] and as_argument(x["script"]), x["cause"]) for x in failures
        ]
        parts += [" ", Table(("failure", "trials", "script", "cause"), rows)]
    return parts
