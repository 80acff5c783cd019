"""What goes wrong when one kernel serves two vendors: subnormals that vanish, and the other kind of fp8."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from hwsim.errors import either
from hwsim.isa.selection import distinct_rules
from hwsim.numerics import floats
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import F32, FNUZ_OF, OCP_OF, FloatFormat, Format
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import Cause, Prediction, Variant

FLUSHED = "flushed-subnormals"
FLUSHING_FIX = "Scale the operands up, or use a type with a wider range."


def subnormals_matter(case: Case) -> bool:
    """Whether an output that meets a subnormal operand is wrong by more than rounding."""
    return bool((case.far & _meets_subnormals(case)).any())


def flushed_subnormals(case: Case) -> Iterator[Prediction]:
    """The unit adds as expected, but something before it flushes. Only the outputs that meet a subnormal can tell."""
    if not (case.wrong & ~_meets_subnormals(case)).any():
        a, b = (
            np.where(_subnormal(x, format), 0, x)
            for x, format in ((case.a, case.formats[0]), (case.b, case.formats[1]))
        )
        text = f"Subnormal operands are taken as zero, as MFMA takes them on gfx90a (MI200). {FLUSHING_FIX}"
        flushed = case.multiply(a, b.T, case.c)
        if (flushed == case.actual).all():
            yield Prediction(Cause(FLUSHED, text), flushed, convincing=True)


def other_fp8(case: Case) -> Iterator[Variant]:
    """The same bytes, multiplied by a chip that has the other kind of fp8, or decoded as that kind by the kernel."""
    a, b, accumulator = case.formats
    left, right = (FNUZ_OF.get(format) or OCP_OF.get(format) for format in (a, b))
    if left is None or right is None or accumulator is not F32:
        return
    factor, size = (2.0, "twice") if a in OCP_OF else (0.5, "half")

    def cause(names: str, where: str = "") -> Cause:
        given, taken = ("fnuz", "OCP") if a in OCP_OF else ("OCP", "fnuz")
        text = f"The {given} fp8 of {names} is read as {taken} fp8{where}, in which the same bits mean {size} as much."
        return Cause("fnuz-fp8", f"{text} Convert the operands, or correct their scales.")

    for users in distinct_rules(left.name, right.name, accumulator.name).values():
        (arch, unit), chips = users[0], dict.fromkeys(chip for chip, _ in users)
        run = partial(case.multiply, dtype=(left, right), arch=arch, unit=unit)
        yield Variant(cause("A and B", f" on {either(chips)}"), run)
    yield Variant(cause("A and B"), partial(_scaled, case, factor**2))
    yield Variant(cause("one operand"), partial(_scaled, case, factor))


def _scaled(case: Case, factor: float, a: Array, b: Array, c: Array) -> Array:
    """With every product larger by a power of two, which moves no rounding."""
    start = (c.view(np.float32) / np.float32(factor)).view(np.uint32)
    return case.stored((case.accumulate(a, b, start).view(np.float32) * np.float32(factor)).view(np.uint32))


def _meets_subnormals(case: Case) -> Array:
    rows, cols = _subnormal(case.a, case.formats[0]).any(axis=1), _subnormal(case.b, case.formats[1]).any(axis=1)
    return np.asarray(np.logical_or.outer(rows, cols))


def _subnormal(codes: Array, format: Format) -> Array:
    if not isinstance(format, FloatFormat):
        return np.zeros(codes.shape, bool)
    size = floats.magnitude_of(codes, format)
    return np.asarray((size != 0) & (size < format.least_normal_code))
