"""Finding the opcode in a line of PTX as people paste it."""

from __future__ import annotations

import re
from typing import Any

from hwsim.errors import InvalidInput

MAX_TEXT = 1 << 14
"""Characters in one pasted PTX line. The longest real one has about 1,500."""


def opcode_in(line: Any) -> str:
    """The opcode in lower case, without the guard, operands or quotes around it."""
    if not isinstance(line, str):
        raise InvalidInput(f"An opcode is text, not {type(line).__name__}. Pass it as PTX spells it.")
    if len(line) > MAX_TEXT:
        raise InvalidInput(f"This text has {len(line)} characters, over the limit of {MAX_TEXT}. Pass one opcode.")
    match = re.match(r"""[\s\ufeff"'`{]*(?:@!?[%\w$]+\s+)?([^\s;{"'`\\]*)""", line)
    return match[1].lower() if match else ""
