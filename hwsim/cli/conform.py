"""`hwsim conform`."""

from __future__ import annotations

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict
from fnmatch import fnmatch
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import typer

from hwsim import conform
from hwsim.cli.output import Json, Table, group, printable, report
from hwsim.conform.capture import captured_probes
from hwsim.conform.probes import all_probes, compiled
from hwsim.conform.recorder import first_hardware, make_folder
from hwsim.conform.status import status as evidence_status
from hwsim.errors import InvalidInput, check_choice
from hwsim.isa.chips import chip_of, is_amx

app = group("Record on real hardware, and replay anywhere.", "hwsim conform status")

_NO_EVIDENCE = "Results from the simulator are no evidence about hardware."


@app.command()
def record(
    out: Annotated[Path, typer.Option(help="The folder. Recordings that are there already are kept.")],
    only: Annotated[str, typer.Option(help="Only the probes whose names match this pattern.")] = "*",
    kernels: Annotated[
        Path, typer.Option(help="Compiled kernels to run too.", show_default="a checkout's")
    ] = compiled.FOLDER,
    captured: Annotated[
        Path | None, typer.Option(help="A folder from hwsim exec --capture, whose launches run in place of the probes.")
    ] = None,
    simulate: Annotated[
        str | None, typer.Option(help="Try the harness on hwsim as this chip. That is no evidence.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run every probe that the hardware here supports, and save the results.

    \b
    Example, with hardware: hwsim conform record --out conformance/recordings/h100
    Example:
      hwsim conform record --out trial --only 'shfl*' --simulate sm_90
    """
    results, is_simulated = {}, False
    for device in [conform.Simulator(_arch(simulate))] if simulate else conform.present_hardware():
        arch, is_simulated = device.origin.arch, is_simulated or device.origin.kind == "simulator"
        probes = captured_probes(captured, arch) if captured else all_probes(arch, kernels)
        probes = [probe for probe in probes if fnmatch(probe.name, only)]
        for number, (name, result) in enumerate(conform.record(device, probes, out), 1):
            results[name] = result
            print(printable(f"[{number}/{len(probes)}] {name}: {result}"), file=sys.stderr, flush=True)
    if not results:
        raise InvalidInput(f"No probe matches {only!r}. Try a pattern such as 'wgmma*'.")
    totals = Counter(result.split()[0].rstrip(":") for result in results.values())
    summary = f"{', '.join(f'{count} {kind}' for kind, count in totals.items())}. Now run: hwsim conform replay {out}"
    report(
        as_json,
        {"probes": results, "totals": totals, "simulated": is_simulated},
        summary,
        is_simulated and _NO_EVIDENCE,
    )


@app.command()
def replay(
    paths: Annotated[list[Path], typer.Argument(help="Recordings, or folders of them or of the public text files.")],
    as_json: Json = False,
) -> None:
    """Compare the model with recordings, bit for bit. It needs no hardware.

    \b
    Example:
      hwsim conform replay trial
    """
    results = list(conform.replay(*paths))
    cases, mismatches = sum(x.cases for x in results), sum(x.mismatches for x in results)
    simulated = sum(x.cases for x in results if x.origin == "simulator")
    data = {"cases": cases, "mismatches": mismatches, "hardware_cases": cases - simulated}
    rows = [(x.name, x.device, x.cases, x.mismatches, x.verdict) for x in results]
    report(
        as_json,
        data | {"probes": [asdict(x) | {"verdict": x.verdict} for x in results]},
        Table(["probe", "device", "cases", "mismatches", "verdict"], rows),
        *(f"{x.name}: {x.note}" for x in results if x.mismatches),
        f"{mismatches} mismatches in {cases} cases.",
        simulated and _NO_EVIDENCE,
        found=mismatches > 0,
    )


@app.command()
def fuzz(
    against: Annotated[str, typer.Option(help="device, or engines to hold Numba's against NumPy's.")] = "device",
    arch: Annotated[str, typer.Option(help="The chip, with --against engines.")] = "sm_90",
    seed: int = 0,
    trials: Annotated[int | None, typer.Option(help="With no limit, it runs until a mismatch or Ctrl-C.")] = None,
    seconds: float | None = None,
    jobs: Annotated[int, typer.Option(min=1, max=256, help="Processes to share the trials among.")] = 1,
    out: Annotated[Path, typer.Option(help="The folder for a mismatch's recording.")] = Path(),
    as_json: Json = False,
) -> None:
    """Try random instructions until one differs, then shrink it and save it as a recording.

    \b
    Example:
      hwsim conform fuzz --against engines --trials 2
    """
    on_device = check_choice("--against", against, ("device", "engines")) == "device"
    device = first_hardware if on_device else partial(conform.Simulator, _arch(arch), "numba")
    done = cases = 0
    note = path = None
    with ProcessPoolExecutor(jobs, get_context("spawn")) if jobs > 1 else nullcontext() as executor:
        try:
            for trial in conform.fuzz(device, seed, trials=trials, seconds=seconds, executor=executor):
                done, cases = done + 1, cases + trial.cases
                if trial.recording:
                    note, path = trial.note, trial.recording.save(make_folder(out))
                    break
        except KeyboardInterrupt:
            pass
    data = {"trials": done, "cases": cases, "mismatches": int(bool(path)), "note": note, "recording": path}
    text = f"{note}\nSaved as {path}." if path else f"No mismatch in {done} trials, of {cases} cases."
    report(as_json, data, text, not on_device and _NO_EVIDENCE, found=bool(path))


@app.command()
def status(
    paths: Annotated[list[Path] | None, typer.Argument(help="Recordings of your own, to replay and count too.")] = None,
    as_json: Json = False,
) -> None:
    """List every modelled behaviour with its evidence.

    \b
    Example:
      hwsim conform status
    """
    table = evidence_status(conform.replay(*paths) if paths else ())
    rows = [{"behaviour": name, "level": x.level, "cases": x.cases, "source": x.source} for name, x in table.items()]
    totals = Counter(str(x.level) for x in table.values())
    summary = ", ".join(f"{count} {level}" for level, count in totals.most_common())
    report(as_json, {"behaviours": rows, "totals": totals}, Table.of(rows), summary)


def _arch(name: str) -> str:
    return "amx" if is_amx(name) else chip_of(name).name
