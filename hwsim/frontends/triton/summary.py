"""What a run has found, in a few lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hwsim.errors import AssumedWarning

if TYPE_CHECKING:
    from hwsim.frontends.triton.sources import Source
    from hwsim.ptx import Launch

_SHOWN, _SHOWN_CONFLICTS = 10, 3


@dataclass
class Summary:
    """`launches` counts by kernel name. The rest is by "kernel at file:line", and has each thing once."""

    arch: str
    launches: Counter[str] = field(default_factory=Counter)
    findings: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    assumptions: dict[str, str] = field(default_factory=dict)
    """Each message, with the first kernel that met it."""
    conflicts: dict[str, int] = field(default_factory=dict)
    """How many ways a line's worst shared-memory access conflicts."""

    def add(self, kernel: str, launch: Launch, source: Source) -> None:
        for finding in launch.findings:
            self.add_finding(kernel, finding, source)
        for note in launch.notes:
            self.notes.setdefault(f"[{note.code}] {kernel} at {source.place_in(note)}", note.args[1])
        for use in launch.banks.values():
            if use.worst:
                self._add_conflict(f"{kernel} at {source.place_of(use.line)}, {use.opcode}", use.worst.ways)

    def add_finding(self, kernel: str, error: Exception, source: Source) -> None:
        code = getattr(error, "code", "fault")
        self.findings.setdefault(f"[{code}] {kernel} at {source.place_in(error)}", error.args[-1])

    def add_assumptions(self, kernel: str, warnings: Iterable[tuple[type, str]]) -> None:
        for category, message in warnings:
            if category is AssumedWarning:
                self.assumptions.setdefault(message, kernel)

    def as_data(self) -> dict[str, Any]:
        """In plain types, for `merge` in another process."""
        return {**vars(self), "launches": dict(self.launches)}

    def merge(self, data: dict[str, Any]) -> None:
        self.launches.update(data["launches"])
        self.findings |= data["findings"]
        self.notes |= data["notes"]
        self.assumptions |= data["assumptions"]
        for place, ways in data["conflicts"].items():
            self._add_conflict(place, ways)

    def lines(self, *, verbose: bool = False) -> Iterator[str]:
        """Unless `verbose`, each list is cut short, and notes come without their messages."""
        yield (
            f"{_counted(self.launches.total(), 'launch', 'launches')} of {_counted(len(self.launches), 'kernel')} "
            f"on {self.arch}: {_counted(len(self.findings), 'finding')}, {_counted(len(self.notes), 'note')}, "
            f"{_counted(len(self.assumptions), 'assumption')}"
        )
        most = None if verbose else _SHOWN
        worst = sorted(self.conflicts.items(), key=lambda item: (-item[1], item[0]))
        yield from _section("Findings", [f"{place}: {text}" for place, text in sorted(self.findings.items())], most)
        notes = [f"{place}: {text}" if verbose else place for place, text in sorted(self.notes.items())]
        yield from _section("Notes, which only strict checks raise", notes, most)
        yield from _section("Assumed", [f"{kernel}: {text}" for text, kernel in sorted(self.assumptions.items())], most)
        conflicts = [f"{ways}-way in {place}" for place, ways in worst[: _SHOWN if verbose else _SHOWN_CONFLICTS]]
        yield from _section("Worst bank conflicts", conflicts, None)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def _add_conflict(self, place: str, ways: int) -> None:
        self.conflicts[place] = max(int(ways), self.conflicts.get(place, 0))


def _section(title: str, entries: list[str], most: int | None) -> Iterator[str]:
    if entries:
        yield f"{title}:"
        yield from (f"  {entry}" for entry in entries[:most])
    if most and len(entries) > most:
        yield f"  and {len(entries) - most} more"


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
