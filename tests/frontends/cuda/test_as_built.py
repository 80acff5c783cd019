"""Programs that were built with no thought of hwsim, and code that they compile and link as they run."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hwsim.frontends.cuda.environment import with_stand_ins

MAIN = r"""
#include <cstdio>
extern __device__ int counter;
__device__ int twice(int);
static __device__ int own = 100;
__global__ void k(int *p) { *p = twice(counter) + own++; printf("main "); }
extern "C" int cudaCheckedByTheProgram(int x) { return printf("%d\n", x) < 0; }
extern "C" int run() {
  int *p, result = 0, five = 5;
  cudaDeviceProp properties = {};
  cudaGetDeviceProperties(&properties, 0);
  cudaMalloc(&p, 4);
  cudaMemcpyToSymbol(counter, &five, 4);
  k<<<1, 1>>>(p);
  cudaMemcpy(&result, p, 4, cudaMemcpyDeviceToHost);
  return cudaCheckedByTheProgram(result + 1000 * properties.major);
}
int main() { return run(); }
"""
OTHER = r"""
#include <cstdio>
__device__ int counter;
static __device__ int own = 20;
__device__ int twice(int x) { printf("other "); return 2 * x + own++; }
"""
PRINTED = "other main 9130\n"


@pytest.fixture(scope="module")
def build(hwsim_exec, nvcc):
    """It runs nvcc outside hwsim, beside two objects that are compiled separately."""

    def build(*arguments):
        subprocess.run([nvcc, "-Xcompiler=-fPIC", *arguments], cwd=hwsim_exec.folder, check=True)

    (hwsim_exec.folder / "main.cu").write_text(MAIN)
    (hwsim_exec.folder / "other.cu").write_text(OTHER)
    build("-arch=sm_90", "-dc", "main.cu", "other.cu")
    build("-arch=sm_90", "main.o", "other.o", "-o", "as_built")
    return build


@pytest.mark.long
def test_the_static_runtime_and_separate_compilation(hwsim_exec, build):
    out, err = hwsim_exec("./as_built")
    assert out == PRINTED
    assert "1 launch, 0 errors" in err


def test_a_library_with_the_static_runtime_shares_the_programs_driver(hwsim_exec, build):
    build("-arch=sm_90", "-shared", "main.o", "other.o", "-o", "libas_built.so")
    script = """from ctypes import *
