"""A campaign that keeps what it finds in a folder, and goes on where it was interrupted.

A *journal* there gets a line of JSON for each trial. It is removed when the campaign ends, so the same command then
starts afresh: a compiler that has been rebuilt since is never judged by old results.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Sized
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from hwsim.errors import InvalidInput
from hwsim.files import as_argument, check_writable_folder, write_atomically
from hwsim.fuzz.campaign import run
from hwsim.fuzz.summary import Summary
from hwsim.fuzz.trials import Campaign, Cause, Reproducer, Trial
from hwsim.fuzz.verdicts import Verdict
from hwsim.progress import Progress, reporting

_STEPS = 1000


def run_into(
    folder: Path,
    campaign: Campaign,
    numbers: Iterable[int],
    *,
    seconds: float | None = None,
    jobs: int | None = None,
    progress: Progress = None,
) -> Summary:
    """Ctrl-C ends it with the summary so far. `numbers` rise, and may go on for ever."""
    check_writable_folder(folder)
    journal, summary = folder / f"{campaign.file_name('journal')}.jsonl", Summary(campaign)
    earlier = _read(journal)
    done = {number: earlier[number] for number in earlier if not isinstance(numbers, range) or number in numbers}
    for trial in done.values():
        summary.add(trial)
    saved = _saved_earlier(folder, summary)
    summary.resumed = len(done)
    left = (number for number in numbers if number not in done)
    trials = run(campaign, left, known=saved, seconds=seconds, jobs=jobs)

    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(journal, "".join(map(_line_of, earlier.values())).encode())  # without a line that was cut short
    start, total = time.monotonic(), len(numbers) if isinstance(numbers, Sized) else None
    bar = reporting(progress, "Fuzzing", _STEPS if total or seconds else 0)
    try:
        with closing(trials), journal.open("a", buffering=1) as lines, bar as report:  # type: ignore[type-var]
            for trial in trials:
                if trial.reproducer and trial.number < saved.get(trial.cause, trial.number + 1):
                    summary.scripts[trial.cause] = _save(folder, trial.reproducer)
                    saved[trial.cause] = trial.number
                lines.write(_line_of(trial))
                summary.add(trial)
                shares = summary.trials / total if total else 0, (time.monotonic() - start) / seconds if seconds else 0
                report(int(_STEPS * min(max(shares), 1)))
    except KeyboardInterrupt:
        summary.was_interrupted = True
        return summary
    if len(done) == len(earlier):  # or it is a longer campaign's
        journal.unlink(missing_ok=True)
    return summary


def _saved_earlier(folder: Path, summary: Summary) -> dict[Cause, int]:
    """For each cause whose script is there, the trial that it came from."""
    for cause in summary.groups:
        if (path := folder / f"{summary.campaign.file_name(*cause)}.py").exists():
            summary.scripts[cause] = path
    return {cause: min(summary.groups[cause]) for cause in summary.scripts}


def _save(folder: Path, reproducer: Reproducer) -> Path:
    write_atomically(folder / f"{reproducer.name}.md", reproducer.note.encode())
    write_atomically(path := folder / f"{reproducer.name}.py", reproducer.script.encode())
    return path


def _line_of(trial: Trial) -> str:
    return json.dumps(vars(replace(trial, reproducer=None)), default=sorted) + "\n"


def _read(journal: Path) -> dict[int, Trial]:
    lines: list[bytes] = []
    with suppress(FileNotFoundError):
        *lines, _cut_short = journal.read_bytes().split(b"\n")
    try:
        return {trial.number: trial for trial in map(_trial_in, filter(bytes.strip, lines))}
    except (ValueError, TypeError, KeyError):
        raise InvalidInput(f"The journal {as_argument(journal)} is damaged. Remove it to start afresh.") from None


def _trial_in(line: bytes) -> Trial:
    trial = Trial(**json.loads(line))
    verdict, words = trial.cause
    cause = Cause(Verdict(verdict), words)
    return replace(trial, cause=cause, opcodes=frozenset(trial.opcodes), accepted=tuple(trial.accepted))
