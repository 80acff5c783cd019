"""AMX's 64-byte configuration as debuggers and programs print it: bytes or wider words, in hexadecimal or decimal."""

from __future__ import annotations

import re
from typing import NamedTuple

from hwsim.amx import TileConfig
from hwsim.cli.inputs import words
from hwsim.errors import InvalidInput, check_choice

_SIZE = 64
_XXD_LINE = re.compile(r"^[0-9a-f]{8}: ((?:[0-9a-f]{2,} )+) .*$", re.MULTILINE)
_LABEL = re.compile(r"^\s*(?:\(gdb\).*|(?:0x)?[0-9a-f]+\s*(?:<.*>)?:|\$\d+ =)", re.MULTILINE)
_REPEAT = re.compile(r"(-?\w+) <repeats (\d{1,2}) times>")

FORMS = {
    "bytes": "hexadecimal bytes, in the order of memory",
    "words": "hexadecimal little-endian words",
    "decimal": "decimal numbers",
}


class Reading(NamedTuple):
    config: TileConfig
    remark: str = ""
    """How the text was read, if it could have been read otherwise."""


def read_config(text: str, form: str | None) -> Reading:
    """Without a `form`, the reading is the only possible one, or else the only one that LDTILECFG would take."""
    text = _LABEL.sub("", _XXD_LINE.sub(r"\1", "\n".join(text.lower().splitlines())))
    text = _REPEAT.sub(lambda run: " ".join([run[1]] * int(run[2])), text)
    items = [re.sub(r"_|u?l{0,2}$", "", item) for item in words(re.sub('[`"]', " ", text))]
    forms = [check_choice("--form", form, tuple(FORMS))] if form else _possible_forms(items)
    readings: dict[TileConfig, str] = {}
    for each in forms:
        if image := _image(items, each):
            readings.setdefault(TileConfig.decode(image), each)
    if not readings:
        stray = next((item for item in items if not re.fullmatch(r"-?(0x)?[0-9a-f]+", item)), None)
        cause = f"{stray!r:.60} is no file, and no number" if stray else f"These {len(items)} numbers do not fit"
        raise InvalidInput(
            f"{cause}. Pass exactly 64 bytes, as bytes or as 16-, 32- or 64-bit words. "
            "Or pass up to eight shapes such as 16x64."
        )
    if len(readings) == 1:
        return Reading(next(iter(readings)))
    in_use = [config for config in readings if config.palette == 1]
    for likely in (in_use, [config for config in in_use if not any(config.problems())]):
        if len(likely) == 1:
            return Reading(likely[0], f"Read as {FORMS[readings[likely[0]]]}. For another reading, pass --form.")
    choices = " or ".join(f"{FORMS[each]} (--form {each})" for each in readings.values())
    raise InvalidInput(f"That could be {choices}, which give different configurations. Say which.")


def _possible_forms(items: list[str]) -> list[str]:
    plain = [item for item in items if not item.startswith("0x")]
    if any(re.search(r"^0.|[a-f]", item) for item in plain):  # nobody pads decimal numbers with zeros
        return ["words", "bytes"]
    if plain and len(plain) < len(items):  # as in C, where only 0x makes a number hexadecimal
        return ["decimal"]
    return ["words", "bytes", "decimal"] if plain else ["words", "bytes"]


def _image(items: list[str], form: str) -> bytes | None:
    """None unless the items make 64 bytes in this form."""
    try:
        if form == "bytes":
            image = bytes.fromhex("".join(item.removeprefix("0x").zfill(2) for item in items))
        elif len(items) in (8, 16, 32, 64):
            numbers = [int(item, 16 if form == "words" or item.startswith("0x") else 10) for item in items]
            image = b"".join(number.to_bytes(_SIZE // len(items), "little", signed=number < 0) for number in numbers)
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return image if len(image) == _SIZE else None
