"""The probes: small programs with seeded inputs, one module for each kind."""

from __future__ import annotations

from pathlib import Path

from hwsim.conform.probes import amx, compiled, descriptors, lanewise, movement, multiplies, questions, tma
from hwsim.conform.probes.writing import Probe
from hwsim.isa.chips import chip_of, is_amx

__all__ = ["Probe", "all_probes"]


def all_probes(arch: str, kernels: Path = compiled.FOLDER) -> list[Probe]:
    """All that the chip can run. Those that may fault or hang come last. `kernels` is skipped if it is absent."""
    if is_amx(arch):
        return list(amx.probes())
    chip = chip_of(arch)
    found = [*multiplies.probes(chip), *movement.probes(chip), *lanewise.probes(chip), *compiled.probes(chip, kernels)]
    if chip.number == 90:
        found += [*descriptors.probes(), *tma.probes(), *questions.probes()]
    return found
