"""Running a program, and leaving nothing behind.

`run` starts a server and then the program. The server forks a worker for each process that calls CUDA. A worker ends
when its process does, and the server ends everything if `run` is interrupted or killed.
"""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shutil import rmtree

from hwsim.errors import InvalidInput, Unsupported
from hwsim.frontends import child
from hwsim.frontends.cuda import api
from hwsim.frontends.cuda.client import OtherProcess
from hwsim.frontends.cuda.driver import Driver, Watch
from hwsim.frontends.cuda.environment import with_stand_ins
from hwsim.frontends.cuda.hosting import HOSTS_CUDA
from hwsim.frontends.cuda.libraries import stand_ins
from hwsim.frontends.session.programs import (
    SECONDS_TO_TIDY_UP,
    Ending,
    cannot_run,
    ended_by_signal,
    interruptions,
    needs_passing_on,
)
from hwsim.frontends.session.report import Report
from hwsim.frontends.session.session import Session
from hwsim.frontends.session.settings import Settings
from hwsim.frontends.session.summary import Summary

_LOG = "report"


def run(command: Sequence[str], settings: Settings, environment: Mapping[str, str], watch: Watch | None) -> Ending:
    """Call it from the main thread, since it handles signals."""
    if sys.platform != "linux":
        raise Unsupported("hwsim exec needs Linux. Use a container or WSL, or run the PTX with hwsim run.")
    libraries = stand_ins()
    with _private_folder() as folder, _listening(folder) as listener:
        log, address = folder / _LOG, listener.getsockname()
        server = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, settings, watch, folder))
        server.start()
        listener.close()
        report, summary = Report(log, is_live=True), Summary(settings)
        report.listeners.append(summary.add)
        # Only a worker can call `watch`, so a Python program must then send its calls to one.
        for_python = {**child.environment_for(settings), child.LOG: str(log), HOSTS_CUDA: "" if watch else "1"}
        try:
            status = _run_program(command, with_stand_ins({**environment, **for_python}, libraries, address))
            if status < 0:
                _kill_processes_of(address)
                report.add(ended_by_signal(command[0], -status))
        finally:
            server.terminate()
            server.join()
        report.catch_up()
        return Ending.of(status, summary)


@contextmanager
def _private_folder() -> Iterator[Path]:
    """It has the run's log, still empty."""
    with ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hwsim-")))
            (folder / _LOG).touch()
        except OSError as error:
            raise InvalidInput(
                f"Cannot make a temporary folder: {error.strerror}. Free some space, or set TMPDIR."
            ) from None
        yield folder


@contextmanager
def _listening(folder: Path) -> Iterator[socket.socket]:
    """The socket is in a folder that only its user can enter. Its address is short, however long that path is."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"/proc/{os.getpid()}/fd/{descriptor}/socket")
            listener.listen()
            yield listener
    finally:
        os.close(descriptor)


class _Interrupted(BaseException):
    pass


def _run_program(command: Sequence[str], environment: dict[str, str]) -> int:
    """Its exit status, or minus the signal that ended the run."""

    def interrupt(number: int, _: object) -> None:
        raise _Interrupted(number)

    try:
        program = subprocess.Popen(command, env=environment, close_fds=False)  # make's jobserver is an open pipe
    except OSError as error:
        raise cannot_run(command[0], error) from None
    handlers = {number: signal.signal(number, interrupt) for number in interruptions()}
    try:
        return program.wait()
    except _Interrupted as interrupted:
        if needs_passing_on(interrupted.args[0]):
            program.send_signal(interrupted.args[0])
        with suppress(subprocess.TimeoutExpired, _Interrupted):
            program.wait(SECONDS_TO_TIDY_UP)
        program.kill()
        return -int(interrupted.args[0])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _kill_processes_of(address: str) -> None:
    """Those that this run started, however deep: only they have its socket in their environment."""
    mark = f"HWSIM_SOCKET={address}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)


def _serve(listener: socket.socket, settings: Settings, watch: Watch | None, folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which ends the workers, since they are daemons
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.sentinel not in multiprocessing.connection.wait([listener, parent.sentinel]):
        with listener.accept()[0] as connection:
            arguments = connection, listener, settings, watch, folder / _LOG
            multiprocessing.get_context("fork").Process(target=_work, args=arguments, daemon=True).start()
    _kill_processes_of(listener.getsockname())
    rmtree(folder)


def _work(
    connection: socket.socket, listener: socket.socket, settings: Settings, watch: Watch | None, log: Path
) -> None:
    def end_with_the_program() -> None:
        """Also in the middle of a long launch."""
        poller = select.poll()
        poller.register(connection, select.POLLRDHUP)
        poller.poll()
        os._exit(0)

    listener.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_the_program, daemon=True).start()
    client = OtherProcess(connection)
    driver = Driver(client, Session(settings, Report(log, is_live=True)), watch)
    try:
        while True:
            result = api.answer(driver, client.next_call())
            if driver.is_past_budget:
                client.end()
            client.finish_call(result)
    except ConnectionError:
        pass
    except MemoryError:
        driver.give_up("The host has too little memory for it. Use smaller sizes.")
    except Exception:
        driver.give_up(f"This is a bug in hwsim.\n{traceback.format_exc()}")
