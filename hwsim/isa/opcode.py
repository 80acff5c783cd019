"""The spelling of wgmma, mma and wmma opcodes. Whether a spelling is legal is for `legality.py`."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from hwsim.errors import IllegalInstruction, Unsupported
from hwsim.numerics.formats import FORMATS

MNEMONICS = ("wgmma.mma_async", "wmma.mma", "wmma.load.a", "wmma.load.b", "wmma.load.c", "wmma.store.d", "mma")

# Each of these fields takes at most one qualifier.
_FIELD_OF = {
    **dict.fromkeys(("sp", "sp::ordered_metadata"), "sparse"),
    **dict.fromkeys(("rn", "rz", "rm", "rp"), "rounding"),
    **dict.fromkeys(("and", "xor"), "bit_op"),
    **dict.fromkeys(("global", "shared", "shared::cta"), "space"),
    **{name: name for name in ("sync", "aligned", "satfinite", "popc", "block_scale")},
    **dict.fromkeys(("kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"), "kind"),
    **dict.fromkeys((f"scale_vec::{count}{x}" for count in (1, 2, 4) for x in "Xx"), "scale_vec"),
    **dict.fromkeys(("ue8m0", "ue4m3"), "scale_type"),
}
_SHAPE = re.compile(r"m([1-9][0-9]{0,5})n([1-9][0-9]{0,5})k([1-9][0-9]{0,5})")


class Opcode(NamedTuple):
    """An opcode's qualifiers, without their dots. `types` and `orders` are as written, D's type first."""

    mnemonic: str
    m: int = 0
    n: int = 0
    k: int = 0
    types: tuple[str, ...] = ()
    orders: tuple[str, ...] = ()
    sparse: str = ""
    kind: str = ""
    rounding: str = ""
    satfinite: str = ""
    bit_op: str = ""
    popc: str = ""
    space: str = ""
    sync: str = "sync"
    aligned: str = "aligned"
    block_scale: str = ""
    scale_vec: str = ""
    scale_type: str = ""

    @property
    def unit(self) -> str:
        return self.mnemonic.partition(".")[0]

    @property
    def multiplies(self) -> bool:
        """False for wmma's loads and store."""
        return not self.mnemonic.startswith(("wmma.load", "wmma.store"))

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def scales(self) -> int:
        """How many block scales each row of A and column of B has."""
        if self.scale_vec:
            return int(self.scale_vec[-2])
        return {"kind::mxf8f6f4": 1, "kind::mxf4": 2}.get(self.kind, 0)

    @property
    def least_bits(self) -> int:
        """The room that an element takes in a register at least. The f8f6f4 kinds give fp6 and fp4 a byte each."""
        return 8 if self.kind.endswith("f8f6f4") else 1

    @property
    def operand_types(self) -> tuple[str, str, str, str]:
        """The types of A, B, C and D of a legal multiply, with the implied ones filled in."""
        if len(self.types) == 2:
            return "f16", "f16", self.types[1], self.types[0]
        d, a, b, *c = self.types
        return a, b, (c[0] if c else d), d

    def __str__(self) -> str:
        """The qualifiers in the manual's order."""
        start, bit_op = (self.mnemonic, self.sparse), (self.bit_op, self.popc)
        if self.unit == "wmma":
            parts = (*start, *bit_op, self.sync, self.aligned, *self.orders, self.shape, self.space, self.rounding)
            parts = *parts, *self.types, self.satfinite
        else:
            parts = *start, self.sync, self.aligned, self.shape, *self.orders, self.kind, self.satfinite
            parts = *parts, self.block_scale, self.scale_vec, *self.types, self.scale_type, *bit_op, self.rounding
        return ".".join(filter(None, parts))


def parse(text: str) -> tuple[Opcode, list[str]]:
    """The opcode, and the qualifiers that have no place in it. Like ptxas, this takes any order."""
    if text.startswith("tcgen05."):
        raise Unsupported(
            f"{text[:200]}: a tcgen05 opcode has no shape or types of its own, so it makes no Instruction. "
            "Use hwsim.tcgen05, or for its arithmetic hwsim.matmul(..., arch='sm_100')."
        )
    mnemonic = next((name for name in MNEMONICS if f"{text}.".startswith(f"{name}.")), None)
    if mnemonic is None:
        mnemonic = next((name for name in MNEMONICS if name.split(".")[0] == text.split(".")[0]), None)
        if mnemonic is None:
            raise IllegalInstruction(
                f"{text[:200]!r} is not a matrix instruction. Pass a wgmma, mma or wmma opcode, "
                "such as wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16."
            )
        opcode, strays = parse(mnemonic + text.removeprefix(mnemonic.split(".")[0]))
        return opcode, [f"it must start with {mnemonic}", *strays[1:]]

    fields: dict[str, Any] = {"types": (), "orders": (), "sync": "", "aligned": ""}
    strays = []
    for word in text.removeprefix(mnemonic).split(".")[1:]:
        shape, field = _SHAPE.fullmatch(word), _FIELD_OF.get(word)
        if word in FORMATS and not field:
            fields["types"] += (word,)
        elif word in ("row", "col"):
            fields["orders"] += (word,)
        elif shape and "m" not in fields:
            fields.update(zip("mnk", map(int, shape.groups()), strict=True))
        elif field and not fields.get(field):
            fields[field] = f"{word[:-1]}X" if field == "scale_vec" else word  # the one capital in any opcode
        else:
            strays.append(f".{word[:40]} is {'one qualifier too many' if shape or field else 'not a qualifier'}")
    return Opcode(mnemonic, **fields), strays
