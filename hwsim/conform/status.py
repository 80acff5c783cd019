"""Every modelled behaviour, with the best evidence for it."""

from __future__ import annotations

from collections.abc import Iterable

from hwsim import evidence
from hwsim.conform.replaying import Result
from hwsim.evidence import Entry, Level


def recorded_entries(results: Iterable[Result]) -> dict[str, Entry]:
    """What hardware recordings vouch for. One that differs withdraws its behaviours."""
    by_behaviour: dict[str, list[Result]] = {}
    for result in results:
        for behaviour in result.behaviours if result.origin in ("gpu", "amx") and result.cases else ():
            by_behaviour.setdefault(behaviour, []).append(result)
    entries = {}
    for behaviour, found in by_behaviour.items():
        devices, wrong = ", ".join(sorted({each.device for each in found})), sum(each.mismatches for each in found)
        cases = sum(each.cases for each in found)
        entries[behaviour] = (
            Entry(Level.ASSUMED, f"CONTRADICTED by {devices}", wrong)
            if wrong
            else Entry(Level.RECORDED, devices, cases)
        )
    return entries


def status(results: Iterable[Result] = ()) -> dict[str, Entry]:
    """The table that ships with hwsim, with these replayed recordings laid over it."""
    return dict(sorted({**evidence.table(), **recorded_entries(results)}.items()))
