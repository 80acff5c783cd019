"""Programs that nvcc builds. The layouts of structs come from NVIDIA's headers, and the values from arithmetic."""

import subprocess
from pathlib import Path

import pytest

from hwsim.frontends.cuda.api.lookup import cause_and_cure
from hwsim.frontends.cuda.images import choose_ptx
from hwsim.frontends.cuda.status import CudaError, Refusal
from hwsim.isa.chips import chip_of
from hwsim.ptx import Device
from hwsim.warpgroup.map_encoding import encode_im2col
from tests.support import REPOSITORY


def test_the_runtimes_calls(hwsim_exec, nvcc):
    source = Path(__file__).with_name("runtime_program.cu")
    out, err = hwsim_exec("--sms", 3, nvcc, "-arch=compute_90", "-run", source, "-lcuda", status=1)
    im2col = encode_im2col(6, 4096, [16, 5, 6, 2], [32, 160, 960], [-1, 0], [0, -2], 8, 24, [1, 2, 1, 1], swizzle=1)
    assert out.splitlines() == [im2col.hex(), "cudaErrorMisalignedAddress", "device 1", "host", "device 0"]
    assert "error in store" in err
    assert "runtime_program.cu:" in err
    assert "7 launches, 2 errors" in err


def test_the_example(hwsim_exec, nvcc):
    out, err = hwsim_exec(nvcc, "-run", REPOSITORY / "examples/reduction.cu", status=1)
    assert out == "With the barrier: 32640\nWithout it: unspecified launch failure\n"
    assert "[race]" in err
    assert "reduction.cu:11" in err


KNOWN_BUG = """
template <int N> __global__ void k(int *out) {
#pragma unroll
  for (int i = 0; i < N; i++) out[2 * i] = threadIdx.x / 32;
}
int main() {
  int *out;
  cudaMalloc(&out, 256);
  for (int i = 0; i < 2; i++) k<16><<<1, 64>>>(out + i);
  return cudaDeviceSynchronize();
}
"""


@pytest.mark.long
def test_one_bug_is_one_error_whose_entry_can_be_pasted(hwsim_exec, nvcc, tmp_path):
    (source := tmp_path / "known.cu").write_text(KNOWN_BUG)
    hwsim_exec(nvcc, "-arch=compute_90", source, "-o", program := tmp_path / "known")
    _, err = hwsim_exec("--checks", "warn", program, status=1)
    assert (err.count("hwsim: error"), "16 places" in err, "k<16>" in err, "2 launches, 1 error" in err) == (1, 1, 1, 1)
    entry = err[err.index("[[accept]]") :].partition("=====")[0]
    (settings := tmp_path / "hwsim.toml").write_text(f'{entry}[[accept]]\nkernel = "gone"')
    _, err = hwsim_exec("--accept", settings, program)
    assert "2 launches, 0 errors, 1 accepted" in err
    assert 'matched nothing: kernel = "gone"' in err


def test_a_closed_library_is_named():
    assert "It calls cuBLAS" in cause_and_cure(Path("/lib/libcublasLt.so.13"))


@pytest.fixture
def compiled(nvcc, tmp_path):
    """A fatbin or cubin. From PTX, since that is quick."""

    def compile(*flags):
        source = Path(__file__).with_name("driver_program.ptx")
        subprocess.run([nvcc, source, "-o", tmp_path / "image", *flags], check=True)
        return (tmp_path / "image").read_bytes()

    return compile


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_a_fatbins_ptx_is_found_however_it_is_compressed(compiled, mode):
    image = compiled("-fatbin", "-arch=sm_90", f"--compress-mode={mode}")
    assert (len(image) < len(compiled("-fatbin", "-arch=sm_90", "--no-compress"))) == (mode != "none")
    chosen = choose_ptx(image, chip_of("sm_90"))
    assert (chosen.ptx.count(".entry"), chosen.caveat) == (3, "")
    with pytest.raises(CudaError):
        choose_ptx(image[:40], chip_of("sm_90"))


def test_machine_code_alone_is_refused_with_the_cure(compiled):
    with pytest.raises(Refusal, match="has machine code for sm_90a.*-gencode arch=compute_90a,code=compute_90a"):
        choose_ptx(compiled("-fatbin", "-gencode=arch=compute_90a,code=sm_90a"), chip_of("sm_90"))
    newest = "-gencode=arch=compute_120,code=compute_120"
    with pytest.raises(Refusal, match="machine code for sm_90 and PTX for sm_120.*Or run it with --arch sm_120"):
        choose_ptx(compiled("-fatbin", "-gencode=arch=compute_90,code=sm_90", newest), chip_of("sm_90"))
    with pytest.raises(Refusal, match="is a cubin"):
        choose_ptx(compiled("-cubin", "-arch=sm_90"), chip_of("sm_90"))


