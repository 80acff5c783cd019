"""A campaign that keeps what it finds in a folder, and goes on where it was interrupted.

A *journal* there gets a line of JSON for each trial. It is removed when the campaign ends, so the same command then
starts afresh, and a compiler that has been rebuilt since is not judged by old results.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from hwsim.errors import InvalidInput, check_int
from hwsim.files import as_argument, write_atomically
from hwsim.fuzz.campaign import Schedule, run
from hwsim.fuzz.summary import Summary
from hwsim.fuzz.trials import Campaign, Cause, Reproducer, Trial
from hwsim.fuzz.verdicts import Verdict


def run_into(folder: Path, campaign: Campaign, schedule: Schedule, on_trial: Callable[[Summary], object]) -> Summary:
    """Ctrl-C ends it with the summary so far."""
    journal = folder / f"{campaign.file_name('journal', schedule.first, schedule.trials)}.jsonl"
    summary, earlier = Summary(campaign), _read(journal)
    for trial in earlier:
        summary.add(trial)
        if trial.verdict.is_failure and (script := folder / f"{campaign.file_name(*trial.cause)}.py").exists():
            summary.scripts[trial.cause] = script
    summary.resumed = len(earlier)

    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(journal, "".join(map(_line_of, earlier)).encode())  # without a line that was cut short
    trials = run(campaign, schedule, done={trial.number for trial in earlier}, known=summary.scripts)
    try:
        with closing(trials), journal.open("a", buffering=1) as lines:
            on_trial(summary)
            for trial in trials:
                # Trials end in any order, and the lowest number stands for its group.
                is_new = trial.cause not in summary.scripts
                if trial.reproducer and (is_new or trial.number < min(summary.groups[trial.cause])):
                    summary.scripts[trial.cause] = _save(folder, trial.reproducer)
                lines.write(_line_of(trial))
                summary.add(trial)
                on_trial(summary)
    except KeyboardInterrupt:
        summary.was_interrupted = True
    else:
        journal.unlink(missing_ok=True)
    return summary


def _save(folder: Path, reproducer: Reproducer) -> Path:
    write_atomically(folder / f"{reproducer.name}.md", reproducer.note.encode())
    write_atomically(path := folder / f"{reproducer.name}.py", reproducer.script.encode())
    return path


def _line_of(trial: Trial) -> str:
    return json.dumps(vars(replace(trial, reproducer=None)), default=sorted) + "\n"


def _read(journal: Path) -> list[Trial]:
    if not journal.exists():
        return []
    *lines, _cut_short = journal.read_bytes().split(b"\n")
    try:
        return list({trial.number: trial for trial in map(_trial_in, filter(bytes.strip, lines))}.values())
    except (ValueError, TypeError):
        raise InvalidInput(f"The journal {as_argument(journal)} is damaged. Remove it to start afresh.") from None


def _trial_in(line: bytes) -> Trial:
    trial = Trial(**json.loads(line))
    verdict, words = trial.cause
    cause = Cause(Verdict(verdict), words)
    check_int("number", trial.number)
    return replace(trial, cause=cause, opcodes=frozenset(trial.opcodes), accepted=tuple(trial.accepted))
