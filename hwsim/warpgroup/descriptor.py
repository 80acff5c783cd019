"""wgmma's 64-bit matrix descriptor, and the shared-memory addresses that it stands for.

An operand is read as *atoms* of eight lines. A line runs along K (K-major) or along M or N (MN-major),
and is as long as the swizzle is wide, or 16 bytes without one. The two strides lead from atom to atom:

    major   swizzle   LBO steps over            SBO steps over
    K       none      16 bytes of K             8 rows
    K       any       (unused)                  8 rows
    MN      none      8 of K                    16 bytes of rows
    MN      any       one line's worth of rows  8 of K

"Row" is the M index of A or the N index of B. The swizzle comes last, and acts on the whole address.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NoReturn

import numpy as np

from hwsim.errors import InvalidInput, LintWarning, Unsupported, check_choice, check_int, check_ints, warn
from hwsim.evidence import is_assumed
from hwsim.layout.swizzles import ATOM_LINES, CHUNK_BYTES, ROW_BYTES, Swizzle
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import B1, Format, TypeLike, format_of

Major = Literal["K", "MN"]
MAJORS: tuple[Major, ...] = ("K", "MN")

ADDRESS_LIMIT = 1 << 18
_BYTE_FIELDS = {"start": 0, "lbo": 16, "sbo": 32}  # 14 bits each, counting 16 bytes
_BASE_OFFSET_SHIFT, _SWIZZLE_SHIFT = 49, 62
_SWIZZLE_OF_FIELD = (0, 128, 64, 32)
_ASSIGNED = sum(0x3FFF << shift for shift in _BYTE_FIELDS.values()) | 7 << _BASE_OFFSET_SHIFT | 3 << _SWIZZLE_SHIFT
_MOST_ELEMENTS = 8 * ADDRESS_LIMIT


@dataclass(frozen=True)
class Descriptor:
    """`start`, `lbo` and `sbo` are bytes. `swizzle` is 0, 32, 64 or 128.

    `major` is not among the bits: hardware takes it from the instruction. A tile's descriptor remembers
    it, so that `Warpgroup.mma` needs no `trans_a` or `trans_b`. It does not count for equality.
    """

    start: int
    lbo: int = 0
    sbo: int = 0
    swizzle: int = 0
    base_offset: int = 0
    _: KW_ONLY
    unassigned: int = 0
    major: Major | None = field(default=None, compare=False)
    origin: Any = field(default=None, compare=False, repr=False)
    """The (tile, row, k) that it was made for, so that `Warpgroup.mma` can tell if it reads other bytes."""

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {name: check_byte_field(name, getattr(self, name)) for name in _BYTE_FIELDS}
        checked["swizzle"] = Swizzle.of(self.swizzle).width
        checked["base_offset"] = check_int("base_offset", self.base_offset, 0, 7)
        checked["unassigned"] = check_int("unassigned", self.unassigned, 0, 2**64 - 1)
        checked["major"] = None if self.major is None else check_choice("major", self.major, MAJORS)
        if checked["unassigned"] & _ASSIGNED:
            raise InvalidInput(f"unassigned is {self.unassigned:#x}, which overlaps a field. Use Descriptor.decode.")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def decode(cls, value: int | str) -> Descriptor:
        """From 64 bits: an integer, signed or not, or its text. Unassigned bits are kept, with a warning."""
        descriptor = cls.from_bits(value)
        if complaint := descriptor.stray_bits_complaint():
            warn(LintWarning, complaint)
        return descriptor

    @classmethod
    def from_bits(cls, value: int | str) -> Descriptor:
        """As `decode`, with no warning."""
        bits = check_int("The descriptor", _number_in(value) if isinstance(value, str) else value)
        if not -(2**63) <= bits < 2**64:
            raise InvalidInput(f"The descriptor {bits:#x} does not fit. Pass a 64-bit value.")
        bits %= 2**64
        start, lbo, sbo = ((bits >> shift & 0x3FFF) * CHUNK_BYTES for shift in _BYTE_FIELDS.values())
        swizzle = _SWIZZLE_OF_FIELD[bits >> _SWIZZLE_SHIFT]
        return cls(start, lbo, sbo, swizzle, bits >> _BASE_OFFSET_SHIFT & 7, unassigned=bits & ~_ASSIGNED)

    def encode(self) -> int:
        """The 64 bits, as an unsigned integer."""
        bits: int = sum(getattr(self, name) // CHUNK_BYTES << shift for name, shift in _BYTE_FIELDS.items())
        modes = self.base_offset << _BASE_OFFSET_SHIFT | _SWIZZLE_OF_FIELD.index(self.swizzle) << _SWIZZLE_SHIFT
        return bits | modes | self.unassigned

    def advance(self, *, bytes: int) -> Descriptor:
        """With the start moved by `bytes`, counted before swizzling. That adds `bytes // 16` to the bits."""
        if check_int("bytes", bytes) % CHUNK_BYTES:
            raise InvalidInput(
                f"A descriptor cannot advance by {bytes} bytes. Use a multiple of 16; "
                f"if {bytes} was meant for the encoded field, that is bytes={CHUNK_BYTES * bytes}."
            )
        return replace(self, start=self.start + int(bytes), origin=None)

    def addresses(self, shape: tuple[int, int], dtype: TypeLike, major: Major | None = None) -> Array:
        """The address of each element's first byte, as an int array [M or N index, k].

        `shape` is (M or N, K), for B too. `major` defaults to the descriptor's own, else to "K". A b1
        element is bit `k % 8` of its byte.
        """
        rows, k = check_ints("shape", shape, 2, 0)
        if max(rows, k, rows * k) > _MOST_ELEMENTS:
            raise InvalidInput(f"shape {(rows, k)} is more than shared memory holds. Pass one instruction's shape.")
        major = self.major or "K" if major is None else check_choice("major", major, MAJORS)
        return operand_addresses(self, rows, k, format_of(dtype), major).copy()

    def atom_steps(self, major: Major) -> tuple[int, int]:
        """The distance to the next eight lines, and to the next stretch along the same lines."""
        return (self.lbo, self.sbo) if major == "MN" and not self.swizzle else (self.sbo, self.lbo)

    def assumption(self, rows: int, k: int, format: Format, major: Major) -> str | None:
        """What is unsettled on an H100 about reading this operand, if anything."""
        doubts = self._doubts(rows, k, format, major)
        return next((text for kind, text in doubts if is_assumed(f"addressing/wgmma/{kind}")), None)

    def _doubts(self, rows: int, k: int, format: Format, major: Major) -> Iterator[tuple[str, str]]:
        """Each with its name in the evidence table."""
        if format is B1:
            yield "b1", "the order of b1 elements within a byte"
        if self.unassigned:
            yield "unassigned-bits", "that unassigned descriptor bits are ignored"
        if self.base_offset:
            yield "base-offset", "that the base offset works as measured on B200"
        if not self.swizzle:
            return
        lines, length = (rows, k * format.bits // 8) if major == "K" else (k, rows * format.bits // 8)
        pattern = Swizzle(self.swizzle)
        if self.start % self.swizzle and self.start % self.swizzle + length > self.swizzle:
            yield "mid-line", "that an operand which crosses the end of a swizzled line carries on into the next line"
        steps = zip(self.atom_steps(major), (lines > ATOM_LINES, length > self.swizzle), strict=True)
        if self.start % pattern.atom_bytes >= ROW_BYTES or any(
            used and step % pattern.atom_bytes for step, used in steps
        ):
            yield (
                "off-repeat",
                f"that atoms off a {pattern.atom_bytes}-byte boundary swizzle by absolute address, as on B200",
            )

    def stray_bits_complaint(self) -> str | None:
        if not self.unassigned:
            return None
        bits = [bit for bit in range(64) if self.unassigned >> bit & 1]
        cause = "Bit 46 marks a tcgen05 descriptor" if bits == [46] else "A field may have overflowed"
        return f"The descriptor {self.encode():#018x} sets the unassigned bits {bits}. {cause}; clear them for wgmma."

    def __index__(self) -> int:
        return self.encode()

    def __format__(self, spec: str) -> str:
        return format(self.encode(), spec) if spec else str(self)

    def __add__(self, other: object) -> NoReturn:
        raise TypeError("'+' could mean bytes or 16-byte units. Use descriptor.advance(bytes=...).")

    __radd__ = __add__

    def __str__(self) -> str:
        parts = [f"start {self.start:#x}", f"LBO {self.lbo} bytes", f"SBO {self.sbo} bytes", str(Swizzle(self.swizzle))]
        if self.base_offset:
            parts.append(f"base offset {self.base_offset}")
        if self.major:
            parts.append(f"{self.major}-major")
        return f"{self.encode():#018x} ({', '.join(parts)})"


def check_byte_field(name: str, value: int) -> int:
    """`value`, if an address or stride field can hold it."""
    value = check_int(name, value)
    if value % CHUNK_BYTES or not 0 <= value < ADDRESS_LIMIT:
        raise InvalidInput(
            f"A descriptor cannot encode {name} = {value}. "
            f"Give it in bytes, as a multiple of 16 from 0 to {ADDRESS_LIMIT - CHUNK_BYTES}."
        )
    return value


def check_operand_format(format: Format, major: Major) -> None:
    if format.bits not in (8, 16, 32) and (format, major) != (B1, "K"):
        raise InvalidInput(f"No wgmma reads {major}-major {format}. Use an 8-, 16- or 32-bit type, or K-major b1.")


@lru_cache(maxsize=256)
def operand_addresses(descriptor: Descriptor, rows: int, k: int, format: Format, major: Major) -> Array:
    """`Descriptor.addresses`, shared between callers and read-only."""
    check_operand_format(format, major)
    pattern = Swizzle(descriptor.swizzle)
    width = pattern.line_bytes
    row_index, k_index = np.ogrid[:rows, :k]
    line, along = (row_index, k_index) if major == "K" else (k_index, row_index)
    byte = along * format.bits // 8
    if major == "K" and descriptor.swizzle and k * format.bits > 8 * width:
        _refuse_long_line(k * format.bits // 8, width)

    line_step, stretch_step = descriptor.atom_steps(major)
    offset = line // ATOM_LINES * line_step + line % ATOM_LINES * width + byte // width * stretch_step + byte % width
    addresses: Array = pattern.apply(descriptor.start + offset, descriptor.base_offset)
    addresses.flags.writeable = False
    return addresses


def _refuse_long_line(k_bytes: int, width: int) -> NoReturn:
    if (k_bytes, width) == (64, 32):
        raise Unsupported(
            "A sparse wgmma reads 64 bytes of K from B, and nobody has measured where the second half comes "
            "from when B is K-major with the 32B swizzle. Use another swizzle, or none."
        )
    raise InvalidInput(
        f"{k_bytes} bytes of K do not fit a line of the {width}B swizzle, so no one descriptor reads them. "
        "Pass one instruction's shape, as (M or N, K)."
    )


def _number_in(text: str) -> int:
    """Hexadecimal if it says so or has a letter in it, else decimal. Sixteen plain digits could be either."""
    digits = re.sub(r"[_']|u?l{0,2}$|u64$", "", text.strip().lower())
    if re.fullmatch(r"[0-9]{16}", digits):
        # Decimal has no leading zeros, and the wrong reading of a descriptor nearly always sets unassigned bits.
        readings = (
            [int(digits, 16)] if digits[0] == "0" else [n for n in (int(digits, 16), int(digits)) if not n & ~_ASSIGNED]
        )
        if len(readings) != 1:
            raise InvalidInput(f"{digits} could be hexadecimal or decimal. Write 0x before it, or pass an int.")
        return readings[0]
    if re.fullmatch(r"-?[0-9]{1,20}", digits):
        return int(digits)
    if re.fullmatch(r"(0x)?[0-9a-f]{1,20}", digits):
        return int(digits, 16)
    raise InvalidInput(f"{text!r:.80} is not a descriptor. Pass a 64-bit number, such as 0x4000004000010040.")
