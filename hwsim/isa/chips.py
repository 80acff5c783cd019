"""Chips, which decide what an instruction computes, and compiler targets, which decide what assembles."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar

from hwsim.errors import InvalidInput, Unsupported, either, unknown_name


@dataclass(frozen=True)
class Target:
    """A PTX `.target`. The suffix "a" unlocks one chip's own features, and "f" its family's."""

    number: int
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"


@dataclass(frozen=True)
class Gpu:
    """A modelled chip of any vendor. `name` is what its compiler calls it, and `aliases` what its makers do."""

    name: str
    aliases: tuple[str, ...]
    vendor: ClassVar[str]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Chip(Gpu):
    """One of NVIDIA's, which run PTX. `target` is the one that has all of its instructions."""

    target: Target
    vendor = "NVIDIA"

    @property
    def number(self) -> int:
        return self.target.number


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("sm_70", ("V100", "Volta"), Target(70)),
        Chip("sm_75", ("T4", "Turing"), Target(75)),
        Chip("sm_80", ("A100", "A30", "Ampere"), Target(80)),
        Chip("sm_86", ("A2", "A10", "A40", "RTX3090"), Target(86)),
        Chip("sm_89", ("L4", "L40", "L40S", "RTX4090", "Ada"), Target(89)),
        Chip("sm_90", ("H100", "H200", "H800", "GH200", "Hopper"), Target(90, "a")),
        Chip("sm_100", ("B100", "B200", "GB200"), Target(100, "a")),
        Chip("sm_103", ("B300", "GB300"), Target(103, "a")),
        Chip("sm_120", ("RTX5090",), Target(120, "a")),
    )
}
"""NVIDIA's chips alone, since callers loop over them with PTX in hand."""

GPUS: dict[str, Gpu] = {**CHIPS}
"""The chips of every vendor."""

TARGETS = {
    str(target): target
    for target in (
        *(Target(number) for number in (70, 72, 75, 80, 86, 87, 88, 89, 90)),
        Target(90, "a"),
        *(Target(number, suffix) for number in (100, 103, 110, 120, 121) for suffix in ("", "a", "f")),
    )
}


class _Default(str):
    """Lets a function tell its default from the same name passed on purpose."""


DEFAULT_ARCH: str = _Default("sm_90")

_BY_ALIAS = {alias.lower(): chip for chip in GPUS.values() for alias in (chip.name, *chip.aliases)}


def target_of(name: str) -> Target:
    """The compiler target with this name."""
    if target := TARGETS.get(_normalised(name)):
        return target
    raise unknown_name("compiler target", name, TARGETS)


def is_amx(arch: object) -> bool:
    return _normalised(arch) == "amx"


def chip_of(arch: str | Gpu) -> Chip:
    """As `gpu_of`, for a caller that deals in PTX."""
    chip = gpu_of(arch)
    if not isinstance(chip, Chip):
        raise InvalidInput(
            f"{chip} is {chip.vendor}'s and runs no PTX, so this needs one of NVIDIA's chips: {either(CHIPS)}. "
            f"For {chip}, use hwsim.matmul, hwsim.instruction or hwsim.mfma."
        )
    return chip


def gpu_of(arch: str | Gpu) -> Gpu:
    """The chip that `arch` names: "sm_90", "sm_90a" and "H100" are the same."""
    if isinstance(arch, Gpu):
        return arch
    name = _normalised(arch)
    if is_amx(arch):
        raise InvalidInput("AMX has no PTX instructions. Use hwsim.amx.TileUnit, or matmul(..., arch='amx').")
    if name == "blackwell":
        raise InvalidInput("Blackwell is several chips. Use 'sm_100' (B200), 'sm_103' (B300) or 'sm_120' (RTX 5090).")
    if name in _BY_ALIAS:
        return _BY_ALIAS[name]
    if name not in TARGETS:
        raise unknown_name("arch", arch, [*GPUS, "amx", *(alias for alias in _BY_ALIAS if alias not in GPUS)])
    if chip := CHIPS.get(f"sm_{TARGETS[name].number}"):
        return chip
    raise Unsupported(f"Nothing is known about the arithmetic of {name}. Use {either(CHIPS)}.")


def _normalised(name: object) -> str:
    compact = re.sub(r"[\s_-]", "", str(name).lower()).removeprefix("nvidia")
    return re.sub(r"^(sm|compute)?(?=\d)", "sm_", compact)
