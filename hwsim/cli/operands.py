"""The matrix files of `hwsim matmul` and `hwsim diagnose`."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import typer

from hwsim.cli.arrays import listed, names_in, read_array
from hwsim.cli.inputs import type_pair
from hwsim.errors import InvalidInput, check_choice
from hwsim.numerics.arrays import Array
from hwsim.numerics.scaled import SCALE_FORMATS

Files = Annotated[list[str], typer.Argument(help="FILE or FILE:NAME for each, or one file that has them by name.")]
Addend = Annotated[str | None, typer.Option("--c", "-c", help="The accumulator's first values.")]
Dtype = Annotated[
    str | None, typer.Option(help="What A and B hold, if they are saved as bits or are tf32; or two types.")
]
Acc = Annotated[str | None, typer.Option(help="The accumulator's type.")]
Unit = Annotated[str | None, typer.Option(help="tcgen05, wgmma, mma or wmma.")]
_ROLES = ("A", "B", "the output")
ScaleA = Annotated[str | None, typer.Option(help="A's block scales, (m, k / block). An .npz may have them by name.")]
ScaleB = Annotated[str | None, typer.Option(help="B's block scales, (k / block, n).")]
ScaleDtype = Annotated[str | None, typer.Option(help="What the scales are, if they are saved as bits: ue8m0 or ue4m3.")]
Kind = Annotated[str | None, typer.Option(help="With scales: mxf8f6f4, mxf4 or mxf4nvf4.")]
_OUTPUT_NAMES = ("d", "actual", "out", "output", "result")


class Operands(NamedTuple):
    matrices: list[Array]
    """A, B and perhaps the output."""
    addend: Array | None
    addend_source: str | None
    types: tuple[str | None, str | None]
    """Of A and B."""
    remark: str
    """What the user did not ask for in so many words."""


def read_operands(
    files: list[str], count: int, c: str | None, dtype: str | None, acc: str | None, output_dtype: str | None = None
) -> Operands:
    names = names_in(files[0]) if len(files) != count else []
    by_role = {name.lower(): name for name in names} | {name: name for name in names}
    keys = ["a", "b", next((key for key in _OUTPUT_NAMES if key in by_role), "d")][:count]
    remark = ""
    if len(files) == 1 and names:
        _check_complete(files[0], names, [role for role, key in zip(_ROLES, keys, strict=False) if key not in by_role])
        if not c and "c" in by_role:
            c, remark = files[0], f"The array {by_role['c']} of {files[0]} is taken as C, and added to A @ B."
        files = files * count
    elif len(files) != count:
        read_array(files[0], "a")  # if the file is at fault, say that
        wanted, named = ("A, B and the output", "a, b and d") if count > 2 else ("A and B", "a and b")
        raise InvalidInput(f"Pass a file for each of {wanted}, or one file with arrays named {named}.")

    types = type_pair(dtype) if dtype else (None, None)
    matrices = [read_array(*each, typed=True) for each in zip(files, keys, (*types, output_dtype), strict=False)]
    if not dtype and any(matrix.dtype.name in ("uint16", "int16") for matrix in matrices[:2]):
        raise InvalidInput("A and B hold 16-bit patterns. Say what they are, with --dtype bf16 or --dtype f16.")
    return Operands(matrices, read_array(c, "c", acc) if c else None, c, types, remark)


def _check_complete(file: str, names: list[str], missing: list[str]) -> None:
    if missing:
        what = " and ".join(missing)
        raise InvalidInput(
            f"{what[0].upper()}{what[1:]} {'is' if len(missing) == 1 else 'are'} missing from {file}. "
            f"Name its arrays a, b and (for an output) d, or pass each as FILE or FILE:NAME. "
            f"Here NAME may be {listed(names)}."
        )


def read_scales(files: list[str], scale_a: str | None, scale_b: str | None, dtype: str | None) -> dict[str, Any]:
    """As keywords for `matmul`. There are none, unless the options or a lone .npz have them."""
    names = [name.lower() for name in names_in(files[0])] if len(files) == 1 else []
    type = dtype and SCALE_FORMATS[check_choice("--scale-dtype", dtype, tuple(SCALE_FORMATS))].name
    scales = {}
    for name, given in (("scale_a", scale_a), ("scale_b", scale_b)):
        if source := given or (files[0] if name in names else None):
            scales[name] = read_array(source, name, type)
            if scales[name].dtype.kind in "iu":
                raise InvalidInput(f"{source} does not say what type {name} is. Pass --scale-dtype ue8m0 or ue4m3.")
    return scales
