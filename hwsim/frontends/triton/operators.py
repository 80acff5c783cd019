"""Operators that a program registers with `torch.library`, whose Python bodies launch kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hwsim.frontends.patches import Patches
from hwsim.frontends.triton.callers import caller_beyond, is_torchs

_PASS_ON_A_REGISTRATION = ("hwsim.", "torch.library", "torch._library.")
_KEYS_THAT_COMPUTE = ("", "CPU", "CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def install(mode: TorchFunctionMode, patches: Patches) -> None:
    """A body runs under `mode`, which torch has switched off by then. One for CUDA serves the CPU too."""
    is_over = threading.Event()
    patches.callback(is_over.set)

    def register(
        original: Callable[..., None], library: Any, name: Any, body: Any, dispatch_key: str = "", **options: Any
    ) -> None:
        key = dispatch_key or library.dispatch_key
        if key not in _KEYS_THAT_COMPUTE or body is torch.library.fallthrough_kernel or _is_torch_registering():
            return original(library, name, body, dispatch_key, **options)

        def under_mode(*args: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            with nullcontext() if is_over.is_set() or torch.compiler.is_compiling() else mode:
                return body(*args, **keywords)

        original(library, name, under_mode, dispatch_key, **options)
        if key == "CUDA":
            for_now = torch.library.Library(library.ns, "IMPL")
            patches.callback(for_now._destroy)
            original(for_now, name, under_mode, "CPU", **options | {"allow_override": True})
        return None

    patches.wrap(torch.library.Library, "impl", register)


def _is_torch_registering() -> bool:
    return is_torchs(caller_beyond(_PASS_ON_A_REGISTRATION))
