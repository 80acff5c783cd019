"""One x86 vector instruction, as a C program and on the model.

Each row of the arrays `a`, `b` and `c` fills one register, and each row of `d` is what the instruction left.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hwsim import amx
from hwsim.numerics.arrays import Array
from hwsim.numerics.conversion import convert

DEFAULT_MXCSR = 0x1F80
_ROW_BYTES = 64


class VectorInstruction(NamedTuple):
    """In `assembly`, registers 1, 2 and 0 hold a, b and c, and the result is left in 0. `flag` is Linux's name."""

    assembly: str
    flag: str
    model: Callable[..., Array]


def _to_bf16(a: Array) -> Array:
    return convert(a, "bf16", variant="vcvtneps2bf16")


def _to_f16(rounding: str, a: Array) -> Array:
    return convert(a, "f16", rounding, variant="vcvtps2ph")


INSTRUCTIONS = {
    "vcvtneps2bf16": VectorInstruction("vcvtneps2bf16 ymm0, zmm1", "avx512_bf16", _to_bf16),
    "vcvtne2ps2bf16": VectorInstruction(
        "vcvtne2ps2bf16 zmm0, zmm1, zmm2", "avx512_bf16", lambda a, b: _to_bf16(np.hstack([b, a]))
    ),
    "vdpbf16ps": VectorInstruction("vdpbf16ps zmm0, zmm1, zmm2", "avx512_bf16", amx.vdpbf16ps),
    "vcvtph2ps": VectorInstruction("vcvtph2ps ymm0, xmm1", "f16c", lambda a: convert(a, "f32", variant="vcvtph2ps")),
    **{
        f"vcvtps2ph.{rounding}": VectorInstruction(f"vcvtps2ph xmm0, ymm1, {code}", "f16c", partial(_to_f16, rounding))
        for code, rounding in enumerate(("rn", "rm", "rp", "rz"))
    },
    **{
        f"{name}{suffix}": VectorInstruction(
            f"{name}{suffix} zmm0, zmm1, zmm2", "avx512_vnni", partial(getattr(amx, name), saturate=bool(suffix))
        )
        for name in ("vpdpbusd", "vpdpwssd")
        for suffix in ("", "s")
    },
}

_PROGRAM = """#include <stdio.h>

int main(void) {{
  unsigned char row[3][{row}];
  unsigned mxcsr = {mxcsr:#x};
  while (fread(row, sizeof row, 1, stdin)) {{
    __asm__ volatile(".intel_syntax noprefix; ldmxcsr [rsi];"
                     "vmovups {x}mm1, [rdi]; vmovups {x}mm2, [rdi+{row}]; vmovups {x}mm0, [rdi+2*{row}];"
                     "{assembly};"
                     "vmovups [rdi], {x}mm0; vzeroupper; .att_syntax"
                     :: "D"(row), "S"(&mxcsr) : "memory", "xmm0", "xmm1", "xmm2");
    fwrite(row, {row}, 1, stdout);
  }}
  return 0;
}}
"""


def c_source(name: str, mxcsr: int) -> str:
    assembly = INSTRUCTIONS[name].assembly
    return _PROGRAM.format(assembly=assembly, mxcsr=mxcsr, row=_ROW_BYTES, x="z" if "zmm" in assembly else "y")


def program_input(arrays: dict[str, Array]) -> bytes:
    rows = np.zeros((len(arrays["a"]), 3, _ROW_BYTES), np.uint8)
    for register, name in enumerate("abc"):
        if name in arrays:
            octets = arrays[name].view(np.uint8)
            rows[:, register, : octets.shape[1]] = octets
    return rows.tobytes()


def program_outputs(data: bytes, arrays: dict[str, Array]) -> dict[str, Array]:
    rows = np.frombuffer(data, arrays["d"].dtype).reshape(len(arrays["d"]), -1)
    return {"d": rows[:, : arrays["d"].shape[1]].copy()}


def simulate(name: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {"d": INSTRUCTIONS[name].model(**{key: array for key, array in arrays.items() if key != "d"})}
