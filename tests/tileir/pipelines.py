"""Pipelines in Halide's Python module. Each has a plain schedule, and another if it is `scheduled`."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

hl = pytest.importorskip("halide")

GUARDED, BARE = "x86-64-linux-avx2", "x86-64-linux-avx2-no_asserts-no_bounds_query"
x, y, c, xo, yo, xi, yi = map(hl.Var, ("x", "y", "c", "xo", "yo", "xi", "yi"))
Tail = hl.TailStrategy
PIPELINES = {}


class Case(NamedTuple):
    out: hl.Func
    size: tuple
    """Of the output, with dimension 0 first."""
    images: dict
    """The size of each ImageParam."""
    scalars: tuple = ()
    """Each Param, and its value."""

    def text(self, target=GUARDED, output="stmt"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pipeline.stmt")
            outputs = {getattr(hl.OutputFileType, output): str(path)}
            self.out.compile_to(
                outputs, [*self.images, *(each for each, _ in self.scalars)], "pipeline", hl.Target(target)
            )
            return path.read_text()

    def arguments(self):
        """Buffers and variables. Floats are multiples of 1/8, so that fusing a multiply with an add changes nothing."""
        rng, buffers = np.random.default_rng(0), {}
        for parameter, given in self.images.items():
            dtype = np.asarray(hl.Buffer(parameter.type(), [1])).dtype
            if dtype.kind in "iu" and dtype != np.int32:
                values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, given[::-1], dtype, endpoint=True)
            else:
                values = rng.integers(-64, 64, given[::-1]) / (8 if dtype.kind == "f" else 1)
            buffers[parameter.name()] = values > 0 if dtype.kind == "b" else values.astype(dtype)
        return buffers, {parameter.name(): value for parameter, value in self.scalars}

    def compiled(self, buffers):
        """The outputs of Halide's JIT."""
        for parameter in self.images:
            parameter.set(hl.Buffer(buffers[parameter.name()]))
        for parameter, value in self.scalars:
            parameter.set(value)
        results = self.out.realize(list(self.size))
        return [np.array(each) for each in (results if isinstance(results, tuple) else [results])]


def pipeline(function):
    PIPELINES[function.__name__] = function
    return function


def image(type, rank=2, name="in"):
    return hl.ImageParam(type, rank, name)


def funcs(names):
    return map(hl.Func, names.split())


def box_blur():
    source, (across, out) = image(hl.UInt(16)), funcs("across out")
    across[x, y] = (source[x, y] + source[x + 1, y] + source[x + 2, y]) / 3
    out[x, y] = (across[x, y] + across[x, y + 1] + across[x, y + 2]) / 3
    return across, Case(out, (21, 19), {source: (23, 21)})


@pipeline
def tiled_blur(scheduled):
    across, case = box_blur()
    if scheduled:
        case.out.tile(x, y, xi, yi, 16, 4).vectorize(xi, 8).parallel(y)
        across.compute_at(case.out, x).vectorize(x, 8)
    return case


@pipeline
def sliding_window(scheduled):
    across, case = box_blur()
    if scheduled:
        across.store_root().compute_at(case.out, y).fold_storage(y, 4).vectorize(x, 4)
    return case


@pipeline
def asynchronous(scheduled):
    across, case = box_blur()
    if scheduled:
        case.out.split(y, yo, yi, 8).parallel(yo)
        across.store_at(case.out, yo).compute_at(case.out, yi).fold_storage(y, 4).async_()
    return case


@pipeline
def memoized(scheduled):
    (table, out), gain = funcs("table out"), hl.Param(hl.Int(32), "gain")
    table[x] = x * gain
    out[x] = table[x] - table[x + 2] / 3
    if scheduled:
        table.compute_root().memoize()
    return Case(out, (9,), {}, [(gain, -5)])


@pipeline
def edges(scheduled):
    source, out = image(hl.UInt(8)), hl.Func("out")
    wide = hl.BoundaryConditions.mirror_interior(source)
    out[x, y] = hl.absd(wide[x + 1, y], wide[x - 1, y]) / 2 + hl.absd(wide[x, y + 1], wide[x, y - 1]) / 2
    if scheduled:
        out.vectorize(x, 8, Tail.GuardWithIf)
    return Case(out, (29, 7), {source: (29, 7)})


@pipeline
def zero_border(scheduled):
    source, out = image(hl.Float(32)), hl.Func("out")
    wide, window = hl.BoundaryConditions.constant_exterior(source, 0), hl.RDom([(-1, 3), (-1, 3)], "window")
    out[x, y] = hl.sum(wide[x + window.x, y + window.y] * (window.x + 2)) * 0.25
    if scheduled:
        out.vectorize(x, 4, Tail.Predicate).unroll(y, 2)
    return Case(out, (11, 6), {source: (11, 6)})