def test_how_ptx_is_packed_tells_its_compiler(compiled):
    assert choose_ptx(compiled("-fatbin", "-arch=compute_90"), chip_of("sm_90")).compiler == "nvcc"
    assert choose_ptx(Path(__file__).with_name("driver_program.ptx").read_bytes(), chip_of("sm_90")).compiler == "llvm"


def test_a_cubin_with_line_information_has_its_ptx(compiled):
    for form in ("-cubin", "-fatbin"):
        image = compiled(form, "-lineinfo", "-gencode=arch=compute_90,code=sm_90")
        assert list(Device().load(choose_ptx(image, chip_of("sm_90")).ptx)) == ["add", "race", "spin"]


def test_a_fatbin_says_whether_ptxas_may_fuse(compiled):
    for flags, fmad in {(): True, ("-fmad=false",): False, ("-Xptxas", "--fmad=false"): False, ("-G",): False}.items():
        assert choose_ptx(compiled("-fatbin", "-arch=compute_90", *flags), chip_of("sm_90")).fmad == fmad
    assert not choose_ptx(compiled("-cubin", "-arch=sm_90", "-lineinfo", "-Xptxas=-O0"), chip_of("sm_90")).fmad


HEAVY_PROGRAM = r"""
#include <cstdio>
#include <cuda.h>
__global__ void heavy(volatile float *x) {
  float r[100];
#pragma unroll
  for (int i = 0; i < 100; i++) r[i] = x[threadIdx.x + 1024 * i];
#pragma unroll
  for (int i = 0; i < 100; i++) x[threadIdx.x + 1024 * i] = r[99 - i];
}
int main() {
  float *x; void *arguments[] = {&x}; cudaFuncAttributes a; int blocks, grid, best;
  cudaMalloc(&x, 409600); cudaMemset(x, 0, 409600);
  cudaFuncGetAttributes(&a, heavy);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, heavy, 128, 0);
  cudaOccupancyMaxPotentialBlockSize(&grid, &best, heavy);
  printf("%d %d %d %d", a.numRegs, a.maxThreadsPerBlock, blocks, best);
  for (int threads : {896, 897}) printf(" %d", cudaLaunchKernel(heavy, 1, threads, arguments));
  printf(" %d", cudaLaunchCooperativeKernel(heavy, 8, 128, arguments));
  return cudaDeviceSynchronize();
}
"""


@pytest.mark.parametrize("arch", ["sm_90", "compute_90"])
def test_registers_limit_blocks_occupancy_and_cooperative_grids(hwsim_exec, nvcc, arch):
    """The count comes from the cubin, or else from ptxas with the fatbin's options. 72 leave room for 28 warps."""
    (hwsim_exec.folder / "heavy.cu").write_text(HEAVY_PROGRAM)
    out, err = hwsim_exec("--sms", 1, nvcc, f"-arch={arch}", "-maxrregcount=72", "-run", "heavy.cu")
    assert out == "72 896 7 896 0 701 720"
    assert "897 threads, but with 72 registers for each" in err


JIT_PROGRAM = r"""
#include <cstdio>
#include <cuda.h>
const char *ptx = ".version 8.0\n.target sm_90a\n.address_size 64\n.entry k() { setmaxnreg.dec.sync.aligned.u32 24; }";
int main() {
  CUmodule module; CUfunction k; int registers;
  CUjit_option keys[] = {CU_JIT_GENERATE_DEBUG_INFO, CU_JIT_MAX_REGISTERS};
  void *values[] = {(void *)0, (void *)88};
  cudaFree(0);
  cuModuleLoadDataEx(&module, ptx, 2, keys, values);
  cuModuleGetFunction(&k, module, "k");
  cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, k);
  printf("%d", registers);
}
"""


def test_the_drivers_compiler_obeys_the_programs_options(hwsim_exec, nvcc):
    """A kernel with setmaxnreg starts with all the registers that it is allowed."""
    (hwsim_exec.folder / "jit.cu").write_text(JIT_PROGRAM)
    assert hwsim_exec(nvcc, "-arch=sm_90", "-run", "jit.cu", "-lcuda")[0] == "88"


def test_the_user_hears_if_a_gpu_would_run_other_code(compiled):
    image = compiled("-fatbin", "-gencode=arch=compute_80,code=[compute_80,sm_90]")
    assert "would run its machine code for sm_90" in choose_ptx(image, chip_of("sm_90")).caveat
    assert choose_ptx(image, chip_of("sm_80")).caveat == ""
