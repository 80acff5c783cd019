"""hwsim: the exact bits that matrix hardware would produce, and why.

Names are imported on first use, so `import hwsim` costs nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from hwsim.errors import (
    AssumedWarning,
    Fault,
    Hazard,
    HwsimError,
    HwsimWarning,
    IllegalInstruction,
    InvalidInput,
    LintWarning,
    PerformanceWarning,
    Unsupported,
)

if TYPE_CHECKING:
    from hwsim import accumulate, evidence, gemm, isa, layout, memory, numerics, warpgroup
    from hwsim.accumulate import BlockRule
    from hwsim.gemm import explain, matmul
    from hwsim.isa import Instruction, instruction

__version__ = "0.1.0"

__all__ = [
    "AssumedWarning",
    "BlockRule",
    "Fault",
    "Hazard",
    "HwsimError",
    "HwsimWarning",
    "IllegalInstruction",
    "Instruction",
    "InvalidInput",
    "LintWarning",
    "PerformanceWarning",
    "Unsupported",
    "accumulate",
    "evidence",
    "explain",
    "gemm",
    "instruction",
    "isa",
    "layout",
    "matmul",
    "memory",
    "numerics",
    "warpgroup",
]

_PACKAGE_OF = {
    "BlockRule": "accumulate",
    "Instruction": "isa",
    "explain": "gemm",
    "instruction": "isa",
    "matmul": "gemm",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'hwsim' has no attribute {name!r}")
    module = importlib.import_module(f"hwsim.{_PACKAGE_OF.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _PACKAGE_OF else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
