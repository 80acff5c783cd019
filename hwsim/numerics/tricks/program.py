"""A straight run of `alu` instructions, written as "d = opcode a, b"."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.floats import to_float64
from hwsim.numerics.formats import FloatFormat
from hwsim.numerics.lanewise.table import Operation, dtype_of, element_of, operation_of
from hwsim.numerics.packing import unpack_codes


class _Line(NamedTuple):
    text: str
    destination: str
    operation: Operation
    sources: tuple[str | Array, ...]


@dataclass(frozen=True)
class Program:
    text: str

    @cached_property
    def _lines(self) -> list[_Line]:
        lines = []
        for text in str(self).splitlines():
            destination, _, opcode, *words = text.replace(",", " ").split()
            operation = operation_of(opcode)
            pairs = zip(words, operation.operands, strict=True)
            sources = (np.array(int(word, 0), dtype_of(bits)) if word[0].isdigit() else word for word, bits in pairs)
            lines.append(_Line(text, destination, operation, tuple(sources)))
        return lines

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Every register, by name. Each is written once."""
        registers = dict(inputs)
        for line in self._lines:
            sources = (registers[source] if isinstance(source, str) else source for source in line.sources)
            (registers[line.destination],) = line.operation(*sources)
        return registers

    def trace(self, inputs: dict[str, Array]) -> str:
        """For scalar inputs, each instruction with its result in hexadecimal, in binary and, if a float, as values."""
        registers = self.run(inputs)
        rows = [(name, registers[name], "") for name in inputs]
        for line in self._lines:
            result, format = registers[line.destination], element_of(line.operation.form.types[0])[0]
            shown = ""
            if isinstance(format, FloatFormat) and result.dtype != bool:
                values = to_float64(BitArray(unpack_codes(result[None], format.bits), format))
                shown = f"  {format}: {', '.join(f'{value:.9g}' for value in values)}"
            rows.append((line.text, result, shown))
        width = max(len(text) for text, _, _ in rows)
        return "\n".join(f"{text:<{width}}  {_digits(result)}{shown}" for text, result, shown in rows)

    def __str__(self) -> str:
        return "\n".join(filter(None, map(str.strip, self.text.splitlines())))


def _digits(register: Array) -> str:
    if register.dtype == bool:
        return str(register).lower()
    octets = int(register).to_bytes(register.itemsize)
    return f"{'0x' + octets.hex().upper():>10}  {' '.join(f'{octet:08b}' for octet in octets):>35}"
