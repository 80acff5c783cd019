"""A slow twin of the arithmetic, in exact rationals, one output at a time.

It shares no code or table with hwsim: ml_dtypes decodes the operands, and the parameters are written
out again from the published ones.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

TWO = Fraction(2)


def exponent_of(x):
    x = abs(Fraction(x))
    guess = x.numerator.bit_length() - x.denominator.bit_length()
    return guess if x >= TWO**guess else guess - 1


def round_exact(x, dtype, mode="rn", bits=None, always_overflow=False):
    """A non-zero rational, rounded to `dtype` as IEEE 754 says."""
    info = ml_dtypes.finfo(dtype)
    unit = TWO ** (max(exponent_of(x), info.minexp) - (bits or info.nmant))

    def away(y):
        return math.floor(abs(y) + Fraction(1, 2)) * (1 if y > 0 else -1)

    rounded = {"rn": round, "rna": away, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](x / unit) * unit
    size = math.inf
    if abs(rounded) <= Fraction(float(info.max)):
        size = float(abs(rounded))
    elif not always_overflow and mode in ("rz", "rm" if x > 0 else "rp"):
        size = float(info.max)
    return size if x > 0 else -size


def _class_of(x):
    return math.copysign(x != 0, x) if math.isfinite(x) else x


def fma(a, b, c, dtype, mode="rn"):
    if not all(map(math.isfinite, (a, b, c))):
        return _class_of(a) * _class_of(b) + _class_of(c)
    if total := Fraction(a) * Fraction(b) + Fraction(c):
        return round_exact(total, dtype, mode)
    negative = [math.copysign(1, a) * math.copysign(1, b) < 0, math.copysign(1, c) < 0]
    return -0.0 if (any if mode == "rm" else all)(negative) else 0.0


def block(pairs, c, emins, fraction_bits, floor, dtype, mode, bits=None):
    """`emins` are those of A, B and C."""
    special = sum(_class_of(a) * _class_of(b) for a, b in pairs) + _class_of(c)
    if not math.isfinite(special):
        return special
    terms = [
        (Fraction(a) * Fraction(b), max(exponent_of(a), emins[0]) + max(exponent_of(b), emins[1]))
        for a, b in pairs
        if a and b
    ]
    terms += [(Fraction(c), max(exponent_of(c), emins[2]))] if c else []
    unit = TWO ** (max([-9999 if floor is None else floor, *(e for _, e in terms)]) - fraction_bits)
    total = sum(math.trunc(value / unit) for value, _ in terms) * unit
    return (round_exact(total, dtype, mode, bits, always_overflow=True) if total else 0.0) + 0.0


def parameters(sm, unit, type, shape):
    """L, F, the floors for f32 and f16, and the fraction bits of an f32 result."""
    if sm == 70 or shape == "m8n8k4":
        return 4, 23, (None, -19), None
    floors = (-132, -20) if sm < 90 else (-133, -21)
    if type[0] == "e":
        return {89: (16, 13, floors, 13), 90: (32, 13, floors, 13)}.get(sm, (32, 25, floors, None))
    if sm < 90:
        return 4 if type == "tf32" else 8, 24, floors, None
    return 16 if type != "tf32" else 4 if unit == "wmma" else 8, 25, floors, None


def instruction(form, sm, pairs, c, dtypes):
    """One instruction. `dtypes` are those of A, B, C and D."""
    type, d = form.operand_types[0], dtypes[3]
    if d == np.int32:
        total = c + sum(a != b if form.bit_op == "xor" else a * b for a, b in pairs)
        return min(max(total, -(2**31)), 2**31 - 1) if form.satfinite else (total + 2**31) % 2**32 - 2**31
    if type == "f64":
        for a, b in pairs:
            c = fma(a, b, c, d, form.rounding or "rn")
        return c
    if form.shape == "m8n8k4" and sm >= 80:
        return _without_tensor_core(pairs, c, d)

    def chain(pairs, c, emins, output, like=type):
        length, fraction_bits, floors, bits = parameters(sm, form.unit, like, form.shape)
        rounding = (floors[1], output, "rn") if output == np.float16 else (floors[0], output, "rz", bits)
        for start in range(0, len(pairs), length):
            c = block(pairs[start : start + length], c, emins, fraction_bits, *rounding)
        return c

    emins = [ml_dtypes.finfo(dtype).minexp for dtype in dtypes]
    if form.unit == "wmma" and dtypes[2] != d:
        return fma(chain(pairs, c, [-14, -14, -126], np.float32), 1.0, -0.0, d)
    if form.unit == "mma" and type[0] == "e" and sm in (90, 100, 103):
        partial = 0.0
        for half in ((0, 1), (2, 3)):
            partial = chain([p for k, p in enumerate(pairs) if k % 4 in half], partial, [-14, -14, emins[2]], d, "f16")
        return fma(partial, 1.0, c, d)
    return chain(pairs, c, emins, d)


def _without_tensor_core(pairs, c, d):
    for group, partial in [(pairs, 0.0)] if d == np.float32 else [(pairs[:2], -0.0), (pairs[2:], -0.0)]:
        for a, b in group:
            partial = fma(a, b, partial, np.float32)
        c = fma(partial, 1.0, c, np.float32)
    return fma(c, 1.0, -0.0, d)


def numbers(array):
    """As nested lists of Python numbers."""
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64 if "float" in array.dtype.name else np.int64).tolist()


def to_array(results, dtype):
    """With the GPU's NaN."""
    with np.errstate(invalid="ignore"):
        array = np.array(results, np.float64).astype(dtype)
    if array.dtype != np.int32:
        nan = 0xFFF8 << 48 if array.itemsize == 8 else (1 << 8 * array.itemsize - 1) - 1
        array.view(f"u{array.itemsize}")[np.isnan(array)] = nan
    return array


def matmul(a, b, c, k, step, dtype):
    """Apply `step(pairs, c)` to every `k` products of every output. A float32 operand is tf32."""
    a, b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) if x.dtype == np.float32 else x for x in (a, b))
    results = numbers(c)
    for row, outputs in zip(numbers(a), results, strict=True):
        for j, column in enumerate(numbers(b.T)):
            pairs = [*zip(row, column, strict=True)] + [(0, 0)] * (-len(row) % k)
            for start in range(0, len(pairs), k):
                outputs[j] = step(pairs[start : start + k], outputs[j])
    return to_array(results, dtype)
