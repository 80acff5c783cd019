"""tcgen05's shared-memory descriptor. It is wgmma's (`hwsim.warpgroup.Descriptor`), with three more fields:

bits 46-48   a version, which should be 1. The chip ignores it
bit 52       LBO is an address, where a K-major line goes on after 128 bytes (sm_103, for K = 96)
bit 61       with bits 62-63 clear: the 128B swizzle that moves 32-byte chunks, in atoms of four lines
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from hwsim.errors import IllegalInstruction, InvalidInput, check_choice, check_int
from hwsim.layout.swizzles import CHUNK_BYTES, ROW_BYTES, Swizzle
from hwsim.memory import Allocation, Memory
from hwsim.numerics.arrays import Array, ArrayLike, as_numpy
from hwsim.numerics.formats import Format, TypeLike, format_of
from hwsim.warpgroup import linting, solving
from hwsim.warpgroup.descriptor import MAJORS, Descriptor, Major

_VERSION_SHIFT, _ABSOLUTE_BIT, _WIDE_CHUNKS_BIT = 46, 1 << 52, 1 << 61
_OWN_BITS = 7 << _VERSION_SHIFT | _ABSOLUTE_BIT | _WIDE_CHUNKS_BIT
_WIDE_ATOM_LINES = 4


@dataclass(frozen=True)
class SharedDescriptor(Descriptor):
    """`chunk` is the bytes that the swizzle moves as one: 16, or with the 128B swizzle also 32."""

    _: KW_ONLY
    chunk: int = CHUNK_BYTES
    absolute_lbo: bool = False
    version: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("chunk", self.chunk, (16, 32) if self.swizzle == 128 else (16,))
        check_int("version", self.version, 0, 7)

    @classmethod
    def of(cls, descriptor: Descriptor | int | str) -> SharedDescriptor:
        """From bits, or from wgmma's descriptor of the same tile."""
        if isinstance(descriptor, SharedDescriptor):
            return descriptor
        if isinstance(descriptor, Descriptor):
            bits = descriptor.encode() | 1 << _VERSION_SHIFT
            return replace(cls.from_bits(bits), major=descriptor.major, origin=descriptor.origin)
        return cls.from_bits(descriptor)

    @classmethod
    def from_bits(cls, value: int | str) -> SharedDescriptor:
        plain = Descriptor.from_bits(value)
        bits = plain.encode()
        has_wide_chunks = bool(bits & _WIDE_CHUNKS_BIT)
        if has_wide_chunks and plain.swizzle:
            raise IllegalInstruction(
                f"The descriptor {bits:#018x} has the swizzle mode {bits >> 61} (bits 61-63), which does not exist. "
                "Use 0 for none, 2 for 128B, 4 for 64B, 6 for 32B, or 1 for 128B with 32-byte chunks."
            )
        return cls(
            plain.start,
            plain.lbo,
            plain.sbo,
            128 if has_wide_chunks else plain.swizzle,
            plain.base_offset,
            unassigned=plain.unassigned & ~_OWN_BITS,
            chunk=32 if has_wide_chunks else 16,
            absolute_lbo=bool(bits & _ABSOLUTE_BIT),
            version=bits >> _VERSION_SHIFT & 7,
        )

    def encode(self) -> int:
        bits = super().encode() | self.version << _VERSION_SHIFT | (_ABSOLUTE_BIT if self.absolute_lbo else 0)
        return bits & (1 << 62) - 1 | _WIDE_CHUNKS_BIT if self.chunk == 32 else bits

    def addresses(self, shape: tuple[int, int], dtype: TypeLike, major: Major | None = None) -> Array:
        """The address of each element's first byte, as [M or N index, k]. For fp4 and fp6, ask for bytes: "u8"."""
        format = format_of(dtype)
        major = self.major or "K" if major is None else check_choice("major", major, MAJORS)
        if self.chunk == 32 and (major == "K" or format.bits != 32):
            raise IllegalInstruction(f"{self}: 32-byte chunks are only for MN-major tf32. Use another swizzle mode.")
        usual = super().addresses(shape, format, major)
        row, k = np.ogrid[: usual.shape[0], : usual.shape[1]]
        if self.chunk == 32:
            stretch, byte = divmod(4 * row, ROW_BYTES)
            atom, line = divmod(k, _WIDE_ATOM_LINES)
            return _swizzled_widely(self.start + stretch * self.lbo + byte + atom * self.sbo + line * ROW_BYTES)
        if self.absolute_lbo and major == "K":
            beyond = self.start % ROW_BYTES + k * format.bits // 8 - ROW_BYTES
            continued = self.lbo + row // 8 * self.sbo + row % 8 * self.swizzle + beyond
            return np.where(beyond >= 0, Swizzle(self.swizzle).apply(continued, self.base_offset), usual)
        return usual

    def assumption(self, rows: int, k: int, format: Format, major: Major) -> str | None:
        """What no Blackwell is known to have shown about reading this operand, if anything."""
        if self.unassigned:
            return "that unassigned descriptor bits are ignored"
        if self.base_offset and self.chunk == 32:
            return "that the base offset is ignored with 32-byte chunks"
        return None

    def stray_bits_complaint(self) -> str | None:
        if not self.unassigned:
            return None
        bits = [bit for bit in range(64) if self.unassigned >> bit & 1]
        return f"The descriptor {self.encode():#018x} sets the unassigned bits {bits}. A field may have overflowed."

    def mode_problem(self, format: Format, major: Major) -> str | None:
        """Why its swizzle cannot read such an operand."""
        is_wide_transpose = major == "MN" and format.bits == 32
        if is_wide_transpose and self.chunk != 32:
            return "MN-major tf32 needs the 128B swizzle with 32-byte chunks (mode 1). With another, a GPU reads junk."
        if self.chunk == 32 and not is_wide_transpose:
            return "32-byte chunks (mode 1) are only for MN-major tf32. Use another swizzle mode."
        return None

    def __str__(self) -> str:
        extras = [", 32-byte chunks"] if self.chunk == 32 else []
        extras += [", LBO is an address"] if self.absolute_lbo else []
        return f"{super().__str__()[:-1]}{''.join(extras)})"


