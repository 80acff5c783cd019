"""Fuzzing whole compilers.

    generating -> a Program -> compilers -> a script -> the compiler -> PTX -> hwsim -> bits, hazards and faults
                            -> reference ----------------------------------------> the one right answer

| Module                             | Job                                                                    |
| ---------------------------------- | ---------------------------------------------------------------------- |
| `language`, `trees`                | Programs; walking and rewriting them                                   |
| `reference`, `operators`           | What a program computes, and whether that is the only right answer     |
| `exactness`, `data`                | How large numbers may be; what buffers start with                      |
| `generating`, `dice`, `strategies` | Drawing programs in a compiler's `dialect`, by seed or with Hypothesis |
| `compilers`, `scripts`             | Printing a program, and compiling it; making a plain script of that    |
| `judging`, `verdicts`              | One program's verdict, from a process that may crash                   |
| `trials`, `shrinking`, `causes`    | One numbered trial, with its failure made small, named and written up  |
| `checking`                         | `judge` and `script`, for one program of a user's own                  |
| `campaign`, `summary`, `folder`    | Many trials on an executor; their counts; saving and resuming          |
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwsim.lazy import on_first_use

if TYPE_CHECKING:
    from hwsim.fuzz import strategies
    from hwsim.fuzz.campaign import fuzz
    from hwsim.fuzz.checking import judge, script
    from hwsim.fuzz.compilers import Compiler
    from hwsim.fuzz.language import Program
    from hwsim.fuzz.reference import evaluate
    from hwsim.fuzz.trials import Trial
    from hwsim.fuzz.verdicts import Outcome, Verdict

__all__ = ["Compiler", "Outcome", "Program", "Trial", "Verdict", "evaluate", "fuzz", "judge", "script", "strategies"]

_HOME_OF = {
    "Compiler": "compilers",
    "Outcome": "verdicts",
    "Program": "language",
    "Trial": "trials",
    "Verdict": "verdicts",
    "evaluate": "reference",
    "fuzz": "campaign",
    "judge": "checking",
    "script": "checking",
}

__getattr__, __dir__ = on_first_use(globals(), _HOME_OF)
