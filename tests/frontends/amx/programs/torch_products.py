"""Prints a digest of each of PyTorch's bf16 and int8 products, which oneDNN runs on AMX. Odd sizes have tails."""

import hashlib

import torch

torch.manual_seed(0)
torch.set_num_threads(2)
for m, n, k in ((64, 64, 128), (50, 72, 200)):
    a, b = torch.randn(m, k).bfloat16(), torch.randn(k, n).bfloat16()
    x, y = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((m, k), (k, n)))
    exact = torch._int_mm(x, y)
    assert torch.equal(exact.long(), x.long() @ y.long())
    for result in (a @ b, exact):
        print(hashlib.sha256(result.view(torch.uint8).numpy()).hexdigest())
