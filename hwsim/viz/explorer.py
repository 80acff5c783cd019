"""The explorer's page, with the model's layouts and descriptors as its data."""

from __future__ import annotations

import json
from html import escape
from importlib.resources import files
from itertools import product
from typing import Any

from hwsim.errors import Unsupported
from hwsim.isa import Instruction, instruction, opcodes
from hwsim.isa.chips import DEFAULT_ARCH
from hwsim.layout import Layout
from hwsim.warpgroup import Tile
from hwsim.warpgroup.descriptor import MAJORS, Major
from hwsim.warpgroup.meaning import stride_roles

_WIDTHS = (8, 16, 32, 64, 128, 256)
_SWIZZLES = (0, 32, 64, 128)
_ADDRESSES = {"a": 0x400, "b": 0x4400}


def explorer_page(title: str = "hwsim explorer", first: Instruction | str | None = None) -> str:
    """One self-contained HTML page. It opens on the instruction `first`, and offers sm_90's usual dense ones."""
    offered = [op for op in map(instruction, opcodes(DEFAULT_ARCH)) if _is_usual(op)]
    start = instruction(first or "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16")
    if start.sparse or start.layout("d").products > 1:
        raise Unsupported("The explorer shows dense instructions with one product. Use `hwsim layout` for this one.")
    layouts: dict[Layout, int] = {}
    data = {
        "first": start.opcode,
        "instructions": {op.opcode: _described(op, layouts) for op in (*offered, start)},
        "layouts": [
            {"shape": x.shape, "bits": x.bits, "values": x.values, "elements": x.flat_index.ravel().tolist()}
            for x in layouts
        ],
        "roles": {f"{swizzle} {major}": stride_roles(swizzle, major) for swizzle, major in product(_SWIZZLES, MAJORS)},
    }
    page, style, script = (
        files(__package__).joinpath(f"explorer.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    parts = {"STYLE": style, "SCRIPT": script, "DATA": json.dumps(data, separators=(",", ":")), "TITLE": escape(title)}
    return "".join(parts.get(piece, piece) if i % 2 else piece for i, piece in enumerate(page.split("@@")))


def _is_usual(op: Instruction) -> bool:
    form, (a, b, c, d) = op.ptx_form, op.form.operand_types
    is_plain = not (form.sparse or form.satfinite or form.rounding or form.bit_op == "xor") and a == b and c == d
    if not is_plain or a in ("u8", "u4", "e5m2") or (op.unit == "wgmma" and op.n not in _WIDTHS):
        return False
    return form.orders in ((), ("row", "col")) and op.layout("d").products == 1


def _described(op: Instruction, layouts: dict[Layout, int]) -> dict[str, Any]:
    held = {name: layouts.setdefault(op.layout(name), len(layouts)) for name in ("ad" if op.unit == "wgmma" else "abd")}
    majors = MAJORS if op.format("a").bits == 16 else MAJORS[:1]

    def usual(name: str, swizzle: int, major: Major) -> str:
        tile = Tile.packed(
            op.shape(name), op.format(name), operand=name, swizzle=swizzle, major=major, address=_ADDRESSES[name]
        )
        return f"{tile.descriptor():#018x}"

    modes = product(_SWIZZLES * (op.unit == "wgmma"), majors)
    descriptors = {
        f"{swizzle} {major}": {name: usual(name, swizzle, major) for name in "ab"} for swizzle, major in modes
    }
    return {"m": op.m, "n": op.n, "k": op.k, "bits": op.format("a").bits, "layouts": held, "descriptors": descriptors}
