// D = A @ B in bf16, with B given as (n, k), in clusters of 2 x 2 CTAs.
//
// CTAs with one x share a tile of A, and CTAs with one y share a tile of B. Each loads half of both its tiles, and
// multicasts them. So a stage has three writers: its own CTA, and the neighbours along x and y. It is released to all.
#include <cuda.h>

#include <cstdint>

constexpr int STAGES = 2, BM = 64, BN = 32, BK = 64;
constexpr int A_BYTES = BM * BK * 2, B_BYTES = BN * BK * 2, STAGE_BYTES = A_BYTES + B_BYTES;
constexpr int CONSUMER_WARPS = 4, WRITERS = 3;

__device__ void cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

__device__ void wait(uint32_t barrier, int parity) {
  asm volatile("{\n.reg .pred done;\nAGAIN:\n"
               "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra AGAIN;\n}" ::"r"(barrier), "r"(parity) : "memory");
}

__device__ void arrive_in(int rank, uint32_t barrier) {
  asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(barrier) : "r"(rank));
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ void multicast_box(uint32_t to, const CUtensorMap* map, int col, int row, uint32_t barrier, uint16_t ranks) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
               "[%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(to), "l"(map), "r"(col), "r"(row), "r"(barrier), "h"(ranks) : "memory");
}

// K-major with the 128B swizzle, so groups of eight rows are 1024 bytes apart.
__device__ uint64_t descriptor(uint32_t address) { return 1ull << 62 | 64ull << 32 | 1 << 16 | address >> 4 & 0x3FFF; }

#define FOUR(i) "+f"(total[i]), "+f"(total[i + 1]), "+f"(total[i + 2]), "+f"(total[i + 3])
#define TOTAL FOUR(0), FOUR(4), FOUR(8), FOUR(12)

extern "C" __global__ __cluster_dims__(2, 2, 1) __launch_bounds__(160) void multicast_gemm(
    const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float* d, int n, int k) {
  __shared__ __align__(1024) char storage[STAGES * STAGE_BYTES];
  __shared__ uint64_t barriers[2 * STAGES];
  const uint32_t tiles = __cvta_generic_to_shared(storage);
  const uint32_t full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int x = blockIdx.x % 2, y = blockIdx.y % 2, rank = x + 2 * y;

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(full + 8 * stage));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty + 8 * stage), "n"(WRITERS * CONSUMER_WARPS));
    }
    asm volatile("fence.mbarrier_init.release.cluster;");
  }
  cluster_sync();

  if (warp < CONSUMER_WARPS) {
    float total[16] = {};
#pragma unroll 1
    for (int step = 0; step * BK < k; ++step) {
      const int stage = step % STAGES;
      const uint32_t left = tiles + stage * STAGE_BYTES, right = left + A_BYTES;
      wait(full + 8 * stage, step / STAGES % 2);
      __syncwarp();
      asm volatile("wgmma.fence.sync.aligned;" : TOTAL::"memory");
      for (int byte = 0; byte < 2 * BK; byte += 32)
        asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
                     "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, 1, 1, 1, 0, 0;"
                     : TOTAL : "l"(descriptor(left + byte)), "l"(descriptor(right + byte)));
      asm volatile("wgmma.commit_group.sync.aligned;");
      asm volatile("wgmma.wait_group.sync.aligned 0;" : TOTAL::"memory");
      __syncwarp();
      if (lane < WRITERS) arrive_in(rank ^ lane, empty + 8 * stage);
    }
    const int row = blockIdx.x * BM + warp * 16 + lane / 4, col = blockIdx.y * BN + lane % 4 * 2;
    for (int i = 0; i < 16; ++i) d[(row + i / 2 % 2 * 8) * n + col + i / 4 * 8 + i % 2] = total[i];
  } else if (lane == 0) {
    const uint16_t same_x = 0b0101 << x, same_y = 0b0011 << 2 * y;
#pragma unroll 1
    for (int step = 0; step * BK < k; ++step) {
      const int stage = step % STAGES;
      const uint32_t left = tiles + stage * STAGE_BYTES, right = left + A_BYTES, filled = full + 8 * stage;
      wait(empty + 8 * stage, (step / STAGES + 1) % 2);
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled), "n"(STAGE_BYTES));
      multicast_box(left + y * A_BYTES / 2, &a, step * BK, blockIdx.x * BM + y * BM / 2, filled, same_x);
      multicast_box(right + x * B_BYTES / 2, &b, step * BK, blockIdx.y * BN + x * BN / 2, filled, same_y);
    }
  }
  cluster_sync();  // no CTA may exit while a neighbour has yet to arrive on its barriers
}
