"""`hwsim ir`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from hwsim import tileir
from hwsim.cli.arrays import checked_destination, is_array_file, read_array, refuse_overwriting, write_arrays
from hwsim.cli.inputs import integer, text_or_file, values
from hwsim.cli.output import Arch, Json, group, report
from hwsim.errors import Fault, InvalidInput, unknown_name
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import FloatFormat

_NUMBER = re.compile(r"[-+]?[\d.]+")

app = group(
    "Halide's IR, as it prints it or as s-expressions.", "hwsim ir evaluate '(Ramp (IntImm32 0) (IntImm32 2) 4)'"
)

Source = Annotated[str, typer.Argument(help="A .stmt file, a term, a file of terms, or - for standard input.")]
Buffers = Annotated[list[str] | None, typer.Option("--buffer", help="NAME=FILE.npy or NAME=1,2,3. May be repeated.")]
Variables = Annotated[
    list[str] | None, typer.Option("--var", help="NAME=NUMBER, such as n=4 or out.extent.0=64. May be repeated.")
]
Types = Annotated[
    list[str] | None, typer.Option("--dtype", help="NAME=TYPE, for a buffer whose type the text leaves open.")
]
Out = Annotated[
    Path | None, typer.Option("--out", "-o", help="Save the results as .npy or .npz.", callback=checked_destination)
]


@app.command()
def evaluate(
    source: Source,
    buffers: Buffers = None,
    variables: Variables = None,
    dtypes: Types = None,
    out: Out = None,
    arch: Arch = "sm_90",
    as_json: Json = False,
) -> None:
    """Run terms or a pipeline, and print their value and the buffers that they change.

    \b
    Example:
      hwsim ir evaluate '(Load (Int 32 2) (V "x") (Ramp (IntImm32 0) (IntImm32 2) 2))' --buffer x=5,6,7
    """
    refuse_overwriting(out, [source, *_pairs(buffers).values()])
    program = tileir.parse(text_or_file(source), _pairs(dtypes))
    _refuse_unknown_names(program, _pairs(variables), _pairs(dtypes))
    given, outputs = _arrays(program, buffers), program.pipeline.outputs if program.pipeline else ()
    if missing := set(program.buffers) - {*given, *outputs}:
        name = min(missing)
        raise InvalidInput(f"The terms use the buffer {name}. Pass it with --buffer {shlex.quote(name)}=...")
    if missing := set(program.variables) - _pairs(variables).keys():
        name = min(missing)
        raise InvalidInput(f"The terms use the variable {name}. Pass it with --var {shlex.quote(name)}=...")
    try:
        result = tileir.evaluate(program, given, _numbers(program, variables), arch=arch)
    except Fault as fault:
        report(as_json, {"fault": str(fault)}, fault, found=True)
    changed = {name: x for name, x in result.buffers.items() if name in outputs or x.tobytes() != given[name].tobytes()}
    if out:
        write_arrays(out, changed if result.value is None else {"value": result.value, **changed})
    lines = [*([] if result.value is None else [f"{result.value}"]), *(f"{name} = {x}" for name, x in changed.items())]
    report(as_json, {"value": result.value, "buffers": changed, "notes": result.notes}, *lines, *result.notes)


@app.command()
def check(
    before: Source,
    after: Source,
    buffers: Buffers = None,
    variables: Variables = None,
    dtypes: Types = None,
    trials: Annotated[int | None, typer.Option(help="By default 30, or fewer for a large pipeline.")] = None,
    seed: int = 0,
    arch: Arch = "sm_90",
    as_json: Json = False,
) -> None:
    """Test a rewrite, or two lowerings of a pipeline, on generated inputs. It exits with 1 if the two differ.

    \b
    Example:
      hwsim ir check '(Bop (Add) (Var (Int 32 1) (V "x")) (IntImm32 0))' '(Var (Int 32 1) (V "x"))'
    """
    types = _pairs(dtypes)
    first = tileir.parse(text_or_file(before), types)
    pins = _arrays(first, buffers), _numbers(first, variables)
    verdict = tileir.check(first, text_or_file(after), *pins, trials=trials, seed=seed, arch=arch, types=types)
    data = {name: getattr(verdict, name) for name in ("equivalent", "trials", "exact", "error", "extra_reads", "notes")}
    for name in ("counterexample", "layout_counterexample"):
        data[name] = (found := getattr(verdict, name)) and vars(found)
    report(as_json, data | {"summary": str(verdict)}, str(verdict), found=not verdict)


def _refuse_unknown_names(program: tileir.Program, variables: Iterable[str], typed: Iterable[str]) -> None:
    """A mistyped a.min.0 would otherwise give a wrong result."""
    arguments = program.pipeline.arguments if program.pipeline else ()
    ranks = program.pipeline.ranks if program.pipeline else {}
    for name in variables:
        is_of_a_buffer = name.rsplit(".", 2)[0] in ranks and name not in ranks
        if not (name in program.variables or name in arguments or is_of_a_buffer):
            raise unknown_name("variable", name, [*program.variables, *(f"{buffer}.min.0" for buffer in ranks)])
    for name in typed:
        if name not in program.buffers and name not in arguments:
            raise unknown_name("buffer", name, program.buffers)


def _arrays(program: tileir.Program, buffers: list[str] | None) -> dict[str, Array]:
    formats, arrays = program.buffers, {}
    for name, value in _pairs(buffers).items():
        if name not in formats and not (program.pipeline and name in program.pipeline.ranks):
            raise InvalidInput(f"The terms have no buffer {name!r}. They have {list(formats)}.")
        format = None if name in program.unsettled else formats.get(name)
        if is_array_file(value) and not _NUMBER.fullmatch(value):  # a file called 0 must not take a zero's place
            arrays[name] = read_array(value, name, format.name if format else None, typed=True)
        elif format is None:
            raise InvalidInput(f"The text does not say what {name} holds. Pass --dtype {shlex.quote(name)}=TYPE.")
        else:
            arrays[name] = values(value, format, name)
    return arrays


def _numbers(program: tileir.Program, variables: list[str] | None) -> dict[str, Any]:
    """A float is rounded to its type, as it would be in a call from C."""
    numbers: dict[str, Any] = {}
    for name, value in _pairs(variables).items():
        format = program.variables[name].format if name in program.variables else None
        is_float = isinstance(format, FloatFormat)
        numbers[name] = values(value, format, name, rounds=True) if format and is_float else integer(value, name)
    return numbers


def _pairs(texts: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InvalidInput(f"{text!r:.60} has no name. Write it as NAME=VALUE.")
        pairs[name] = value
    return pairs
