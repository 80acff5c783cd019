"""The bounds and lifetime of heap blocks, and the sizes of the heap and the stack."""

import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import hwsim
from tests.ptx.snippets import HEAD, TAIL, finding, launch, run

GOT_ONE = "setp.ne.u64 p, u, 0; selp.u32 x, 1, 0, p;"
DESCEND = (
    ".func descend(.reg .b32 n) { .local .b8 frame[56]; .reg .pred p; setp.eq.u32 p, n, 0; @p ret;"
    "sub.u32 n, n, 1; call descend, (n); }"
)


def run_on(device, body, block=1, outside=""):
    kernel, out = device.load(HEAD.format(outside) + body + TAIL)["k"], np.zeros(max(4, block), np.uint32)
    pickle.loads(pickle.dumps(kernel)).launch(1, block, args=[out], checks="strict")
    return out[:block].tolist()


@pytest.mark.parametrize("offset", [-4, 20, 32, 48, 64, 128, 4096])
def test_each_block_has_its_own_bounds(offset):
    body = "call (v), malloc, (20); call (u), malloc, (20); call (v), malloc, (20); st.u32 [u+%d], 1;"
    run(body % 16)
    with pytest.raises(hwsim.Fault, match="out of bounds of a heap block of 20 bytes") as caught:
        run(body % offset)
    assert caught.value.kind == "out-of-bounds"


@pytest.mark.parametrize("use", ["ld.u32 x, [u];", "st.u32 [u], 2;", "red.add.u32 [u], 1;"])
def test_a_use_after_free(use):
    body = "call (u), malloc, (8); st.u32 [u], 1; %s call (v), malloc, (8); %s"
    run(body % (use, "call free, (u);"))
    with pytest.raises(hwsim.Fault, match="heap block of 8 bytes that has been freed"):
        run(body % ("call free, (u);", use))


def test_a_use_must_be_ordered_before_the_free():
    body = (
        "setp.eq.u32 p, t, 0; @p call (u), malloc, (256); @p st.shared.u64 [s], u; bar.sync 0; ld.shared.u64 u, [s];"
        "mad.wide.u32 v, t, 4, u; st.u32 [v], t; %s @p call free, (u);"
    )
    assert (finding(body % "bar.sync 0;"), finding(body % "")) == (None, "race")


def test_malloc_gives_null_to_those_that_do_not_fit():
    assert run(f"call (u), malloc, (3000000); {GOT_ONE}", 4).tolist() == [1, 1, 0, 0]
    sizes = "setp.eq.u32 p, t, 3; selp.u64 v, 16, 3000, p;"
    assert run_on(hwsim.ptx.Device(heap_size=4096), f"{sizes} call (u), malloc, (v); {GOT_ONE}", 4) == [1, 0, 0, 1]
    assert run(f"call (u), malloc, (-1); {GOT_ONE}", 1) == [0]


def test_freed_room_is_used_again_with_no_race_and_costs_only_what_is_touched():
    body = (
        "L: call (u), malloc, (3000000); st.u32 [u+2999996], y; ld.u32 z, [u+2999996]; add.u32 x, x, z; call free, (u);"
        "add.u32 y, y, 1; setp.lt.u32 p, y, 20; @p bra L;"
    )
    tracemalloc.start()
    x, _ = launch("mov.u32 y, 0;" + body, 1, 6, wave_size=2, checks="strict")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.ravel().tolist() == [190] * 6
    assert peak < 24 << 20


def test_a_launch_that_is_run_again_gets_its_blocks_back():
    late_write = "ld.shared.u32 y, [mine+4]; add.u32 z, y, 1; selp.u32 z, z, 0, q; st.shared.u32 [mine], z;"
    body = f"st.shared.u32 [mine], 0; bar.sync 0; call (u), malloc, (100000); {GOT_ONE} {late_write}"
    x, result = launch(body)
    assert result.notes
    assert x.all()


def test_modules_share_the_heap_and_it_lasts():
    device, out = hwsim.ptx.Device(heap_size=4096), np.zeros(4, np.uint32)
    take = f"call (u), malloc, (3000); {GOT_ONE} @p st.global.u64 [o+8], u;"
    got = []
    for body in (take, take, "ld.global.u64 u, [o+8]; call free, (u);", take):
        device.load(HEAD.format("") + body + TAIL)["k"].launch(1, 1, args=[out])
        got.append(out[0])
    assert got == [1, 0, 0, 1]


def test_printf_reads_a_string_from_the_heap():
    fill = "L: cvt.u64.u32 v, y; add.u64 v, v, u; st.u8 [v], 65; st.u8 [other], 0; add.u64 other, other, 1;"
    body = (
        ".reg .b64 other; call (u), malloc, (200); call (other), malloc, (200); mov.u32 y, 0;"
        f"{fill} add.u32 y, y, 1; setp.lt.u32 p, y, 150; @p bra L; st.u8 [u+150], 0; call (z), vprintf, (u, 0);"
    )
    assert launch(body, 1)[1].printed == "A" * 150


@pytest.mark.parametrize(("size", "frames"), [(1024, 16), (8192, 128)])
def test_recursion_has_the_stacks_size(size, frames):
    device = hwsim.ptx.Device(stack_size=size)
    run_on(device, f"call descend, ({frames});", outside=DESCEND)
    with pytest.raises(hwsim.Fault, match=f"stack of {size} bytes overflows") as caught:
        run_on(device, f"call descend, ({frames + 1});", outside=DESCEND)
    assert caught.value.kind == "stack-overflow"


def test_alloca_has_it_too_but_one_large_frame_always_fits():
    run("alloca.u64 u, 1024;")
    with pytest.raises(hwsim.Fault, match="overflows"):
        run("alloca.u64 u, 1025;")
    run("mov.u64 u, descend; call u, (0), P;", outside=DESCEND.replace("[56]", "[5600]"))


LIMITS = r"""
#include <cstdio>
#include <cstdlib>
__device__ __noinline__ int depth(int n) {
  volatile int own[8];
  own[n % 8] = n;
  return n ? depth(n - 1) ^ own[n % 8] : 0;
}
__global__ void work(int *out) {
  void *block = malloc(12 << 20);
  out[0] = block != 0, out[1] = depth(out[1]);
  free(block);
}
int main(int, char **v) {
  size_t stack, heap;
  int *out;
  if (atoi(v[1])) cudaDeviceSetLimit(cudaLimitStackSize, 16384), cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20);
  cudaDeviceGetLimit(&stack, cudaLimitStackSize), cudaDeviceGetLimit(&heap, cudaLimitMallocHeapSize);
  cudaMallocManaged(&out, 8), out[1] = atoi(v[2]);
  work<<<1, 1>>>(out);
  if (cudaDeviceSynchronize()) return 1;
  printf("%zu %zu %d %d\n", stack, heap >> 20, out[0], cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1 << 20));
}"""


@pytest.mark.long
def test_a_program_sets_both_limits(ptxas, tmp_path):
    (tmp_path / "k.cu").write_text(LIMITS)
    nvcc = re.sub("ptxas$", "nvcc", str(ptxas))
    subprocess.run([nvcc, "-cudart", "shared", "-arch=compute_90", "k.cu"], cwd=tmp_path, check=True)

    def execute(*arguments):
        command = [sys.executable, "-m", "hwsim", "exec", "--", "./a.out", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert execute("0", "5").stdout == "1024 8 0 1\n"
    assert "stack of 1024 bytes overflows" in execute("0", "100").stderr
    assert execute("1", "100").stdout == "16384 16 1 1\n"
