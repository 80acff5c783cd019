"""Prints a digest of an int8 and a bf16 product, which Halide lowers to AMX and compiles in this process."""

import ctypes
import hashlib

import halide as hl
import numpy as np

M, N, K = 32, 32, 128
AMX_TILE = hl.MemoryType(8)  # the bindings of Halide 21 have no name for it


def holding(bits, element):
    """A buffer of this type. NumPy has no bf16 to give Halide."""
    func, axes = hl.Func(), tuple(hl.Var() for _ in bits.shape)
    func[axes] = hl.reinterpret(element, hl.Buffer(bits)[axes])
    return func.realize(bits.shape[::-1])


def product(a, b, element, total):
    """B is VNNI-packed: (K / group, N, group)."""
    group = b.shape[-1]
    a, b = holding(a, element), holding(b, element)
    x, y, tile_x, tile_y, inner_x, inner_y = (hl.Var(name) for name in ("x", "y", "tx", "ty", "ix", "iy"))
    k, tile_k, inner_k = hl.RDom([(0, K)]), hl.RVar("tk"), hl.RVar("ik")
    mm = hl.Func("mm")
    mm[x, y] = hl.cast(total, 0)
    mm[x, y] += hl.cast(total, a[k.x, y]) * hl.cast(total, b[k.x % group, x, k.x // group])
    out = mm.in_()
    mm.compute_at(out, x).store_in(AMX_TILE)
    update = mm.update().tile(x, y, inner_x, inner_y, 16, 16, hl.TailStrategy.GuardWithIf)
    update.split(k.x, tile_k, inner_k, 16 * group).reorder(inner_k, inner_x, inner_y, tile_k, x, y)
    update.atomic().vectorize(inner_k).vectorize(inner_x).vectorize(inner_y)
    mm.tile(x, y, tile_x, tile_y, 16, 16).vectorize(tile_x).vectorize(tile_y)
    out.tile(x, y, tile_x, tile_y, 16, 16).vectorize(tile_x).vectorize(tile_y)
    return np.array(out.realize([N, M], hl.Target("x86-64-linux-avx512_sapphirerapids")))


def bf16_bits(shape):
    return (rng.standard_normal(shape, np.float32).view(np.uint32) >> 16).astype(np.uint16)


assert ctypes.CDLL(None).syscall(158, 0x1023, 18) == 0  # Halide leaves the request for the tiles to its caller
rng = np.random.default_rng(0)
a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((M, K), (K // 4, N, 4)))
exact = product(a, b, hl.Int(8), hl.Int(32))
assert (exact == a.astype(int) @ b.transpose(0, 2, 1).reshape(K, N)).all()
rounded = product(bf16_bits((M, K)), bf16_bits((K // 2, N, 2)), hl.BFloat(16), hl.Float(32))
print(hashlib.sha256(exact.tobytes() + rounded.tobytes()).hexdigest())
