"""A swizzled, descriptor-driven wgmma GEMM, compared with NumPy. `make demo` runs this."""

import ml_dtypes
import numpy as np

import hwsim
from hwsim.warpgroup import SharedMemory, Warpgroup

M, N, K = 128, 128, 32
rng = np.random.default_rng(0)
a = rng.standard_normal((M, K)).astype(ml_dtypes.bfloat16)
b = rng.standard_normal((K, N)).astype(ml_dtypes.bfloat16)

op = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16", arch="sm_90")
smem = SharedMemory()
a_tile = smem.tile(a, operand="a", swizzle=64, name="a")
b_tile = smem.tile(b, operand="b", swizzle=128, major="MN", name="b")
print(f"{M} x {N} x {K} with {op}")

row_blocks = []
for row in range(0, M, op.m):  # one warpgroup for each 64 rows
    wg = Warpgroup(smem)
    acc = wg.accumulator(op)
    wg.fence_proxy_async()
    wg.fence()
    for k in range(0, K, op.k):
        a_desc, b_desc = a_tile.descriptor(row=row, k=k), b_tile.descriptor(k=k)
        print(f"  row {row:2}, k {k:2}:  A {a_desc}\n{'':17}B {b_desc}")
        wg.mma(op, acc, a_desc, b_desc)
    wg.commit()
    wg.wait(0)
    row_blocks.append(acc.to_numpy())
d = np.vstack(row_blocks)

numpy_d = a.astype(np.float32) @ b.astype(np.float32)
ulps = np.abs(d.view(np.int32).astype(np.int64) - numpy_d.view(np.int32))
from_matmul = np.count_nonzero(d.view(np.uint32) != hwsim.matmul(a, b).view(np.uint32))
print(f"\n{np.count_nonzero(ulps)} of {d.size} results differ from NumPy's float32 product.")
print(f"{from_matmul} differ from hwsim.matmul, which skips shared memory.")

i, j = np.unravel_index(ulps.argmax(), ulps.shape)
print(f"\nD[{i}, {j}] is {d[i, j]:.9g} on an H100 and {numpy_d[i, j]:.9g} in NumPy. Here is why:\n")
print(hwsim.explain(a[i], b[:, j], arch="sm_90"))
