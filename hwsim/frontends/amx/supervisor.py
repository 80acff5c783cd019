"""`Supervisor`: it starts the program, and hands each stop to the thread that it is of, until none is left."""

from __future__ import annotations

import os
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from hwsim.errors import HwsimWarning
from hwsim.frontends.amx.capture import Capture
from hwsim.frontends.amx.cpuid import Host
from hwsim.frontends.amx.linux.launching import launch
from hwsim.frontends.amx.linux.ptrace import Reason, Serving, Stop, Tracee, wait_for_threads
from hwsim.frontends.amx.patching import Patcher
from hwsim.frontends.amx.process import Process
from hwsim.frontends.amx.reporting import Reporter
from hwsim.frontends.amx.thread import WATCHED_CALLS, Run, Thread
from hwsim.frontends.amx.tiles import Origin
from hwsim.frontends.session.programs import (
    SECONDS_TO_TIDY_UP,
    Ending,
    ended_by_signal,
    interruptions,
    needs_passing_on,
)
from hwsim.frontends.session.report import Event
from hwsim.frontends.session.settings import Settings

_SPAWNS = Reason.FORK, Reason.VFORK, Reason.CLONE


class Supervisor:
    def __init__(self, settings: Settings, capture: Path | None) -> None:
        self._reporter = Reporter(settings)
        self._run = Run(Host.detect(), settings.generation, self._reporter, Capture(capture) if capture else None)
        self._threads: dict[int, Thread] = {}
        self._serving: dict[int, Serving[NoReturn]] = {}
        self._early: dict[int, int] = {}
        """The wait status of each new thread whose parent has yet to tell of it."""
        self._interruption = 0

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> Ending:
        # LeakSanitizer would trace the program too, and fails it if it cannot.
        sanitizer = {"LSAN_OPTIONS": f"detect_leaks=0:{environment.get('LSAN_OPTIONS', '')}"}
        program = launch(command, {**environment, **sanitizer}, WATCHED_CALLS)
        self._start_process(program.pid)
        status = None
        with self._passing_interruptions_on(), self._reporting_warnings(command[0]):
            while self._threads:
                for tid, wait_status in wait_for_threads().items():
                    self._dispatch(tid, wait_status)
                    if tid == program.pid and status is None and not os.WIFSTOPPED(wait_status):
                        status = os.waitstatus_to_exitcode(wait_status)
        program.check()
        assert status is not None
        return self._ending(command[0], -self._interruption or status)

    def _ending(self, program: str, status: int) -> Ending:
        summary = self._reporter.summary
        if not summary.status:
            if status < 0:
                self._reporter.add(ended_by_signal(program, -status))
            elif obstacles := list(self._run.host.obstacles(self._run.generation, summary.instructions)):
                self._reporter.add(Event("warning", program, "\n".join(obstacles)))
        return Ending.of(status, summary)

    def _dispatch(self, tid: int, wait_status: int) -> None:
        if tid not in self._threads:
            self._early[tid] = wait_status
        elif os.WIFSTOPPED(wait_status):
            try:
                self._serve(tid, Stop.of(wait_status))
            except OSError:
                if Tracee(tid).is_stopped():  # or else it has been killed, and its exit comes next
                    raise
        else:
            self._end_thread(tid, has_failed=wait_status != 0)

    def _serve(self, tid: int, stop: Stop) -> None:
        if stop.reason in _SPAWNS:
            self._adopt(self._threads[tid])
        elif stop.reason == Reason.EXEC:
            for former in {tid, Tracee(tid).other_tid()}:  # whichever thread called it now has the first one's number
                self._end_thread(former, has_failed=False)
            self._start_process(tid)
        thread = self._threads[tid]
        if serving := self._serving.get(tid):
            thread.tracee.resume(serving.send(stop))
        else:
            self._serving[tid] = thread.serve(stop)
            thread.tracee.resume(next(self._serving[tid]))

    def _start_process(self, pid: int) -> None:
        process = Process(pid, Patcher() if self._run.host.has_amx else None)
        self._threads[pid] = Thread(self._run, pid, process, self._run.new_tiles(Origin("the program's start")))

    def _adopt(self, parent: Thread) -> None:
        tid, process = parent.tracee.other_tid(), parent.process
        is_thread = Path(f"/proc/{process.pid}/task/{tid}").exists()
        self._threads[tid] = parent.spawned(tid, process if is_thread else process.forked(tid))
        if tid in self._early:
            self._dispatch(tid, self._early.pop(tid))

    def _end_thread(self, tid: int, *, has_failed: bool) -> None:
        """A process's first thread is the last whose end is told."""
        self._serving.pop(tid, None)
        process = self._threads.pop(tid).process
        if tid == process.pid:
            for event in process.caught_faults.values():
                self._reporter.add_caught(event, has_failed=has_failed)

    @contextmanager
    def _reporting_warnings(self, program: str) -> Iterator[None]:
        """Those of the model, such as of a result that rests on an assumption."""
        with warnings.catch_warnings(action="always", category=HwsimWarning):
            warnings.showwarning = lambda message, *_: self._reporter.add(Event("warning", program, str(message)))
            yield

    @contextmanager
    def _passing_interruptions_on(self) -> Iterator[None]:
        def interrupt(number: int, _: object) -> None:
            if needs_passing_on(number):
                self._signal_all(number)
            if not self._interruption:
                self._interruption = number
                signal.setitimer(signal.ITIMER_REAL, SECONDS_TO_TIDY_UP, SECONDS_TO_TIDY_UP)

        handlers = {number: signal.signal(number, interrupt) for number in interruptions()}
        handlers[signal.SIGALRM] = signal.signal(signal.SIGALRM, lambda *_: self._signal_all(signal.SIGKILL))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _signal_all(self, number: int) -> None:
        for pid in {thread.process.pid for thread in self._threads.values()}:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
