// Ordinary CUDA: divergent loops, calls, local and constant arrays, generic pointers, atomics and warp functions.
#include <cstdint>

__constant__ int primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};

struct Range {
  int low;
  double scale;
};

__device__ __noinline__ Range collatz(uint64_t x, const int* limit) {
  int steps = 0;
  for (; x != 1 && steps < *limit; ++steps) x = x % 2 ? 3 * x + 1 : x / 2;
  return {steps, 1.0 / (steps + 1)};
}

extern "C" __global__ void scalar(const int* x, int* d, double* roots, unsigned* histogram, int count) {
  __shared__ unsigned bins[8];
  __shared__ int limit;
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  if (threadIdx.x == 0) limit = 40;
  __syncthreads();

  const int value = i < count ? x[i] : 1;
  int digits[10] = {};
  for (int rest = value; rest; rest /= 10) ++digits[rest % 10];
  const Range range = collatz(value, i % 2 ? &limit : &primes[7]);
  int sum = range.low;
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  const unsigned odd = __ballot_sync(~0u, value % 2);
  const int largest = __reduce_max_sync(~0u, value);
  const int alike = __popc(__match_any_sync(~0u, value % 4));
  if (i < count) atomicAdd(&bins[value % 8], 1);
  const int small = __syncthreads_count(value < 500);
  if (threadIdx.x < 8) atomicAdd(&histogram[threadIdx.x], bins[threadIdx.x]);
  if (i >= count) return;

  int* mine = d + 9 * i;
  mine[0] = range.low, mine[1] = sum, mine[2] = odd, mine[3] = largest, mine[4] = alike, mine[5] = small;
  mine[6] = digits[i % 10] * primes[value % 8];
  mine[7] = static_cast<int8_t>(value) / 3 + __float2int_rd(sqrtf(value));
  mine[8] = (static_cast<unsigned __int128>(value) << 100) / (static_cast<unsigned __int128>(i + 1) << 80 | 1);
  roots[i] = sqrt(value * range.scale);
}
