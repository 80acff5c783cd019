"""Finding the opcode in a line of PTX as people paste it."""

from __future__ import annotations

import re
from typing import Any

from hwsim.errors import InvalidInput

MAX_TEXT = 1 << 14
"""Characters in one pasted PTX line. The longest real one has about 1,500."""

_LINE = re.compile(r"""[\s\ufeff"'`{]*(?:@!?[%\w$]+\s+)?(?P<opcode>[^\s;{"'`\\]*)(?P<operands>[^;"'`\\/]*)""")


def opcode_in(line: Any) -> str:
    """The opcode in lower case, without the guard, operands or quotes around it."""
    return _parts_of(line)["opcode"].lower()


def operands_in(line: Any) -> list[str]:
    """The operands in lower case and without spaces, if the line has any."""
    text = "".join(_parts_of(line)["operands"].lower().split())
    return text.split(",") if text else []


def _parts_of(line: Any) -> re.Match[str]:
    if not isinstance(line, str):
        raise InvalidInput(f"An opcode is text, not {type(line).__name__}. Pass it as PTX spells it.")
    if len(line) > MAX_TEXT:
        raise InvalidInput(f"This text has {len(line)} characters, over the limit of {MAX_TEXT}. Pass one opcode.")
    match = _LINE.match(line)
    assert match is not None  # every part is optional
    return match
