"""tinygrad's tensor-core matmul, through its own PTX writer. Its bits must be those of `hwsim.matmul`."""

import os

import numpy as np

import hwsim

os.environ |= {"DEV": "CUDA:PTX", "CACHELEVEL": "0"}  # tinygrad reads them as it is imported
from tinygrad import Tensor, dtypes

a, b = np.random.default_rng(0).standard_normal((2, 64, 64)).astype(np.float16)
product = Tensor(a).matmul(Tensor(b), dtype=dtypes.float32).numpy()

# A loop of ordinary multiply-adds would round otherwise, so this also shows that the tensor cores were used.
expected = hwsim.matmul(a, b, arch="sm_90", unit="mma")
np.testing.assert_array_equal(product.view(np.uint32), expected.view(np.uint32))
print("tinygrad's product has the bits of hwsim.matmul.")