CDLL("./libas_built.so").run()
context = c_void_p()
assert CDLL("libcuda.so.1").cuCtxGetCurrent(byref(context)) == 0 and context.value"""
    assert hwsim_exec(sys.executable, "-c", script)[0] == PRINTED


def test_nvidias_runtime_loaded_by_its_path(hwsim_exec, nvcc):
    plan = subprocess.run([nvcc, "--dryrun", "a.cu"], capture_output=True, text=True).stderr
    toolkit = Path(plan.partition("#$ TOP=")[2].partition("\n")[0])
    runtime = next(toolkit.glob("lib*/libcudart.so.1?"))
    script = f"from ctypes import *; n = c_int(); print(CDLL({str(runtime)!r}).cudaGetDeviceCount(byref(n)), n.value)"
    assert hwsim_exec(sys.executable, "-c", script)[0] == "0 1\n"


def test_a_stripped_program_is_refused_with_its_cure_unless_it_is_cmakes_probe(hwsim_exec, build):
    build("-arch=sm_90", "-Xlinker=-s", "main.o", "other.o", "-o", "stripped")
    _, err = hwsim_exec("./stripped", status=2)
    assert err.count("stripped has CUDA's runtime linked statically, and is stripped") == 1
    assert "nvcc -cudart shared" in err
    shutil.copy(hwsim_exec.folder / "stripped", hwsim_exec.folder / "CMakeDetermineCompilerABI_CUDA.bin")
    assert hwsim_exec("./CMakeDetermineCompilerABI_CUDA.bin")[1] == ""


def test_an_object_without_ptx_is_refused(hwsim_exec, build):
    build("-gencode=arch=compute_90,code=sm_90", "-dc", "main.cu", "-o", "machine_code.o")
    build("-arch=sm_90", "machine_code.o", "other.o", "-o", "partly")
    assert "The object that defines k has no PTX" in hwsim_exec("./partly", status=2)[1]


LINKER = r"""
from ctypes import *
cuda = CDLL("libcuda.so.1")
context, link, image, module, kernel, memory = (c_void_p() for _ in range(6))
cuda.cuInit(0), cuda.cuCtxCreate_v2(byref(context), 0, 0)
log = create_string_buffer(b"junk", 200)
keys, values = (c_int * 2)(5, 6), (c_size_t * 2)(addressof(log), len(log))
assert cuda.cuLinkCreate_v2(2, keys, values, byref(link)) == 0 and (log.value, values[1]) == (b"", 0)
code = open("main.o", "rb").read()
assert cuda.cuLinkAddData_v2(link, 3, code, c_size_t(len(code)), None, 0, None, None) == 0
print(cuda.cuLinkComplete(link, byref(image), None), log.value.decode(), flush=True)
assert cuda.cuLinkAddFile_v2(link, 4, b"libother.a", 0, None, None) == 0
assert cuda.cuLinkComplete(link, byref(image), None) == 0 and log.value == b""
assert cuda.cuModuleLoadData(byref(module), image) == 0 and cuda.cuLinkDestroy(link) == 0
cuda.cuModuleGetFunction(byref(kernel), module, b"_Z1kPi"), cuda.cuMemAlloc_v2(byref(memory), c_size_t(4))
assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, byref(pointer(memory)), None) == 0
cuda.cuMemcpyDtoH_v2(byref(result := c_int()), memory, c_size_t(4))
print(result.value)
"""


def test_the_drivers_linker(hwsim_exec, build):
    build("-lib", "other.o", "-o", "libother.a")
    undefined, linked = hwsim_exec(sys.executable, "-c", LINKER)[0].splitlines()
    assert undefined.startswith("500 Undefined reference to _Z5twicei, counter.")
    assert linked == "other main 120"


COMPILER = r"""
#include <stdio.h>
int cuGetExportTable(void **, const char *);
int NAME(void *first, int count, const char **options) {
  void *table;
  for (int i = 0; i < count; i++) printf("%s ", options[i]);
  printf("%d\n", cuGetExportTable(&table, "any table at all") != 0);
  return 7;
}
"""
USES_COMPILERS = r"""
#include <dlfcn.h>
int nvrtcCompileProgram(void *, int, const char **);
int main(void) {
  const char *options[] = {"-a", "-G"};
  int (*create)(void *, int, const char **) = dlsym(dlopen("./libnvJitLink.so.13", RTLD_NOW), "__nvJitLinkCreate_13_0");
  nvrtcCompileProgram(0, 1, options);
  nvrtcCompileProgram(0, 2, options);
  return create(0, 0, 0) != 7;
}
"""


def test_compilers_are_told_to_keep_their_ptx_and_may_ask_for_private_tables(hwsim_exec):
    """These two print their options. One is found by the loader, and one by the program."""
    (hwsim_exec.folder / "compiler.c").write_text(COMPILER)
    (hwsim_exec.folder / "uses.c").write_text(USES_COMPILERS)
    script = """cc -shared -fPIC compiler.c -DNAME=nvrtcCompileProgram -o libnvrtc.so.13 -lcuda
cc -shared -fPIC compiler.c -DNAME=__nvJitLinkCreate_13_0 -o libnvJitLink.so.13 -lcuda
cc -fno-plt uses.c ./libnvrtc.so.13 -ldl -o uses && ./uses"""
    assert hwsim_exec("sh", "-ec", script) == ("-a --generate-line-info 1\n-a -G 1\n-lineinfo 1\n", "")


def test_clients_keep_their_cubins_apart_and_the_users_accelerators(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    changed = with_stand_ins({"CUPY_CACHE_DIR": "/for/a/gpu"}, tmp_path, "")
    assert (changed["CUPY_CACHE_DIR"], changed["CUPY_ACCELERATORS"]) == (str(tmp_path / "hwsim/cupy"), "")
    assert with_stand_ins({"CUPY_ACCELERATORS": "cub"}, tmp_path, "")["CUPY_ACCELERATORS"] == "cub"
