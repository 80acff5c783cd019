"""`Process`: what the threads of one process share."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field

from hwsim.frontends.amx.patching import Patcher
from hwsim.frontends.session.report import Event

ACTION = struct.Struct("4Q")
"""The kernel's `struct sigaction`: a handler, flags, a restorer and a mask."""
_SA_RESETHAND = 0x80000000


@dataclass
class Process:
    pid: int
    patcher: Patcher | None
    """On a host with AMX."""
    has_permission: bool = False
    is_warned_of_permission: bool = False
    actions: dict[int, bytes] = field(default_factory=dict)
    """For the signals that traps raise, unless they have their default action."""
    caught_faults: dict[int, Event] = field(default_factory=dict)
    """Those that went to a handler, by the instruction's address. How the process ends decides what they come to."""

    def forked(self, pid: int) -> Process:
        patcher = self.patcher and self.patcher.inherited()
        return Process(pid, patcher, self.has_permission, self.is_warned_of_permission, dict(self.actions))

    def set_action(self, number: int, action: bytes) -> None:
        handler, *_ = ACTION.unpack(action)
        if handler:
            self.actions[number] = action
        else:
            self.actions.pop(number, None)

    def note_delivery(self, number: int) -> None:
        if number in self.actions and ACTION.unpack(self.actions[number])[1] & _SA_RESETHAND:
            del self.actions[number]
