"""A descriptor's bit fields in words, for wgmma and for tcgen05."""

from __future__ import annotations

from typing import NamedTuple

from hwsim.layout.swizzles import CHUNK_BYTES, Swizzle
from hwsim.warpgroup.descriptor import Descriptor, Major

_TCGEN05_SWIZZLES = {
    0: "no swizzle",
    1: "128B swizzle of 32-byte chunks",
    2: "128B swizzle",
    4: "64B swizzle",
    6: "32B swizzle",
}


class Field(NamedTuple):
    name: str
    low: int
    width: int
    value: int
    meaning: str

    @property
    def bits(self) -> str:
        return f"{self.low + self.width - 1}:{self.low}" if self.width > 1 else str(self.low)


def is_tcgen05(descriptor: Descriptor) -> bool:
    return descriptor.encode() >> 46 & 7 == 1


def line_width(descriptor: Descriptor) -> int:
    """The swizzle's width, also for tcgen05's mode 1."""
    return 128 if is_tcgen05(descriptor) and descriptor.encode() >> 61 == 1 else descriptor.swizzle


def stride_roles(swizzle: int, major: Major) -> tuple[str | None, str]:
    """What LBO and SBO step over. None if it is unused."""
    if major == "K":
        return (None, f"8 rows of {swizzle} bytes") if swizzle else ("16 bytes of K", "8 rows")
    return (f"{swizzle} bytes of M or N", "8 of K") if swizzle else ("8 of K", "16 bytes of M or N")


def fields_of(descriptor: Descriptor, major: Major | None = None) -> list[Field]:
    """From the lowest bits up. The major is not among the bits, so without one both are described."""
    bits, major, newer = descriptor.encode(), major or descriptor.major, is_tcgen05(descriptor)

    def field(name: str, low: int, width: int, meaning: str) -> Field:
        return Field(name, low, width, bits >> low & (1 << width) - 1, meaning)

    def stride(which: int, size: int) -> str:
        if which == 0 and newer and bits >> 52 & 1:
            return f"the absolute address {size:#x}"
        majors: tuple[Major, ...] = (major,) if major else ("K", "MN")
        roles = ((each, stride_roles(line_width(descriptor), each)[which]) for each in majors)
        return f"{size} bytes; " + "; ".join(
            f"{each}-major: {f'steps over {role}' if role else 'unused'}" for each, role in roles
        )

    offset = f"the pattern starts at 128-byte row {descriptor.base_offset}" if line_width(descriptor) else "unused"
    fields = [
        field("start", 0, 14, f"address {descriptor.start:#x}; start, LBO and SBO count {CHUNK_BYTES} bytes"),
        field("LBO", 16, 14, stride(0, descriptor.lbo)),
        field("SBO", 32, 14, stride(1, descriptor.sbo)),
        field("base offset", 49, 3, offset),
    ]
    if newer:
        fields.insert(3, field("version", 46, 3, "a tcgen05 descriptor"))
        fields.append(field("LBO mode", 52, 1, "an address (sm_103a)" if bits >> 52 & 1 else "an offset"))
        return [*fields, field("swizzle", 61, 3, _TCGEN05_SWIZZLES.get(bits >> 61, "invalid"))]
    return [*fields, field("swizzle", 62, 2, Swizzle(descriptor.swizzle).describe())]


def stray_bits(descriptor: Descriptor) -> list[int]:
    """The set bits that are in no field."""
    used = {bit for field in fields_of(descriptor) for bit in range(field.low, field.low + field.width)}
    return [bit for bit in range(64) if descriptor.encode() >> bit & 1 and bit not in used]
