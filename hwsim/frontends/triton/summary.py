"""What a run has found, in a few lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from hwsim.errors import AssumedWarning

if TYPE_CHECKING:
    from hwsim.frontends.triton.sources import Source
    from hwsim.ptx import Launch

_SHOWN, _SHOWN_CONFLICTS = 10, 3


class Site(NamedTuple):
    """Where something was found. `what` is a hazard's code, "fault", or for a bank conflict the opcode."""

    kernel: str
    place: str
    what: str

    def __str__(self) -> str:
        return f"{self.place} in {self.kernel} [{self.what}]"


@dataclass
class Summary:
    """`launches` counts by kernel name. `findings` and `notes` have the first message for each site."""

    arch: str
    launches: Counter[str] = field(default_factory=Counter)
    findings: dict[Site, str] = field(default_factory=dict)
    notes: dict[Site, str] = field(default_factory=dict)
    assumptions: dict[str, str] = field(default_factory=dict)
    """Each message, with the first kernel that met it."""
    conflicts: dict[Site, int] = field(default_factory=dict)
    """How many ways a line's worst shared-memory access conflicts."""

    def add(self, kernel: str, launch: Launch, source: Source) -> None:
        for finding in launch.findings:
            self.add_finding(kernel, finding, source)
        for note in launch.notes:
            self.notes.setdefault(Site(kernel, str(source.place_in(note)), note.code), note.args[1])
        for use in launch.banks.values():
            if use.worst:
                self._add_conflict(Site(kernel, str(source.place_of(use.line)), use.opcode), use.worst.ways)

    def add_finding(self, kernel: str, error: Exception, source: Source) -> None:
        code = getattr(error, "code", "fault")
        self.findings.setdefault(Site(kernel, str(source.place_in(error)), code), error.args[-1])

    def add_assumptions(self, kernel: str, warnings: Iterable[tuple[type, str]]) -> None:
        for category, message in warnings:
            if category is AssumedWarning:
                self.assumptions.setdefault(message, kernel)

    def merge(self, other: Summary) -> None:
        self.launches += other.launches
        self.findings |= other.findings
        self.notes |= other.notes
        self.assumptions |= other.assumptions
        for site, ways in other.conflicts.items():
            self._add_conflict(site, ways)

    def lines(self, *, verbose: bool = False) -> Iterator[str]:
        """Unless `verbose`, each list is cut short, and notes come without their messages."""
        yield (
            f"{_counted(self.launches.total(), 'launch', 'launches')} of {_counted(len(self.launches), 'kernel')} "
            f"on {self.arch}: {_counted(len(self.findings), 'finding')}, {_counted(len(self.notes), 'note')}, "
            f"{_counted(len(self.assumptions), 'assumption')}"
        )
        most = None if verbose else _SHOWN
        worst = sorted(self.conflicts.items(), key=lambda item: (-item[1], item[0]))
        yield from _section("Findings", [f"{site}: {text}" for site, text in sorted(self.findings.items())], most)
        notes = [f"{site}: {text}" if verbose else str(site) for site, text in sorted(self.notes.items())]
        yield from _section("Notes, which only strict checks raise", notes, most)
        yield from _section("Assumed", [f"{kernel}: {text}" for text, kernel in sorted(self.assumptions.items())], most)
        conflicts = [f"{ways}-way at {site}" for site, ways in worst[: _SHOWN if verbose else _SHOWN_CONFLICTS]]
        yield from _section("Worst bank conflicts", conflicts, None)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def _add_conflict(self, site: Site, ways: int) -> None:
        self.conflicts[site] = max(int(ways), self.conflicts.get(site, 0))


def _section(title: str, entries: list[str], most: int | None) -> Iterator[str]:
    if entries:
        yield f"{title}:"
        yield from (f"  {entry}" for entry in entries[:most])
    if most and len(entries) > most:
        yield f"  and {len(entries) - most} more"


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
