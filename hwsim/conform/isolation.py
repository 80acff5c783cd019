"""A device in a process of its own, which is replaced after a fault, a hang or a crash."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from hwsim.conform.devices import TIMEOUT, Device, NoHardware, Origin
from hwsim.conform.job import Job, Outcome
from hwsim.sandbox import Died, Inside, Sandbox, Stage

Factory = Callable[[], Device]


class Isolated:
    """`factory` makes the device there, and must be importable by its name."""

    def __init__(self, factory: Factory, timeout: float = TIMEOUT) -> None:
        self._factory = factory
        self._running = Stage("running", timeout, is_by_the_clock=True)
        self._sandbox = Sandbox(shares_output=True)
        try:
            self.origin = self._sandbox.call(_origin, factory)
        except Exception as error:
            self._sandbox.close()
            raise _as_no_hardware(error) from None

    def run(self, job: Job) -> Outcome:
        """A job that breaks the process counts as one that the device cannot run, so that a recording goes on."""
        try:
            outcome = self._sandbox.call(_run, self._factory, job, self._running)
        except NoHardware:
            raise
        except Exception as error:
            self._sandbox.close()
            if isinstance(error, Died) and error.is_hang and error.stage == self._running:
                return Outcome({}, "hang", str(error))
            raise _as_no_hardware(error) from None
        if outcome.ending in ("fault", "hang"):
            self._sandbox.close()
        return outcome


def _as_no_hardware(error: Exception) -> NoHardware:
    return error if isinstance(error, NoHardware) else NoHardware(f"the device's process failed: {error}")


# These run in the sandbox.


@cache
def _device(factory: Factory) -> Device:
    return factory()


def _origin(inside: Inside, factory: Factory) -> Origin:
    return _device(factory).origin


def _run(inside: Inside, factory: Factory, job: Job, stage: Stage) -> Outcome:
    device = _device(factory)
    inside.begin(stage)
    return device.run(job)
