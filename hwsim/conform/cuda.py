"""Running a job on a GPU, through NVIDIA's `cuda-bindings`."""

from __future__ import annotations

import ctypes
import math
from contextlib import suppress
from typing import Any

import numpy as np

from hwsim.conform.devices import NoHardware, Origin
from hwsim.conform.job import MAP_BYTES, Job, Outcome, clear_pointers, set_pointers
from hwsim.conform.map_encoder import encoder_call
from hwsim.numerics.arrays import Array

_PORTABLE_CLUSTER = 8
_LOG_BYTES = 1 << 14
_MAP_ALIGNMENT = 64
_ENCODERS_VERSION = 12000


class DriverError(Exception):
    pass


class Gpu:
    """The first visible GPU. A fault spoils the whole process, so use it through `Isolated`."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise NoHardware("cuda-bindings is not installed; pip install cuda-bindings") from None
        self._driver = driver
        try:
            self._call("cuInit", 0)
            device = self._call("cuDeviceGet", 0)
            self._call("cuCtxSetCurrent", self._call("cuDevicePrimaryCtxRetain", device))
        except Exception as error:  # the bindings have errors of their own for an absent library
            raise NoHardware(f"there is no NVIDIA driver or GPU: {str(error).splitlines()[0][:200]}") from None
        attribute = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{}".format
        major, minor = (
            self._call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, attribute(part)), device)
            for part in ("MAJOR", "MINOR")
        )
        name, version = self._call("cuDeviceGetName", 128, device).partition(b"\0")[0], self._call("cuDriverGetVersion")
        kind = "simulator" if name.startswith(b"hwsim") else "gpu"  # under hwsim exec
        self.origin = Origin(
            kind, name.decode(), f"sm_{major}{minor}", f"CUDA {version // 1000}.{version % 1000 // 10}"
        )

    def run(self, job: Job) -> Outcome:
        """The outcome's detail ends with whatever the driver's compiler had to say."""
        logs = bytearray(_LOG_BYTES), bytearray(_LOG_BYTES)
        try:
            outcome = self._run_loaded(job, self._load(job.source, *logs))
        except DriverError as error:
            outcome = Outcome({}, "refused", str(error))
        said = (log.partition(b"\0")[0].decode(errors="replace").strip() for log in logs)
        return outcome._replace(detail="\n".join(filter(None, [outcome.detail, *said])))

    def _load(self, source: str, errors: bytearray, remarks: bytearray) -> Any:
        settings: dict[str, Any] = {"ERROR_LOG_BUFFER": errors, "ERROR_LOG_BUFFER_SIZE_BYTES": len(errors)}
        settings |= {"INFO_LOG_BUFFER": remarks, "INFO_LOG_BUFFER_SIZE_BYTES": len(remarks)}
        options = [getattr(self._driver.CUjit_option, f"CU_JIT_{name}") for name in settings]
        return self._call("cuModuleLoadDataEx", source.encode() + b"\0", len(options), options, [*settings.values()])

    def _run_loaded(self, job: Job, module: Any) -> Outcome:
        arrays = {name: np.array(array, order="C") for name, array in job.arrays.items()}
        variables = self._variables(module, job.variables)
        allocated = {
            name: self._call("cuMemAlloc", max(1, x.nbytes)) for name, x in arrays.items() if name not in variables
        }
        pointers = variables | allocated
        addresses = {name: int(pointer) for name, pointer in pointers.items()}
        set_pointers(job.pointers, arrays, addresses)
        for name, array in arrays.items():
            self._call("cuMemcpyHtoD", pointers[name], array.ctypes.data, array.nbytes)
        outcome = self._launch(job, module, pointers)
        if outcome.ending == "ok":
            for name in job.outputs:
                self._call("cuMemcpyDtoH", arrays[name].ctypes.data, pointers[name], arrays[name].nbytes)
                outcome.outputs[name] = arrays[name]
            clear_pointers(job.pointers, outcome.outputs, addresses)
        if outcome.ending != "fault":
            for pointer in allocated.values():
                self._call("cuMemFree", pointer)
            self._call("cuModuleUnload", module)
        return outcome

    def _variables(self, module: Any, names: list[str]) -> dict[str, Any]:
        found = {}
        for name in names:
            with suppress(DriverError):  # the driver's compiler may have dropped one that nothing uses
                found[name] = self._call("cuModuleGetGlobal", module, name.encode())
        return found

    def _launch(self, job: Job, module: Any, pointers: dict[str, Any]) -> Outcome:
        driver, entry = self._driver, job.entry or job.source.partition(".entry")[2].partition("(")[0].strip()
        try:
            function = self._call("cuModuleGetFunction", module, entry.encode())
            opt_in = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES  # past 48 KB
            self._call("cuFuncSetAttribute", function, opt_in, job.shared)
            if math.prod(job.cluster or ()) > _PORTABLE_CLUSTER:
                opt_in = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
                self._call("cuFuncSetAttribute", function, opt_in, 1)
            values = [self._argument(given, job.arrays, pointers) for given in job.args]
            set_pointers(job.pointers, dict(enumerate(values)), {name: int(x) for name, x in pointers.items()})
            table = np.array([value.ctypes.data for value in values] or [0], np.uint64)
            self._call("cuLaunchKernelEx", self._configuration(job), function, table.ctypes.data, 0)
        except DriverError as error:
            return Outcome({}, "refused", str(error))
        try:
            self._call("cuCtxSynchronize")
        except DriverError as error:
            return Outcome({}, "fault", str(error))
        return Outcome({})

    def _configuration(self, job: Job) -> Any:
        driver, attributes = self._driver, []
        if job.cluster:
            cluster = driver.CUlaunchAttribute()
            cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            shape = cluster.value.clusterDim
            shape.x, shape.y, shape.z = _three_axes(job.cluster)
            attributes.append(cluster)
        if job.cooperative:
            cooperative = driver.CUlaunchAttribute()
            cooperative.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            cooperative.value.cooperative = 1
            attributes.append(cooperative)
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = _three_axes(job.grid)
        config.blockDimX, config.blockDimY, config.blockDimZ = _three_axes(np.ravel(job.block).tolist())
        config.sharedMemBytes, config.attrs, config.numAttrs = job.shared, attributes, len(attributes)
        return config

    def _argument(self, given: Any, arrays: dict[str, Array], pointers: dict[str, Any]) -> Array:
        """The driver copies as many bytes as the parameter has, so eight little-endian ones suit every integer."""
        if not isinstance(given, dict):
            return np.array([(int(pointers[given]) if isinstance(given, str) else given or 0) % 2**64], np.uint64)
        if "struct" not in given:
            return self._tensor_map(given, arrays, pointers)
        struct = np.frombuffer(bytearray.fromhex(given["struct"]), np.uint8)
        for offset, field in given["fields"]:
            data = self._argument(field, arrays, pointers).view(np.uint8)
            struct[offset : offset + data.size] = data
        return struct

    def _tensor_map(self, given: dict[str, Any], arrays: dict[str, Array], pointers: dict[str, Any]) -> Array:
        """`cuda-bindings` gives the encoder a misaligned output, so this calls the driver's function directly."""
        name, arguments = encoder_call(given, arrays, int(pointers[given["array"]]))
        room = np.zeros(MAP_BYTES + _MAP_ALIGNMENT, np.uint8)
        encoded = room[-room.ctypes.data % _MAP_ALIGNMENT :][:MAP_BYTES]
        if not (address := self._call("cuGetProcAddress", name.encode(), _ENCODERS_VERSION, 0)):
            raise DriverError(f"{name}: this driver lacks it")
        encode = ctypes.CFUNCTYPE(ctypes.c_int)(int(address))
        if status := encode(ctypes.c_void_p(encoded.ctypes.data), *arguments):
            raise DriverError(f"{name}: {self._driver.CUresult(status).name}")
        return encoded

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise DriverError(f"{name}: {status.name}")
        return results[0] if results else None


def _three_axes(sizes: list[int]) -> list[int]:
    return [*sizes, 1, 1][:3]
