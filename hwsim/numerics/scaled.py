"""Block-scaled elements, in the form in which they travel inside hwsim.

Each element carries its own copy of its block's scale, as one 16-bit code:

    bits 15-8   the scale's code       bits 7-0   the element's code

So whatever cuts, pads, batches or gathers a matrix keeps the scales in step, without knowing of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, SupportsIndex

import numpy as np

from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import E4M3, UE8M0, FloatFormat, Format, float_format_of

SCALE_FORMATS = {"ue8m0": UE8M0, "ue4m3": E4M3}
"""By their names in PTX. A ue4m3 is an e4m3 with no sign."""
SCALE_SHIFT = 8
UE8M0_BIAS = 127


@dataclass(frozen=True, repr=False)
class ScaledFormat(Format):
    """An `element` times a `scale`, which `block` neighbours along K share."""

    element: FloatFormat
    scale: Format
    block: int

    @cached_property
    def scale_name(self) -> str:
        return name_of_scale(self.scale)

    def joined(self, elements: Array, scales: Array, axis: int) -> BitArray:
        """From the codes of both. K is `axis`, along which the last block may be short."""
        codes = (scales.astype(np.uint16) << SCALE_SHIFT).repeat(self.block, axis)
        up_to_k = [slice(None)] * codes.ndim
        up_to_k[axis] = slice(elements.shape[axis])
        return BitArray(codes[tuple(up_to_k)] | elements, self)

    def unscaled(self, elements: Array) -> BitArray:
        """With scales of one."""
        one = UE8M0_BIAS if self.scale is UE8M0 else E4M3.one_code
        return BitArray(elements | np.uint16(one << SCALE_SHIFT), self)

    def parts(self, codes: Array) -> tuple[BitArray, BitArray]:
        """The elements, and the scale of each. Bit 7 of a ue4m3 is ignored."""
        elements = codes & (1 << self.element.bits) - 1
        scales = codes >> SCALE_SHIFT & (0xFF if self.scale is UE8M0 else 0x7F)
        return BitArray(np.asarray(elements, np.uint8), self.element), BitArray(
            np.asarray(scales, np.uint8), self.scale
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return scaled_format, (self.element, self.scale, self.block)


@cache
def scaled_format(element: Format, scale: Format, block: int) -> ScaledFormat:
    name = f"{element} with a {name_of_scale(scale)} for every {block}"
    return ScaledFormat(name, 16, "uint16", float_format_of(element), scale, block)


def name_of_scale(scale: Format) -> str:
    return "ue4m3" if scale is E4M3 else scale.name
