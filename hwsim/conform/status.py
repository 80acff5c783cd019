"""Every modelled behaviour, with the best evidence for it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from hwsim import evidence
from hwsim.conform.devices import HARDWARE_KINDS
from hwsim.conform.replaying import Result
from hwsim.evidence import Entry, Level


def recorded_entries(results: Iterable[Result], others: Mapping[str, Entry] | None = None) -> dict[str, Entry]:
    """What hardware recordings vouch for or contradict. `others` is the evidence apart from them.

    A probe that agrees vouches for all its behaviours. One that differs vouches for none, and contradicts as few as
    it can, so that one wrong guess takes no other evidence with it.
    """
    others = evidence.table() if others is None else others
    agreeing, differing = defaultdict(list), defaultdict(list)
    for result in results:
        if result.origin not in HARDWARE_KINDS or not result.cases:
            continue
        if result.mismatches:
            for behaviour in blamed_for(result, others):
                differing[behaviour].append(result)
        else:
            for behaviour in result.behaviours:
                agreeing[behaviour].append(result)
    entries = {name: _vouched(found) for name, found in agreeing.items()}
    return entries | {name: _contradicted(found) for name, found in differing.items()}


def blamed_for(result: Result, others: Mapping[str, Entry]) -> list[str]:
    """The behaviour that a review names; else the probe's guesses; else all that it tests."""
    if result.known:
        return [result.known.behaviour]
    guesses = [name for name in result.behaviours if name not in others or others[name].level is Level.ASSUMED]
    return guesses or result.behaviours


def _vouched(results: list[Result]) -> Entry:
    return Entry(Level.RECORDED, _devices(results), sum(result.cases for result in results))


def _contradicted(results: list[Result]) -> Entry:
    reasons = sorted({f"known difference: {x.known.reason}" if x.known else "not reviewed" for x in results})
    source = f"CONTRADICTED by {_devices(results)} ({'; '.join(reasons)})"
    return Entry(Level.ASSUMED, source, sum(result.mismatches for result in results))


def _devices(results: list[Result]) -> str:
    return ", ".join(sorted({result.device for result in results}))


def status(results: Iterable[Result] = ()) -> dict[str, Entry]:
    """The table that ships with hwsim, with these replayed recordings laid over it."""
    return dict(sorted({**evidence.table(), **recorded_entries(results)}.items()))


def totals(table: Mapping[str, Entry]) -> dict[str, int]:
    """How many behaviours each level has, from the strongest down."""
    counts = Counter(entry.level for entry in table.values())
    return {str(level): counts[level] for level in Level if counts[level]}
