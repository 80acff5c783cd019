"""CUDA tensors, with no CUDA.

Every tensor is really on the CPU, where torch's own operators run. One that the program puts on the GPU has its
storage marked, and so has whatever is computed from it. One rule then decides each answer: torch's own code is told
the truth, and all other code is told that a marked tensor is on `cuda:0`.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
import torch.utils._device as default_device
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from hwsim.errors import InvalidInput
from hwsim.frontends.triton.gpu import Gpu
from hwsim.frontends.patches import Patches, returning

PRETENDED = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
_ONLY_NAME_A_DEVICE = (torch.device, torch._C._nn._parse_to)
_TORCHS_LIBRARIES = ("aten", "prims", "inductor", "quantized", "_quantized", "_c10d_functional")
_KEYS_THAT_COMPUTE = ("", "CPU", "CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
_marked: weakref.WeakSet[Any] = weakref.WeakSet()


def install(gpu: Gpu, patches: Patches) -> None:
    for name, answer in PRETENDED.items():
        real = getattr(torch._C.TensorBase, name).__get__
        patches.set(torch.Tensor, name, property(_for_marked(real, returning(answer))))
    patches.set(torch.Tensor, "get_device", _for_marked(torch._C.TensorBase.get_device, returning(0)))
    patches.set(torch.Tensor, "data_ptr", _for_marked(torch._C.TensorBase.data_ptr, gpu.storages.address_of))

    mode = patches.enter_context(_Placing())

    def run_backward(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        with mode:  # torch switches a mode off within each call that it handles, and backward() is one
            return original(*args, **keywords)

    def apply_backward(original: Callable[..., Any], context: Any, *gradients: Any) -> Any:
        __tracebackhide__ = True
        return original(context, *mark(gradients))  # they were made in C++, out of the mode's sight

    patches.wrap(torch.autograd, "_engine_run_backward", run_backward)
    patches.wrap(BackwardCFunction, "apply", apply_backward)
    _install_operators(mode, patches)


def _install_operators(mode: TorchFunctionMode, patches: Patches) -> None:
    """An operator that the program registers in Python runs under the mode, and one for CUDA serves the CPU too."""
    is_over = threading.Event()
    patches.callback(is_over.set)

    def register(
        original: Callable[..., None], library: Any, name: Any, body: Any, dispatch_key: str = "", **options: Any
    ) -> None:
        key = dispatch_key or library.dispatch_key
        if library.ns in _TORCHS_LIBRARIES or key not in _KEYS_THAT_COMPUTE or body is torch.library.fallthrough_kernel:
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


def is_asked_by_torch() -> bool:
    """Whether the function that calls this was called from torch's own code."""
    return is_torchs(sys._getframe(2).f_globals)


def is_torchs(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] == "torch"


def is_cuda(device: object) -> bool:
    """For anything that torch takes as a device. Only the first GPU exists."""
    if device is None or isinstance(device, bool) or not isinstance(device, str | int | torch.device):
        return False
    named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if named.type == "cuda" and named.index:
        raise InvalidInput(f"There is no {named}: hwsim stands in for one GPU. Use cuda:0.")
    return bool(named.type == "cuda")


def mark(result: Any) -> Any:
    """Put the tensors in `result` on the GPU."""
    _marked.update(_storages_in([result]))
    return result


def _has_marked(values: Iterable[Any]) -> bool:
    return any(storage in _marked for storage in _storages_in(values))


def _storages_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _storages_in(value)
        elif isinstance(value, torch.Tensor):
            with torch._C.DisableTorchFunction():
                is_real = value.layout == torch.strided and torch._C._has_storage(value) and not value.is_meta
                storage = value.untyped_storage() if is_real else None
            if is_real:
                yield storage


def _for_marked(real: Callable[[Any], Any], pretended: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def answer(tensor: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or is_asked_by_torch() or not _has_marked([tensor]):
            return real(tensor)
        return pretended(tensor)

    return answer


class _Placing(TorchFunctionMode):
    """Sends what is meant for the GPU to the CPU, and keeps the marks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = dict(kwargs or {})
        if func in _ONLY_NAME_A_DEVICE:
            return func(*args, **kwargs)
        func, args, target = _redirected(func, args, kwargs)
        result = func(*args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            return result
        if target is None:
            is_in_place = bool(args) and result is args[0]
            return mark(result) if not is_in_place and _has_marked([*args, *kwargs.values()]) else result
        if args and isinstance(result, torch.Tensor) and _shares_memory(result, args[0]):
            if _has_marked([result]) == (target == "cuda"):
                return result
            result = result.clone()  # a move between the host and the GPU is a copy
        return mark(result) if target == "cuda" else result


def _redirected(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, str | None]:
    """The same call for the CPU, and where its result is meant to be, if it says. `kwargs` is changed in place."""
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    if func is torch.Tensor.pin_memory:
        return torch.Tensor.clone, args[:1], "cpu"
    if func is torch.Tensor.record_stream:
        return lambda: None, (), None
    if func is torch.Tensor.cpu:
        return func, args, "cpu"
    if func is torch.Tensor.cuda:
        is_cuda(args[1] if len(args) > 1 else kwargs.get("device"))
        kwargs.pop("device", None)
        return torch.Tensor.to, args[:1], "cuda"
    if func is torch.Tensor.to and len(args) > 1 and not isinstance(args[1], torch.dtype):
        if isinstance(args[1], torch.Tensor):
            return func, args, "cuda" if not torch.compiler.is_dynamo_compiling() and _has_marked(args[1:2]) else "cpu"
        return (func, (args[0], "cpu", *args[2:]), "cuda") if is_cuda(args[1]) else (func, args, _host(args[1]))
    device = kwargs.get("device")
    if device is None and default_device.CURRENT_DEVICE and func in default_device._device_constructors():
        device = default_device.CURRENT_DEVICE
    if is_cuda(device):
        kwargs["device"] = "cpu"
        return func, args, "cuda"
    return func, args, None if device is None else _host(device)


def _host(device: object) -> str | None:
    """torch's own code, which is told that everything is on the CPU, means no move by asking for that."""
    if torch.compiler.is_dynamo_compiling():
        return None
    frame: Any = sys._getframe(1)
    while frame.f_globals is globals():
        frame = frame.f_back
    return None if is_torchs(frame.f_globals) else "cpu"


def _shares_memory(tensor: Any, source: Any) -> bool:
    if isinstance(source, torch.Tensor):
        return tensor is source or list(_storages_in([tensor])) == list(_storages_in([source])) != []
    return hasattr(source, "__array_interface__")  # as_tensor and asarray borrow an array's memory
