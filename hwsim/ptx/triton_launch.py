"""Compiling a Triton kernel for NumPy arguments with no GPU, and passing them as Triton's own launcher does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim.errors import InvalidInput, Unsupported
from hwsim.isa.chips import DEFAULT_ARCH, chip_of
from hwsim.memory import Memory
from hwsim.numerics.arrays import Array, as_numpy
from hwsim.ptx.kernel import Launch, load
from hwsim.ptx.tensormaps import flat_span
from hwsim.warpgroup import TensorMap

Grid = int | Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

_SWIZZLES = (0, 32, 64, 128)
_SCALARS = {"fp16": np.float16, "fp32": np.float32, "fp64": np.float64}


@dataclass(frozen=True)
class TritonCall:
    """A compiled kernel, with the arguments of `Kernel.launch`."""

    ptx: str
    grid: tuple[int, ...]
    block: int
    shared: int
    args: list[Any]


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
    return load(call.ptx).launch(call.grid, call.block, call.shared, call.args, arch, **launch_options or {})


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
    try:
        bound, specialisation, options = bind(*map(_stand_in, args), **{k: _stand_in(v) for k, v in keywords.items()})
        options, signature, constants, attributes = kernel._pack_args(backend, options, bound, specialisation, options)
    except (TypeError, KeyError) as error:
        cause = str(error).replace("dynamic_func", kernel.__name__)
        raise InvalidInput(f"The arguments do not fit {kernel.__name__}: {cause}.") from None
    compiled = triton.compile(ASTSource(kernel, signature, constants, attributes), target, options.__dict__)
    metadata = compiled.metadata
    if metadata.num_ctas > 1:
        raise Unsupported("Clusters are not modelled. Compile with num_ctas=1.")

    sizes = grid(bound) if callable(grid) else grid
    sizes = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
    passed = [each for name, type in signature.items() for each in _passed(bound[name], type, maps)]
    for scratch in ("global_scratch_size", "profile_scratch_size"):
        if (size := getattr(metadata, scratch, None)) is not None:
            passed.append(np.zeros(size * math.prod(sizes), np.uint8) if size else None)
    return TritonCall(compiled.asm["ptx"], sizes, 32 * metadata.num_warps, metadata.shared, passed)


@dataclass
class _Tensor:
    """What Triton asks of a torch tensor. In a launch an array is aligned, as a fresh allocation would be."""

    array: Array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def data_ptr(self) -> int:
        return 0


def _stand_in(argument: Any) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(map(_stand_in, argument))
    if isinstance(argument, TensorMap):
        array = argument.array
        strides = [stride // array.itemsize for stride in array.strides]
        descriptor = TensorDescriptor(_Tensor(array), list(array.shape), strides, list(argument.box))
        descriptor.padding, descriptor.round_f32_to_tf32 = argument.oob_fill, argument.format.name == "tf32"
        return descriptor
    if isinstance(argument, np.generic):
        return argument.item()
    return _Tensor(argument) if isinstance(argument, np.ndarray) else argument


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