@pipeline
def matmul(scheduled):
    a, b, out = image(hl.Float(32), name="a"), image(hl.Float(32), name="b"), hl.Func("out")
    k = hl.RDom([(0, a.width())], "k")
    out[x, y] = 0.0
    out[x, y] += a[k.x, y] * b[x, k.x]
    if scheduled:
        out.update().tile(x, y, xi, yi, 8, 2, Tail.GuardWithIf).reorder(xi, yi, k.x).vectorize(xi).unroll(yi)
    return Case(out, (19, 5), {a: (13, 5), b: (19, 13)})


@pipeline
def dot_products(scheduled):
    a, b, out, k = image(hl.UInt(8), name="a"), image(hl.Int(8), 1, "b"), hl.Func("out"), hl.RDom([(0, 32)], "k")
    out[y] = 0
    out[y] += hl.i32(a[k.x, y]) * b[k.x]
    if scheduled:
        out.update().atomic().vectorize(k.x, 16)
    return Case(out, (5,), {a: (32, 5), b: (32,)})


@pipeline
def factored_sum(scheduled):
    source, out = image(hl.Float(32)), hl.Func("out")
    r = hl.RDom([(0, source.width()), (0, source.height())], "r")
    out[()] = 0.0
    out[()] += source[r.x, r.y]
    if scheduled:
        out.update().rfactor(r.y, y).compute_root().update().parallel(y)
    return Case(out, (), {source: (9, 7)})


@pipeline
def equalize(scheduled):
    source, (counts, totals, out) = image(hl.UInt(8)), funcs("counts totals out")
    r, level = hl.RDom([(0, source.width()), (0, source.height())], "r"), hl.RDom([(1, 15)], "level")
    counts[x] = 0
    counts[source[r.x, r.y] / 16] += 1
    totals[x] = counts[x]
    totals[level.x] += totals[level.x - 1]
    out[x, y] = hl.u8_sat(totals[source[x, y] / 16] * 255 / (source.width() * source.height()))
    counts.compute_root()
    totals.compute_root()
    if scheduled:
        counts.update().atomic().parallel(r.y)
        out.vectorize(x, 4)
    return Case(out, (10, 9), {source: (10, 9)})


@pipeline
def recursive_filter(scheduled):
    source, out, r = image(hl.Int(16)), hl.Func("out"), hl.RDom([(1, 7)], "r")
    out[x, y] = source[x, y]
    out[x, r.x] = hl.i16((hl.i32(out[x, r.x - 1]) * 3 + source[x, r.x] + 2) >> 2)
    if scheduled:
        out.update().reorder(x, r.x).vectorize(x, 4, Tail.GuardWithIf)
    return Case(out, (10, 8), {source: (10, 8)})


@pipeline
def argmax(scheduled):
    source, out, r = image(hl.Int(32)), hl.Func("out"), hl.RDom([(0, 12)], "r")
    out[x] = hl.argmax(source[x, r.x])
    if scheduled:
        out.vectorize(x, 4)
    return Case(out, (9,), {source: (9, 12)})


@pipeline
def lookup(scheduled):
    source, table, out = image(hl.UInt(8)), image(hl.Float(64), 1, "table"), hl.Func("out")
    out[x, y] = table[source[x, y]] - table[255 - source[y, x]]
    if scheduled:
        out.tile(x, y, xi, yi, 4, 4).vectorize(xi).vectorize(yi)
    return Case(out, (6, 6), {source: (6, 6), table: (256,)})


@pipeline
def transpose(scheduled):
    source, (block, out) = image(hl.Int(8)), funcs("block out")
    block[x, y] = source[x, y]
    out[x, y] = block[y, x]
    if scheduled:
        out.tile(x, y, xi, yi, 8, 8).vectorize(xi).unroll(yi)
        block.compute_at(out, x).vectorize(x).unroll(y)
    return Case(out, (17, 9), {source: (9, 17)})


@pipeline
def resample(scheduled):
    source, (half, out) = image(hl.UInt(8)), funcs("half out")
    half[x, y] = hl.u8((hl.u16(source[2 * x, y]) + source[2 * x + 1, y] + 1) / 2)
    out[x, y] = hl.select(
        x % 2 == 0, half[x / 2, y / 2], hl.lerp(half[x / 2, y / 2], half[x / 2 + 1, y / 2], hl.u8(99))
    )
    if scheduled:
        half.compute_root().vectorize(x, 8)
        out.align_bounds(x, 2).split(x, xo, xi, 2).unroll(xi).vectorize(xo, 8)
    return Case(out, (20, 5), {source: (24, 3)})


@pipeline
def channels(scheduled):
    source, out = image(hl.UInt(8), 3), hl.Func("out")
    grey = hl.u8((hl.u16(source[x, y, 0]) * 77 + hl.u16(source[x, y, 1]) * 150 + hl.u16(source[x, y, 2]) * 29) >> 8)
    out[c, x, y] = hl.mux(c, [grey, source[x, y, 2], 255 - grey])
    out.bound(c, 0, 3).output_buffer().dim(1).set_stride(3)
    if scheduled:
        out.unroll(c).vectorize(x, 8)
    return Case(out, (3, 13, 4), {source: (13, 4, 3)})


