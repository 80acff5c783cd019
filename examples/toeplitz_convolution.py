"""A 1-D convolution as WMMA multiplies: overlapping rows of the signal times Toeplitz matrices of the filter."""

import warnings

import numpy as np

import hwsim
from hwsim import wmma
from hwsim.tileir import convolution_shuffle

OUTPUTS, TAPS = 256, 24
rng = np.random.default_rng(0)
signal = rng.integers(-8, 9, OUTPUTS + TAPS).astype(np.float16)  # one more than is needed, which meets only zeros
kernel = rng.integers(-8, 9, TAPS).astype(np.float16)

op = hwsim.instruction("wmma.mma.sync.aligned.row.row.m32n8k16.f32.f32")
toeplitz = convolution_shuffle(kernel, cols=op.n)  # (TAPS + 8, 8)
acc = wmma.fill(op, 0)
for k in range(0, len(toeplitz), op.k):
    # Row r of A starts at signal[k + 8 r]. Rows overlap on purpose, which hwsim would otherwise point out.
    with warnings.catch_warnings(action="ignore", category=hwsim.LintWarning):
        a = wmma.load(op, signal, offset=2 * k, stride=op.n, operand="a")
    acc = wmma.mma(op, a, wmma.load(op, toeplitz, offset=2 * k * op.n, operand="b"), acc)
out = np.zeros(OUTPUTS, np.float32)
wmma.store(acc, out)

assert (out == np.correlate(signal[:-1].astype(np.float64), kernel.astype(np.float64))).all()
print(f"{len(toeplitz) // op.k} wmma multiplies give all {OUTPUTS} outputs of np.correlate.")
