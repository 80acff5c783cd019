"""The reviewed list of probes on which hardware is known to differ from the model."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

PATH = Path(__file__).with_name("known_differences.toml")


@dataclass(frozen=True)
class Difference:
    """On `arch`, the probes whose names match the pattern `probes` differ because `behaviour` is modelled wrongly."""

    probes: str
    arch: str
    behaviour: str
    reason: str


@cache
def known_differences() -> list[Difference]:
    return [Difference(**entry) for entry in tomllib.loads(PATH.read_text(encoding="utf-8")).get("difference", [])]


def known_difference(probe: str, arch: str) -> Difference | None:
    return next((each for each in known_differences() if each.arch == arch and fnmatchcase(probe, each.probes)), None)
