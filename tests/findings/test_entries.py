"""The manual has an entry for every hazard, fault and rule, and each entry's example does what it says."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hwsim
from docs.entries import FAULTS, HAZARDS, NOTES, Entry
from hwsim.errors import FAULT_KINDS
from hwsim.findings.problems import CODES
from hwsim.findings.rules import RULES
from tests.support import REPOSITORY

ENTRIES = [*HAZARDS.values(), *FAULTS.values(), *NOTES.values()]


def written_in(language: str) -> pytest.MarkDecorator:
    entries = [entry for entry in ENTRIES if entry.language == language]
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def test_everything_has_an_entry() -> None:
    assert set(HAZARDS) == set(CODES)
    assert set(FAULTS) == set(FAULT_KINDS)
    assert set(NOTES) == set(RULES)


def test_every_example_is_a_diff_that_a_test_runs() -> None:
    for entry in ENTRIES:
        assert entry.language in ("ptx", "python", "program", "c")
        assert {line[:2] for line in entry.example.splitlines()} <= {"- ", "+ ", "  ", ""}, entry.name


@written_in("ptx")
def test_a_kernel_gives_just_its_finding_until_it_is_fixed(entry: Entry) -> None:
    findings = entry.findings(is_fixed=False)
    if entry.name in NOTES:
        assert [finding.rule for finding in findings] == [entry.name]
    else:
        assert [(finding.kind or finding.code, finding.rule) for finding in findings] == [(entry.name, entry.rule)]
    assert entry.findings(is_fixed=True) == []


@written_in("python")
def test_python_gives_its_fault_until_it_is_fixed(entry: Entry) -> None:
    with pytest.raises(hwsim.Fault) as caught:
        exec(entry.source(is_fixed=False), {})
    assert caught.value.kind == entry.name
    exec(entry.source(is_fixed=True), {})


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="hwsim exec needs Linux and cc")
@written_in("program")
def test_a_program_gives_just_its_finding_until_it_is_fixed(entry: Entry) -> None:
    def outcome(source: str) -> tuple[int, list[str]]:
        command = [sys.executable, "-m", "hwsim", "exec", "--leaks", "--json", "--", sys.executable, "-c", source]
        done = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY)
        return done.returncode, [finding["code"] for finding in json.loads(done.stdout)["findings"]]

    assert outcome(entry.source(is_fixed=False)) == (1, [entry.name])
    assert outcome(entry.source(is_fixed=True)) == (0, [])


@pytest.mark.long
@written_in("ptx")
def test_ptxas_takes_a_kernel(entry: Entry, ptxas: str, tmp_path: Path) -> None:
    for is_fixed in (False, True):
        (tmp_path / "k.ptx").write_text(entry.source(is_fixed=is_fixed))
        subprocess.run([ptxas, f"-arch={entry.target}", "k.ptx"], cwd=tmp_path, check=True)
