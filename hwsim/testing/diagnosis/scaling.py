"""Mistakes with block scales, and with elements narrower than a byte."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from hwsim.accumulate import Rule
from hwsim.isa.arithmetic import scaled_datapath
from hwsim.isa.scaling import scalings_of
from hwsim.numerics import scales
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import E2M1, Format
from hwsim.numerics.scaled import SCALE_SHIFT, ScaledFormat
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import Cause, Misreading, Reader, Variant, either_or_both, rows_of

_ELEMENT = (1 << SCALE_SHIFT) - 1
Change = Callable[[Array, ScaledFormat], Array]
"""From an operand's scales as [row, block], to those that the kernel applied, as [row, k or more]."""


def misread_scales(case: Case) -> Iterator[Misreading]:
    a, b, _ = case.formats
    if not isinstance(a, ScaledFormat) or not isinstance(b, ScaledFormat):
        return
    for code, description, change in _mistakes(case.k_step // a.block, a.block):
        yield from either_or_both(code, description, _rescaled(case.a, a, change), _rescaled(case.b, b, change))
    if case.a.shape == case.b.shape:
        swapped = (rows_of(x & _ELEMENT | y & ~np.uint16(_ELEMENT)) for x, y in ((case.a, case.b), (case.b, case.a)))
        yield Misreading(Cause("swapped-scales", "A gets the scales of B, and B those of A."), *swapped)


def misread_nibbles(case: Case) -> Iterator[Misreading]:
    """Swapped in both operands, the same pairs still meet, so only one operand's swap shows."""
    is_even = case.shape[2] % 2 == 0
    a, b = (_element_of(format) for format in case.formats[:2])
    swaps = (_swapped(codes) if format.bits == 4 and is_even else None for codes, format in ((case.a, a), (case.b, b)))
    description = "The two elements in each byte of {} are swapped. The one of even k belongs in the low nibble."
    yield from either_or_both("swapped-nibbles", description, *swaps)
    shifts = (_unshifted(codes) if format is E2M1 else None for codes, format in ((case.a, a), (case.b, b)))
    description = "Each e2m1 of {} lies in bits 3-0 of its own byte, but belongs in bits 5-2. Shift it left by 2."
    yield from either_or_both("unshifted-fp4", description, *shifts)


def other_kinds(case: Case) -> Iterator[Variant]:
    a, b, _ = case.formats
    if not isinstance(a, ScaledFormat) or not isinstance(b, ScaledFormat):
        return
    rules: dict[Rule, str] = {}
    for each in scalings_of("sm_103"):  # which has every one
        if {a.element.name, b.element.name} <= set(each.elements) and (each.scale, each.block) == (
            a.scale_name,
            a.block,
        ):
            rules.setdefault(
                scaled_datapath("sm_103", each, a.element, b.element).rule, f"{each.kind} with K = {each.k}"
            )
    for rule, name in rules.items():
        yield Variant(Cause("other-kind", f"It was summed as {name} does.", True), partial(case.multiply, rule=rule))


def _mistakes(per_instruction: int, block: int) -> Iterator[tuple[str, str, Change]]:
    def stored(change: Callable[[Array], Array]) -> Change:
        return lambda codes, format: change(codes).repeat(format.block, axis=1)

    def chosen(index: Callable[[Array], Array]) -> Change:
        """`index` gives the block whose scale each k gets."""
        return lambda codes, format: codes.take(index(np.arange(codes.shape[1] * format.block)), axis=1, mode="clip")

    def with_id(scale_id: int) -> Change:
        return chosen(lambda k: k // block // 4 * 4 + scale_id + k // block % per_instruction)

    layout = "the 128 x 4 tiled layout"
    yield (
        "scales-not-tiled",
        f"The scales of {{}} are stored row by row, but read in {layout}. Store hwsim.scales.tile of them.",
        stored(lambda x: scales.untile(_resized(x, scales.tile(x).size), (len(x), x.shape[1]))),
    )
    yield (
        "scales-not-tiled",
        f"The scales of {{}} are stored block by block, but read in {layout}. Store hwsim.scales.tile of them.",
        stored(lambda x: scales.untile(_resized(x.T, scales.tile(x).size), (len(x), x.shape[1]))),
    )
    yield (
        "scales-tiled",
        f"The scales of {{}} are stored in {layout}, but read row by row.",
        stored(lambda x: _resized(scales.tile(x), x.size).reshape(x.shape)),
    )
    yield (
        "scales-transposed",
        "The scales of {} are stored block by block, but read row by row.",
        stored(lambda x: x.T.reshape(x.shape)),
    )
    yield (
        "scales-transposed",
        "The scales of {} are stored row by row, but read block by block.",
        stored(lambda x: x.reshape(x.shape[::-1]).T),
    )
    for scale_id in range(0, 4, per_instruction) if per_instruction in (1, 2) else ():
        description = (
            f"The scale ID of {{}} stays {scale_id}. It must move on by {per_instruction} with each instruction."
        )
        yield "wrong-scale-id", description, with_id(scale_id)
    yield (
        "stale-scales",
        "The address of the scales of {} never moves on from the first four.",
        chosen(lambda k: k // block % 4),
    )
    other = 48 - block
    description = f"The scales of {{}} are for blocks of {block}, but each is applied to {other}"
    yield "wrong-block-size", f"{description}.", chosen(lambda k: k // other)
    yield (
        "wrong-block-size",
        f"{description}, within each instruction. Check .block{block}, or .scale_vec.",
        chosen(lambda k: k // 64 * (64 // block) + k % 64 // other),
    )
    if block == 16:
        yield "wrong-block-size", f"{description}, and every second is skipped.", chosen(lambda k: k // 32 * 2)
    yield (
        "scales-ignored",
        "The scales of {} are not applied.",
        lambda codes, format: format.unscaled(np.zeros_like(codes)).codes.repeat(block, axis=1) >> SCALE_SHIFT,
    )


def _rescaled(codes: Array, format: ScaledFormat, change: Change) -> Reader:
    applied = change((codes[:, :: format.block] >> SCALE_SHIFT).astype(np.uint8), format)[:, : codes.shape[1]]
    return rows_of(codes & _ELEMENT | applied.astype(np.uint16) << SCALE_SHIFT)


def _resized(codes: Array, size: int) -> Array:
    """Its bytes in order, cut or filled up with zeros."""
    return np.pad(codes.ravel()[:size], (0, max(0, size - codes.size)))


def _element_of(format: Format) -> Format:
    return format.element if isinstance(format, ScaledFormat) else format


def _swapped(codes: Array) -> Reader:
    return lambda rows: codes[rows][:, np.arange(codes.shape[1]) ^ 1]


def _unshifted(codes: Array) -> Reader:
    return lambda rows: codes[rows] ^ codes[rows] & 0xF | (codes[rows] & 0xF) >> 2
