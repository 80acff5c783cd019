// D = A @ B in bf16, with B given as (n, k). One warpgroup feeds a ring of TMA stages to two that multiply.
#include <cuda.h>

#include <cstdint>

constexpr int STAGES = 2, BK = 64, A_BYTES = 128 * BK * 2, B_BYTES = 32 * BK * 2, STAGE_BYTES = A_BYTES + B_BYTES;

__device__ void wait(uint32_t barrier, int parity) {
  asm volatile("{\n.reg .pred done;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra AGAIN;\n}" ::"r"(barrier), "r"(parity) : "memory");
}

__device__ void load_box(uint32_t to, const CUtensorMap* map, int col, int row, uint32_t barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(map), "r"(col), "r"(row), "r"(barrier) : "memory");
}

// K-major with the 128B swizzle, so groups of eight rows are 1024 bytes apart.
__device__ uint64_t descriptor(uint32_t address) { return 1ull << 62 | 64ull << 32 | 1 << 16 | address >> 4 & 0x3FFF; }

#define FOUR(i) "+f"(total[i]), "+f"(total[i + 1]), "+f"(total[i + 2]), "+f"(total[i + 3])
#define TOTAL FOUR(0), FOUR(4), FOUR(8), FOUR(12)

extern "C" __global__ __launch_bounds__(384, 1) void specialised_gemm(
    const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float* d, int n, int k) {
  extern __shared__ char dynamic[];
  __shared__ uint64_t barriers[2 * STAGES];
  const uint32_t tiles = (__cvta_generic_to_shared(dynamic) + 1023) & ~1023;
  const uint32_t full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
  const int group = threadIdx.x / 128, thread = threadIdx.x % 128;

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(full + 8 * stage));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 256;" ::"r"(empty + 8 * stage));
    }
    asm volatile("fence.mbarrier_init.release.cluster;");
  }
  __syncthreads();

  if (group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (thread != 0) return;
#pragma unroll 1
    for (int step = 0; step * BK < k; ++step) {
      const int stage = step % STAGES;
      wait(empty + 8 * stage, (step / STAGES + 1) % 2);
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full + 8 * stage), "r"(STAGE_BYTES));
      load_box(tiles + stage * STAGE_BYTES, &a, step * BK, blockIdx.x * 128, full + 8 * stage);
      load_box(tiles + stage * STAGE_BYTES + A_BYTES, &b, step * BK, blockIdx.y * 32, full + 8 * stage);
    }
    return;
  }

  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  float total[16] = {};
#pragma unroll 1
  for (int step = 0; step * BK < k; ++step) {
    const int stage = step % STAGES;
    const uint32_t left = tiles + stage * STAGE_BYTES + (group - 1) * A_BYTES / 2;
    const uint32_t right = tiles + stage * STAGE_BYTES + A_BYTES;
    wait(full + 8 * stage, step / STAGES % 2);
    asm volatile("wgmma.fence.sync.aligned;" : TOTAL::"memory");
    for (int byte = 0; byte < 2 * BK; byte += 32)
      asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
                   "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, 1, 1, 1, 0, 0;"
                   : TOTAL : "l"(descriptor(left + byte)), "l"(descriptor(right + byte)));
    asm volatile("wgmma.commit_group.sync.aligned;");
    asm volatile("wgmma.wait_group.sync.aligned 0;" : TOTAL::"memory");
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty + 8 * stage) : "memory");
  }
  const int row = blockIdx.x * 128 + (group - 1) * 64 + thread / 32 * 16 + thread % 32 / 4;
  for (int i = 0; i < 16; ++i)
    d[(row + i / 2 % 2 * 8) * n + blockIdx.y * 32 + i / 4 * 8 + thread % 4 * 2 + i % 2] = total[i];
}
