"""Stand-ins for a GPU or for AMX, under which programs and test suites run unchanged.

A front end holds no semantics: it turns a framework's calls into calls on one `Session`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwsim.lazy import on_first_use

if TYPE_CHECKING:
    from hwsim.frontends import mosaic, triton

__all__ = ["mosaic", "triton"]

__getattr__, __dir__ = on_first_use(globals(), {})
