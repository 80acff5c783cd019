"""The user's settings: `hwsim.toml`, or `[tool.hwsim]` in `pyproject.toml`, in the working folder or above."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from hwsim.errors import InvalidInput, unknown_name
from hwsim.files import read_text
from hwsim.findings.accepting import Accept

Accepted = Sequence[Accept | Mapping[str, str]] | str | os.PathLike[str] | None
"""Entries, or the file that has them. None stands for the nearest such file."""

_OWN_FILE, _PROJECT_FILE = "hwsim.toml", "pyproject.toml"
SESSION_SETTINGS = ("arch", "sms", "checks", "max_steps", "budget", "autotune", "leaks", "generation")
"""They are for the front ends. A launch from the library heeds only the accept entries."""
DEFAULT_MAX_STEPS = 1_000_000


class _File(NamedTuple):
    entries: tuple[Accept, ...] = ()
    settings: Mapping[str, Any] = {}
    path: Path | None = None


def accepted_entries(given: Accepted) -> tuple[Accept, ...]:
    if given is None:
        return _nearest().entries
    if isinstance(given, str | os.PathLike):
        return (_read(Path(given)) or _File()).entries
    return _entries(given, "accept")


def nearest_settings() -> tuple[Mapping[str, Any], Path | None]:
    """Those of `SESSION_SETTINGS` that the nearest file has, and its path."""
    return _nearest()[1:]


def _nearest() -> _File:
    for path in _candidates(os.getcwd()):  # noqa: PTH109
        try:
            status = path.stat()
        except OSError:
            continue
        if file := _read_once(path, status.st_mtime_ns, status.st_size):
            return file
    return _File()


@lru_cache(maxsize=16)
def _candidates(folder: str) -> list[Path]:
    return [each / name for each in (Path(folder), *Path(folder).parents) for name in (_OWN_FILE, _PROJECT_FILE)]


@lru_cache(maxsize=16)
def _read_once(path: Path, *version: int) -> _File | None:
    return _read(path)


def _read(path: Path) -> _File | None:
    """None for a project's file that says nothing of hwsim."""
    text = read_text(path)
    is_projects = path.name == _PROJECT_FILE
    if is_projects and "hwsim" not in text and "[[accept]]" not in text:
        return None
    try:
        settings: Any = tomllib.loads("\n".join(text.splitlines()))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}.") from None
    if is_projects and "accept" in settings:
        raise InvalidInput(f"In {path}, [[accept]] belongs to no tool. Write [[tool.hwsim.accept]].")
    if is_projects and (settings := settings.get("tool", {}).get("hwsim")) is None:
        return None
    if not isinstance(settings, dict):
        raise InvalidInput(f"In {path}, tool.hwsim is no table. Write [[tool.hwsim.accept]] before each entry.")
    known = "accept", *SESSION_SETTINGS
    for key in settings.keys() - known:
        raise InvalidInput(f"In {path}: {unknown_name('setting', key, known)}")
    return _File(_entries(settings.pop("accept", ()), str(path)), settings, path)


def _entries(given: object, source: str) -> tuple[Accept, ...]:
    entries = []
    for number, each in enumerate(given if isinstance(given, list | tuple) else [given], 1):
        for key in each.keys() & SESSION_SETTINGS if isinstance(each, Mapping) else ():
            raise InvalidInput(f"In {source}, {key} has fallen into entry {number}. Put it above the first [[accept]].")
        try:
            entries.append(Accept.of(each))
        except InvalidInput as error:
            raise InvalidInput(f"In entry {number} of {source}: {error}") from None
    return tuple(entries)
