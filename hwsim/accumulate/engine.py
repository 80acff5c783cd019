"""Which of the two engines runs a job. They give the same bits, so only time is at stake."""

from __future__ import annotations

from functools import cache

from hwsim.accumulate.rule import Engine, Rule
from hwsim.errors import InvalidInput, PerformanceWarning, check_choice, warn

ENGINES = ("auto", "numpy", "numba")
OUTPUTS_PER_CALL = 2048
"""Calling NumPy costs as much as computing this many outputs, so a smaller job counts as that much work."""
_INSTALL = "Install the 'fast' extra: pip install '.[fast]' in a checkout of hwsim, or pip install numba."

# In products. Starting Numba costs about what NumPy needs for this many.
_WORTH_STARTING = 1 << 25
_WORTH_WARNING = 1 << 28

_work_so_far = 0
_warned = False


def engine_for(rule: Rule, requested: str, work: int) -> Engine:
    """Resolve "auto" for a job with this rule and about `work` products.

    A process stays on NumPy until its jobs add up to the cost of starting Numba. So one small
    instruction never waits for a compiler, and a long loop of them still gets the fast engine.
    """
    global _work_so_far, _warned
    requested = check_choice("engine", requested, ENGINES)
    if requested == "numpy":
        return "numpy"
    if requested == "numba":
        if problem := _numba_problem():
            raise InvalidInput(f"engine='numba' cannot start: {problem}. {_INSTALL}")
        return "numba"

    if rule.is_fast("numpy") or not rule.is_fast("numba"):
        return "numpy"
    _work_so_far += work
    if _work_so_far < _WORTH_STARTING and not _numba_problem.cache_info().currsize:
        return "numpy"
    if not (problem := _numba_problem()):
        return "numba"
    if work >= _WORTH_WARNING and not _warned:
        _warned = True
        warn(PerformanceWarning, f"This job runs many times slower on the NumPy engine ({problem}). {_INSTALL}")
    return "numpy"


@cache
def _numba_problem() -> str | None:
    try:
        import numba  # noqa: F401
    except ImportError as error:
        return str(error)
    return None
