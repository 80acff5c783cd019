"""The part of the pytest plugin that `--hwsim` loads: one simulated GPU for the whole run, and its summary."""

from __future__ import annotations

import pickle
import re
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

from hwsim.errors import Fault, Hazard
from hwsim.frontends.triton import simulate

_IMPORTS_HWSIM = re.compile(rb"^\s*(from|import)\b.*\bhwsim\b", re.MULTILINE)


class GpuPlugin:
    def __init__(self, config: pytest.Config, **settings: Any) -> None:
        self._config, stack = config, ExitStack()
        gpu = stack.enter_context(simulate(**settings, progress=False))
        config.add_cleanup(stack.close)
        self._summary = gpu.summary
        self._raised: list[Exception] = []
        gpu.listeners.append(self._hear)

    def _hear(self, kernel: str, error: Exception | None) -> None:
        if isinstance(error, Hazard | Fault):
            self._raised.append(error)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Code written for a GPU may catch any exception, and fall back or skip. The finding still fails its test."""
        __tracebackhide__ = True
        self._raised.clear()
        try:
            yield
        except pytest.skip.Exception:
            self._raise_if_swallowed(item)
            raise
        self._raise_if_swallowed(item)

    def _raise_if_swallowed(self, item: pytest.Item) -> None:
        __tracebackhide__ = True
        if self._raised and not _IMPORTS_HWSIM.search(item.path.read_bytes()):
            self._raised[0].add_note("The test caught this. Only a file that imports hwsim may expect a finding.")
            raise self._raised[0]

    def pytest_report_header(self) -> str:
        return f"hwsim: simulating {self._summary.arch}"

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):  # in a worker of xdist
            self._config.workeroutput["hwsim"] = pickle.dumps(self._summary)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if "hwsim" in getattr(node, "workeroutput", {}):
            self._summary.merge(pickle.loads(node.workeroutput["hwsim"]))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("hwsim")
        for line in self._summary.lines(verbose=self._config.get_verbosity() > 0):
            terminalreporter.write_line(line)
