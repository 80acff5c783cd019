"""Running probes on the hardware that is present."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hwsim.conform.cuda import Gpu
from hwsim.conform.devices import AmxCpu, Device, NoHardware, X86Cpu
from hwsim.conform.isolation import Isolated
from hwsim.conform.probes import Probe
from hwsim.conform.recording import Recording
from hwsim.conform.stores import PART_MEGABYTES, Archive, Folder, open_store
from hwsim.errors import InvalidInput

OPENERS: dict[str, Callable[[], Device]] = {"GPU": lambda: Isolated(Gpu), "AMX": AmxCpu, "x86": X86Cpu}


def open_hardware(names: Iterable[str] = OPENERS) -> tuple[list[Device], list[str]]:
    """The devices that are there, and a sentence on each that is not. Raises `NoHardware` if there is none."""
    devices, lacks = [], []
    for name in names:
        try:
            devices.append(OPENERS[name]())
        except NoHardware as error:
            lacks.append(f"{name}: {str(error).rstrip('.')}.")
    if not devices:
        raise NoHardware(f"There is no hardware to run on. {' '.join(lacks)}")
    return devices, lacks


def present_hardware() -> list[Device]:
    """Raises `NoHardware`, which says what is missing, if there is none."""
    return open_hardware()[0]


def first_hardware() -> Device:
    """The GPU, or else the AMX CPU."""
    return open_hardware(["GPU", "AMX"])[0][0]


class Attempt(NamedTuple):
    """`state` is "kept", "skipped" or the outcome's ending. A probe that was skipped has no recording."""

    name: str
    state: str
    detail: str = ""
    recording: Recording | None = None

    def __str__(self) -> str:
        return f"skipped: {self.detail}" if self.state == "skipped" else f"{self.state} {self.detail}".strip()


def record(
    device: Device,
    probes: Iterable[Probe],
    folder: str | os.PathLike[str],
    *,
    seconds: float = math.inf,
    megabytes: float = PART_MEGABYTES,
) -> Iterator[tuple[str, str]]:
    """Save each result as it arrives, and give the probe's name with what became of it.

    Args:
        folder: A folder, or an archive whose name ends with .zip. Results that are there are kept, but a probe that
            the driver refused is tried again.
        seconds: No probe starts after this time.
        megabytes: The most that one part of an archive holds.
    """
    for attempt in attempts(device, probes, open_store(Path(folder), megabytes), time.monotonic() + seconds):
        yield attempt.name, str(attempt)


def attempts(device: Device, probes: Iterable[Probe], store: Folder | Archive, deadline: float) -> Iterator[Attempt]:
    """At least one new probe runs, however early the deadline. The time that the caller takes counts too."""
    for probe in probes:
        earlier = store.find(probe.name)
        if earlier and earlier.origin[:3] != device.origin[:3]:
            raise InvalidInput(f"{store.path} has recordings of {earlier.origin.device}. Give each device its own.")
        if earlier and earlier.outcome.ending != "refused":
            yield Attempt(probe.name, "kept", recording=earlier)
            continue
        job = probe.build().job
        try:
            outcome = device.run(job)
        except NoHardware as error:
            yield Attempt(probe.name, "skipped", str(error))
        else:
            store.add(recording := Recording(probe.name, device.origin, job, outcome))
            yield Attempt(probe.name, outcome.ending, outcome.detail, recording)
        if not earlier and time.monotonic() > deadline:
            return
