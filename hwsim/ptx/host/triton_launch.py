"""Compiling a Triton kernel for NumPy arguments with no GPU, and passing them as Triton's own launcher does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.isa.chips import DEFAULT_ARCH, chip_of
from hwsim.memory import Memory
from hwsim.memory.space import flat_span
from hwsim.numerics.arrays import Array, as_numpy
from hwsim.ptx.host.allocations import View, by_owner, start_together
from hwsim.ptx.host.kernel import load
from hwsim.ptx.host.results import Launch
from hwsim.warpgroup import TensorMap

Grid = int | Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

_SWIZZLES = (0, 32, 64, 128)
_SCALARS = {"fp16": np.float16, "fp32": np.float32, "fp64": np.float64}
_loaded = lru_cache(maxsize=16)(load)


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


def launch_triton(
    kernel: Any,
    grid: Grid,
    *args: Any,
    arch: str = DEFAULT_ARCH,
    launch_options: dict[str, Any] | None = None,
    **keywords: Any,
) -> Launch:
    """Run `kernel[grid](*args, **keywords)` on the CPU. `launch_options` go to `Kernel.launch`.

    Pass NumPy arrays or CPU tensors, and `TensorMap(array, box=block_shape)` for a tensor descriptor.
    """
    call = compile_triton(kernel, grid, *args, arch=arch, **keywords)
    if 0 in call.grid:
        return Launch()
    options = {"cluster": call.cluster, "cooperative": call.cooperative, **(launch_options or {})}
    return _loaded(call.ptx).launch(call.grid, call.block, call.shared, call.args, arch, **options)


def compile_triton(kernel: Any, grid: Grid, *args: Any, arch: str = DEFAULT_ARCH, **keywords: Any) -> TritonCall:
    """As `launch_triton`, without running it."""
    try:
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource, make_backend
        from triton.runtime.jit import JITFunction, create_function_from_signature
    except ImportError as error:
        raise InvalidInput(f"Triton cannot be imported ({error}). Install the 'triton' extra.") from None
    if not isinstance(kernel, JITFunction):
        raise InvalidInput(
            f"kernel is a {type(kernel).__name__}. Pass a @triton.jit function, with TRITON_INTERPRET unset; "
            "for an autotuned one, pass its .fn with one configuration's keywords."
        )
    target = GPUTarget("cuda", chip_of(arch).number, 32)
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    stand_in = partial(_stand_in, offsets=_offsets([*args, *keywords.values()]))
    try:
        bound, specialisation, options = bind(*map(stand_in, args), **{k: stand_in(v) for k, v in keywords.items()})
        options, signature, constants, attributes = kernel._pack_args(backend, options, bound, specialisation, options)
    except (TypeError, KeyError) as error:
        cause = str(error).replace("dynamic_func", kernel.__name__)
        raise InvalidInput(f"The arguments do not fit {kernel.__name__}: {cause}.") from None
    compiled = triton.compile(ASTSource(kernel, signature, constants, attributes), target, options.__dict__)
    metadata = compiled.metadata
    sizes = grid(bound) if callable(grid) else grid
    sizes = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    sizes = (sizes[0] * metadata.num_ctas, *sizes[1:])
    maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
    passed = [each for name, type in signature.items() for each in _passed(bound[name], type, maps)]
    for scratch in ("global_scratch_size", "profile_scratch_size"):
        if (size := getattr(metadata, scratch, None)) is not None:
            passed.append(np.zeros(size * math.prod(sizes), np.uint8) if size else None)
    cluster, cooperative = (
        (metadata.num_ctas, 1, 1) if metadata.num_ctas > 1 else None,
        metadata.launch_cooperative_grid,
    )
    return TritonCall(
        compiled.asm["ptx"], sizes, 32 * metadata.num_warps, metadata.shared, passed, cluster, cooperative
    )


@dataclass
class _Tensor:
    """What Triton asks of a torch tensor."""

    array: Array
    offset: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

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
        descriptor.padding, descriptor.round_f32_to_tf32 = argument.oob_fill, argument.format.name == "tf32"
        return descriptor
    if isinstance(argument, np.generic):
        return argument.item()
    return _Tensor(argument, offsets.get(id(argument), 0)) if isinstance(argument, np.ndarray) else argument


def _passed(value: Any, type: Any, maps: Iterator[dict[str, Any]]) -> list[Any]:
    """The PTX parameters that one argument becomes."""
    if isinstance(type, tuple):
        return [each for part, part_type in zip(value, type, strict=True) for each in _passed(part, part_type, maps)]
    if type == "constexpr":
        return []
    if type.startswith("*"):
        return [flat_span(_array_of(value))]
    if not type.startswith("tensordesc"):
        return [_SCALARS[type](value) if type in _SCALARS else value]
    base, padded = _array_of(value.base), value.padding == "nan"
    rounded = getattr(value, "round_f32_to_tf32", False)
    if (layout := next(maps, None)) is None:  # before Hopper, a descriptor is only a pointer
        return [flat_span(base), *value.shape, *value.strides, padded, rounded, *value.shape, *value.strides]
    strides, data = [stride * base.itemsize for stride in value.strides], Memory.over(flat_span(base)).bytes
    try:
        array = np.ndarray(tuple(value.shape), base.dtype, data, strides=strides)
    except (TypeError, ValueError):
        raise InvalidInput("A tensor descriptor's shape and strides reach past its array. Correct them.") from None
    swizzle, dtype = _SWIZZLES[layout["swizzle"]], "tf32" if rounded else None
    tensor_map = TensorMap(array, layout["block_size"], swizzle, oob_fill=value.padding, dtype=dtype)
    return [tensor_map, *value.shape, *value.strides]


def _array_of(tensor: Any) -> Array:
    return tensor.array if isinstance(tensor, _Tensor) else as_numpy(tensor, "A tensor")
