"""Running every probe on the hardware that is present."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hwsim.conform.cuda import Gpu
from hwsim.conform.devices import AmxCpu, Device, NoHardware
from hwsim.conform.isolation import Isolated
from hwsim.conform.probes import Probe
from hwsim.conform.recording import SUFFIX, Recording
from hwsim.errors import InvalidInput


def present_hardware() -> list[Device]:
    """Raises `NoHardware`, which says what is missing, if there is none."""
    openers: dict[str, Callable[[], Device]] = {"GPU": lambda: Isolated(Gpu), "AMX": AmxCpu}
    devices, lacks = [], []
    for name, opener in openers.items():
        try:
            devices.append(opener())
        except NoHardware as error:
            lacks.append(f"{name}: {error}.")
    if not devices:
        raise NoHardware(f"There is no hardware to run on. {' '.join(lacks)}")
    return devices


def first_hardware() -> Device:
    """The GPU, or else the AMX CPU."""
    return present_hardware()[0]


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"Cannot make the folder {folder}: {error.strerror}.") from None
    return folder


def record(device: Device, probes: Iterable[Probe], folder: Path) -> Iterator[tuple[str, str]]:
    """Save each result as it arrives, and give the probe's name with what became of it. Those there are kept."""
    make_folder(folder)
    for probe in probes:
        if (path := folder / f"{probe.name}{SUFFIX}").exists():
            if (other := Recording.read(path).origin)[:3] != device.origin[:3]:
                raise InvalidInput(f"{folder} has recordings of {other.device}. Give each device its own folder.")
            yield probe.name, "kept"
            continue
        job = probe.build().job
        try:
            outcome = device.run(job)
        except NoHardware as error:
            yield probe.name, f"skipped: {error}"
            continue
        Recording(probe.name, device.origin, job, outcome).save(folder)
        yield probe.name, f"{outcome.ending} {outcome.detail}".strip()
