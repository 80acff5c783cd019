"""CUDA tensors, with no CUDA.

Every tensor is really on the CPU, where torch's own operators run. One that the program puts on the GPU has its
storage marked, and so has whatever is computed from it. One rule then decides each answer: torch's own code is told
the truth, and all other code is told that a marked tensor is on `cuda:0`.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
import torch.utils._device as default_device
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from hwsim.errors import InvalidInput
from hwsim.frontends.patches import Patches, returning
from hwsim.frontends.triton import operators
from hwsim.frontends.triton.callers import caller_beyond, is_asked_by_the_model, is_asked_by_torch, is_torchs
from hwsim.frontends.triton.gpu import Gpu
from hwsim.frontends.triton.widening import call_widened, narrow_sum_of

PRETENDED = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
_ONLY_NAME_A_DEVICE = (torch.device, torch._C._nn._parse_to)
_MAY_NOT_COPY = (torch.Tensor.to, torch.Tensor.cpu, torch.as_tensor, torch.asarray)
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

    def run_thread(original: Callable[..., None], thread: threading.Thread) -> None:
        with nullcontext() if thread.daemon else mode:  # a daemon would still hold it as Python shuts down
            original(thread)

    def load(original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **keywords: Any) -> Any:
        if is_cuda(map_location):
            return tree_map(mark, original(f, "cpu", *args, **keywords))
        return original(f, map_location, *args, **keywords)

    patches.wrap(threading.Thread, "run", run_thread)
    patches.wrap(torch, "load", load)
    patches.wrap(torch.autograd, "_engine_run_backward", run_backward)
    patches.wrap(BackwardCFunction, "apply", apply_backward)
    operators.install(mode, patches)


def is_cuda(device: object) -> bool:
    """For anything that torch takes as a device. Only the first GPU exists."""
    if isinstance(device, bool) or not isinstance(device, str | int | torch.device):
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
        if torch.compiler.is_dynamo_compiling() or not _has_marked([tensor]):
            return real(tensor)
        if not is_asked_by_torch() and not is_asked_by_the_model():
            return pretended(tensor)
        with torch._C.DisableTorchFunction():  # or the mode would ask again, as a caller of its own
            return real(tensor)

    return answer


class _Placing(TorchFunctionMode):
    """Sends what is meant for the GPU to the CPU, and keeps the marks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = dict(kwargs or {})
        if func in _ONLY_NAME_A_DEVICE:
            return func(*args, **kwargs)
        func, args, target = _redirected(func, args, kwargs)
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        narrow = narrow_sum_of(func, args, kwargs)
        if narrow and _has_marked(args):
            return mark(call_widened(func, narrow, args, kwargs))
        result = func(*args, **kwargs)
        if target is None:
            is_in_place = bool(args) and result is args[0]
            return mark(result) if not is_in_place and _has_marked([*args, *kwargs.values()]) else result
        if func in _MAY_NOT_COPY and args and _shares_memory(result, args[0]):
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
    caller = caller_beyond((__name__,))
    passes_it_on = caller is vars(torch.nn.modules.module)  # as in model.to("cpu")
    return None if is_torchs(caller) and not passes_it_on else "cpu"


def _shares_memory(tensor: Any, source: Any) -> bool:
    if isinstance(source, torch.Tensor):
        return tensor is source or list(_storages_in([tensor])) == list(_storages_in([source])) != []
    return hasattr(source, "__array_interface__")  # as_tensor and asarray borrow an array's memory
