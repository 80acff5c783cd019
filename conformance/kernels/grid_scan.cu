// The running sum of x in one cooperative launch. Grid-wide barriers part its three phases.
#include <cooperative_groups.h>

extern "C" __global__ void grid_scan(const int* x, int* d, int* partials) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const int i = grid.thread_rank(), warp = i / 32, lane = i % 32;

  // Each warp scans its own values, and publishes their total.
  int sum = x[i];
  for (int distance = 1; distance < 32; distance *= 2) {
    const int below = __shfl_up_sync(~0u, sum, distance);
    if (lane >= distance) sum += below;
  }
  if (lane == 31) partials[warp] = sum;
  grid.sync();

  // The last thread replaces each total with the sum of those before it.
  if (i == grid.num_threads() - 1) {
    int before = 0;
#pragma unroll 1
    for (int each = 0; each <= warp; ++each) {
      const int total = partials[each];
      partials[each] = before;
      before += total;
    }
  }
  grid.sync();

  d[i] = partials[warp] + sum;
}
