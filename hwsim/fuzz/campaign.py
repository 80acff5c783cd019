"""Campaigns: numbered trials, shared out among any executor's workers."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Container, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from hwsim.errors import InvalidInput, check_int
from hwsim.fuzz.compilers import Compiler
from hwsim.fuzz.judging import DEFAULT_TIMEOUT, Judge
from hwsim.fuzz.trials import Campaign, Cause, Trial, run_trial
from hwsim.threads import thread_count


def fuzz(
    compiler: str | Compiler,
    seed: int = 0,
    *,
    arch: str | None = None,
    trials: int | None = None,
    seconds: float | None = None,
    first: int = 0,
    without: Iterable[str] = (),
    shrink: bool = True,
    device: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    executor: Executor | None = None,
    jobs: int | None = None,
) -> Iterator[Trial]:
    """Draw programs, and give each one's `Trial` as it ends. Without `trials` or `seconds`, it never stops.

    Trial n depends only on `seed` and n, so an executor changes nothing but the time and the order.

    Args:
        compiler: "triton", "gluon" or "mosaic", or a `Compiler` of your own.
        arch: The chip. By default sm_90, or the device's.
        seconds: No trial starts after this time.
        first: The first trial's number.
        without: What is not to be drawn, such as "clusters" or "e5m2".
        shrink: Make failing programs small. It takes some dozens of compiles for each.
        device: Run each program on a real GPU too, and hold its bits against hwsim's.
        timeout: The seconds of CPU time after which a compiler is taken to hang.
        executor: Any `concurrent.futures` executor, such as Dask's `client.get_executor()`.
        jobs: The trials that run at once. By default, one for each of this machine's cores.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidInput(f"executor is {executor!r:.80}. Pass one such as concurrent.futures.ProcessPoolExecutor().")
    schedule = Schedule(first, trials, seconds, jobs)
    campaign = Campaign.of(
        compiler, seed, arch=arch, without=without, shrinks=shrink, on_device=device, timeout=timeout
    )
    return run(campaign, schedule, executor=executor)


@dataclass(frozen=True)
class Schedule:
    """Which trials run, for how long, and how many at once. It has no say in what any of them finds."""

    first: int = 0
    trials: int | None = None
    seconds: float | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        check_int("first", self.first, 0)
        for name, count in (("trials", self.trials), ("jobs", self.jobs)):
            if count is not None:
                check_int(name, count, 1)
        if self.seconds is not None and not self.seconds > 0:
            raise InvalidInput(f"The time limit is {self.seconds:g} seconds. Pass one above 0.")


def run(
    campaign: Campaign,
    schedule: Schedule,
    *,
    done: Container[int] = (),
    known: Iterable[Cause] = (),
    executor: Executor | None = None,
) -> Generator[Trial, None, None]:
    """The trials that are not `done`. A cause that is `known`, or has been met by now, gets no further reproducer."""
    scheduled = itertools.islice(itertools.count(schedule.first), schedule.trials)
    numbers = (number for number in scheduled if number not in done)
    deadline = time.monotonic() + (schedule.seconds or math.inf)
    jobs = thread_count(schedule.jobs)
    judges = _Judges()
    causes = set(known)
    running: set[Future[Trial]] = set()
    with ExitStack() as stack:
        executor = executor or stack.enter_context(ThreadPoolExecutor(jobs))  # its threads only wait for processes
        stack.callback(judges.dismiss)
        stack.callback(lambda: [future.cancel() for future in running])
        while True:
            for number in itertools.islice(numbers, jobs - len(running) if time.monotonic() < deadline else 0):
                running.add(executor.submit(_trial, judges, campaign, number, frozenset(causes)))
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                running.remove(future)
                trial = future.result()
                if trial.reproducer:
                    causes.add(trial.cause)
                yield trial


def _trial(judges: _Judges, campaign: Campaign, number: int, known: frozenset[Cause]) -> Trial:
    with judges.lent() as judge:
        return run_trial(judge, campaign, number, known)


class _Judges:
    """As many as have been needed at once. Sent to another process, it becomes that process's own, which stay."""

    def __init__(self) -> None:
        self._all: list[Judge] = []
        self._idle: list[Judge] = []
        self._is_dismissed = False

    @contextmanager
    def lent(self) -> Iterator[Judge]:
        try:
            judge = self._idle.pop()
        except IndexError:
            self._all.append(judge := Judge())
        if self._is_dismissed:
            judge.cancel()
        try:
            yield judge
        finally:
            self._idle.append(judge)

    def dismiss(self) -> None:
        self._is_dismissed = True
        for judge in self._all:
            judge.cancel()
        while self._idle:
            self._idle.pop().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _judges_here, ()


def _judges_here() -> _Judges:
    return _judges_of(os.getpid())


@cache
def _judges_of(process_id: int) -> _Judges:
    """A forked child must not share its parent's pipes."""
    return _Judges()
