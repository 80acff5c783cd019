// Sums 256 numbers in shared memory. The first kernel is right. The second lacks a barrier, which a GPU often forgives.
//   hwsim exec -- nvcc -run examples/reduction.cu
#include <cstdio>

template <bool HasBarrier>
__global__ void sum(const int *numbers, int *total) {
  __shared__ int partial[256];
  partial[threadIdx.x] = numbers[threadIdx.x];
  __syncthreads();
  for (int half = 128; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    if (HasBarrier) __syncthreads();
  }
  if (threadIdx.x == 0) *total = partial[0];
}

int main() {
  int *numbers, *total;
  cudaMallocManaged(&numbers, 256 * sizeof(int));
  cudaMallocManaged(&total, sizeof(int));
  for (int i = 0; i < 256; i++) numbers[i] = i;

  sum<true><<<1, 256>>>(numbers, total);
  cudaDeviceSynchronize();
  printf("With the barrier: %d\n", *total);

  sum<false><<<1, 256>>>(numbers, total);
  printf("Without it: %s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
