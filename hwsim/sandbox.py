"""A process in which a compiler or a driver may crash or hang. It stays for the next call, as both start slowly."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hwsim.errors import HwsimError

T = TypeVar("T")

FOLDER_PREFIX = "hwsim-sandbox-"

_WAITING = 5
"""A stage's time is the CPU's, so that a busy machine makes no hang. By the clock it may take so many times longer."""
_MOST_PRINTED = 1 << 20
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Stage(NamedTuple):
    name: str
    seconds: float
    is_by_the_clock: bool = False
    """For work that a device does, which may take none of the CPU's time."""

    @property
    def patience(self) -> float:
        return self.seconds if self.is_by_the_clock else _WAITING * self.seconds


_STARTING = Stage("starting", 120)


class Died(Exception):
    """The process has ended in a `stage`, or if it `is_hang` has been ended. `printed` is from that call alone."""

    def __init__(self, stage: Stage, status: int | None, printed: str) -> None:
        self.stage = stage
        self.printed = printed
        self.is_hang = status in (None, -signal.SIGPROF)
        self.was_killed = status in (-signal.SIGKILL, -signal.SIGTERM)
        """From outside, as when memory runs out."""
        if status is None or self.is_hang:
            super().__init__(f"over {stage.seconds:g} s")
        else:
            super().__init__(signal.Signals(-status).name if status < 0 else f"exit status {status}")


class Inside:
    """What a function that runs in the sandbox gets. Its `folder` is empty, and is removed after the call."""

    def __init__(self, pipe: Connection, log: Path, folder: Path) -> None:
        self._pipe = pipe
        self._log = log
        self.folder = folder

    def begin(self, stage: Stage) -> None:
        """Whatever ends the process from now on is this stage's doing."""
        signal.setitimer(signal.ITIMER_PROF, 0 if stage.is_by_the_clock else stage.seconds)
        self._pipe.send(stage)

    @property
    def printed(self) -> str:
        sys.stdout.flush()
        return _start_of(self._log)


class _Raised(NamedTuple):
    error: Exception


class Sandbox:
    """One call runs at a time. The process starts with the first, and again after it has died.

    If it `shares_output`, what it prints goes where the caller's output does, and nothing is kept as `printed`.
    """

    def __init__(self, *, shares_output: bool = False) -> None:
        self._shares_output = shares_output
        self._stop: Callable[[], object] | None = None
        self._is_cancelled = False

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """`function(inside, *args)`, which must be importable by its name. It raises what that does, or `Died`."""
        if not self._stop:
            self._start()
        stage = _STARTING
        try:
            if self._is_cancelled:
                raise CancelledError
            self._pipe.send((function, args))
            while self._pipe.poll(stage.patience):
                answer = self._pipe.recv()
                if not isinstance(answer, Stage):
                    break
                stage = answer
            else:
                answer = Died(stage, None, _start_of(self._log))
        except (EOFError, OSError):
            answer = Died(stage, self._process.wait(), _start_of(self._log))
        except BaseException:  # after Ctrl-C, this call's answer would be taken for the next one's
            self.close()
            raise
        if isinstance(answer, Died):
            self.close()
            raise CancelledError if self._is_cancelled else answer
        if isinstance(answer, _Raised):
            raise answer.error
        result: T = answer
        return result

    def close(self) -> None:
        stop, self._stop = self._stop, None
        if stop:
            stop()

    def cancel(self) -> None:
        """From any thread. The present call, and any later one, raise `CancelledError`."""
        self._is_cancelled = True
        if self._stop:
            _kill(self._process)

    def _start(self) -> None:
        # Not multiprocessing's own processes: a Dask worker may not start those.
        folder = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
        self._pipe, theirs = Pipe()
        self._log = folder / "log"
        serving = f"import {__name__} as sandbox; sandbox.serve({theirs.fileno()}, {str(self._log)!r})"
        path = os.pathsep.join(os.path.abspath(each) for each in sys.path)  # noqa: PTH100
        with self._log.open("ab") as log, theirs:
            output = None if self._shares_output else log
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", serving],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env={**_ONE_THREAD, **os.environ, "PYTHONPATH": path, "TMPDIR": str(folder)},
                start_new_session=True,
            )
        self._stop = weakref.finalize(self, _stop, self._process, self._pipe, folder)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With what it has started, such as ptxas."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _stop(process: subprocess.Popen[bytes], pipe: Connection, folder: Path) -> None:
    _kill(process)
    process.wait()
    pipe.close()
    shutil.rmtree(folder, ignore_errors=True)


def _start_of(log: Path) -> str:
    with log.open(errors="replace") as file:
        return file.read(_MOST_PRINTED)


def serve(descriptor: int, log: str) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)  # or a child of the compiler's would keep the pipe open after a crash
    pipe = Connection(descriptor)
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, args = pipe.recv()
            os.truncate(log, 0)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    answer = function(Inside(pipe, Path(log), Path(folder)), *args)
                except HwsimError as error:
                    answer = _Raised(error)
                except Exception:  # its class might not be importable over there
                    answer = _Raised(RuntimeError(f"In the sandbox:\n{traceback.format_exc()}"))
            signal.setitimer(signal.ITIMER_PROF, 0)
            pipe.send(answer)
    shutil.rmtree(Path(log).parent, ignore_errors=True)  # the caller has been killed
