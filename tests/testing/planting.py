"""Kernels with planted mistakes. They run on SharedMemory, Warpgroup and TileUnit, and share no code with diagnose."""

from dataclasses import replace

import numpy as np

import hwsim
from hwsim.layout.swizzles import Swizzle
from hwsim.numerics import format_of
from hwsim.warpgroup import SharedMemory, Warpgroup
from tests.support import random_matrix


class Kernel:
    def __init__(self, seed, types=("f16", "bf16", "tf32", "e4m3", "s8"), swizzles=(32, 64, 128)):
        self.rng = np.random.default_rng(seed)
        self.type, self.swizzle, self.victim = self.pick(types), self.pick(swizzles), self.pick(("a", "b", "ab"))
        self.step = 256 // format_of(self.type).bits
        self.m, self.n, self.k = self.pick((64, 128)), self.pick((16, 32, 64)), self.step * self.pick((8, 12))
        self.a, self.b = (
            random_matrix(seed, (self.m, self.k), self.type),
            random_matrix(seed + 1, (self.k, self.n), self.type),
        )
        self.options = {"dtype": self.type}
        acc = "s32" if self.type == "s8" else "f32"
        self.op = hwsim.instruction(
            f"wgmma.mma_async.sync.aligned.m64n{self.n}k{self.step}.{acc}.{self.type}.{self.type}"
        )

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def run(self, descriptor=None, write=None, ks=None, store=None, clear=True, major="K"):
        """`descriptor` and `write` replace what the victim operands should do."""
        smem = SharedMemory()
        tiles = {x: smem.tile(y, x, self.swizzle, major, dtype=self.type) for x, y in (("a", self.a), ("b", self.b))}
        for name in self.victim if write else ():
            tiles[name] = write(smem, tiles[name], self.a if name == "a" else self.b.T) or tiles[name]
        wg, blocks = Warpgroup(smem, checks="off"), []
        for row in range(0, self.m, 64):
            acc = wg.accumulator(self.op, None if clear or not blocks else blocks[-1])
            for k in ks or range(0, self.k, self.step):
                places = {"a": (tiles["a"], row, k), "b": (tiles["b"], 0, k)}
                given = (
                    descriptor(*at) if descriptor and x in self.victim else at[0].descriptor(*at[1:])
                    for x, at in places.items()
                )
                wg.mma(self.op, acc, *given)
            blocks.append(store(acc) if store else acc.to_numpy())
        return np.vstack(blocks)

    def matmul(self, **options):
        return hwsim.matmul(self.a, self.b, **self.options, **options)


def put(smem, addresses, matrix):
    smem.scatter(addresses, hwsim.numerics.arrays.as_bits(np.ascontiguousarray(matrix), "matrix"))


def changed(**fields):
    return lambda tile, row, k: replace(x := tile.descriptor(row, k), **{name: f(x) for name, f in fields.items()})


def unswizzled(smem, tile, matrix):
    put(smem, Swizzle(tile.swizzle).apply(tile.addresses()), matrix)


def wrong_mode(x):
    other = x.pick([width for width in (32, 64, 128) if width != x.swizzle])
    return x.run(changed(swizzle=lambda _: other))


