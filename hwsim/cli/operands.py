"""The matrix files of `hwsim matmul` and `hwsim diagnose`."""

from __future__ import annotations

from typing import Annotated

import typer

from hwsim.cli.arrays import names_in, read_array
from hwsim.cli.inputs import type_pair
from hwsim.errors import InvalidInput
from hwsim.numerics.arrays import Array

Files = Annotated[
    list[str], typer.Argument(help="FILE.npy or FILE.npz:NAME for each, or one .npz that has them by name.")
]
Addend = Annotated[str | None, typer.Option("--c", "-c", help="The accumulator's first values.")]
Dtype = Annotated[
    str | None, typer.Option(help="What A and B hold, if they are saved as bits or are tf32; or two types.")
]
Acc = Annotated[str | None, typer.Option(help="The accumulator's type.")]
Unit = Annotated[str | None, typer.Option(help="tcgen05, wgmma, mma or wmma.")]
_OUTPUT_NAMES = ("d", "actual", "out", "output", "result")


def read_operands(
    files: list[str], count: int, c: str | None, dtype: str | None, acc: str | None, output_dtype: str | None = None
) -> tuple[list[Array], Array | None, tuple[str | None, str | None]]:
    """A, B and perhaps the output; C; and the types of A and B."""
    names = [name.lower() for name in names_in(files[0])] if len(files) == 1 else []
    if len(files) != count and not names:
        read_array(files[0])  # if the file is at fault, say that
        wanted = "A, B and the output" if count > 2 else "A and B"
        raise InvalidInput(
            f"Pass a file for each of {wanted}, or one .npz with {'a, b and d' if count > 2 else 'a and b'}."
        )
    first, second = type_pair(dtype) if dtype else (None, None)
    keys = "a", "b", next((key for key in _OUTPUT_NAMES if key in names), "d")
    arrays = [
        read_array(*each, typed=True)
        for each in zip(files * count if names else files, keys[:count], (first, second, output_dtype), strict=False)
    ]
    if not dtype and any(array.dtype.name in ("uint16", "int16") for array in arrays[:2]):
        raise InvalidInput("A and B hold 16-bit patterns. Say what they are, with --dtype bf16 or --dtype f16.")
    c = c or (files[0] if "c" in names else None)
    return arrays, read_array(c, "c", acc) if c else None, (first, second)
