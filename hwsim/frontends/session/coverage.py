"""Kernels' lines that ran, for coverage.py and as an lcov file."""

from __future__ import annotations

import ast
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwsim.ptx.host.exercise import Exercise

Lines = Mapping[int, bool]
"""Those of one file that have an instruction, and whether any ran."""


def measuring() -> Any:
    """The `Coverage` that is at work in this process, if there is one."""
    coverage = sys.modules.get("coverage")
    return coverage.Coverage.current() if coverage else None


def add_to(coverage: Any, exercise: Exercise) -> None:
    """Only files that it measures anyway are added to, so its own settings still choose them."""
    data = coverage.get_data()
    measured = {os.path.realpath(name): name for name in data.measured_files()}
    for file, lines in _by_file([exercise]).items():
        if (name := measured.get(os.path.realpath(file))) is None:
            continue
        tree = ast.parse("".join(linecache.getlines(file)))
        ran = {line for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) for line in _ran(node.body, lines)}
        if data.has_arcs():
            data.add_arcs({name: _arcs_among(ran, file, coverage)})
        else:
            data.add_lines({name: ran})


def lcov_of(exercises: Iterable[Exercise]) -> str:
    """Python's files are left to coverage.py. A line counts 1 however often it ran."""
    records = []
    for file, lines in sorted(_by_file(exercises).items()):
        if not file.endswith(".py"):
            counts = [f"DA:{line},{int(has_run)}" for line, has_run in sorted(lines.items())]
            records += [f"SF:{file}", *counts, f"LF:{len(lines)}", f"LH:{sum(lines.values())}", "end_of_record"]
    return "".join(f"{record}\n" for record in records)


def _by_file(exercises: Iterable[Exercise]) -> Mapping[str, Lines]:
    files: dict[str, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))
    for exercise in exercises:
        for frame, has_run in exercise.lines.items():
            files[frame.file][frame.line] |= has_run
    return files


def _ran(suite: Sequence[ast.stmt], lines: Lines) -> Iterator[int]:
    """A statement with no instruction, such as a constant's, has run if the ones around it have."""
    outcomes = [[lines[line] for line in _span_of(statement) if line in lines] for statement in suite]
    has_come_here = any(map(any, outcomes))
    for statement, own in zip(suite, outcomes, strict=True):
        has_come_here = any(own) if own else has_come_here
        if has_come_here:
            yield statement.lineno
        for part in ("body", "orelse"):
            yield from _ran(getattr(statement, part, ()), lines)


def _span_of(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


def _arcs_among(ran: set[int], file: str, coverage: Any) -> set[tuple[int, int]]:
    """Only lines are known, so a branch counts as taken if both of its ends ran. A negative end is a `def`'s."""
    from coverage.python import PythonFileReporter

    arcs = PythonFileReporter(file, coverage).arcs()
    return {arc for arc in arcs if max(arc) > 0 and all(line < 0 or line in ran for line in arc)}
