"""Simulating in a child Python that knows nothing of hwsim, as `hwsim exec python train.py` does."""

from __future__ import annotations

import atexit
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwsim.frontends.patches import Patches

if TYPE_CHECKING:
    from hwsim.frontends.triton.gpu import Gpu

_SETTINGS = "HWSIM_SIMULATE"
_STARTUP = Path(__file__).with_name("startup")


def child_environment(
    arch: str = "sm_90", checks: str = "error", sms: int | None = None, autotune: str | int = "first"
) -> dict[str, str]:
    """Variables under which a child Python is simulated from the moment that it imports triton or torch.

    It ends with a summary on standard error if it ran a kernel, and with the status 1 if there was a finding.
    """
    from hwsim.frontends.triton.gpu import Gpu

    Gpu(arch, checks, sms, autotune, {})  # so that a bad setting is refused here, and not in the child
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])),
        _SETTINGS: json.dumps({"arch": str(arch), "checks": checks, "sms": sms, "autotune": autotune}),
    }


def watch_imports() -> None:
    """Called as the child starts. A Python that never imports either library loads nothing more."""
    if _SETTINGS not in os.environ:
        return
    patches, settings = Patches(), json.loads(os.environ[_SETTINGS])

    def start() -> None:
        from hwsim.frontends.triton.simulation import simulate

        if not _running:
            _running.append(simulate(**settings))
            gpus.append(_running[0].__enter__())

    gpus: list[Gpu] = []
    atexit.register(_finish, gpus)  # first, so that it runs after the program's own
    for library in ("triton", "torch"):
        patches.when_imported(library, start)


_running: list[Any] = []
"""Keeps the simulation, which is never left, from being collected."""


def _finish(gpus: list[Gpu]) -> None:
    for gpu in gpus:
        if gpu.summary.launches:
            sys.stdout.flush()
            print(f"hwsim: {gpu.summary}", file=sys.stderr, flush=True)
        if gpu.summary.findings:
            os._exit(1)  # also if the program caught the error; an exit handler has no other way to set the status
