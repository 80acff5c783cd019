"""`hwsim fuzz`: how much of what is drawn compiles, and what hwsim adds to the compiler's time."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.measure import Ratio
from hwsim.fuzz import Verdict, fuzz
from hwsim.fuzz.compilers import NAMES

_TRIALS = 40
_NOT_COMPILED = (Verdict.DECLINED, Verdict.CRASH, Verdict.HANG, Verdict.BAD_PTX)


def campaigns() -> Iterator[Ratio]:
    for compiler in NAMES:
        trials = list(fuzz(compiler, trials=_TRIALS, shrink=False, jobs=1))
        compiled = sum(trial.verdict not in _NOT_COMPILED for trial in trials)
        ours, theirs = sum(each.hwsim_seconds for each in trials), sum(each.compiler_seconds for each in trials)
        yield Ratio(
            f"Programs that {compiler} compiles / those drawn", compiled / _TRIALS, 0.8, True, f"{compiled} / {_TRIALS}"
        )
        yield Ratio(f"hwsim on them / {compiler} and ptxas", ours / theirs, 1, detail=f"{ours:.3g} s / {theirs:.3g} s")
