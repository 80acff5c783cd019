"""The conformance harness: record on real hardware, and replay anywhere."""

from hwsim.conform.devices import NoHardware, Simulator
from hwsim.conform.fuzzing import fuzz
from hwsim.conform.job import Job
from hwsim.conform.probes import all_probes, by_value
from hwsim.conform.recorder import first_hardware, present_hardware, record
from hwsim.conform.recording import Recording
from hwsim.conform.replaying import replay

__all__ = [
    "Job",
    "NoHardware",
    "Recording",
    "Simulator",
    "all_probes",
    "by_value",
    "first_hardware",
    "fuzz",
    "present_hardware",
    "record",
    "replay",
]
