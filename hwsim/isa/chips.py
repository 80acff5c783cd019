"""Chips, which decide what an instruction computes, and compiler targets, which decide what assembles."""

from __future__ import annotations

import re
from collections.abc import Iterable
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

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases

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


@dataclass(frozen=True)
class AmdChip(Gpu):
    """One of AMD's. `relatives` are other targets of its generation, which are taken to compute the same."""

    generation: str
    relatives: tuple[str, ...] = ()
    vendor = "AMD"

    @property
    def unit(self) -> str:
        return "mfma" if self.generation.startswith("CDNA") else "wmma"

    @property
    def waves(self) -> tuple[int, ...]:
        """The lanes in a wave, the usual number first."""
        return (64,) if self.unit == "mfma" else (32, 64)

    @property
    def names(self) -> tuple[str, ...]:
        return *super().names, self.generation, *self.relatives


AMD_CHIPS = {
    chip.name: chip
    for chip in (
        AmdChip("gfx908", ("MI100",), "CDNA1"),
        AmdChip("gfx90a", ("MI200", "MI210", "MI250", "MI250X"), "CDNA2"),
        AmdChip("gfx942", ("MI300", "MI300A", "MI300X", "MI308X", "MI325X"), "CDNA3"),
        AmdChip(
            "gfx1100",
            ("gfx11", "W7800", "W7900", "RX7600", "RX7700XT", "RX7800XT", "RX7900XT", "RX7900XTX"),
            "RDNA3",
            ("gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153", "gfx11generic"),
        ),
        AmdChip("gfx1201", ("gfx12", "R9700", "RX9060XT", "RX9070", "RX9070XT"), "RDNA4", ("gfx1200", "gfx12generic")),
    )
}
CDNA4, BEFORE_CDNA4 = "gfx950", AMD_CHIPS["gfx942"]
_CDNA4_NAMES = (CDNA4, "cdna4", "mi350", "mi350x", "mi355x")

GPUS: dict[str, Gpu] = {**CHIPS, **AMD_CHIPS}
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

_BY_ALIAS = {alias.lower(): chip for chip in GPUS.values() for alias in chip.names}


def target_of(name: str) -> Target:
    """The compiler target with this name."""
    if target := TARGETS.get(_normalised(name)):
        return target
    raise unknown_name("compiler target", name, TARGETS)


def is_amx(arch: object) -> bool:
    return _normalised(arch) == "amx"


def is_cdna4(arch: object) -> bool:
    """Whether this is the chip of which only the LDS and the integer products are known."""
    return _normalised(arch) in _CDNA4_NAMES


def expand(names: Iterable[str]) -> list[str]:
    """The names of these chips, "amx" among them. A vendor's name stands for all of its GPUs."""
    chips = []
    for name in names:
        of_vendor = [chip.name for chip in GPUS.values() if chip.vendor == str(name).strip().upper()]
        chips += of_vendor or ["amx" if is_amx(name) else CDNA4 if is_cdna4(name) else gpu_of(name).name]
    return chips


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
    """The chip that `arch` names: "sm_90", "sm_90a" and "H100" are the same, and so are "gfx942" and "MI300X"."""
    if isinstance(arch, Gpu):
        return arch
    name = _normalised(arch)
    if is_amx(arch):
        raise InvalidInput("AMX has no PTX instructions. Use hwsim exec --arch amx, hwsim.amx.TileUnit or matmul.")
    if name == "blackwell":
        raise InvalidInput("Blackwell is several chips. Use 'sm_100' (B200), 'sm_103' (B300) or 'sm_120' (RTX 5090).")
    if name in _BY_ALIAS:
        return _BY_ALIAS[name]
    if is_cdna4(arch):
        raise Unsupported(
            "The floating-point arithmetic and the register layouts of CDNA4 (gfx950, MI350) are unknown to hwsim. "
            "No results from a card are published, and every generation so far has added differently. "
            "matmul, explain and diagnose take its s8 x s8 products. Otherwise, use 'gfx942' only as a rough guide."
        )
    if re.fullmatch(r"gfx\d[\da-f]{2,3}", name):
        raise Unsupported(f"hwsim models no matrix unit of {name}. Of AMD's chips, use {either(AMD_CHIPS)}.")
    if name not in TARGETS:
        raise unknown_name(
            "arch", arch, [*GPUS, "amx", *(alias.lower() for chip in GPUS.values() for alias in chip.aliases)]
        )
    if chip := CHIPS.get(f"sm_{TARGETS[name].number}"):
        return chip
    raise Unsupported(f"Nothing is known about the arithmetic of {name}. Use {either(CHIPS)}.")


def _normalised(name: object) -> str:
    compact = re.sub(r"[\s_-]", "", str(name).lower()).removeprefix("nvidia")
    # As ROCm reports them: "AMD Radeon PRO W7900", "gfx942:sramecc+:xnack-".
    compact = re.sub(r"^(amd)?(instinct|radeon(ai)?(pro)?)?|(:(sramecc|xnack)\+?)+$", "", compact)
    return re.sub(r"^(sm|compute)?(?=\d)", "sm_", compact)
