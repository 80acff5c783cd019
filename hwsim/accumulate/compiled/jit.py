"""How kernels are compiled, and cached on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from hwsim.accumulate.compiled.simd import LANES

Function = TypeVar("Function", bound=Callable[..., Any])


def helper(function: Function) -> Function:
    """A part of a kernel. It is inlined by LLVM, so that vectors stay in registers."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def kernel(signature: Any) -> Callable[[Function], Function]:
    """An entry point, compiled once for `signature`. It releases the GIL, and must allocate nothing."""

    def compile(function: Function) -> Function:
        # Numba notices edits to the kernel's own file only. Its cache files carry the function's name.
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        function.__qualname__ += "_" + hashlib.sha256(sources).hexdigest()[:12] + f"_{LANES}"
        options = {"nogil": True, "error_model": "numpy", "_nrt": False}
        try:
            return cast(Function, _through_cache(numba.njit(cache=True, **options)(function), signature))
        except (RuntimeError, OSError):  # nowhere to write a cache
            return cast(Function, numba.njit(signature, **options)(function))

    return compile


def _through_cache(dispatcher: Any, signature: Any) -> Any:
    try:
        dispatcher.compile(signature)
    except Exception:  # Unpickling a damaged cache can raise anything. A fault of the kernel's own will come again.
        dispatcher.recompile()  # this empties the cache's index
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def entry_point(compiled: Any) -> Callable[..., Any]:
    """A kernel without Numba's check of argument types, which is slow for named tuples. They must be right."""
    (overload,) = compiled.overloads.values()
    return cast(Callable[..., Any], overload.entry_point)