def misaligned(x):
    x.victim = x.victim[-1]  # one shift of both can reorder K alike in both, and so do no harm
    shift = 128 * x.pick(range(1, x.swizzle // 16))

    def write(smem, tile, matrix):
        put(smem, tile.addresses() + 0x18000 + shift, matrix)
        return replace(tile, address=tile.address + 0x18000 + shift)

    return x.run(write=write)


def swapped_lines(x, axis, size):
    d = x.matmul()
    order = np.arange(d.shape[axis]).reshape(-1, size)
    return d.take(np.roll(order, 1 + x.rng.integers(len(order) - 1), axis=0).ravel(), axis)


def swapped_blocks(x):
    d = x.matmul()
    d[:32, :8], d[32:64, 8:16] = d[32:64, 8:16].copy(), d[:32, :8].copy()
    return d


def two_tiles(x):
    x.m, x.a = 128, random_matrix(7, (128, x.k), x.type)
    return x.run(clear=False)


def without_vnni(x):
    group, x.options["arch"] = 4 // x.b.itemsize, "amx"
    x.a, x.b = x.a[:16, : 16 * group].copy(), x.b[: 16 * group, :16].copy()
    (unit := hwsim.amx.TileUnit()).ldtilecfg(hwsim.amx.TileConfig([16] * 3, [64] * 3))
    unit.tileloadd(1, x.a)
    unit.tileloadd(2, x.b)
    (unit.tdpbssd if x.type == "s8" else unit.tdpbf16ps)(0, 1, 2)
    return unit.tile(0, "s32" if x.type == "s8" else "f32")


def ks(x):
    return list(range(0, x.k, x.step))


FLOATS, HALVES = {"types": ("f16", "bf16", "tf32", "e4m3")}, {"types": ("f16", "bf16")}
MISTAKES = [
    ("swizzle", {}, lambda x: x.run(write=unswizzled)),
    ("swizzle", {}, wrong_mode),
    ("row-major-tile", {}, lambda x: x.run(changed(swizzle=lambda _: 0), unswizzled)),
    ("misaligned-tile", {}, misaligned),
    ("strides-swapped", {"swizzles": (0, 128)}, lambda x: x.run(changed(lbo=lambda d: d.sbo, sbo=lambda d: d.lbo))),
    ("strides-swapped", HALVES, lambda x: x.run(changed(lbo=lambda d: d.sbo, sbo=lambda d: d.lbo), major="MN")),
    (
        "strides-unscaled",
        {"swizzles": (0, 32, 64)},
        lambda x: x.run(changed(lbo=lambda d: 16 * d.lbo, sbo=lambda d: 16 * d.sbo)),
    ),
    ("stride-wrong", {"swizzles": (0, 64, 128)}, lambda x: x.run(changed(sbo=lambda d: d.sbo // 2))),
    ("k-step", {}, lambda x: x.run(lambda tile, row, k: tile.descriptor(row))),
    (
        "k-step",
        {"swizzles": (64, 128)},
        lambda x: x.run(lambda tile, row, k: tile.descriptor(row).advance(bytes=k // x.step * 16)),
    ),
    (
        "k-panel",
        {},
        lambda x: x.run(
            lambda tile, row, k: (
                tile.descriptor(row, k % (x.step * x.swizzle // 32))
                if x.swizzle > 32
                else tile.descriptor(row).advance(bytes=k // x.step * 32)
            )
        ),
    ),
    (
        "k-panel",
        {"swizzles": (64, 128)},
        lambda x: x.run(lambda tile, row, k: tile.descriptor(row).advance(bytes=k // x.step * 32)),
    ),
    ("dropped-k-block", {}, lambda x: x.run(ks=np.delete(ks(x), x.rng.integers(8)).tolist())),
    ("repeated-k-block", {}, lambda x: x.run(ks=sorted([*ks(x), x.pick(ks(x))]))),
    ("transposed", {}, lambda x: hwsim.matmul(x.a, x.b.T.reshape(x.b.shape), **x.options)),
    ("transposed", HALVES, lambda x: x.run(changed(major=lambda _: "MN"))),
    ("permuted-rows", {}, lambda x: swapped_lines(x, 0, x.pick((1, 8, 32)))),
    ("permuted-columns", {}, lambda x: swapped_lines(x, 1, x.pick((1, 8)))),
    ("permuted-blocks", {}, swapped_blocks),
    (
        "register-layout",
        {},
        lambda x: x.run(store=lambda acc: acc.registers.view(acc.to_numpy().dtype).reshape(64, -1)),
    ),
    ("stale-accumulator", {}, two_tiles),
    ("stale-accumulator", {}, lambda x: x.matmul(c=x.matmul())),
    ("not-vnni-packed", {"types": ("s8", "bf16")}, without_vnni),
    ("other-architecture", FLOATS, lambda x: x.matmul(arch="sm_89")),
    (
        "tf32-rounded",
        {"types": ("tf32",)},
        lambda x: hwsim.matmul(*(hwsim.convert(y, "tf32", "rna") for y in (x.a, x.b)), dtype="tf32"),
    ),
    ("promotion", FLOATS, lambda x: x.matmul(promote_every=x.step * x.pick((1, 2, 4)))),
    ("split-k", FLOATS, lambda x: x.matmul(split_k=x.pick((2, 3, 4)))),
]
