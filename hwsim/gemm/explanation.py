"""`Explanation`: the steps of one dot product, and their rendering as text."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from hwsim import evidence
from hwsim.accumulate.steps import Exact, Step, Term, exact, exact_sum, whole_term
from hwsim.isa.arithmetic import Datapath
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.floats import compose, is_nan, rank, with_specials
from hwsim.numerics.formats import F32, TF32, FloatFormat
from hwsim.numerics.scaled import ScaledFormat

_LOST_BITS_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """One output of a matrix product. `str()` of it is the whole story; `steps` has it as data."""

    datapath: Datapath
    a: BitArray
    b: BitArray
    c: BitArray
    steps: list[Step]
    d: BitArray

    @property
    def result(self) -> Any:
        """The hardware's result, as a NumPy scalar."""
        return self.d.to_numpy()[()]

    @property
    def bits(self) -> int:
        """The result's bit pattern."""
        return int(self.d.codes)

    @cached_property
    def exact(self) -> Exact:
        """`a . b + c` with no rounding at all. tf32 operands count with all of their 32 bits."""
        if getattr(self.datapath.rule, "xor", False):
            return exact(self.c) + int(np.count_nonzero(self.a.codes != self.b.codes))
        a, b = (BitArray(x.codes, F32) if x.format is TF32 else x for x in (self.a, self.b))
        return exact_sum([exact(self.c), *(whole_term(k, a[k], b[k]).value for k in range(a.shape[0]))])

    def __str__(self) -> str:
        path = self.datapath
        level = f" (evidence: {evidence.lookup(path.behaviour).level})" if path.behaviour else ""
        lines = [f"{path.name}{level}"]
        if cut := sum(np.count_nonzero(x.codes & 0x1FFF) for x in (self.a, self.b) if x.format is TF32):
            lines.append(f"First, tf32 drops the low 13 bits of {cut} operands. The steps show what is left of them.")
        if any(term.products > 1 for step in self.steps for term in step.terms):
            lines.append("Each term is the exact sum of a group of products. Under a and b are the group's scales.")
        elif isinstance(self.a.format, ScaledFormat):
            lines.append("Under a and b, each element is multiplied by its scale already.")
        for number, step in enumerate(self.steps, 1):
            lines += ["", *_step_lines(number, step)]
        summary = [["result", _number(exact(self.d)), self.d.format.hex(self.bits)], ["exact", _number(self.exact), ""]]
        if isinstance(self.d.format, FloatFormat):
            nearest = _nearest(self.exact, self.d.format)
            distance = _distance(self.d, nearest, self.d.format)
            summary.append(
                ["rounded once", _number(exact(nearest)), f"{self.d.format.hex(int(nearest.codes))}, {distance}"]
            )
        return "\n".join([*lines, "", *_table(summary, "<><")])

    __repr__ = __str__


def _step_lines(number: int, step: Step) -> list[str]:
    heading = f"Step {number}"
    columns = ["", "a", "b", "value"]
    if step.exponent is not None:
        heading += f": align to 2^{step.exponent}, and keep {step.fraction_bits} fraction bits"
        columns += ["exp", "aligned: kept|lost", "lost"]
    shown = [term for term in step.terms if term.k is None or term.value or term.kept or term.exponent is not None]
    rows = [columns, *(_term_row(term, step) for term in shown)]
    rows.append(["sum", "", "", _number(step.total), *(["", _aligned(step.total, step), ""] * (len(columns) > 4))])
    lines = _table(rows, "<>>>><>")
    if zeros := sum(term.products for term in step.terms) - sum(term.products for term in shown):
        lines.insert(-1, f"and {zeros} zero product{'s' * (zeros > 1)}")
    code = step.result.format.hex(int(step.result.codes))
    lines.append(f"{step.action}: {_number(exact(step.result))} = {code}")
    return [heading, *(f"  {line}" for line in lines)]


def _term_row(term: Term, step: Step) -> list[str]:
    if term.k is None:
        row = ["c" if term is step.terms[0] else "part", "", "", _number(term.value)]
    else:
        ks = f"{term.k}-{term.k + term.products - 1}" if term.products > 1 else term.k
        row = [f"k={ks}", *(_number(exact(factor), 6) for factor in term.factors), _number(term.value)]
    if step.exponent is None:
        return row
    exponent = "" if term.exponent is None else str(term.exponent)
    return [*row, exponent, _aligned(term.value, step), _number(term.lost, 3) if term.lost else ""]


def _aligned(value: Exact, step: Step) -> str:
    """The binary digits of `value / 2^E`, with a bar where the block cuts them."""
    if step.exponent is None or step.fraction_bits is None or isinstance(value, float) or not value:
        return ""
    kept, lost = divmod(abs(value) * Fraction(2) ** (step.fraction_bits - step.exponent), 1)
    whole, fraction = divmod(kept, 1 << step.fraction_bits)
    shown, beyond = divmod(lost * (1 << _LOST_BITS_SHOWN), 1)
    lost_digits = f"{shown:0{_LOST_BITS_SHOWN}b}"
    lost_digits = lost_digits + "..." if beyond else lost_digits.rstrip("0")
    return f"{'-' * (value < 0) + f'{whole:b}':>7}.{fraction:0{step.fraction_bits}b}|{lost_digits}"


def _number(value: Exact, digits: int = 10) -> str:
    if isinstance(value, float):
        return str(value)
    if value.denominator == 1 and abs(value) < 10**12:
        return str(value.numerator)
    context = Context(prec=digits)  # a Decimal, since an f64 product may be out of float's range
    return f"{context.divide(Decimal(value.numerator), Decimal(value.denominator)):g}"


def _table(rows: list[list[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = (
        (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=False)) for row in rows
    )
    return ["  ".join(row).rstrip() for row in cells]


def _nearest(value: Exact, format: FloatFormat) -> BitArray:
    """What IEEE arithmetic would give if it rounded only once."""
    if isinstance(value, float):
        return BitArray(with_specials(np.zeros((), format.code_dtype), np.array(value), format), format)
    scale = value.numerator.bit_length() - value.denominator.bit_length() - 58
    magnitude, sticky = divmod(abs(value) / Fraction(2) ** scale, 1)
    return BitArray(compose(np.array(value < 0), np.array(magnitude | bool(sticky)), scale, format, "rn"), format)


def _distance(result: BitArray, nearest: BitArray, format: FloatFormat) -> str:
    ulps = abs(int(rank(result.codes, format)) - int(rank(nearest.codes, format)))
    if ulps and (is_nan(result.codes, format) or is_nan(nearest.codes, format)):
        return "which differs"
    return f"{ulps} ulp{'s' * (ulps > 1)} away" if ulps else "the same"
