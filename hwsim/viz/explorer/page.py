"""Putting the page together from its parts and the model's data."""

from __future__ import annotations

import json
from html import escape
from importlib.resources import files
from itertools import product

from hwsim.isa import Instruction, instruction
from hwsim.viz.explorer import accesses, families
from hwsim.warpgroup.descriptor import MAJORS
from hwsim.warpgroup.meaning import stride_roles

_SCRIPTS = ("state", "grid", "addresses", "instructions", "registers", "banks", "descriptors", "main")
_FIRST = "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16"


def explorer_page(title: str = "hwsim explorer", first: Instruction | str | None = None) -> str:
    """One self-contained HTML page. It opens on the instruction `first`, and offers each unit's usual dense ones."""
    roles = {f"{width} {major}": stride_roles(width, major) for width, major in product(families.SWIZZLES, MAJORS)}
    data = families.catalogue(instruction(first or _FIRST)) | {"banks": accesses.catalogue(), "roles": roles}
    parts = {
        "TITLE": escape(title),
        "STYLE": _text_of("page.css"),
        "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "SCRIPT": "\n".join(_text_of(f"{name}.js") for name in _SCRIPTS),
    }
    pieces = _text_of("page.html").split("@@")  # every second one is a name
    return "".join(parts[piece] if i % 2 else piece for i, piece in enumerate(pieces))


def _text_of(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
