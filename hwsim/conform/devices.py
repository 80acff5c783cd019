"""What can run a job: a GPU, an AMX CPU, or hwsim itself."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import hwsim
from hwsim.conform import amx_program
from hwsim.conform.job import Job, Outcome
from hwsim.errors import HwsimError

TIMEOUT = 30.0
"""Seconds after which a probe counts as hung."""


class NoHardware(HwsimError):
    """The device, or something that it takes to use it, is missing."""


class Origin(NamedTuple):
    """Only the kinds "gpu" and "amx" are evidence. The third is "simulator"."""

    kind: str
    device: str
    arch: str
    driver: str


class Device(Protocol):
    @property
    def origin(self) -> Origin: ...

    def run(self, job: Job) -> Outcome:
        """Raises `NoHardware` if this device lacks what the job needs."""


@dataclass(frozen=True)
class Simulator:
    """A stand-in for trying the harness, and for holding one engine against the other."""

    arch: str = "sm_90"
    engine: str = "auto"

    @property
    def origin(self) -> Origin:
        return Origin("simulator", f"hwsim, engine {self.engine}", self.arch, hwsim.__version__)

    def run(self, job: Job) -> Outcome:
        try:
            return job.simulate(self.arch, self.engine)
        except HwsimError as error:
            raise NoHardware(f"the simulator has no answer: {error}") from None


class AmxCpu:
    def __init__(self) -> None:
        info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
        if "amx_tile" not in info:
            raise NoHardware("this is no Linux machine with amx_tile in /proc/cpuinfo")
        name, microcode = (re.search(rf"{key}\s*: (.*)", info) for key in ("model name", "microcode"))
        self.origin = Origin("amx", name[1] if name else "?", "amx", f"microcode {microcode[1] if microcode else '?'}")
        c_compiler()

    def run(self, job: Job) -> Outcome:
        return run_c_program(job)


def c_compiler() -> str:
    if found := next(filter(None, map(shutil.which, (os.environ.get("CC", "cc"), "gcc", "clang"))), None):
        return found
    raise NoHardware("AMX probes need a C compiler, and neither $CC, cc, gcc nor clang is there")


def run_c_program(job: Job) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "probe")
        command = [c_compiler(), "-O1", "-x", "c", "-", "-o", str(program)]
        if (built := subprocess.run(command, input=job.source, capture_output=True, text=True)).returncode:
            raise NoHardware(f"the C compiler failed: {built.stderr[:500]}")
        try:
            data = amx_program.program_input(job.arrays)
            done = subprocess.run([program], input=data, capture_output=True, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            return Outcome({}, "hang")
    if done.returncode:
        lacks = done.returncode == amx_program.LACKS_FEATURE
        raise NoHardware("this CPU or kernel lacks an instruction" if lacks else f"exit status {done.returncode}")
    return Outcome(amx_program.program_outputs(done.stdout))
