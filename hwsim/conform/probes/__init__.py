"""The probes: small programs with seeded inputs, one module for each kind."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hwsim.conform.probes import (
    amx,
    atomics,
    clusters,
    compiled,
    descriptors,
    lanewise,
    movement,
    multiplies,
    opcodes,
    questions,
    tensor_memory,
    tma,
    x86,
)
from hwsim.conform.probes.writing import Probe
from hwsim.isa.chips import chip_of, is_amx

__all__ = ["Probe", "all_probes", "by_value"]


def all_probes(arch: str, kernels: Path = compiled.FOLDER) -> list[Probe]:
    """All that the chip can run. Those that may fault or hang come last. `kernels` is skipped if it is absent."""
    if is_amx(arch):
        return list(amx.probes())
    if arch == "x86":
        return list(x86.probes())
    chip = chip_of(arch)
    found = [probe for kind in (multiplies, movement, atomics, opcodes, lanewise) for probe in kind.probes(chip)]
    found += compiled.probes(chip, kernels)
    if chip.number in (100, 103):
        found += [*tensor_memory.probes(chip), *questions.blackwell_probes(chip)]
    if chip.number in (90, 100, 103):
        found += [*clusters.probes(chip), *tma.probes(chip)]
    if chip.number == 90:
        found += [*descriptors.probes(), *questions.probes()]
    return found


def by_value(probes: Iterable[Probe]) -> list[Probe]:
    """Open questions first, then the rest. Within both, the kinds take turns, so one of each comes early.

    A probe's kind is the first word of its name.
    """
    seen: Counter[tuple[bool, str]] = Counter()

    def turn(probe: Probe) -> tuple[bool, int]:
        kind = probe.is_open, re.split(r"[.-]", probe.name)[0]
        seen[kind] += 1
        return not probe.is_open, seen[kind]

    return sorted(probes, key=turn)
