"""Who is asking: torch's own code, or the program's."""

from __future__ import annotations

import sys
from typing import Any


def caller_beyond(modules: tuple[str, ...]) -> dict[str, Any]:
    """The globals of the innermost caller whose module's name starts with none of these."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(modules):
        frame = frame.f_back
    return frame.f_globals


def is_asked_by_torch() -> bool:
    """Whether the function that calls this was called from torch's own code."""
    return is_torchs(sys._getframe(2).f_globals)


def is_asked_by_the_model() -> bool:
    """The same for hwsim's arithmetic, which reads a tensor's memory itself."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("hwsim.numerics.")


def is_torchs(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] == "torch"
