"""`hwsim run`."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import hwsim
from hwsim import ptx
from hwsim.cli.arrays import checked_destination, name_of, names_a_file, read_array, refuse_overwriting, write_arrays
from hwsim.cli.asking import Question
from hwsim.cli.containers import check_size
from hwsim.cli.inputs import integer, integers
from hwsim.cli.output import AcceptFile, Json, Table, report, writable
from hwsim.errors import Fault, Hazard, HazardWarning, InvalidInput
from hwsim.files import printable
from hwsim.findings.accepting import Accept, unmatched
from hwsim.findings.settings import DEFAULT_MAX_STEPS, accepted_entries
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import format_of
from hwsim.warpgroup import TensorMap

_NOT_TEXT = re.compile("[\udc80-\udcff]")  # they stand for bytes that are not UTF-8
_OPTION = re.compile(r",(box|swizzle|dtype|element_strides|oob_fill)=")


def command(
    kernel: Annotated[Path, typer.Argument(help="A .ptx file, or a launch that hwsim exec has captured.")],
    args: Annotated[list[str] | None, typer.Argument(help="One for each parameter.")] = None,
    grid: Annotated[str, typer.Option(help="Such as 2x2.")] = "1",
    block: Annotated[str | None, typer.Option(help="By default, the kernel's .reqntid.")] = None,
    cluster: Annotated[str | None, typer.Option(help="By default, the kernel's .reqnctapercluster.")] = None,
    cooperative: Annotated[bool, typer.Option("--cooperative", help="Let the kernel use grid.sync.")] = False,
    shared: Annotated[str, typer.Option(help="Bytes of dynamic shared memory.")] = "0",
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="An .npz for all arrays, or an .npy for the one result.", callback=checked_destination
        ),
    ] = None,
    entry: Annotated[str | None, typer.Option(help="Which kernel, if there are several.")] = None,
    arch: Annotated[str | None, typer.Option(help="The chip. By default, the PTX's .target.")] = None,
    checks: Annotated[str, typer.Option(help="error, strict (notes too), warn (list every hazard) or off.")] = "error",
    accept: AcceptFile = None,
    compiler: Annotated[
        str | None, typer.Option(help="What made the PTX: nvcc, triton, gluon, mosaic or llvm.")
    ] = None,
    fmad: Annotated[bool, typer.Option(help="Fuse multiplies and adds, as ptxas does.")] = True,
    lazy: Annotated[
        bool, typer.Option("--lazy", help="Refuse an unmodelled opcode only if a thread reaches it.")
    ] = False,
    max_steps: Annotated[int, typer.Option(help="The most instructions for one CTA.")] = DEFAULT_MAX_STEPS,
    banks: Annotated[bool, typer.Option("--banks", help="Count bank conflicts by line.")] = False,
    stop_at: Annotated[
        str | None, typer.Option(help="A line of PTX, or one like k.cu:42. --out gets registers and shared memory.")
    ] = None,
    why: Annotated[str | None, typer.Option(help="Tell where an element such as 'd[3,5]' came from.")] = None,
    view: Annotated[list[str] | None, typer.Option(help="For --why, an array's type and shape: a=f16:64x32.")] = None,
    html: Annotated[Path | None, typer.Option(help="A page for the answer to --why.", callback=writable)] = None,
    as_json: Json = False,
) -> None:
    """Run a kernel from its PTX. Input files are never changed, and --out is written only after a clean run.

    \b
    An argument is a number, null, or an array: FILE, FILE:NAME or zeros:TYPE:SHAPE.
    NAME= before an array names it in --out. After it, ,box=64x64,swizzle=128,dtype=bf16 makes it a tensor map.

    \b
    Example:
      hwsim run conformance/kernels/wmma_gemm.ptx zeros:f16:32x32 zeros:f16:32x32 d=zeros:f32:32x32 32 32 --block 128
    """
    arrays, entries = _Arrays(), accepted_entries(accept)
    options = {"checks": checks, "accept": entries, "max_steps": max_steps, "banks": banks, "trace": bool(why)}
    options["stop_at"] = int(stop_at) if stop_at and stop_at.strip().isdecimal() else stop_at
    if (view or html) and not why:
        raise InvalidInput("--view and --html are for --why. Add it, as in --why 'd[3,5]'.")
    if kernel.suffix.lower() == ".hwrec":
        if args or grid != "1" or block or cluster or cooperative or shared != "0" or entry or compiler:
            raise InvalidInput("A recording holds its own kernel, arguments and sizes. Leave those out.")
        name, start = _recorded_launch(kernel, arch, arrays)
    else:
        loaded = ptx.load(kernel, entry, fmad=fmad, lazy=lazy, compiler=compiler)
        passed = [arrays.argument(index, text) for index, text in enumerate(args or ())]
        sizes = integers(grid, "--grid"), integers(block, "--block") if block else None, integer(shared, "--shared")
        options |= {"cluster": integers(cluster, "--cluster") if cluster else None, "cooperative": cooperative}
        name, start = loaded.name, partial(loaded.launch, *sizes, passed, arch)
    refuse_overwriting(out, [str(kernel), *arrays.by_source])
    question = Question.parse(why, view or (), arrays.named) if why else None
    before = {name: array.copy() for name, array in arrays.named.items()} if out else {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HazardWarning)
            launch = start(**options)
    except (Hazard, Fault) as error:
        if error.finding is None:
            raise
        launch = ptx.Launch([error.finding], printed=error.printed, accepted=list(error.accepted))

    results, stopped = arrays.named, launch.stopped
    if stopped:
        results = {**stopped.registers, "shared": stopped.shared.bytes}
    elif out and out.suffix.lower() != ".npz":
        changed = {name: x for name, x in results.items() if x.tobytes() != before[name].tobytes()}
        results = changed or {name: results[name] for name in arrays.fresh} or results
    if out and not launch.findings:
        write_arrays(out, results)
    story = question.answer(launch, arrays.named) if question and launch.trace else None
    if story and html:
        hwsim.viz.story_page(story).save(html)
    _report(name, launch, story, unmatched(entries, launch.accepted), shows_registers=not out, as_json=as_json)


def _report(
    kernel: str,
    launch: ptx.Launch,
    story: ptx.Story | None,
    idle: list[Accept],
    *,
    shows_registers: bool,
    as_json: bool,
) -> None:
    stopped, counts = launch.stopped, ("line", "opcode", "accesses", "wavefronts", "conflicts")
    uses = [{name: getattr(use, name) for name in counts} for _, use in sorted(launch.banks.items())]
    data = {
        "ok": not launch.findings,
        "steps": launch.steps,
        "findings": [finding.to_json() for finding in launch.findings],
        "accepted": [finding.to_json() for finding in launch.accepted],
        "unmatched": [asdict(entry) for entry in idle],
        "notes": [note.to_json() for note in launch.notes],
        "printed": launch.printed,
        "banks": uses,
    }
    parts: list[object] = [finding.explanation for finding in launch.findings]
    parts += [f"Note: {note}" for note in launch.notes]
    parts += [entry.unmatched_remark for entry in idle]
    if uses:
        parts.append(Table.of(uses))
    if stopped:
        data["registers"] = stopped.registers
    if story:
        data["story"] = story.to_json()
        parts.append(story)
    if stopped and stopped.computed:
        parts.append(stopped)
    elif stopped and shows_registers:
        rows = [[name, " ".join(f"{int(x):#x}" for x in values[:4])] for name, values in stopped.registers.items()]
        parts.append(Table(["register", "threads 0-3"], rows))
    if not launch.findings:
        side = "after" if stopped and isinstance(stopped.line, str) else "before"
        ending = f"stopped {side} line {stopped.line}" if stopped else "ran to its end"
        accepted = f" but {len(launch.accepted)} accepted" if launch.accepted else ""
        parts.append(f"{kernel} {ending}, in {launch.steps} steps, with no finding{accepted}.")
    printed = launch.printed.removesuffix("\n")
    if _NOT_TEXT.search(printed) and not as_json:
        typer.echo(printable(printed).encode(errors="surrogateescape"))
        printed = ""
    report(as_json, data, printed, *parts, found=bool(launch.findings))


def _recorded_launch(path: Path, arch: str | None, arrays: _Arrays) -> tuple[str, Callable[..., ptx.Launch]]:
    from hwsim.conform import Recording

    recording = Recording.read(path)
    arrays.named.update(recording.job.arrays)

    def start(**options: Any) -> ptx.Launch:
        results, launch = recording.job.launch(arch or recording.origin.arch, **options)
        arrays.named.update(results)
        return launch

    return recording.name, start


class _Arrays:
    """A file that is named twice is one array, as one pointer passed twice would be."""

    def __init__(self) -> None:
        self.named: dict[str, Array] = {}
        self.fresh: list[str] = []
        self.by_source: dict[str, Array] = {}

    def argument(self, index: int, text: str) -> Any:
        if text.lower() in ("null", "none", "nullptr"):
            return None
        if re.fullmatch(r"[-+]?(\d[\d_]*|0x[0-9a-f_]+)u?l{0,2}", text, re.I):
            return integer(text, f"Argument {index}")
        if re.fullmatch(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|nan)", text, re.I):
            return float(text)
        named = None if names_a_file(_OPTION.split(text)[0]) else re.match(r"(\w+)=", text)
        source, *pairs = _OPTION.split(text[named.end() if named else 0 :])
        options: dict[str, Any] = dict(zip(pairs[::2], pairs[1::2], strict=True))
        is_new = source.startswith("zeros:")
        if is_new or source not in self.by_source:
            self.by_source[source] = _zeros(source) if is_new else read_array(source, dtype=options.get("dtype"))
            name = named[1] if named else f"arg{index}" if is_new else name_of(source)
            name += f"_{index}" * (name in self.named)
            self.named[name] = self.by_source[source]
            self.fresh += [name] * is_new
        if not options.keys() - {"dtype"}:
            return self.by_source[source]
        if "box" not in options:
            raise InvalidInput(f"Argument {index} is a tensor map with no box. Add one, as in ,box=64x64.")
        options |= {key: integers(options[key], key) for key in ("box", "element_strides") if key in options}
        return TensorMap(self.by_source[source], **options)


def _zeros(source: str) -> Array:
    _, type, shape = (*source.split(":", 2), "")[:3]
    sizes, dtype = integers(shape, f"The shape in {source}"), format_of(type).dtype
    try:
        check_size(sizes, dtype.itemsize)
        return np.zeros(sizes, dtype)
    except ValueError as error:  # NumPy's too, for more axes than it has
        raise InvalidInput(f"Cannot make {source:.200}: {error}") from None