@pipeline
def fixed_point(scheduled):
    a, b, out = image(hl.Int(16), 1, "a"), image(hl.Int(16), 1, "b"), hl.Func("out")
    shift = hl.Param(hl.UInt(8), "shift")
    product = hl.i16_sat((hl.i32(a[x]) * b[x] + (1 << 14)) >> 15)
    out[x] = (
        hl.i16_sat(hl.i32(product) + a[x]),
        hl.i16((hl.i32(a[x]) - b[x]) >> 1) >> (shift % 8),
        hl.u8_sat(hl.abs(hl.i32(a[x]) + b[x] + 64) >> 7),
        a[x] / b[x] + a[x] % (b[x] >> 9),
    )
    if scheduled:
        out.vectorize(x, 16)
    return Case(out, (70,), {a: (70,), b: (70,)}, [(shift, 11)])


@pipeline
def hashing(scheduled):
    source, out = image(hl.UInt(64), 1), hl.Func("out")
    mixed = (source[x] ^ (source[x] >> 31)) * 1000003
    out[x] = hl.popcount(mixed) | hl.count_leading_zeros(mixed >> x) << 8 | hl.count_trailing_zeros(~mixed << x) << 16
    if scheduled:
        out.vectorize(x, 4)
    return Case(out, (33,), {source: (33,)})


@pipeline
def masked(scheduled):
    mask, source, out = image(hl.Bool(), name="mask"), image(hl.Float(32)), hl.Func("out")
    limit, inverts = hl.Param(hl.Float(32), "limit"), hl.Param(hl.Bool(), "inverts")
    out[x, y] = hl.select(inverts, ~mask[x, y], mask[x, y]) & (hl.sqrt(hl.abs(source[x, y])) < hl.floor(limit))
    if scheduled:
        out.specialize(inverts).vectorize(x, 4)
        out.specialize(out.output_buffer().width() >= 40).vectorize(x, 32)
    return Case(out, (9, 3), {mask: (9, 3), source: (9, 3)}, [(limit, 2.5), (inverts, True)])


@pipeline
def triangle(scheduled):
    source, out, r = image(hl.Int(32)), hl.Func("out"), hl.RDom([(0, 8), (0, 8)], "r")
    r.where(r.x <= r.y)
    out[x, y] = source[x, y]
    out[r.x, r.y] = out[r.x, r.y] * 2 - source[r.y, r.x]
    if scheduled:
        out.update().allow_race_conditions().vectorize(r.x, 4)
    return Case(out, (9, 8), {source: (9, 8)})


@pipeline
def fused(scheduled):
    source, (up, down, out) = image(hl.Int(32), 1), funcs("up down out")
    up[x] = source[x] + x
    down[x] = source[x + 1] - x
    out[x] = up[x] * down[x + 1]
    if scheduled:
        up.compute_root().split(x, xo, xi, 4, Tail.RoundUp)
        down.compute_root().split(x, xo, xi, 4, Tail.RoundUp).compute_with(up, xo)
    return Case(out, (12,), {source: (16,)})


@pipeline
def normalize(scheduled):
    source, out = image(hl.UInt(8), 1), hl.Func("out")
    out[x] = hl.f32(source[x]) / 255, hl.f32(source[x]) / 3, hl.f32(source[x]) / 1024
    if scheduled:
        out.vectorize(x, 8)
    return Case(out, (40,), {source: (40,)})


@pipeline
def half_floats(scheduled):
    source, out = image(hl.Float(16), 1), hl.Func("out")
    out[x] = hl.f32(hl.cast(hl.BFloat(16), hl.f32(source[x] * source[x + 1]) * 5)), hl.i8(hl.round(hl.f32(source[x])))
    if scheduled:
        out.vectorize(x, 8)
    return Case(out, (40,), {source: (41,)})


def gpu_blur():
    across, case = box_blur()
    case.out.gpu_tile(x, y, xi, yi, 8, 8)
    across.compute_at(case.out, x).gpu_threads(x, y)
    return case


def amx_matmul(on_amx, a_type, b_type, tile=(8, 8, 8), depth=32):
    """C = A B, where B is VNNI-packed. `tile` is in elements of x, y and k."""
    group = 32 // a_type.bits()
    widened = hl.i32 if group == 4 else hl.f32
    a, b, (total, out) = image(a_type, 2, "a"), image(b_type, 3, "b"), funcs("total out")
    k, ko, ki = hl.RDom([(0, depth)], "k").x, hl.RVar("ko"), hl.RVar("ki")
    total[x, y] = widened(0)
    total[x, y] += widened(a[k, y]) * widened(b[k % group, x, k / group])
    out[x, y] = total[x, y]
    if on_amx:
        out.tile(x, y, xi, yi, *tile[:2]).vectorize(xi).vectorize(yi)
        total.compute_at(out, x).store_in(hl.MemoryType(8)).vectorize(x).vectorize(y)  # AMXTile has no name in Python
        total.update().split(k, ko, ki, tile[2]).reorder(ki, x, y, ko).atomic().vectorize(ki).vectorize(x).vectorize(y)
    return Case(out, (2 * tile[0], 2 * tile[1]), {a: (depth, 2 * tile[1]), b: (group, 2 * tile[0], depth // group)})
