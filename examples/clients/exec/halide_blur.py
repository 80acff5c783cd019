"""A Halide pipeline with a stage in shared memory, on its CUDA target. Integers, so NumPy gives the exact answer."""

import halide as hl
import numpy as np

image = np.random.default_rng(0).integers(0, 1 << 12, (50, 70), np.int32)
x, y, x_inner, y_inner = map(hl.Var, ("x", "y", "xi", "yi"))
source, across, blurred = hl.Buffer(image), hl.Func("across"), hl.Func("blurred")
across[x, y] = (source[x, y] + source[x + 1, y] + source[x + 2, y]) / 3
blurred[x, y] = (across[x, y] + across[x, y + 1] + across[x, y + 2]) / 3
blurred.gpu_tile(x, y, x_inner, y_inner, 16, 8)
across.compute_at(blurred, x).gpu_threads(x, y)

source.set_host_dirty()
result = blurred.realize([68, 48], hl.Target("host-cuda-cuda_capability_80"))
result.copy_to_host()

rows = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) // 3
np.testing.assert_array_equal(np.asarray(result), (rows[:-2] + rows[1:-1] + rows[2:]) // 3)
print("Halide's blur equals NumPy's.")
