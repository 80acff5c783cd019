"""One block of flash attention on a warpgroup: QK^T, an online softmax in registers, and P from registers into PV."""

import ml_dtypes
import numpy as np

import hwsim
from hwsim.warpgroup import FragmentedArray, SharedMemory, Warpgroup

QUERIES, KEYS, HEAD, BLOCK = 64, 256, 64, 64
rng = np.random.default_rng(0)
q, k, v = (rng.standard_normal((rows, HEAD)).astype(ml_dtypes.bfloat16) for rows in (QUERIES, KEYS, KEYS))

op = hwsim.instruction("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16")
smem = SharedMemory()
q_tile, k_tile = smem.tile(q, operand="a"), smem.tile(k.T, operand="b")
v_tile = smem.tile(v, operand="b", major="MN")
wg = Warpgroup(smem)
wg.fence_proxy_async()

out = wg.accumulator(op)
row_max = FragmentedArray.splat(-np.inf, (QUERIES,), "wgmma_row")
row_sum = FragmentedArray.splat(0.0, (QUERIES,), "wgmma_row")
for first_key in range(0, KEYS, BLOCK):
    scores = wg.accumulator(op)
    wg.fence()
    for at in range(0, HEAD, op.k):
        wg.mma(op, scores, q_tile.descriptor(k=at), k_tile.descriptor(row=first_key, k=at))
    wg.commit()
    wg.wait(0)

    scores = scores * HEAD**-0.5
    new_max = row_max.max(scores.reduce("max"))
    decay = (row_max - new_max).exp(approx=True)
    p = (scores - new_max.broadcast_minor(BLOCK)).exp(approx=True)
    row_max, row_sum = new_max, row_sum * decay + p.reduce("add")
    out = out * decay.broadcast_minor(HEAD)

    # Sixteen columns of an accumulator, cast to 16 bits, are already an A operand.
    operands = {at: p.astype("bf16")[:, at : at + op.k] for at in range(0, BLOCK, op.k)}
    wg.fence()
    for at, a in operands.items():
        wg.mma(op, out, a, v_tile.descriptor(k=first_key + at))
    wg.commit()
    wg.wait(0)
result = (out / row_sum.broadcast_minor(HEAD)).to_numpy()

weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).T * HEAD**-0.5)
weights /= weights.sum(axis=1, keepdims=True)
error = np.abs(result - weights @ v.astype(np.float64))
# Rounding P to bf16 moves each weight by at most 2^-8 of itself. All else is far smaller.
bound = 2**-8 * weights @ np.abs(v.astype(np.float64))
print(f"The largest difference from float64 is {error.max():.2e}, or {(error / bound).max():.0%} of the bound.")
assert (error <= bound).all()
