// D = A @ B in f16, by stream-K. The K steps of all tiles form one sequence, and each CTA takes an equal share of it.
//
// The CTA that has a tile's first step owns the tile. Later CTAs leave their sums for it in `partials`, and raise a
// flag. The owner adds them in the order of the CTAs. All CTAs must be resident together, and the flags start at 0.
#include <mma.h>

#include <cuda/atomic>

using namespace nvcuda::wmma;
using Sum = fragment<accumulator, 16, 16, 16, float>;
using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;

constexpr int TILE = 32, STEP = 16;

extern "C" __global__ __launch_bounds__(128) void stream_k_gemm(
    const half* a, const half* b, float* d, float* partials, int* flags, int m, int n, int k) {
  const int steps_per_tile = k / STEP, all_steps = m / TILE * (n / TILE) * steps_per_tile;
  const int share = (all_steps + gridDim.x - 1) / gridDim.x;
  const int me = blockIdx.x, my_end = min((me + 1) * share, all_steps);
  const int warp = threadIdx.x / 32, warp_row = warp / 2 * 16, warp_col = warp % 2 * 16;
  const auto partial_of = [&](int cta) { return partials + (cta * TILE + warp_row) * TILE + warp_col; };

  for (int step = me * share; step < my_end;) {
    const int tile = step / steps_per_tile, tile_start = tile * steps_per_tile, tile_end = tile_start + steps_per_tile;
    const int row = tile / (n / TILE) * TILE + warp_row, col = tile % (n / TILE) * TILE + warp_col;
    const bool is_owner = step == tile_start;

    Sum total;
    fill_fragment(total, 0);
#pragma unroll 1
    for (; step < min(tile_end, my_end); ++step) {
      fragment<matrix_a, 16, 16, 16, half, row_major> left;
      fragment<matrix_b, 16, 16, 16, half, row_major> right;
      const int depth = (step - tile_start) * STEP;
      load_matrix_sync(left, a + row * k + depth, k);
      load_matrix_sync(right, b + depth * n + col, n);
      mma_sync(total, left, right, total);
    }

    if (!is_owner) {
      store_matrix_sync(partial_of(me), total, TILE, mem_row_major);
      __syncthreads();
      if (threadIdx.x == 0) Flag(flags[me]).store(1, cuda::memory_order_release);
      continue;
    }
#pragma unroll 1
    for (int other = me + 1; other * share < tile_end; ++other) {
      if (threadIdx.x == 0)
        while (!Flag(flags[other]).load(cuda::memory_order_acquire)) continue;
      __syncthreads();
      Sum theirs;
      load_matrix_sync(theirs, partial_of(other), TILE, mem_row_major);
      for (int i = 0; i < total.num_elements; ++i) total.x[i] += theirs.x[i];
    }
    store_matrix_sync(d + row * n + col, total, n, mem_row_major);
  }
}
