"""hwsim: the exact bits that matrix hardware would produce, and why.

Names are imported on first use, so `import hwsim` costs nothing.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwsim.errors import (
    AssumedWarning,
    Fault,
    Hazard,
    HazardWarning,
    HwsimError,
    HwsimWarning,
    IllegalInstruction,
    InvalidInput,
    LintWarning,
    OutOfMemory,
    OverBudget,
    PerformanceWarning,
    Unsupported,
)
from hwsim.lazy import on_first_use

if TYPE_CHECKING:
    from hwsim import (
        accumulate,
        amx,
        conform,
        evidence,
        findings,
        frontends,
        fuzz,
        gemm,
        isa,
        layout,
        memory,
        mfma,
        numerics,
        ptx,
        tcgen05,
        testing,
        tileir,
        viz,
        warp,
        warpgroup,
        wmma,
    )
    from hwsim.accumulate import BlockRule
    from hwsim.gemm import explain, matmul
    from hwsim.isa import Instruction, instruction
    from hwsim.numerics import scales, tricks
    from hwsim.numerics.auditing import audit
    from hwsim.numerics.conversion import convert
    from hwsim.numerics.lanewise import alu
    from hwsim.numerics.packing import pack, unpack
    from hwsim.viz import show

__version__ = "0.1.0"

__all__ = [
    "AssumedWarning",
    "BlockRule",
    "Fault",
    "Hazard",
    "HazardWarning",
    "HwsimError",
    "HwsimWarning",
    "IllegalInstruction",
    "Instruction",
    "InvalidInput",
    "LintWarning",
    "OutOfMemory",
    "OverBudget",
    "PerformanceWarning",
    "Unsupported",
    "accumulate",
    "alu",
    "amx",
    "audit",
    "conform",
    "convert",
    "evidence",
    "explain",
    "findings",
    "frontends",
    "fuzz",
    "gemm",
    "instruction",
    "isa",
    "layout",
    "matmul",
    "memory",
    "mfma",
    "numerics",
    "pack",
    "ptx",
    "scales",
    "show",
    "tcgen05",
    "testing",
    "tileir",
    "tricks",
    "unpack",
    "viz",
    "warp",
    "warpgroup",
    "wmma",
]

_HOME_OF = {
    "BlockRule": "accumulate",
    "Instruction": "isa",
    "alu": "numerics.lanewise",
    "audit": "numerics.auditing",
    "convert": "numerics.conversion",
    "explain": "gemm",
    "instruction": "isa",
    "matmul": "gemm",
    "pack": "numerics.packing",
    "scales": "numerics.scales",
    "show": "viz",
    "tricks": "numerics.tricks",
    "unpack": "numerics.packing",
}


__getattr__, __dir__ = on_first_use(globals(), _HOME_OF)
