"""`Settings`: each is from a flag or an argument, or else from the nearest `hwsim.toml`, or else its default.

`hwsim.ptx` is slow to import, and an AMX program needs none of it. So it is imported where a GPU's setting is checked.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hwsim.errors import InvalidInput, check_choice, check_int, unknown_name
from hwsim.findings import Accept
from hwsim.findings.ledger import CHECKS
from hwsim.findings.settings import DEFAULT_MAX_STEPS, SESSION_SETTINGS, Accepted, accepted_entries, nearest_settings
from hwsim.isa.chips import DEFAULT_ARCH, is_amx
from hwsim.isa.intel import OLDEST_GENERATION, generation_named

_SET_BY_FRONT_ENDS = ("self", "grid", "block", "shared", "args", "cluster", "cooperative", "turn", "on_exercise")


@dataclass(frozen=True)
class Settings:
    """`launch_options` has any other argument for `Kernel.launch`, such as a `seed`."""

    arch: str
    sms: int
    checks: str
    accept: tuple[Accept, ...]
    max_steps: int
    budget: int | None
    autotune: str | int
    leaks: bool
    launch_options: Mapping[str, Any] = field(default_factory=dict)
    keeps_exercises: bool = False
    """For a report page, or an lcov file."""
    generation: str = OLDEST_GENERATION
    """Of the Xeon, if the `arch` is amx."""

    @classmethod
    def of(cls, accept: Accepted = None, *, keeps_exercises: bool = False, **given: Any) -> Settings:
        """A setting of None counts as not given."""
        in_file, path = nearest_settings()
        try:
            if in_file:
                cls._checked((), in_file)
        except InvalidInput as error:
            raise InvalidInput(f"In {path}: {error}") from None
        chosen = {name: value for name, value in given.items() if value is not None}
        return replace(cls._checked(accepted_entries(accept), {**in_file, **chosen}), keeps_exercises=keeps_exercises)

    @classmethod
    def _checked(cls, accept: tuple[Accept, ...], given: Mapping[str, Any]) -> Settings:
        options = {name: value for name, value in given.items() if name not in SESSION_SETTINGS}
        if options:
            _check_launch_options(options)
        return cls(
            *_arch_and_sms(given.get("arch", DEFAULT_ARCH), given.get("sms")),
            check_choice("checks", given.get("checks", "error"), CHECKS),
            accept,
            _count("max_steps", given.get("max_steps", DEFAULT_MAX_STEPS)),
            _count("budget", given["budget"]) if "budget" in given else None,
            _autotune_choice(given.get("autotune", "all")),
            check_choice("leaks", given.get("leaks", False), (False, True)),
            options,
            generation=generation_named(given.get("generation", OLDEST_GENERATION)),
        )

    @property
    def for_launch(self) -> dict[str, Any]:
        own = {"checks": self.checks, "accept": self.accept, "max_steps": self.max_steps, "budget": self.budget}
        return {**own, **self.launch_options}

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Settings:
        fields = json.loads(text)
        return cls(**{**fields, "accept": accepted_entries(fields["accept"])})


def _check_launch_options(options: Mapping[str, Any]) -> None:
    from hwsim.ptx import Kernel
    from hwsim.ptx.host.source_lines import SourceLine

    known = [name for name in inspect.signature(Kernel.launch).parameters if name not in _SET_BY_FRONT_ENDS]
    for name in options.keys() - known:
        raise unknown_name("option", name, dict.fromkeys([*known, *SESSION_SETTINGS]))
    for line in (options.get("watch"), options.get("stop_at")):
        if isinstance(line, str):
            SourceLine.parse(line)


def _arch_and_sms(arch: str, sms: int | None) -> tuple[str, int]:
    if is_amx(arch):
        return "amx", 0
    from hwsim.ptx import Device

    device = Device(arch, sms)
    return device.arch, device.sms


def _count(name: str, value: Any) -> int:
    """A large one is easier to write as 1e9."""
    try:
        is_whole = isinstance(value, str | float) and float(value).is_integer()
    except ValueError:
        is_whole = False
    return check_int(name, int(float(value)) if is_whole else value, 1)


def _autotune_choice(autotune: str | int) -> str | int:
    if not isinstance(autotune, str):
        return check_int("autotune", autotune, 0)
    if autotune.strip().isdecimal():
        return int(autotune)
    try:
        return check_choice("autotune", autotune, ("first", "all"))
    except InvalidInput:
        raise InvalidInput(f"autotune cannot be {autotune!r:.80}. Use 'first', 'all' or a number from 0.") from None
