"""What can run a job: a GPU, an x86 CPU with or without AMX, or hwsim itself."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import hwsim
from hwsim.conform import amx_program, x86_program
from hwsim.conform.job import Job, Outcome
from hwsim.errors import HwsimError

TIMEOUT = 30.0
"""Seconds after which a probe counts as hung."""
HARDWARE_KINDS = ("gpu", "amx", "x86")


class NoHardware(HwsimError):
    """The device, or something that it takes to use it, is missing."""


class Origin(NamedTuple):
    """Only the kinds in `HARDWARE_KINDS` are evidence. The other is "simulator"."""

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
        if "amx_tile" not in cpu_info().get("flags", ""):
            raise NoHardware("this is no Linux machine with amx_tile in /proc/cpuinfo")
        self.origin = _cpu_origin("amx")
        c_compiler()

    def run(self, job: Job) -> Outcome:
        return run_c_program(job)


class X86Cpu:
    """The CPU's vector unit."""

    def __init__(self) -> None:
        self._flags = cpu_info().get("flags", "").split()
        if not any(instruction.flag in self._flags for instruction in x86_program.INSTRUCTIONS.values()):
            raise NoHardware("this is no Linux machine with f16c, avx512_bf16 or avx512_vnni in /proc/cpuinfo")
        self.origin = _cpu_origin("x86")
        c_compiler()

    def run(self, job: Job) -> Outcome:
        if (flag := x86_program.INSTRUCTIONS[job.args[0]].flag) not in self._flags:
            raise NoHardware(f"this CPU lacks {flag}")
        printed = _compile_and_run(job.source, x86_program.program_input(job.arrays))
        return Outcome({}, "hang") if printed is None else Outcome(x86_program.program_outputs(printed, job.arrays))


def cpu_info() -> dict[str, str]:
    """What Linux says of the first core."""
    text = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    fields = (line.partition(":") for line in text.partition("\n\n")[0].splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def _cpu_origin(kind: str) -> Origin:
    """A virtual machine may give only the brand as the name, so the numbers that tell the model go with it."""
    name, family, model, stepping, microcode = (
        cpu_info().get(key, "?") for key in ("model name", "cpu family", "model", "stepping", "microcode")
    )
    return Origin(kind, f"{name} (family {family}, model {model}, stepping {stepping})", kind, f"microcode {microcode}")


def c_compiler() -> str:
    if found := next(filter(None, map(shutil.which, (os.environ.get("CC", "cc"), "gcc", "clang"))), None):
        return found
    raise NoHardware("its probes need a C compiler, and neither $CC, cc, gcc nor clang is there")


def run_c_program(job: Job) -> Outcome:
    """An AMX job."""
    printed = _compile_and_run(job.source, amx_program.program_input(job.arrays))
    return Outcome({}, "hang") if printed is None else Outcome(amx_program.program_outputs(printed))


def _compile_and_run(source: str, data: bytes) -> bytes | None:
    """What the program prints for this input, or None if it hangs."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "probe")
        command = [c_compiler(), "-O1", "-x", "c", "-", "-o", str(program)]
        if (built := subprocess.run(command, input=source, capture_output=True, text=True)).returncode:
            raise NoHardware(f"the C compiler failed: {built.stderr[:500]}")
        try:
            done = subprocess.run([program], input=data, capture_output=True, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            return None
        except OSError as error:
            raise NoHardware(f"a program in {folder} cannot run ({error.strerror}); set $TMPDIR") from None
    if done.returncode:
        lacks = done.returncode == amx_program.LACKS_FEATURE
        raise NoHardware("this CPU or kernel lacks an instruction" if lacks else f"exit status {done.returncode}")
    return done.stdout
