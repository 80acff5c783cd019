"""`Summary`: what a run has found, with one entry for each cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from hwsim.files import printable
from hwsim.findings import Accept
from hwsim.findings.accepting import unmatched
from hwsim.frontends.session.report import Event, Kind
from hwsim.frontends.session.settings import Settings
from hwsim.plurals import counted

if TYPE_CHECKING:
    from hwsim.ptx.host.exercise import Exercise

_SHOWN, _SHOWN_CONFLICTS = 10, 3


class _Words(NamedTuple):
    one: str
    many: str
    key: str
    title: str


_WORDS: dict[Kind, _Words] = {
    "error": _Words("error", "errors", "findings", "Errors"),
    "accepted": _Words("accepted", "accepted", "accepted", "Accepted"),
    "note": _Words("note", "notes", "notes", "Notes, which only strict checks raise"),
    "warning": _Words("warning", "warnings", "warnings", "Warnings"),
    "refusal": _Words("refusal", "refusals", "refusals", "Could not run"),
    "budget": _Words("past the budget", "past the budget", "past_budget", "Past the budget"),
}
TITLES: dict[Kind, str] = {**{kind: words.title for kind, words in _WORDS.items()}, "watch": "Watched"}


class Site(NamedTuple):
    """Where something was found. `what` is a hazard's code, or "fault"."""

    kernel: str
    place: str
    what: str

    @classmethod
    def of(cls, event: Event) -> Site:
        assert event.finding
        frames = [frame for access in event.finding.accesses[:1] for frame in access.frames if not frame.is_nvidias]
        lines = [f"PTX:{access.line}" for access in event.finding.accesses[:1] if access.line]
        return cls(event.subject, event.place or str(next(iter([*frames, *lines]), "the call")), event.finding.code)

    def __str__(self) -> str:
        return f"{self.place} in {self.kernel} [{self.what}]"


