// Each cluster counts its values in bins that are spread over its CTAs' shared memory.
//
// A thread reports how many values its bin got, the largest of them, and the value that the previous CTA sent it.
#include <cooperative_groups.h>

constexpr int THREADS = 64, BINS_PER_CTA = 8;

extern "C" __global__ __launch_bounds__(THREADS) void cluster_histogram(const int* x, int3* d) {
  __shared__ int counts[BINS_PER_CTA], largest[BINS_PER_CTA], inbox[THREADS];
  const cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
  const int i = blockIdx.x * THREADS + threadIdx.x, value = x[i];
  const int home = value / BINS_PER_CTA % cluster.num_blocks(), bin = value % BINS_PER_CTA;
  const int next = (cluster.block_rank() + 1) % cluster.num_blocks();
  int* const count = cluster.map_shared_rank(&counts[bin], home);
  int* const peak = cluster.map_shared_rank(&largest[bin], home);

  if (threadIdx.x < BINS_PER_CTA) counts[threadIdx.x] = largest[threadIdx.x] = 0;
  cluster.sync();

  atomicAdd(count, 1);
  atomicMax(peak, value);
  *cluster.map_shared_rank(&inbox[THREADS - 1 - threadIdx.x], next) = value;
  cluster.sync();

  d[i] = {*count, *peak, inbox[threadIdx.x]};
  cluster.sync();  // no CTA may exit while another has yet to read its bins
}
