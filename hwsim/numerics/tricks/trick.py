"""`Trick`: an instruction sequence that stands in for a conversion."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.numerics import floats
from hwsim.numerics.arrays import Array, ArrayLike, BitArray
from hwsim.numerics.conversion import Conversion
from hwsim.numerics.formats import FORMATS, FloatFormat, Format
from hwsim.numerics.lanewise.table import read_operand
from hwsim.numerics.packing import unpack_codes
from hwsim.numerics.tricks.program import Program


class KnownFailure(NamedTuple):
    """Source codes that the trick gets wrong, and how. Unless `always`, some come out right by luck."""

    codes: tuple[range, ...]
    description: str
    always: bool = True


@dataclass(frozen=True, repr=False)
class Trick:
    """Takes 32-bit `inputs` that hold source elements, lowest first, and fills `outputs` with target elements.

    Output element i comes from input element `order[i]`, less `offset`. Within `domain` (None for every code)
    and outside `failures`, it equals `hwsim.convert` bit for bit, except that a NaN may be another NaN.
    """

    name: str
    users: str
    idea: str
    program: Program
    outputs: tuple[str, ...]
    order: tuple[int, ...]
    _: KW_ONLY
    inputs: tuple[str, ...] = ("q",)
    rounding: str = "rn"
    offset: int = 0
    domain: tuple[range, ...] | None = None
    failures: tuple[KnownFailure, ...] = ()
    element_bits: tuple[tuple[int, ...], ...] | None = None
    """Where each input element's bits lie, highest first, if they are scattered."""

    @property
    def source(self) -> Format:
        return FORMATS[self.name.split("_")[0]]

    @property
    def target(self) -> Format:
        return FORMATS[self.name.split("_")[2]]

    def __call__(self, *registers: ArrayLike) -> Array:
        """The trick's results as values, along a new last axis."""
        words = self.registers(*registers)
        return unpack_codes(words, self.target.bits)[..., : len(self.order)].view(self.target.dtype)

    def registers(self, *registers: ArrayLike) -> Array:
        """The output registers, as uint32 along a new last axis."""
        results = self.program.run(self._read(registers))
        return np.stack([results[name] for name in self.outputs], axis=-1)

    def sources(self, *registers: ArrayLike) -> Array:
        """The input element behind each result, as values."""
        words = np.stack([word for name, word in self._read(registers).items() if name != "noise"], axis=-1)
        if self.element_bits is None:
            codes = unpack_codes(words, self.source.bits)
        else:
            bits = unpack_codes(words, 1)[..., np.array(self.element_bits)]
            codes = (bits << np.arange(self.source.bits)[::-1]).sum(axis=-1).astype(self.source.code_dtype)
        return codes[..., list(self.order)].view(self.source.dtype)

    def expected(self, *registers: ArrayLike) -> Array:
        """What the real conversion gives for each result."""
        bits = BitArray(self.sources(*registers).view(self.source.code_dtype), self.source)
        if self.offset:
            bits = BitArray((floats.to_integers(bits) - self.offset).astype(np.uint32), FORMATS["s32"])
        noise = self._read(registers)["noise"][..., None] if self.rounding == "rs" else None
        return Conversion(bits.format, self.target, self.rounding)(bits.codes, noise).view(self.target.dtype)

    def wrong(self, *registers: ArrayLike) -> Array:
        """Where the result is not the expected one. NaN payloads, and the bits below a tf32, do not count."""
        target = self.target
        actual, expected = (x.view(target.code_dtype) for x in (self(*registers), self.expected(*registers)))
        if not isinstance(target, FloatFormat):
            return np.asarray(actual != expected)
        both_nan = floats.is_nan(actual, target) & floats.is_nan(expected, target)
        return np.asarray(((actual ^ expected) >> target.padding_bits != 0) & ~both_nan)

    def trace(self, *registers: ArrayLike) -> str:
        """Every step for one input, and each result beside the right one."""
        inputs = self._read(registers)
        if any(word.shape for word in inputs.values()):
            raise InvalidInput("A trace follows one input. Pass an integer for each register.")
        lines = [self.program.trace(inputs), ""]
        shown = (
            _shown(x, f)
            for x, f in (
                (self.sources(*registers), self.source),
                (self(*registers), self.target),
                (self.expected(*registers), self.target),
            )
        )
        for element, source, actual, expected, wrong in zip(self.order, *shown, self.wrong(*registers), strict=True):
            lines.append(f"element {element}: {source} -> {actual}" + f", WRONG: should be {expected}" * bool(wrong))
        return "\n".join(lines)

    def __str__(self) -> str:
        def spans(ranges: tuple[range, ...]) -> str:
            return ", ".join(map(self.source.span, ranges))

        lines = [f"{self.name} ({self.users})", self.idea, *(f"    {line}" for line in str(self.program).splitlines())]
        less = f", less {self.offset}" * bool(self.offset)
        lines.append(f"Order: elements {', '.join(map(str, self.order))}{less}, in {', '.join(self.outputs)}")
        lines.append(f"Domain: {spans(self.domain) if self.domain else f'every {self.source}'}")
        lines += [f"Fails for {spans(codes)}: {description}" for codes, description, _ in self.failures]
        return "\n".join(lines if self.failures else [*lines, "Known failures: none"])

    def __repr__(self) -> str:
        return f"hwsim.tricks.get({self.name!r})"

    def _read(self, registers: tuple[ArrayLike, ...]) -> dict[str, Array]:
        if len(registers) != len(self.inputs):
            raise InvalidInput(f"{self.name} takes {len(self.inputs)} 32-bit registers. Pass {', '.join(self.inputs)}.")
        words = [read_operand(word, 32, name) for name, word in zip(self.inputs, registers, strict=True)]
        try:
            return dict(zip(self.inputs, np.broadcast_arrays(*words), strict=True))
        except ValueError:
            raise InvalidInput(f"The shapes of {', '.join(self.inputs)} do not broadcast. Make them equal.") from None


def _shown(values: Array, format: Format) -> list[str]:
    return [floats.describe(code, format) for code in values.view(format.code_dtype)]
