"""Words for a failure's cause that are the same in every program which has it, so that failures can be grouped."""

from __future__ import annotations

import re
from typing import Any

from hwsim.fuzz import language as tiles
from hwsim.fuzz.language import Atomic, Program
from hwsim.fuzz.trees import walk
from hwsim.numerics.formats import S32

_PARTICULARS = (
    (re.compile(r"\S*/(?=[\w.-]+)"), ""),  # folders
    (re.compile(r"(tensor|memdesc|vector|memref)<.*>"), r"\1<>"),
    (re.compile(r"[\[(][\d, ]+[\])]"), "[N]"),
    (re.compile(r"\b(0x[0-9a-f]+|\d+)\b"), "N"),
)
_LONGEST_CAUSE = 160
_COMPLAINT = re.compile(r"(Assertion .*|LLVM ERROR: .*|Check failed.*)|\b(?:error|fatal) *: (.*)")


def in_general(message: str) -> str:
    """A line of a message, without the numbers, types and paths of one program."""
    for particular, stand_in in _PARTICULARS:
        message = particular.sub(stand_in, message)
    return " ".join(message.split())[:_LONGEST_CAUSE]


def first_complaint(printed: str) -> str:
    """In what LLVM, MLIR or ptxas has printed, if there is one."""
    found = _COMPLAINT.search(printed)
    return in_general(found[1] or found[2]) if found else ""


def family_of(opcode: str) -> str:
    """Such as "ld.shared" or "wgmma.mma_async": an opcode without its types, shapes and hints."""
    first, *others = (part.partition("::")[0] for part in opcode.split("."))
    if first in ("wgmma", "tcgen05", "mbarrier", "shfl", "fence", "barrier", "bar", "tensormap"):
        others = [part for part in others if part != "sync"][:1]
    else:
        others = [part for part in others if part in ("async", "reduce", "bulk", "tensor", "global", "shared", "local")]
    return ".".join([first, *others])


def ingredients(program: Program) -> str:
    """What is left in a shrunk program. Wrong bits are grouped by this, for want of a message."""
    names = {_ingredient(node) for _, node in walk(program)} - {""}
    return ", ".join(sorted(names)) or "a plain copy"


def _ingredient(node: Any) -> str:
    match node:
        case tiles.Lanewise(operator):
            return "" if node.dtype is S32 and operator in ("add", "mul") else operator
        case tiles.Cast(x, to):
            return f"{x.dtype} to {to}"
        case tiles.Dot(a):
            return f"dot of {a.dtype}"
        case tiles.Loop(is_specialised=True):
            return "specialised loop"
        case tiles.Pointers(mask=mask) if mask:
            return "mask"
        case Program(ctas=ctas) if ctas > 1:
            return "cluster"
        case tiles.ScaledDot():
            return "scaled dot"
        case (
            tiles.Relayout() | tiles.Reshape() | tiles.Transpose() | tiles.Join() | tiles.Split() | tiles.Gather()
            | tiles.Reduce() | tiles.Scan() | tiles.Window() | tiles.Loop() | tiles.If() | Atomic()
        ):  # fmt: skip
            return type(node).__name__.lower()
    return ""