class Summary:
    """`launches` counts by kernel name. `findings`, `accepted` and `notes` have the first message for each site."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.launches: Counter[str] = Counter()
        self.instructions: Counter[str] = Counter()
        """AMX's tile instructions, by mnemonic."""
        self.exercises: dict[str, Exercise] = {}
        self._events: dict[Hashable, Event] = {}

    def add(self, event: Event) -> None:
        if event.kind == "launch":
            self.launches[event.subject] += 1
        elif event.exercise:
            self._add_exercise(event.subject, event.exercise)
        else:
            self._events.setdefault(event.cause, event)

    def merge(self, other: Summary) -> None:
        self.launches += other.launches
        self.instructions += other.instructions
        self._events = other._events | self._events
        for name, exercise in other.exercises.items():
            self._add_exercise(name, exercise)

    def events(self, kind: Kind) -> list[Event]:
        return [event for event in self._events.values() if event.kind == kind]

    @property
    def findings(self) -> dict[Site, str]:
        return self._by_site("error")

    @property
    def accepted(self) -> dict[Site, str]:
        return self._by_site("accepted")

    @property
    def notes(self) -> dict[Site, str]:
        return self._by_site("note")

    @property
    def unmatched(self) -> list[Accept]:
        """The entries that may be out of date. One that matches a note is of use under strict checks."""
        met = [event.finding for event in self.events("accepted") + self.events("note") if event.finding]
        return [] if self.settings.checks == "off" else unmatched(self.settings.accept, met)

    @property
    def remarks(self) -> list[str]:
        """On settings that have come to nothing."""
        remarks = [entry.unmatched_remark for entry in self.unmatched]
        if (line := self.settings.launch_options.get("watch")) and not self.events("watch"):
            remarks.append(f"No kernel ran an instruction from {line}, so nothing was watched.")
        return remarks

    @property
    def status(self) -> int:
        """1 after an error, or else 2 if some work was not done."""
        if self.events("error"):
            return 1
        return 2 if self.events("refusal") or self.events("budget") else 0

    @property
    def is_empty(self) -> bool:
        return not (self.launches or self.instructions or self._events)

    @property
    def headline(self) -> str:
        if self.settings.arch == "amx":
            chip = f"amx ({self.settings.generation})"
            counts = [counted(self.instructions.total(), "tile instruction", "tile instructions")]
        else:
            chip = self.settings.arch
            counts = [counted(self.launches.total(), "launch", "launches")]
        for kind, words in _WORDS.items():
            if (events := self.events(kind)) or kind == "error":
                counts.append(counted(len(events), words.one, words.many))
        return f"hwsim on {chip}: {', '.join(counts)}"

    @property
    def instruction_counts(self) -> list[str]:
        """A line for each mnemonic, the commonest first."""
        return [f"{count:>12,} {mnemonic}" for mnemonic, count in self.instructions.most_common()]

    def lines(self, *, verbose: bool = False) -> Iterator[str]:
        """Unless `verbose`, each list is cut short, and only errors come with their messages."""
        lines = [self.headline, *self.instruction_counts]
        for kind, words in _WORDS.items():
            entries = sorted({_entry(event, is_long=verbose or kind == "error") for event in self.events(kind)})
            lines += _section(words.title, entries, None if verbose else _SHOWN)
        watched = self.events("watch")[: None if verbose else _SHOWN]
        lines += _section("Watched", [line for each in watched for line in _entry(each).splitlines()], None)
        lines += self.remarks
        worst = sorted(self.events("conflict"), key=lambda event: (-event.ways, event.subject, event.place))
        conflicts = [f"{each.ways}-way at {each.place} in {each.subject} [{each.message}]" for each in worst]
        lines += _section("Worst bank conflicts", conflicts[: _SHOWN if verbose else _SHOWN_CONFLICTS], None)
        return map(printable, lines)

    def to_json(self) -> dict[str, Any]:
        lists = {words.key: [_to_json(event) for event in self.events(kind)] for kind, words in _WORDS.items()}
        work = {"instructions": self.instructions} if self.settings.arch == "amx" else {"launches": self.launches}
        return {**work, **lists, "unmatched": [asdict(entry) for entry in self.unmatched]}

    def junit_properties(self) -> list[tuple[str, str]]:
        properties = [("hwsim.arch", self.settings.arch), ("hwsim.launches", str(self.launches.total()))]
        properties += [(f"hwsim.{mnemonic}", str(count)) for mnemonic, count in self.instructions.items()]
        for kind in _WORDS:
            properties += [(f"hwsim.{kind}", printable(_entry(event, is_long=True))) for event in self.events(kind)]
        return properties

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def _add_exercise(self, name: str, exercise: Exercise) -> None:
        from hwsim.ptx.host.exercise import Exercise  # it is slow to import, and an AMX program has none

        self.exercises.setdefault(name, Exercise(name, exercise.arch)).absorb(exercise)

    def _by_site(self, kind: Kind) -> dict[Site, str]:
        messages: dict[Site, str] = {}
        for event in self.events(kind):
            messages.setdefault(Site.of(event), event.finding.message if event.finding else "")
        return messages


def _entry(event: Event, *, is_long: bool = True) -> str:
    if event.finding is None:
        return f"{event.subject}: {event.message}"
    rule = f" by the rule {event.finding.rule}" if event.kind == "note" else ""
    return f"{Site.of(event)}{rule}" + (f": {event.finding.message}" if is_long else "")


def _to_json(event: Event) -> dict[str, Any]:
    return {"in": event.subject, **(event.finding.to_json() if event.finding else {"message": event.message})}


def _section(title: str, entries: list[str], most: int | None) -> Iterator[str]:
    if entries:
        yield f"{title}:"
        yield from (f"  {entry}" for entry in entries[:most])
    if most and len(entries) > most:
        yield f"  and {len(entries) - most} more"
