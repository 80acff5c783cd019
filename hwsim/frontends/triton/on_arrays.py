"""Compiling a Triton or Gluon kernel for NumPy arguments with no GPU, and running it once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.frontends.internals import internal, reaching_into, slot
from hwsim.frontends.session.properties import properties_of
from hwsim.frontends.session.session import Session
from hwsim.frontends.session.settings import Settings
from hwsim.frontends.triton.arguments import Passing, cluster_of, compiler_of, ctas_of
from hwsim.frontends.triton.sources import with_true_lines
from hwsim.isa.chips import DEFAULT_ARCH, chip_of
from hwsim.memory import Memory
from hwsim.memory.space import flat_span
from hwsim.numerics.arrays import Array, as_numpy
from hwsim.ptx.host.allocations import View, by_owner, start_together
from hwsim.ptx.host.loading import load
from hwsim.ptx.host.results import Launch
from hwsim.warpgroup import TensorMap

Grid = int | Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

_SWIZZLES = (0, 32, 64, 128)
_loaded = lru_cache(maxsize=16)(load)


class RefusedMap(InvalidInput):
    """The compiler may split a descriptor's block, as between the CTAs of a cluster, into boxes that are illegal."""


@dataclass(frozen=True)
class TritonCall:
    """A compiled kernel, with the arguments of `Kernel.launch`."""

    ptx: str
    grid: tuple[int, ...]
    block: int
    shared: int
    args: list[Any]
    cluster: tuple[int, int, int] | None = None
    cooperative: bool = False
    fmad: bool = True
    compiler: str = "triton"
    tensor_columns: int = 0


def launch_triton(
    kernel: Any,
    grid: Grid,
    *args: Any,
    arch: str = DEFAULT_ARCH,
    launch_options: dict[str, Any] | None = None,
    **keywords: Any,
) -> Launch:
    """Run `kernel[grid](*args, **keywords)` on the CPU. `launch_options` go to `Kernel.launch`.

    Pass NumPy arrays or CPU tensors, and `TensorMap(array, box=block_shape)` for a tensor descriptor. An autotuned
    kernel runs its first configuration that fits the chip.
    """
    call = compile_triton(kernel, grid, *args, arch=arch, **keywords)
    if 0 in call.grid:
        return Launch()
    session = Session.active[-1] if Session.active else Session(Settings.of(arch=arch))
    loaded = _loaded(with_true_lines(call.ptx), fmad=call.fmad, compiler=call.compiler)
    shapes = {"grid": call.grid, "block": call.block, "shared": call.shared, "cluster": call.cluster}
    options = {**shapes, "cooperative": call.cooperative, **(launch_options or {})}
    if {**session.settings.launch_options, **options}.get("trace") is True:
        options["trace"] = dict(zip(kernel.arg_names, args, strict=False)) | keywords
    with session.turn(loaded.name) as turn:
        return session.launch(loaded, turn, args=call.args, arch=arch, **options)


def compile_triton(kernel: Any, grid: Grid, *args: Any, arch: str = DEFAULT_ARCH, **keywords: Any) -> TritonCall:
    """As `launch_triton`, without running it."""
    try:
        import_module("triton")
    except ImportError as error:
        raise InvalidInput(f"Triton cannot be imported ({error}). Install the 'triton' extra.") from None
    chip = chip_of(arch)
    target = internal("triton.backends.compiler", "GPUTarget")("cuda", chip.number, 32)
    stand_in = partial(_stand_in, offsets=_offsets([*args, *keywords.values()]))
    args, keywords = tuple(map(stand_in, args)), {name: stand_in(value) for name, value in keywords.items()}
    # A kernel may ask the active driver what it is being compiled for.
    with patch.object(*slot("triton.runtime", "driver._active"), SimpleNamespace(get_current_target=lambda: target)):
        for function, settings in _configurations(kernel, args, keywords):
            call = _compiled(function, grid, args, settings, target)
            if call.shared <= properties_of(chip, sms=1)["sharedMemPerBlockOptin"]:
                break
    return call


