"""The manual's entry for each hazard, fault and rule: `entries.toml` as records, and as findings.md and notes.md."""

from __future__ import annotations

import textwrap
import tomllib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import hwsim
from hwsim.findings.known import Known
from hwsim.findings.record import Finding
from hwsim.findings.rules import RULES, Proof

_SOURCE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_REMOVED, _ADDED = "-", "+"
_MESSAGE_WIDTH = 100


@dataclass(frozen=True)
class Entry:
    """The opening of `entries.toml` explains the fields."""

    name: str
    example: str
    fix: str
    doubt: str
    meaning: str = ""
    language: str = "ptx"
    setups: list[str] = field(default_factory=list)
    threads: int = 64
    ctas: int = 1
    target: str = "sm_90a"
    compiler: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    rule: str | None = None

    def source(self, *, is_fixed: bool) -> str:
        """The example before its change or after it, as a whole program."""
        left_out = _REMOVED if is_fixed else _ADDED
        lines = [line[2:] for line in self.example.splitlines() if not line.startswith(left_out)]
        if self.language != "ptx":
            return "\n".join(lines)
        body = "".join(_SOURCE["setups"][name]["code"] for name in self.setups) + "\n".join(lines)
        frame: str = _SOURCE["frame"]
        return frame.replace("TARGET", self.target).replace("EXAMPLE", body)

    def findings(self, *, is_fixed: bool) -> list[Finding]:
        """All errors and notes that a launch of the example gives."""
        kernel = hwsim.ptx.load(self.source(is_fixed=is_fixed), compiler=self.compiler)
        arrays = [np.zeros(256, np.uint32), np.zeros(256, np.uint32)]
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", hwsim.HazardWarning)
            try:
                launch = kernel.launch(self.ctas, self.threads, args=arrays, checks="warn", accept=[], **self.options)
            except (hwsim.Hazard, hwsim.Fault) as error:
                if error.finding is None or warned:
                    raise RuntimeError(f"The example of {self.name} does not end with a single finding.") from error
                return [error.finding]
        return [*launch.findings, *launch.notes, *launch.accepted]


def _entries(section: str) -> dict[str, Entry]:
    return {name: Entry(name, **fields) for name, fields in _SOURCE[section].items()}


HAZARDS = _entries("hazards")
FAULTS = _entries("faults")
NOTES = _entries("notes")


def findings_page() -> Iterator[str]:
    texts = _SOURCE["findings-page"]
    yield "# Findings"
    yield texts["opening"].strip()
    yield "\n".join(
        ["| Kind | Names |", "| --- | --- |", f"| Hazards | {_links(HAZARDS)} |", f"| Faults | {_links(FAULTS)} |"]
    )
    yield "## If a finding seems wrong"
    yield texts["doubt"].strip()
    for title, entries in (("Hazards", HAZARDS), ("Faults", FAULTS)):
        yield f"## {title}"
        yield texts[title.lower()].strip()
        for entry in entries.values():
            yield from _section(entry, entry.meaning.strip())
    yield "## How to run an example"
    yield texts["frame"].strip()
    yield f"```ptx\n{_SOURCE['frame']}```"
    for name, setup in _SOURCE["setups"].items():
        yield f"### Setup: {name}"
        yield setup["meaning"]
        yield f"```ptx\n{setup['code']}```"


def notes_page() -> Iterator[str]:
    texts = _SOURCE["notes-page"]
    yield "# Notes"
    yield texts["opening"].strip()
    groups = {proof: {name: NOTES[name] for name, rule in RULES.items() if rule.proof is proof} for proof in Proof}
    rows = (f"| {proof.value} | {_links(entries)} |" for proof, entries in groups.items())
    yield "\n".join(["| Proof | Rules |", "| --- | --- |", *rows])
    for proof, entries in groups.items():
        yield f"## {proof.value}"
        for name, entry in entries.items():
            rule = RULES[name]
            yield from _section(entry, f"A finding is only a note if {rule.condition}.\n\n**Proof.** {rule.details}.")
    yield "## Accepted as hwsim ships"
    yield texts["accepted"].strip()
    yield "\n".join(f"- {each.reason}." for each in Known)


def _links(entries: dict[str, Entry]) -> str:
    return ", ".join(f"[`{name}`](#{name})" for name in entries)


def _section(entry: Entry, meaning: str) -> Iterator[str]:
    yield f"### `{entry.name}`"
    yield meaning
    yield _caption(entry)
    yield f"```diff\n{entry.example}```"
    if entry.language == "ptx":
        finding = entry.findings(is_fixed=False)[0]
        if entry.name in NOTES:
            yield f"That gives a note with the code [`{finding.code}`](findings.md#{finding.code})."
        else:
            yield f"```text\n{textwrap.fill(str(finding), _MESSAGE_WIDTH, break_on_hyphens=False)}\n```"
    yield f"**Fix.** {entry.fix.strip()}"
    yield f"**If it seems wrong.** {entry.doubt.strip()}"


def _caption(entry: Entry) -> str:
    if entry.language == "python":
        return "In Python:"
    if entry.language == "c":
        return "As `cc -mamx-tile example.c && hwsim exec --arch amx --checks strict ./a.out`:"
    if entry.language == "program":
        return "As `hwsim exec --leaks python example.py`:"
    facts = [f"{entry.threads} threads" if entry.threads > 1 else "one thread"]
    if entry.ctas > 1:
        facts[0] += f" in each of {entry.ctas} CTAs"
    options = {"compiler": entry.compiler} if entry.compiler else {}
    facts += [f"`{key}={value!r}`" for key, value in (options | entry.options).items()]
    if entry.target != Entry.target:
        facts.append(f"`{entry.target}`")
    facts += [f"the setup [{name}](findings.md#setup-{name})" for name in entry.setups]
    *others, last = facts
    return f"With {', '.join(others)} and {last}:" if others else f"With {last}:"
