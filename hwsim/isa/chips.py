"""Chips, which decide what an instruction computes, and compiler targets, which decide what assembles."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hwsim.errors import InvalidInput, Unsupported, either, unknown_name


@dataclass(frozen=True)
class Target:
    """A PTX `.target`. The suffix "a" unlocks one chip's own features, and "f" its family's."""

    number: int
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"


@dataclass(frozen=True)
class Chip:
    """A modelled GPU. `target` is the one that has all of its instructions."""

    target: Target
    aliases: tuple[str, ...]

    @property
    def number(self) -> int:
        return self.target.number

    @property
    def name(self) -> str:
        return f"sm_{self.number}"

    def __str__(self) -> str:
        return self.name


CHIPS = {
    chip.name: chip
    for chip in (
        Chip(Target(70), ("V100", "Volta")),
        Chip(Target(75), ("T4", "Turing")),
        Chip(Target(80), ("A100", "A30", "Ampere")),
        Chip(Target(86), ("A2", "A10", "A40", "RTX3090")),
        Chip(Target(89), ("L4", "L40", "L40S", "RTX4090", "Ada")),
        Chip(Target(90, "a"), ("H100", "H200", "H800", "GH200", "Hopper")),
        Chip(Target(100, "a"), ("B100", "B200", "GB200")),
        Chip(Target(120, "a"), ("RTX5090",)),
    )
}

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

_BY_ALIAS = {alias.lower(): chip for chip in CHIPS.values() for alias in chip.aliases}


def target_of(name: str) -> Target:
    """The compiler target with this name."""
    if target := TARGETS.get(_normalised(name)):
        return target
    raise unknown_name("compiler target", name, TARGETS)


def is_amx(arch: object) -> bool:
    return _normalised(arch) == "amx"


def chip_of(arch: str | Chip) -> Chip:
    """The chip that `arch` names: "sm_90", "sm_90a" and "H100" are the same."""
    if isinstance(arch, Chip):
        return arch
    name = _normalised(arch)
    if is_amx(arch):
        raise InvalidInput("AMX has no PTX instructions. Use hwsim.amx.TileUnit, or matmul(..., arch='amx').")
    if name == "blackwell":
        raise InvalidInput("Blackwell is two different chips. Use 'sm_100' (B200) or 'sm_120' (RTX 5090).")
    if name in _BY_ALIAS:
        return _BY_ALIAS[name]
    if name not in TARGETS:
        raise unknown_name("arch", arch, [*CHIPS, "amx", *_BY_ALIAS])
    if chip := CHIPS.get(f"sm_{TARGETS[name].number}"):
        return chip
    raise Unsupported(f"Nothing is known about the arithmetic of {name}. Use {either(CHIPS)}.")


def _normalised(name: object) -> str:
    compact = re.sub(r"[\s_-]", "", str(name).lower()).removeprefix("nvidia")
    return re.sub(r"^(sm|compute)?(?=\d)", "sm_", compact)
