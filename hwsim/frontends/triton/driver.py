"""A Triton driver whose GPU is hwsim. Triton compiles as ever, but stops at PTX."""

from __future__ import annotations

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import triton
import triton.testing
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST, CudaDriver
from triton.compiler.compiler import CompiledKernel, max_shared_mem
from triton.runtime import _allocation
from triton.runtime.jit import JITFunction, TensorWrapper

from hwsim.errors import InvalidInput, Unsupported
from hwsim.frontends.patches import Patches
from hwsim.frontends.triton.gpu import REGISTERS_PER_SM, Gpu
from hwsim.frontends.triton.sources import Place, Source
from hwsim.ptx import Kernel
from hwsim.ptx.host.triton_arguments import Passing, cluster_of, ctas_of
from hwsim.ptx.machine.threads import MAX_THREADS
from hwsim.warpgroup import map_encoding

_OLDEST_TRITON = (3, 6)
_TF32, _L2_PROMOTION_128B = 11, 2  # as cuTensorMapEncodeTiled numbers them
_MOST_REGISTERS = 255


def install(gpu: Gpu, patches: Patches) -> None:
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < _OLDEST_TRITON:
        raise Unsupported(f"This is Triton {triton.__version__}. Install 3.6 or later.")
    if triton.knobs.runtime.interpret:
        raise InvalidInput("With TRITON_INTERPRET set, no kernel would reach hwsim. Unset it.")
    driver = Driver(gpu)
    for name in ("_active", "_default"):
        patches.set(triton.runtime.driver, name, driver)
    max_shared_mem.cache_clear()
    patches.callback(max_shared_mem.cache_clear)

    # The PTX takes the cubin's place, which saves ptxas's time. Its own hash keeps it from a real GPU's cache entries.
    patches.set(CUDABackend, "make_cubin", lambda backend, ptx, *_: ptx.encode())
    patches.wrap(CUDABackend, "hash", lambda original, backend: f"{original(backend).removesuffix('-hwsim')}-hwsim")

    # A function's compiled kernels belong to one GPU.
    patches.set_aside(JITFunction, "run", "device_caches", lambda function: defaultdict(function.create_binder))
    for name in ("do_bench", "do_bench_cudagraph"):
        patches.set(triton.testing, name, run_once)
    _unload_afterwards(patches)


def _unload_afterwards(patches: Patches) -> None:
    """A compiled kernel that outlives the simulation would ask a real driver to unload it."""
    loaded: WeakSet[CompiledKernel] = WeakSet()

    def load(original: Callable[[CompiledKernel], None], kernel: CompiledKernel) -> None:
        if kernel.module is None:
            loaded.add(kernel)
        original(kernel)

    def unload() -> None:
        for kernel in loaded:
            kernel.module = kernel.function = kernel._run = None

    patches.wrap(CompiledKernel, "_init_handles", load)
    patches.callback(unload)


def run_once(
    function: Callable[[], object],
    *_: Any,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    **__: Any,
) -> float | list[float]:
    """In the place of `do_bench`. Time is not modelled, so the milliseconds are only those that the simulation took."""
    start = time.perf_counter()
    function()
    milliseconds = 1000 * (time.perf_counter() - start)
    if quantiles is not None:
        return [milliseconds] * len(quantiles) if len(quantiles) > 1 else milliseconds
    return [milliseconds] if return_mode == "all" else milliseconds


