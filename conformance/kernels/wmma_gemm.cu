// D = A @ B in f16, on 32 x 32 tiles that four warps stage through padded shared memory.
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda::wmma;

extern "C" __global__ void wmma_gemm(const half* a, const half* b, float* d, int n, int k) {
  __shared__ __align__(32) half a_tile[32][48], b_tile[32][48];
  const int row = blockIdx.x * 32, col = blockIdx.y * 32;
  const int warp_row = threadIdx.x / 64 * 16, warp_col = threadIdx.x / 32 % 2 * 16;
  fragment<accumulator, 16, 16, 16, float> total;
  fill_fragment(total, 0.0f);
#pragma unroll 1
  for (int start = 0; start < k; start += 32) {
    const int i = threadIdx.x / 4, j = threadIdx.x % 4 * 8;
    *reinterpret_cast<uint4*>(&a_tile[i][j]) = *reinterpret_cast<const uint4*>(a + (row + i) * k + start + j);
    *reinterpret_cast<uint4*>(&b_tile[i][j]) = *reinterpret_cast<const uint4*>(b + (start + i) * n + col + j);
    __syncthreads();
    for (int step = 0; step < 32; step += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> left;
      fragment<matrix_b, 16, 16, 16, half, row_major> right;
      load_matrix_sync(left, &a_tile[warp_row][step], 48);
      load_matrix_sync(right, &b_tile[step][warp_col], 48);
      mma_sync(total, left, right, total);
    }
    __syncthreads();
  }
  store_matrix_sync(d + (row + warp_row) * n + col + warp_col, total, n, mem_row_major);
}
