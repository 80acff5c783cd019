"""`simulate`: putting the stand-ins in place, each when its library is imported."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from hwsim.frontends.patches import Patches
from hwsim.frontends.triton.gpu import Gpu
from hwsim.isa.chips import DEFAULT_ARCH

_STAND_INS = (
    ("torch", "tensors"),
    ("torch", "torch_cuda"),
    ("triton", "driver"),
    ("triton", "autotuning"),
    ("torch._dynamo", "inductor"),
)
"""A library, and the module of this package whose `install` changes it."""


@contextmanager
def simulate(
    arch: str = DEFAULT_ARCH,
    *,
    checks: str = "error",
    sms: int | None = None,
    autotune: str | int = "first",
    **launch_options: Any,
) -> Iterator[Gpu]:
    """Within it, Triton, Gluon and PyTorch see one GPU, and `kernel[grid](...)` runs on hwsim.

    Args:
        arch: The chip.
        checks: As for `Kernel.launch`.
        sms: How many multiprocessors it reports. By default, the chip's own count.
        autotune: "first" runs an autotuner's first configuration that fits the chip. "all" runs each under the checks,
            and goes on with the first. A number n picks the nth, from 0, and wraps around.
        launch_options: They go to every `Kernel.launch`, as `max_steps=` does.
    """
    gpu = Gpu(arch, checks, sms, autotune, launch_options)
    with Patches() as patches:
        patches.callback(gpu.storages.clear)
        for library, module in _STAND_INS:
            patches.when_imported(library, partial(_install, module, gpu, patches))
        yield gpu


def _install(module: str, gpu: Gpu, patches: Patches) -> None:
    import_module(f"{__package__}.{module}").install(gpu, patches)
