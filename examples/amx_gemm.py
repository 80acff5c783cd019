"""A bf16 GEMM on AMX, with the usual 2 x 2 block of accumulator tiles."""

import ml_dtypes
import numpy as np

import hwsim
from hwsim.amx import TileConfig, TileUnit, vnni_pack

M, N, K = 64, 96, 128
rng = np.random.default_rng(0)
a = rng.standard_normal((M, K)).astype(ml_dtypes.bfloat16)
b = rng.standard_normal((K, N)).astype(ml_dtypes.bfloat16)
packed = vnni_pack(b)  # (K / 2, 2 N): each word holds two neighbouring k of one column
c = np.zeros((M, N), np.float32)

C_TILES, A_TILES, B_TILES = {(0, 0): 0, (0, 1): 1, (1, 0): 2, (1, 1): 3}, (4, 5), (6, 7)
unit = TileUnit()
unit.ldtilecfg(TileConfig(rows=[16] * 8, colsb=[64] * 8))
for m in range(0, M, 32):
    for n in range(0, N, 32):
        for tile in C_TILES.values():
            unit.tilezero(tile)
        for k in range(0, K, 32):
            for i in (0, 1):  # offsets and strides are bytes
                unit.tileloadd(A_TILES[i], a, offset=2 * ((m + 16 * i) * K + k), stride=2 * K)
                unit.tileloadd(B_TILES[i], packed, offset=4 * (k // 2 * N + n + 16 * i), stride=4 * N)
            for (i, j), tile in C_TILES.items():
                unit.tdpbf16ps(tile, A_TILES[i], B_TILES[j])
        for (i, j), tile in C_TILES.items():
            unit.tilestored(tile, c, offset=4 * ((m + 16 * i) * N + n + 16 * j), stride=4 * N)
unit.tilerelease()

assert c.tobytes() == hwsim.matmul(a, b, arch="amx").tobytes()
np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64), atol=1e-4)
shorter = np.count_nonzero(c != hwsim.matmul(a, b, arch="amx", k_step=16))
print(
    f"All {c.size} results equal hwsim.matmul(arch='amx'). With half as much K per instruction, {shorter} would differ."
)