class Driver(CudaDriver):
    """It is also its own `utils`, which in Triton is the part written in C."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.utils, self.launcher_cls = gpu, self, partial(Launcher, gpu)

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.gpu.chip.number, 32)

    def get_device_capability(self, device: int = 0) -> tuple[int, int]:
        return self.gpu.capability

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        pass

    def get_current_stream(self, device: int = 0) -> int:
        return 0

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: None) -> None:
        pass

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self.gpu.most_shared_bytes,
            "max_num_regs": REGISTERS_PER_SM,
            "multiprocessor_count": self.gpu.device.sms,
            "warpSize": 32,
        }

    def load_binary(self, name: str, ptx: bytes, shared: int, device: int) -> tuple[Any, Loaded, int, int, int]:
        """The module, the function, registers and spills for a thread, and the most threads."""
        loaded = Loaded(self.gpu.device.load(ptx)[name], ptx.decode())
        # Only ptxas knows how many registers a thread needs. This many never overfill a multiprocessor.
        return loaded, loaded, min(_MOST_REGISTERS, REGISTERS_PER_SM // loaded.threads), 0, MAX_THREADS

    def unload_module(self, module: object) -> None:
        pass


class Loaded:
    def __init__(self, kernel: Kernel, ptx: str) -> None:
        self.kernel, self.ptx = kernel, ptx
        self.threads = int(ptx.partition(".reqntid")[2].split(maxsplit=1)[0].rstrip(","))


class Launcher:
    """Triton makes one for each compiled kernel, and calls it for each launch."""

    def __init__(self, gpu: Gpu, source: Any, metadata: Any) -> None:
        self._gpu, self._signature, self._metadata = gpu, source.signature, metadata
        self._definition = _definition_of(source)
        self._source: Source | None = None

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        loaded: Loaded,
        packed_metadata: object,
        launch_metadata: object,
        on_enter: Callable[[object], None] | None,
        on_exit: Callable[[object], None] | None,
        *values: Any,
    ) -> None:
        __tracebackhide__ = True
        metadata = self._metadata
        ctas = ctas_of((x, y, z), metadata)
        scratch = [
            allocator.get()(size * math.prod(ctas), align, stream) if size else None
            for allocator, size, align in (
                (_allocation._allocator, metadata.global_scratch_size, metadata.global_scratch_align),
                (_allocation._profile_allocator, metadata.profile_scratch_size, metadata.profile_scratch_align),
            )
        ]
        names = {id(value): f"argument {name}" for name, value in zip(self._signature, values, strict=True)}
        pointer = partial(self._pointer, names)
        args = Passing(pointer, partial(self._tensor_map, names)).parameters(values, self._signature.values(), metadata)
        args += map(pointer, scratch)

        if on_enter:
            on_enter(launch_metadata)
        if 0 not in ctas:
            self._source = self._source or Source(loaded.kernel.name, loaded.ptx, self._definition)
            self._gpu.launch(
                loaded.kernel,
                self._source,
                grid=ctas,
                block=32 * metadata.num_warps,
                shared=metadata.shared,
                args=args,
                cluster=cluster_of(metadata),
                cooperative=bool(metadata.launch_cooperative_grid),
            )
        if on_exit:
            on_exit(launch_metadata)

    def _pointer(self, names: dict[int, str], value: Any, name: str | None = None) -> int:
        name = names.get(id(value), name)
        while isinstance(value, TensorWrapper):  # from triton.reinterpret
            value = value.base
        if value is None or isinstance(value, int):
            return value or 0
        if "torch" not in sys.modules or not isinstance(value, sys.modules["torch"].Tensor):
            return int(value.data_ptr())
        if not value.is_meta:
            return self._gpu.storages.address_of(value, name)
        raise InvalidInput(f"{name or 'A tensor'} is on the meta device, and has no memory. Pass a real tensor.")

    def _tensor_map(self, names: dict[int, str], descriptor: Any, layout: dict[str, Any]) -> bytes:
        if layout.get("is_im2col"):
            raise Unsupported("A tensor descriptor in im2col mode is not modelled.")
        shape = list(descriptor.shape)
        if layout["fp4_padded"]:
            shape[-1] *= 2
        is_tf32 = getattr(descriptor, "round_f32_to_tf32", False)
        return map_encoding.encode_tiled(
            _TF32 if is_tf32 else TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]],
            self._pointer(names, descriptor.base, names.get(id(descriptor))),
            dims=shape[::-1],
            strides=[stride * layout["elem_size"] for stride in descriptor.strides[:-1]][::-1],
            box=layout["block_size"][::-1],
            element_strides=[1] * len(shape),
            swizzle=layout["swizzle"],
            l2_promotion=_L2_PROMOTION_128B,
            oob_fill=int(descriptor.padding == "nan"),
        )


def _definition_of(source: Any) -> Place:
    if not hasattr(source, "fn"):  # a file of Triton's IR
        return Place(str(source.path), 1)
    code = source.fn.fn.__code__
    return Place(code.co_filename, code.co_firstlineno)