def _configurations(kernel: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The function beneath any autotuners and heuristics, with each set of keywords that they would give it."""
    from triton.runtime import Autotuner, Heuristics, JITFunction

    if isinstance(kernel, JITFunction):
        yield kernel, keywords
        return
    if not isinstance(kernel, Autotuner | Heuristics):
        raise InvalidInput(
            f"kernel is a {type(kernel).__name__}. "
            "Pass a @triton.jit or @gluon.jit function, with TRITON_INTERPRET unset."
        )
    named = dict(zip(kernel.arg_names, args, strict=False))
    if isinstance(kernel, Heuristics):
        for name, heuristic in kernel.values.items():
            keywords = {**keywords, name: heuristic({**named, **keywords})}
        yield from _configurations(kernel.fn, args, keywords)
        return
    kernel.nargs = named  # which prune_configs reads
    configs, kernel.nargs = kernel.prune_configs(keywords), None
    if not configs:
        raise InvalidInput("The autotuner's pruning leaves no configuration for these arguments.")
    for config in configs:
        settings = {**config.all_kwargs(), **keywords}
        if config.pre_hook:
            config.pre_hook({**named, **settings})
        yield from _configurations(kernel.fn, args, settings)


def _compiled(kernel: Any, grid: Grid, args: Sequence[Any], keywords: dict[str, Any], target: Any) -> TritonCall:
    import triton

    keywords = {**keywords, "debug": keywords.get("debug", kernel.debug) or triton.knobs.runtime.debug}
    with reaching_into("triton"):
        *_, backend, bind = kernel.create_binder()  # which also chooses between Triton's and Gluon's ASTSource
        pack, make_source = kernel._pack_args, kernel.ASTSource
    try:
        bound, specialisation, options = bind(*args, **keywords)
        options, signature, constants, attributes = pack(backend, options, bound, specialisation, options)
    except (TypeError, KeyError) as error:
        cause = str(error).replace("dynamic_func", kernel.__name__)
        raise InvalidInput(f"The arguments do not fit {kernel.__name__}: {cause}.") from None
    source = make_source(kernel, signature, constants, attributes)
    compiled = triton.compile(source, target, options.__dict__)
    metadata = compiled.metadata
    programs = grid(bound) if callable(grid) else grid
    ctas = ctas_of(programs if isinstance(programs, Sequence) else (programs,), metadata)
    passed = Passing(_pointer, _tensor_map).parameters(bound.values(), signature.values(), metadata)
    for size in (metadata.global_scratch_size, metadata.profile_scratch_size):
        passed.append(np.zeros(size * math.prod(ctas), np.uint8) if size else None)
    return TritonCall(
        ptx=compiled.asm["ptx"],
        grid=ctas,
        block=32 * metadata.num_warps,
        shared=metadata.shared,
        args=passed,
        cluster=cluster_of(metadata),
        cooperative=metadata.launch_cooperative_grid,
        fmad=metadata.enable_fp_fusion,
        compiler=compiler_of(source),
        tensor_columns=getattr(metadata, "tmem_size", None) or 0,
    )


@dataclass
class _Tensor:
    """What Triton and a kernel's heuristics ask of a torch tensor."""

    array: Array
    offset: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def data_ptr(self) -> int:
        return self.offset


def _offsets(arguments: Sequence[Any]) -> dict[int, int]:
    """By their ids, how far off alignment the arrays will be. Only views that share a storage can be."""
    views = {id(each): View.of("", flat_span(each)) for each in _arrays_in(arguments)}
    groups = by_owner(list(views.values()))
    return {key: view.offset for key, view in views.items() if not start_together(groups[view.owner])}


def _arrays_in(arguments: Sequence[Any]) -> Iterator[Array]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _arrays_in(argument)
        elif isinstance(argument, np.ndarray | TensorMap):
            yield argument.array if isinstance(argument, TensorMap) else argument


def _stand_in(argument: Any, offsets: dict[int, int]) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(_stand_in(each, offsets) for each in argument)
    if isinstance(argument, TensorMap):
        array = argument.array
        strides = [stride // array.itemsize for stride in array.strides]
        descriptor = TensorDescriptor(_Tensor(array), list(array.shape), strides, list(argument.box))
        descriptor.padding = argument.oob_fill
        if argument.format.name == "tf32":
            descriptor.round_f32_to_tf32 = True
        return descriptor
    if isinstance(argument, np.generic):
        return argument.item()
    return _Tensor(argument, offsets.get(id(argument), 0)) if isinstance(argument, np.ndarray) else argument


def _pointer(tensor: Any) -> Array:
    return flat_span(_array_of(tensor))


def _tensor_map(descriptor: Any, layout: dict[str, Any]) -> TensorMap:
    base = _array_of(descriptor.base)
    strides, data = [stride * base.itemsize for stride in descriptor.strides], Memory.over(flat_span(base)).bytes
    try:
        array = np.ndarray(tuple(descriptor.shape), base.dtype, data, strides=strides)
    except (TypeError, ValueError):
        raise InvalidInput("A tensor descriptor's shape and strides reach past its array. Correct them.") from None
    dtype = "tf32" if getattr(descriptor, "round_f32_to_tf32", False) else None
    box, swizzle = layout["block_size"], _SWIZZLES[layout["swizzle"]]
    try:
        return TensorMap(array, box, swizzle, oob_fill=descriptor.padding, dtype=dtype)
    except InvalidInput as error:
        raise RefusedMap(f"Triton has chosen a box of {list(box)}, whose map the driver refuses. {error}") from None


def _array_of(tensor: Any) -> Array:
    if isinstance(tensor, internal("triton.runtime.jit", "TensorWrapper")):  # from triton.reinterpret
        return _array_of(tensor.base)
    return tensor.array if isinstance(tensor, _Tensor) else as_numpy(tensor, "A tensor")
