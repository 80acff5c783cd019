"""Splitting f32 into narrower parts, so that several tensor-core products stand in for one f32 product."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.numerics.arrays import Array, ArrayLike, as_bits_of
from hwsim.numerics.formats import BF16, F32, TF32, FloatFormat
from hwsim.numerics.tricks.program import Program


@dataclass(frozen=True, repr=False)
class Split:
    """`products` pairs a part of A with a part of B, in the order in which they are added.

    If `chained`, they follow each other into one accumulator at every instruction. Otherwise each is a GEMM of
    its own, their results are added in f32, and a NaN sum of all but the last counts as zero.
    """

    name: str
    users: str
    format: FloatFormat
    program: Program
    parts: tuple[str, ...]
    products: tuple[tuple[int, int], ...]
    chained: bool
    accuracy: str

    def __call__(self, x: ArrayLike) -> tuple[Array, ...]:
        """The parts of float32 `x`, largest first."""
        registers = self.program.run({"x": as_bits_of(x, "x", F32).codes})
        return tuple(registers[name].view(self.format.dtype) for name in self.parts)

    def trace(self, x: ArrayLike) -> str:
        """Every step for one np.float32."""
        codes = as_bits_of(x, "x", F32).codes
        if codes.shape:
            raise InvalidInput("A trace follows one input. Pass one np.float32.")
        return self.program.trace({"x": np.asarray(codes)})

    def __str__(self) -> str:
        products = ", ".join(f"{self.parts[i]} x {self.parts[j]}" for i, j in self.products)
        steps = (f"    {line}" for line in str(self.program).splitlines())
        failure = "Fails for infinity, whose lower parts are NaN"
        return "\n".join([f"{self.name} ({self.users})", *steps, f"Products: {products}", self.accuracy, failure])

    def __repr__(self) -> str:
        return f"hwsim.tricks.SPLITS[{self.name!r}]"


def _peel(whole: str, part: str, rest: str) -> str:
    return f"""{part}32 = and.b32 {whole}, 0xFFFF0000
               {part} = cvt.rn.bf16.f32 {part}32
               {rest} = sub.f32 {whole}, {part}32
               """


_THREE = (1, 0), (0, 1), (0, 0)
_BF16X3 = Program(_peel("x", "hi", "rest") + "lo = cvt.rn.bf16.f32 rest")
_BF16X6 = Program(_peel("x", "hi", "rest") + _peel("rest", "mid", "last") + "lo = cvt.rn.bf16.f32 last")
_3XTF32 = Program(
    """big = and.b32 x, 0xFFFFE000
       rest = sub.f32 x, big
       finite = testp.finite.f32 rest
       nudged = add.u32 rest, 0x1000
       small = selp.b32 nudged, rest, finite"""
)

SPLITS: Mapping[str, Split] = MappingProxyType(
    {
        split.name: split
        for split in (
            Split(
                "bf16x3",
                "XLA",
                BF16,
                _BF16X3,
                ("hi", "lo"),
                _THREE,
                False,
                "Leaves at most 2^-16 of an x from 2^-118 up",
            ),
            Split(
                "bf16x6",
                "XLA",
                BF16,
                _BF16X6,
                ("hi", "mid", "lo"),
                ((1, 1), (0, 2), (2, 0), (0, 1), (1, 0), (0, 0)),
                False,
                "Exact for every finite x from 2^-110 up",
            ),
            Split(
                "3xtf32",
                "CUTLASS",
                TF32,
                _3XTF32,
                ("big", "small"),
                _THREE,
                True,
                "Leaves at most 2^-22 of an x from 2^-115 up",
            ),
        )
    }
)
