"""What a video instruction's operands say beyond their names: which bytes or halves take part, and a minus sign.

Instruction   d                        a and b
vadd          .b2: merge into byte 2   .h1: the upper half. By default the whole word
vadd2         .h1: only that lane      .h31: lane 1 is half 3 and lane 0 half 1, of the four in a and b
vadd4         .b20: lanes 2 and 0      .b7654: likewise, of the eight bytes in a and b
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hwsim.errors import IllegalInstruction

_VIDEO = re.compile(r"v(add|sub|absdiff|min|max|avrg|set|shl|shr|mad)[24]?")
# By the number of lanes: what d may have and what a and b may, each as a pattern and in words.
_SCALAR = "b[0-3]|h[01]", ".b0 to .b3, .h0 or .h1"
_ALLOWED = {
    1: (_SCALAR, _SCALAR),
    2: (("h(0|1|10)", ".h0, .h1 or .h10"), ("h[0-3]{2}", ".h and two digits from 0 to 3")),
    4: (("b(?=.)3?2?1?0?", ".b and falling digits from 3 to 0"), ("b[0-7]{4}", ".b and four digits from 0 to 7")),
}


def is_video(mnemonic: str) -> bool:
    return bool(_VIDEO.fullmatch(mnemonic))


def lanes_of(mnemonic: str) -> int:
    return int(mnemonic[-1]) if mnemonic[-1].isdigit() else 1


def split_operand(text: str) -> tuple[bool, str, str]:
    """Whether it has a minus sign, its register, and its selector or ""."""
    register, selector = re.fullmatch(r"-?(.*?)(?:\.([bh]\d+))?", text, re.DOTALL).groups("")  # type: ignore[union-attr]
    return text.startswith("-"), register, selector


@dataclass(frozen=True)
class Selectors:
    """Each is spelt as in PTX, such as "b0", or is "" for the default."""

    d: str = ""
    a: str = ""
    b: str = ""
    negates_product: bool = False
    negates_c: bool = False

    @classmethod
    def of(cls, mnemonic: str, modifiers: frozenset[str], operands: Sequence[str]) -> Selectors:
        """From the operands as they are written, destination first."""
        if len(operands) not in (3, 4):
            raise IllegalInstruction(f"{mnemonic} has {len(operands)} operands. Write d, a, b and, if needed, c.")
        minus, _, (d, a, b, c) = zip(*map(split_operand, [*operands, ""][:4]), strict=True)
        for_d, for_sources = _ALLOWED[lanes_of(mnemonic)]
        for name, selector, (pattern, words) in (("d", d, for_d), ("a", a, for_sources), ("b", b, for_sources)):
            if selector and not re.fullmatch(pattern, selector):
                raise IllegalInstruction(f"{mnemonic} takes no .{selector[:20]} on {name}. Use {words}.")
        selectors = cls(d, a, b, minus[1] != minus[2], minus[3])
        if c or (d and mnemonic == "vmad"):
            raise IllegalInstruction(f"{mnemonic} takes all of {'c' if c else 'd'}. Leave its selector out.")
        if any(minus) and (mnemonic != "vmad" or "po" in modifiers or minus[0]):
            raise IllegalInstruction("Only the sources of vmad can be negated, and not with .po. Use neg.")
        if selectors.negates_product and selectors.negates_c:
            raise IllegalInstruction("vmad negates the product or c, not both. Negate the result.")
        if lanes_of(mnemonic) == 1 and mnemonic != "vmad":
            uses_of_c = bool(d) + bool(modifiers & {"add", "min", "max"})
            if uses_of_c != len(operands) - 3:
                raise IllegalInstruction(f"With c, {mnemonic} needs a selector on d or one of .add, .min and .max.")
        return selectors