def _swizzled_widely(address: Array) -> Array:
    """Applying it twice undoes it."""
    return np.asarray(address ^ (address >> 7 & 3) << 5)


def lint_descriptor(
    descriptor: Descriptor | int | str,
    shape: tuple[int, int],
    dtype: TypeLike,
    major: Major | None = None,
    *,
    memory: Memory | Iterable[Allocation] = (),
) -> list[linting.Lint]:
    """As `hwsim.warpgroup.lint_descriptor`, for one CTA's (M or N, K) of one `tcgen05.mma`."""
    shared, format = SharedDescriptor.of(descriptor), format_of(dtype)
    major = check_choice("major", major or shared.major or "K", MAJORS)
    if problem := shared.mode_problem(format, major):
        return [linting.Lint("illegal", problem)]
    found = linting.lint_descriptor(shared, shape=shape, dtype=format, major=major, memory=memory)
    # wgmma's rules about transposes, and about atoms of eight lines, do not all hold here.
    is_special = shared.chunk == 32 or shared.absolute_lbo
    foreign = ("illegal", "misaligned", "ignored-field") if is_special else ("illegal",)
    lints = [lint for lint in found if lint.code not in foreign]
    if shared.version != 1:
        lints.append(linting.Lint("ignored-field", f"Bits 46-48 are {shared.version}. The manual wants 1 there."))
    return lints


def solve_descriptor(addresses: ArrayLike, dtype: TypeLike, major: Major | None = None) -> SharedDescriptor:
    """As `hwsim.warpgroup.solve_descriptor`, but elements of any size may be MN-major."""
    given, format = as_numpy(addresses, "addresses"), format_of(dtype)
    is_matrix = given.ndim == 2 and given.dtype.kind in "iu" and len(given) > 1 and given.size > 0
    if major is None and is_matrix:
        major = "MN" if int(given[1, 0]) - int(given[0, 0]) == format.bits // 8 else "K"
    if not is_matrix or format.bits not in (8, 32) or check_choice("major", major, MAJORS) == "K":
        return SharedDescriptor.of(solving.solve_descriptor(given, format, major))
    given = given.astype(np.int64)
    if format.bits == 8:  # two rows of bytes lie like one of 16-bit elements
        found = SharedDescriptor.of(solving.solve_descriptor(given[::2], "u16", "MN"))
    else:
        found = _with_wide_chunks(_swizzled_widely(given))
    reads = found.addresses((len(given), given.shape[1]), format)
    if (wrong := np.argwhere(reads != given)).size:
        row, k = wrong[0]
        raise solving.NoDescriptor(
            f"No descriptor reads this. The nearest, {found}, reads ({row}, {k}) at {reads[row, k]:#x}, "
            f"not {given[row, k]:#x}."
        )
    return found


def _with_wide_chunks(linear: Array) -> SharedDescriptor:
    start, per_line = int(linear[0, 0]), ROW_BYTES // 4
    lbo = int(linear[per_line, 0]) - start if len(linear) > per_line else 0
    sbo = int(linear[0, _WIDE_ATOM_LINES]) - start if linear.shape[1] > _WIDE_ATOM_LINES else 0
    try:
        return SharedDescriptor(start, lbo, sbo, 128, major="MN", chunk=32)
    except InvalidInput as error:
        raise solving.NoDescriptor(f"MN-major tf32 needs the 128B swizzle with 32-byte chunks. {error}") from None
