"""Reading what a caller passes with a program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.isa.chips import DEFAULT_ARCH, chip_of, is_amx
from hwsim.numerics import floats
from hwsim.numerics.arrays import ArrayLike, BitArray, as_bits, as_bits_of, as_numpy
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import B1, Format
from hwsim.tileir.ir.nodes import ELEMENT_TYPES
from hwsim.tileir.ir.program import Program
from hwsim.tileir.limits import MAX_ELEMENTS

_UNTYPED = (int, float, list, tuple, range)


def types_of(buffers: Mapping[str, Any]) -> dict[str, Format]:
    """Of those that are arrays."""
    arrays = {name: each for name, each in buffers.items() if not isinstance(each, (*_UNTYPED, np.integer))}
    dtypes = {name: as_numpy(array, f"buffers[{name!r}]").dtype for name, array in arrays.items()}
    return {
        name: format for name, dtype in dtypes.items() for format in ELEMENT_TYPES.values() if format.dtype == dtype
    }


def read_values(given: ArrayLike, what: str, format: Format) -> BitArray:
    """A user's array of this type; or Python numbers, if the type holds them exactly."""
    if not isinstance(given, _UNTYPED):
        bits = as_bits_of(given, what, format)
    else:
        numbers = as_bits(as_numpy(given, what), what)
        bits = BitArray(
            (numbers.codes != 0).astype(np.uint8)
            if format is B1
            else Conversion(numbers.format, format)(numbers.codes),
            format,
        )
        if not np.array_equal(floats.to_float64(bits), floats.to_float64(numbers), equal_nan=True):
            raise InvalidInput(
                f"{what} has a value that {format} cannot hold exactly. Pass an array of {format.dtype_name}."
            )
    if bits.codes.size > MAX_ELEMENTS:
        raise InvalidInput(f"{what} has over {MAX_ELEMENTS} elements. Pass the part that the terms use.")
    return bits


def read_variables(program: Program, given: Mapping[str, ArrayLike]) -> dict[str, BitArray]:
    """Those of the program's variables that are given. Others are ignored, so that one dict can serve many terms."""
    values = {}
    for name, type in program.variables.items():
        if name in given and type.format is not None:
            value = given[name].item() if isinstance(given[name], np.generic) else given[name]
            bits = read_values(value, f"variables[{name!r}]", type.format)
            if bits.codes.size != type.lanes:
                raise InvalidInput(f"variables[{name!r}] has {bits.codes.size} values. Pass {type.lanes}, for {type}.")
            values[name] = bits.with_codes(bits.codes.ravel())
    return values


def gpu_of(arch: str) -> str:
    """The tile intrinsics always run on AMX, so naming it leaves the choice of GPU open."""
    return DEFAULT_ARCH if is_amx(arch) else chip_of(arch).name
