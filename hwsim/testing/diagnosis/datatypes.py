"""The right bits, taken for another type of the same width: bf16 for f16, or unsigned bytes for signed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from hwsim.numerics.formats import FORMATS, OCP_OF, Format
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import Cause, Variant


def other_types(case: Case) -> Iterator[Variant]:
    """The unit refuses the pairs that it has no instruction for."""
    a, b, _ = case.formats
    for left in _same_kind(a):
        for right in _same_kind(b):
            changes = [
                f"{name} is {x} but is read as {y}" for name, x, y in (("A", a, left), ("B", b, right)) if x != y
            ]
            if changes:
                cause = Cause("wrong-type", f"{', and '.join(changes)}. Check the instruction's types.")
                yield Variant(cause, partial(case.multiply, dtype=(left, right), unit=None))


def _same_kind(format: Format) -> list[Format]:
    if format.bits > 16:
        return [format]
    alike = (other for other in FORMATS.values() if other.bits == format.bits and type(other) is type(format))
    return [other for other in alike if (other in OCP_OF) == (format in OCP_OF)]  # `vendors.py` has the rest
