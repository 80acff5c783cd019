"""A slow twin of AMD's arithmetic, in exact rationals and integers, one output at a time. It shares nothing with hwsim.

Values are Python floats. A NaN result is a `Nan`, which carries its bits.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from tests import twin
from tests.twin import TWO, exponent_of, round_exact

F32, F16, BF16 = np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
DEFAULT_NANS = {F32: 0xFFC00000, F16: 0xFE00, BF16: 0xFFC0, np.dtype(np.float64): 0xFFF8 << 48}
OPERAND_NANS = {F32: 0xFFC00A3D, F16: 0xFE3D, BF16: 0xFFFD}


class Nan(float):
    def __new__(cls, code):
        nan = super().__new__(cls, "nan")
        nan.code = code
        return nan


def e(x, emin):
    return max(exponent_of(x), emin) if x else emin


def down(x, exponent):
    return math.floor(Fraction(x) / TWO**exponent) * TWO**exponent


def cut(x, exponent):
    return math.trunc(Fraction(x) / TWO**exponent) * TWO**exponent


def to_f32(x):
    return round_exact(x, F32) if x else 0.0


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def nonzero_products(pairs, emins):
    """Each as its value and exponent."""
    return [(Fraction(a) * Fraction(b), e(a, emins[0]) + e(b, emins[1])) for a, b in pairs if a and b]


def cdna1(pairs, c, length):
    for step in chunks(pairs, length):
        rough = sum(a * b for a, b in step) + c
        c = to_f32(sum(Fraction(a * b) for a, b in step) + Fraction(c)) if math.isfinite(rough) else rough
    return c


def cdna2(pairs, c, width, emins):
    def flushed(x):
        return math.copysign(0, x) if abs(x) < 2.0**-126 else x

    def tree(terms):
        if len(terms) == 1:
            return terms[0]
        return flushed(twin.fma(tree(terms[: len(terms) // 2]), 1.0, tree(terms[len(terms) // 2 :]), F32))

    def read(x, emin):
        return 0.0 if abs(x) < 2.0**emin else x

    c = read(c, -126)
    for step in chunks(pairs, width):
        c = tree([c, tree([flushed(twin.fma(read(a, emins[0]), read(b, emins[1]), -0.0, F32)) for a, b in step])])
    return c


def cdna3(pairs, c, length, emins):
    for step in chunks(pairs, length):
        rough = sum(a * b * math.inf if abs(a * b) >= 2.0**128 else a * b for a, b in step) + c
        if not math.isfinite(rough):
            c = rough
            continue
        groups = [nonzero_products(group, emins) for group in ([step[0::2], step[1::2]] if length == 16 else [step])]
        tops = [max((exponent for _, exponent in group), default=-999) for group in groups]
        sums = [sum(cut(value, top - 24) for value, _ in group) for group, top in zip(groups, tops, strict=True)]
        top = max(*tops, e(c, -126))
        total = down(sum(down(part, max(tops) - 24) for part in sums), top - 32)
        if length < 16 or e(c, -126) >= top - 25:
            total += down(c, top - 24)
        c = to_f32(down(total, e(total, -126) - 31))
    return c


def rdna_special(step, c, d, invalid):
    if any(math.isnan(x) for pair in step for x in pair):
        return Nan(OPERAND_NANS[d])
    products = sum(a * b for a, b in step)
    if math.isnan(products):
        return Nan(invalid)
    if math.isnan(c):
        return c
    if math.isnan(products + c):
        return Nan(invalid)
    return products + c if math.isinf(products + c) else None


def narrowed(value, d):
    """bf16 is the high half of an f32."""
    return float((np.float32(value).view(np.uint32) & 0xFFFF0000).view(np.float32)) if d == BF16 else value


def rdna3(pairs, c, d, emins):
    def flushed(x):
        return math.copysign(0, x) if abs(x) < 2.0**-126 else x

    for step in chunks([(flushed(a), flushed(b)) for a, b in pairs], 2):
        if (special := rdna_special(step, c, d, DEFAULT_NANS[d])) is not None:
            c = special
            continue
        c = flushed(c)
        grids = [exponent - 24 for _, exponent in nonzero_products(step, emins)]
        if c or d == F16:
            grids.append(e(c, emins[2]) - 26)
        grid, sign, units = max(grids, default=-999), math.copysign(1, c), 0
        for term in (c, *(a * b for a, b in step)):
            size = math.floor(abs(Fraction(term)) / TWO**grid)
            units += size if math.copysign(1, term) == sign else ~size
        total = units * TWO**grid * int(sign)
        if d == F16 or not total:
            c = (round_exact(total, F16) if total else 0.0) + 0.0
        else:
            unit = TWO ** (exponent_of(total) - 23)
            total = round(total / unit) * unit
            c = narrowed(to_f32(total), d) if abs(total) >= TWO**-126 else 0.0
    return c


def rdna4(pairs, c, d, length, emins):
    for step in chunks(pairs, length):
        if (special := rdna_special(step, c, d, (OPERAND_NANS if length == 8 else DEFAULT_NANS)[d])) is not None:
            c = special
            continue
        groups = [nonzero_products(group, emins) for group in chunks(step, length // 2)]
        grids = [max((exponent - 24 for _, exponent in group), default=-999) for group in groups]
        grid = max(*grids, e(c, emins[2]) - 26)
        total = sum(down(sum(down(x, own) for x, _ in group), grid) for group, own in zip(groups, grids, strict=True))
        if abs(c) >= 2.0**grid or grid <= emins[2]:
            total += down(c, grid)
        c = narrowed((round_exact(total, F16 if d == F16 else F32) if total else 0.0) + 0.0, d)
    return c


def integers(pairs, c, clamp_every):
    if clamp_every is None:
        return (c + sum(a * b for a, b in pairs) + 2**31) % 2**32 - 2**31
    for step in chunks(pairs, clamp_every):
        c = min(max(c + sum(a * b for a, b in step), -(2**31)), 2**31 - 1)
    return c


def instruction(arch, opcode, pairs, c, dtypes):
    """One instruction. `dtypes` are those of A, B and D."""
    d, k = dtypes[2], len(pairs)
    if d == np.int32:
        every = k // 2 if arch == "gfx1201" else 2 if "iu8" in opcode else 4
        return integers(pairs, c, every if "clamp" in opcode else None)
    emins, is_bf16, is_fp8 = [ml_dtypes.finfo(x).minexp for x in dtypes], dtypes[0] == BF16, dtypes[0].itemsize == 1
    if arch == "gfx1100":
        return rdna3(pairs, c, d, emins)
    if arch == "gfx1201":
        return rdna4(pairs, c, d, 8 if is_fp8 else 4, emins)
    if "xf32" in opcode:
        return cdna3(pairs, c, 4, emins)
    if dtypes[0].itemsize >= 4:
        for a, b in pairs:
            c = twin.fma(a, b, c, d)
        return c
    if arch == "gfx908":
        return cdna1(pairs, c, 2 if is_bf16 else 4)
    if arch == "gfx90a":
        return cdna2(pairs, c, 2 if is_bf16 and "_1k" not in opcode else 4, emins)
    return cdna3(pairs, c, 16 if is_fp8 else 8, emins)


def matmul(arch, opcode, k, a, b, c):
    """The codes of D, from one instruction for every `k` of K, in order."""
    if "xf32" in opcode:
        a, b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
    codes = np.array(c.view(f"u{c.itemsize}"))
    starts = twin.numbers(c)
    for i, row in enumerate(twin.numbers(a)):
        for j, column in enumerate(twin.numbers(b.T)):
            total = starts[i][j]
            if total != total and arch in ("gfx1100", "gfx1201"):
                total = Nan(int(codes[i, j]) | 1 << ml_dtypes.finfo(c.dtype).nmant - 1)
            for pairs in chunks([*zip(row, column, strict=True)], k):
                total = instruction(arch, opcode, pairs, total, (a.dtype, b.dtype, c.dtype))
            if total != total:
                codes[i, j] = getattr(total, "code", DEFAULT_NANS[c.dtype])
            else:
                codes[i, j] = np.array(total, c.dtype).view(codes.dtype)
    return codes
