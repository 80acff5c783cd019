"""Harmless causes: other ways to add the same products."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from hwsim.accumulate.cdna import FlushingTreeRule
from hwsim.errors import either
from hwsim.isa.selection import distinct_rules
from hwsim.numerics.arrays import Array, as_bits
from hwsim.numerics.conversion import convert
from hwsim.numerics.formats import BF16, F16, F32, TF32, FloatFormat, Format
from hwsim.testing.diagnosis import vendors
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import Cause, Variant

_SPLIT_TILES, _MOST_SLICES = (32, 64, 128), 32


def other_arithmetic(case: Case) -> Iterator[Variant]:
    """Another chip or unit, or a rounding before or after it."""
    if not isinstance(case.formats[0], FloatFormat):
        return
    for rule, users in distinct_rules(*(format.name for format in case.formats)).items():
        (arch, unit), chips = users[0], dict.fromkeys(chip for chip, _ in users)
        cause = Cause("other-architecture", f"The products are added as {unit} adds them on {either(chips)}.", True)
        if isinstance(rule, FlushingTreeRule) and vendors.subnormals_matter(case):
            text = f"{cause.description} It takes subnormal operands as zero. {vendors.FLUSHING_FIX}"
            cause = Cause(vendors.FLUSHED, text)
        yield Variant(cause, partial(case.multiply, arch=arch, unit=unit))
    yield _changed(case, "other-architecture", "The products are added as AMX adds them.", arch="amx", unit=None)
    if case.formats[0] is TF32:
        for mode, names in product(("rna", "rn"), ("A and B", "A", "B")):
            text = f"The kernel first rounds {names} to tf32 (.{mode}), where the tensor core alone would truncate."
            yield Variant(Cause("tf32-rounded", text, harmless=True), partial(_rounded_first, case, mode, names))
    if case.formats[2] is F32:
        for narrow, mode in product((BF16, F16) if case.output is F32 else (case.output,), ("rn", "rz")):
            text = f"The output is rounded to {narrow} (.{mode})."
            yield Variant(Cause("output-rounded", text, harmless=True), partial(_narrowed, case, narrow, mode))
    text = "The sum is made in higher precision and rounded once, as a CPU reference would be."
    yield Variant(Cause("higher-precision", text, harmless=True), partial(_in_float64, case))


def other_schedules(case: Case) -> Iterator[Variant]:
    """The same unit, with partial sums that are added outside it."""
    if not isinstance(case.formats[0], FloatFormat) or case.far[case.samples].all():
        return
    k = case.shape[2]
    steps = -(-k // case.k_step)
    for every in (case.k_step * count for count in (1, 2, 4, 8, 16, 32, 3, 6) if count <= steps):
        text = f"Partial sums are promoted to an f32 total every {every} of K, as matmul's promote_every does."
        yield _changed(case, "promotion", text, promote_every=every)
    lengths = set()  # of a slice, which alone decides the bits
    for tile in (case.k_step, *(size for size in _SPLIT_TILES if size % case.k_step == 0)):
        tiles = -(-k // tile)
        for slices in range(2, min(tiles, _MOST_SLICES) + 1):
            length = -(-tiles // slices) * tile
            if length not in lengths:
                lengths.add(length)
                options = {"split_k": slices} if tile == case.k_step else {"split_k": slices, "split_tile": tile}
                spelled = ", ".join(f"{name}={value}" for name, value in options.items())
                text = f"K is split into {slices} slices, which are then summed, as matmul does with {spelled}."
                yield _changed(case, "split-k", text, **options)


def _changed(case: Case, code: str, text: str, **changes: Any) -> Variant:
    return Variant(Cause(code, text, harmless=True), partial(case.multiply, **changes))


def _rounded_first(case: Case, mode: str, names: str, a: Array, b: Array, c: Array) -> Array:
    left, right = (
        convert(x, TF32, mode, dtype=F32).view(np.uint32) if name in names else x
        for name, x in zip("AB", (a, b), strict=True)
    )
    return case.multiply(left, right, c)


def _narrowed(case: Case, narrow: Format, mode: str, *operands: Array) -> Array:
    return as_bits(convert(convert(case.accumulate(*operands), narrow, mode, dtype=F32), case.output), "d").codes


def _in_float64(case: Case, *operands: Array) -> Array:
    a, b, c = (case.values(codes, i) for i, codes in enumerate(operands))
    return as_bits(convert(a @ b + c, case.output), "d").codes
