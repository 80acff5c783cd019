"""The page of a whole run: its findings, and then each kernel's source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hwsim.findings import Frame
from hwsim.frontends.session.report import Event
from hwsim.frontends.session.summary import TITLES, Summary
from hwsim.plurals import counted
from hwsim.ptx.host.exercise import Exercise
from hwsim.viz.pages.listings import Remark, listing
from hwsim.viz.pages.multiplies import pictures_of
from hwsim.viz.pages.page import Markup, Page, joined, tag

_MOST_EVENTS = 200
_ROOM_FOR_SOURCE, _ROOM_FOR_PICTURES = 1_500_000, 2_000_000


class _Listed(NamedTuple):
    event: Event
    anchor: str


def report_page(summary: Summary) -> Page:
    """Of a run that has kept its `exercises`."""
    return _Writer(summary).page()


class _Writer:
    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._listed = [
            _Listed(event, f"{kind}-{number}")
            for kind in TITLES
            for number, event in enumerate(summary.events(kind)[:_MOST_EVENTS], 1)
        ]
        self._anchors: dict[tuple[str, str], str] = {}
        """Of the listing for each kernel and file."""
        self._galleries: dict[object, str] = {}
        self._source_bytes = self._picture_bytes = 0

    def page(self) -> Page:
        troubled = [each.event.subject for each in self._listed if each.event.finding]
        names = dict.fromkeys([*filter(self._summary.launches.get, troubled), *sorted(self._summary.launches)])
        kernels = [self._kernel(name, is_open=name in troubled or len(names) == 1) for name in names]
        headline = self._summary.headline
        return Page.of(headline, tag("h1", headline), *self._events(), tag("h2", "Kernels"), *kernels)

    def _events(self) -> Iterator[Markup]:
        for kind, title in TITLES.items():
            if entries := [self._entry(each) for each in self._listed if each.event.kind == kind]:
                yield tag("h2", title)
                yield tag("ol", *entries)
            if (rest := len(self._summary.events(kind)) - _MOST_EVENTS) > 0:
                yield tag("p", f"and {rest:,} more, which the JSON summary has")

    def _entry(self, listed: _Listed) -> Markup:
        event = listed.event
        if event.finding is None:
            return tag("li", tag("b", event.subject), tag("pre", event.message))
        parts = [tag("b", f"{event.finding.code} in {event.subject}")]
        for frame in dict.fromkeys(_frames_of(event)):
            anchor = self._anchors.get((event.subject, frame.file))
            parts += Markup(" "), tag("a", frame, href=f"#{anchor}-{frame.line}") if anchor else joined(frame)
        parts.append(tag("p", event.finding.message))
        if event.kind == "error" and event.finding.accept:
            parts.append(tag("details", tag("summary", "To accept it"), tag("pre", event.finding.accept.to_toml())))
        return tag("li", *parts, id=listed.anchor)

    def _kernel(self, name: str, *, is_open: bool) -> Markup:
        exercise = self._summary.exercises.get(name) or Exercise(name, self._summary.settings.arch)
        count = self._summary.launches[name]
        facts = " " + counted(count, "launch", "launches")
        if exercise.lines:
            facts += f", {sum(exercise.lines.values())} of {len(exercise.lines)} lines ran"
        title = tag("summary", tag("b", name), tag("span", facts, style="faint"))
        return tag(
            "details", title, *self._listings(exercise), *self._multiplies(exercise), style="kernel", open=is_open
        )

    def _listings(self, exercise: Exercise) -> Iterator[Markup]:
        remarks: dict[str, dict[int, list[Remark]]] = defaultdict(lambda: defaultdict(list))
        for frame, remark in self._remarks_on(exercise):
            remarks[frame.file][frame.line].append(remark)
        if not exercise.lines:
            yield tag("p", "It has no source lines. For CUDA, compile with -lineinfo.", style="faint")
        elif self._source_bytes > _ROOM_FOR_SOURCE:
            yield tag("p", "Its source is left out, to keep the page small.", style="faint")
            return
        for file in dict.fromkeys([*(frame.file for frame in exercise.lines), *remarks]):
            anchor = self._anchors[exercise.kernel, file] = f"file{len(self._anchors)}"
            lines = {frame.line for frame in exercise.lines if frame.file == file}.union(remarks[file])
            markup = joined(tag("h3", file), listing(file, lines, remarks[file], anchor))
            self._source_bytes += len(markup)
            yield markup

    def _remarks_on(self, exercise: Exercise) -> Iterator[tuple[Frame, Remark]]:
        for event, anchor in self._listed:
            if event.subject == exercise.kernel and event.finding:
                link = tag("a", f"{event.kind.capitalize()}: {event.finding.code}", href=f"#{anchor}")
                for access in (*event.finding.accesses, *filter(None, [event.finding.use])):
                    if frame := access.place.users_frame:
                        yield frame, Remark(event.kind, joined(link, f", at {access.instruction}"))
        for frame, (ways, opcode) in exercise.conflicts.items():
            yield frame, Remark("conflict", f"A {ways}-way bank conflict, at {opcode}")
        for frame, has_run in exercise.lines.items():
            if not has_run:
                yield frame, Remark("unrun", "Never ran")

    def _multiplies(self, exercise: Exercise) -> Iterator[Markup]:
        """Kernels that multiply alike share their pictures."""
        for multiply, operands in exercise.multiplies.items():
            title = multiply.opcode + (f", at {multiply.frame}" if multiply.frame else "")
            key = multiply._replace(frame=None), *operands
            if key in self._galleries:
                yield tag("h3", tag("a", title, href=f"#{self._galleries[key]}"))
            elif self._picture_bytes > _ROOM_FOR_PICTURES:
                yield joined(
                    tag("h3", title), tag("p", "Its pictures are left out, to keep the page small.", style="faint")
                )
            else:
                anchor = self._galleries[key] = f"multiply{len(self._galleries)}"
                markup = joined(tag("h3", title, id=anchor), *pictures_of(multiply, operands, exercise.arch))
                self._picture_bytes += len(markup)
                yield markup


def _frames_of(event: Event) -> Iterator[Frame]:
    assert event.finding
    yield from filter(None, (access.place.users_frame for access in event.finding.accesses))
