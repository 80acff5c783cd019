"""The part of the pytest plugin that `--hwsim` loads: one simulated GPU for the whole run, and its summary."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import pytest

from hwsim.frontends.triton import simulate


class GpuPlugin:
    def __init__(self, config: pytest.Config, **settings: Any) -> None:
        self._config, stack = config, ExitStack()
        self._summary = stack.enter_context(simulate(**settings, progress=False)).summary
        config.add_cleanup(stack.close)

    def pytest_report_header(self) -> str:
        return f"hwsim: simulating {self._summary.arch}"

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):  # in a worker of xdist
            self._config.workeroutput["hwsim"] = self._summary.as_data()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if "hwsim" in getattr(node, "workeroutput", {}):
            self._summary.merge(node.workeroutput["hwsim"])

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("hwsim")
        for line in self._summary.lines(verbose=self._config.get_verbosity() > 0):
            terminalreporter.write_line(line)
