// D = A @ B in f16, with A K-major and B N-major. CuTe makes every layout and descriptor.
#include <cute/tensor.hpp>

using namespace cute;

extern "C" __global__ __launch_bounds__(128) void cute_gemm(
    const half_t* a, const half_t* b, float* d, int m, int n, int k) {
  using Tile = Shape<_64, _64>;
  __shared__ __align__(1024) half_t a_storage[64 * 64], b_storage[64 * 64];
  auto a_shared = make_tensor(make_smem_ptr(a_storage), tile_to_shape(GMMA::Layout_K_SW64_Atom<half_t>{}, Tile{}));
  auto b_shared = make_tensor(make_smem_ptr(b_storage), tile_to_shape(GMMA::Layout_MN_SW128_Atom<half_t>{}, Tile{}));

  auto a_all = make_tensor(make_gmem_ptr(a), make_shape(m, k), make_stride(k, _1{}));
  auto b_all = make_tensor(make_gmem_ptr(b), make_shape(n, k), make_stride(_1{}, n));
  auto d_all = make_tensor(make_gmem_ptr(d), make_shape(m, n), make_stride(n, _1{}));
  auto a_tiles = local_tile(a_all, Tile{}, make_coord(blockIdx.x, _));
  auto b_tiles = local_tile(b_all, Tile{}, make_coord(blockIdx.y, _));

  using Copy = Copy_Atom<UniversalCopy<uint128_t>, half_t>;
  auto a_copy = make_tiled_copy(Copy{}, Layout<Shape<_16, _8>, Stride<_8, _1>>{}, Layout<Shape<_1, _8>>{});
  auto b_copy = make_tiled_copy(Copy{}, Layout<Shape<_8, _16>>{}, Layout<Shape<_8, _1>>{});
  auto a_mine = a_copy.get_slice(threadIdx.x);
  auto b_mine = b_copy.get_slice(threadIdx.x);
  auto a_target = a_mine.partition_D(as_position_independent_swizzle_tensor(a_shared));
  auto b_target = b_mine.partition_D(as_position_independent_swizzle_tensor(b_shared));

  auto mma = make_tiled_mma(SM90_64x64x16_F32F16F16_SS<GMMA::Major::K, GMMA::Major::MN>{});
  auto mine = mma.get_slice(threadIdx.x);
  auto result = mine.partition_C(local_tile(d_all, Tile{}, make_coord(blockIdx.x, blockIdx.y)));
  auto total = mine.make_fragment_C(result);
  clear(total);

#pragma unroll 1
  for (int step = 0; step < k / 64; ++step) {
    copy(a_copy, a_mine.partition_S(a_tiles(_, _, step)), a_target);
    copy(b_copy, b_mine.partition_S(b_tiles(_, _, step)), b_target);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    warpgroup_fence_operand(total);
    warpgroup_arrive();
    gemm(mma, mine.make_fragment_A(mine.partition_A(a_shared)), mine.make_fragment_B(mine.partition_B(b_shared)), total);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(total);
    __syncthreads();
  }
  copy(total, result);
}
