"""AMX programs, unedited: their tile instructions run on `TileUnit`, and all others on the CPU.

A tile instruction raises SIGILL on a CPU without AMX, and also on one with it, as long as Linux has not granted the
tiles. hwsim traces the program as a debugger does. It answers the request for the tiles itself, so Linux never grants
them, and at each SIGILL it runs the instruction and steps over it. Nothing is loaded into the program, so static
executables, raw system calls and the program's own handlers need no care of their own.

| Module       | Its part                                                              |
| ------------ | --------------------------------------------------------------------- |
| `supervisor` | Starts the program, and hands each stop to the thread that it is of   |
| `thread`     | Answers a thread's traps, system calls and signals                    |
| `process`    | What threads share: memory, permission, handlers and caught faults    |
| `tiles`      | A thread's `TileUnit`, and where its state came from                  |
| `patching`   | Makes the three instructions trap that a CPU with AMX would still run |
| `decoding`   | Bytes to instructions, by iced-x86                                    |
| `cpuid`      | What the simulated CPU says of itself, and where the host prevents it |
| `reporting`  | Faults and warnings, as events with source lines                      |
| `capture`    | Multiplies, as files                                                  |
| `linux`      | ptrace, seccomp and /proc                                             |
"""

from __future__ import annotations

import platform
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from hwsim.errors import InvalidInput, Unsupported
from hwsim.frontends.session.programs import Ending
from hwsim.frontends.session.settings import Settings


def run(command: Sequence[str], settings: Settings, environment: Mapping[str, str], capture: Path | None) -> Ending:
    """Call it from the main thread of a process with no other children, since it handles signals and waits for all."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise Unsupported("AMX programs need Linux on x86-64. Use WSL or a virtual machine, or hwsim.amx.TileUnit.")
    if not (find_spec("iced_x86") and find_spec("elftools")):
        raise InvalidInput(
            "AMX programs need the 'amx' extra. Run pip install '.[amx]' in a checkout of hwsim, or "
            "pip install iced-x86 pyelftools."
        )
    from hwsim.frontends.amx.supervisor import Supervisor

    return Supervisor(settings, capture).run(command, environment)
