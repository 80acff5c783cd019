"""What the checks of one launch share, and why a launch is sometimes run again.

Tracking everything exactly would make every kernel slow for the sake of a few. So the first attempt takes shortcuts,
and notices when one has hidden something. Global memory is then put back, and the launch starts over with a sharper
`Focus`. Runs are deterministic, so an access has the same time in every attempt with the same schedule.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from hwsim.errors import Hazard
from hwsim.memory.order.flags import Flags
from hwsim.memory.order.screen import Screen
from hwsim.memory.order.shadow import Shadow
from hwsim.memory.order.stamps import History, View
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.banks import BankUse
from hwsim.ptx.checks.origins import Origin
from hwsim.ptx.machine.regions import Region
from hwsim.ptx.machine.setup import Setup


class RunAgain(Exception):
    """The focus has changed."""


class Poison(NamedTuple):
    """The bytes that some agents read, and that a later write races with."""

    authors: Array
    offsets: Array
    width: int
    origin: Origin


@dataclass
class Focus:
    regions: set[Region] = field(default_factory=set)
    """Those that need a shadow from the start, since a screen will not do."""
    every_flag: bool = False
    """Follow signals even through atomics by whole warps, which are nearly always just sums."""
    poison: dict[int, list[Poison]] | None = None
    """By time, the reads to follow, to see if their values matter. None until an attempt has found them all."""
    late_places: tuple[object, ...] = ()
    """Where unwritten memory was read. If a write can come first, the better finding is the race with it."""


def flags_for(setup: Setup) -> Flags:
    """Only the checks of mbarriers and clusters ask what has merely been executed."""
    return Flags(setup.pitch, tells_execution=View.EXECUTED in setup.program.views)


class Attempt:
    def __init__(self, setup: Setup, focus: Focus, banks: dict[int, BankUse] | None) -> None:
        self.focus, self.banks, self.findings = focus, banks, setup.findings
        self.history = History(setup.geometry.clusters)
        self.trackers: dict[Region, Screen | Shadow] = {}
        self.flags = flags_for(setup)
        self.has_skipped_flags = False
        self.suspects: dict[int, list[Poison]] = {}
        self.postponed: Hazard | None = None
        self._postponed_places: tuple[object, ...] = ()

    def postpone(self, code: str, message: str, *places: object) -> None:
        """For a use of unwritten memory."""
        if not self.findings.raises:
            self.findings.report(code, message, *places)
        elif self.postponed is None:
            self.postponed, self._postponed_places = Hazard(code, message), places

    def look_closer(self) -> None:
        """Start over, if that may give a better finding than this attempt has."""
        if self.postponed and not self.focus.late_places:
            self.focus.late_places, self.focus.poison = self._postponed_places, None
            raise RunAgain
        if self.suspects:
            self.focus.poison = self.suspects
            raise RunAgain
