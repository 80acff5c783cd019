"""A device in a process of its own, which is replaced after a fault, a hang or a crash."""

from __future__ import annotations

import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from hwsim.conform.devices import TIMEOUT, Device, NoHardware, Origin
from hwsim.conform.job import Job, Outcome

_STARTUP = 120.0


class Isolated:
    """`factory` makes the device there, and must be importable by its name."""

    def __init__(self, factory: Callable[[], Device], timeout: float = TIMEOUT) -> None:
        self._factory, self._timeout = factory, timeout
        self.origin = self._start()

    def run(self, job: Job) -> Outcome:
        if not self.close.alive:
            self._start()
        outcome: Outcome = self._ask(job, self._timeout)
        if outcome.ending in ("fault", "hang"):
            self.close()
        return outcome

    def _start(self) -> Origin:
        # Not multiprocessing's own processes: a Dask worker may not start those.
        self._pipe, theirs = Pipe()
        command = [sys.executable, "-c", f"import {__name__} as worker; worker.serve({theirs.fileno()})"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment, start_new_session=True)
        self.close = weakref.finalize(self, _stop, process, self._pipe)
        theirs.close()
        if not isinstance(origin := self._ask(self._factory, _STARTUP), Origin):
            self.close()
            raise NoHardware("the device's process did not start")
        return origin

    def _ask(self, question: object, timeout: float) -> Any:
        try:
            self._pipe.send(question)
            answer = self._pipe.recv() if self._pipe.poll(timeout) else Outcome({}, "hang", f"over {timeout:g} s")
        except (EOFError, OSError):
            answer = NoHardware("the device's process died")
            self.close()
        if isinstance(answer, NoHardware):
            raise answer
        return answer


def _stop(process: subprocess.Popen[bytes], pipe: Connection) -> None:
    process.kill()
    process.wait()
    pipe.close()


def serve(descriptor: int) -> None:
    pipe = Connection(descriptor)
    try:
        device = pipe.recv()()
    except NoHardware as error:
        pipe.send(error)
        return
    pipe.send(device.origin)
    while True:
        try:
            pipe.send(device.run(pipe.recv()))
        except NoHardware as error:
            pipe.send(error)
        except (EOFError, BrokenPipeError):
            return
