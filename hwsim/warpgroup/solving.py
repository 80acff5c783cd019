"""From where a writer put each element to the descriptor that reads it."""

from __future__ import annotations

from itertools import product

import numpy as np

from hwsim.errors import InvalidInput, Unsupported, check_choice
from hwsim.layout.swizzles import ATOM_LINES, CHUNK_BYTES, Swizzle
from hwsim.numerics.arrays import Array, ArrayLike, as_numpy
from hwsim.numerics.formats import Format, TypeLike, format_of
from hwsim.warpgroup.descriptor import ADDRESS_LIMIT, MAJORS, Descriptor, Major, check_operand_format


class NoDescriptor(InvalidInput):
    """No descriptor reads this layout. The message says why."""


def solve_descriptor(addresses: ArrayLike, dtype: TypeLike, major: Major | None = None) -> Descriptor:
    """The descriptor that reads one instruction's operand from these byte addresses, [M or N index, k].

    The result knows its major. Its base offset is 0 unless the writer swizzled by the offset in a misaligned tile.
    """
    given, format = as_numpy(addresses, "addresses"), format_of(dtype)
    check_operand_format(format, "K")
    if given.ndim != 2 or not 0 < given.size <= 8 * ADDRESS_LIMIT or given.dtype.kind not in "iu":
        raise InvalidInput(f"addresses is {given.dtype} of shape {given.shape}. Pass integers, as [M or N index, k].")
    given = given.astype(np.int64)
    if given.min() < 0 or given.max() >= ADDRESS_LIMIT:
        raise NoDescriptor(
            f"The addresses span {given.min():#x}..{given.max():#x}. A descriptor reaches 0 to {ADDRESS_LIMIT:#x}."
        )
    majors = MAJORS if major is None else (check_choice("major", major, MAJORS),)
    usable = [each for each in majors if _has_whole_chunks(given if each == "K" else given.T, format)]
    if not usable:
        along = " or ".join({"K": "K", "MN": "M or N"}[each] for each in majors)
        raise NoDescriptor(
            f"No descriptor reads this: each aligned 16 bytes must hold neighbouring elements along {along}. "
            "Check that the addresses are in bytes."
        )
    if usable == ["MN"] and format.bits != 16:
        raise NoDescriptor(f"This layout is MN-major, and wgmma reads only 16-bit types so. Store {format} K-major.")

    tried: list[tuple[int, int, Descriptor, Array]] = []
    for base_offset, each, swizzle in product(range(8), usable, (0, 128, 64, 32)):
        if base_offset < max(1, swizzle // CHUNK_BYTES) and (fit := _fitted(given, format, each, swizzle, base_offset)):
            if not (wrong := fit[1] != given).any():
                return fit[0]
            tried += [(int(wrong.sum()), len(tried), *fit)] * (not base_offset)
    raise NoDescriptor(f"No descriptor reads this. {_reason(given, format, usable[0], min(tried) if tried else None)}")


def _has_whole_chunks(by_line: Array, format: Format) -> bool:
    byte = np.arange(by_line.shape[1]) * format.bits // 8
    return bool(
        (by_line % CHUNK_BYTES == byte % CHUNK_BYTES).all()
        and (by_line - byte % CHUNK_BYTES == by_line[:, byte // CHUNK_BYTES * (128 // format.bits)]).all()
    )


def _fitted(
    given: Array, format: Format, major: Major, swizzle: int, base_offset: int
) -> tuple[Descriptor, Array] | None:
    """The one descriptor of this mode that has the first element of the first atoms right, and what it reads."""
    pattern = Swizzle(swizzle)
    linear, per_line = (
        pattern.apply(given if major == "K" else given.T, base_offset),
        8 * pattern.line_bytes // format.bits,
    )
    start = int(linear[0, 0])
    line_step = int(linear[ATOM_LINES, 0]) - start if len(linear) > ATOM_LINES else 0
    stretch_step = int(linear[0, per_line]) - start if linear.shape[1] > per_line else CHUNK_BYTES * (major == "K")
    lbo, sbo = (line_step, stretch_step) if major == "MN" and not swizzle else (stretch_step, line_step)
    try:
        descriptor = Descriptor(start, lbo, sbo, swizzle, base_offset, major=major)
        return descriptor, descriptor.addresses((given.shape[0], given.shape[1]), format)
    except (InvalidInput, Unsupported):
        return None


def _reason(given: Array, format: Format, major: Major, nearest: tuple[int, int, Descriptor, Array] | None) -> str:
    by_line, reason = given if major == "K" else given.T, ""
    pitches = np.diff(by_line[:, 0])
    if pitches.size and (pitches == pitches[0]).all() and pitches[0] != CHUNK_BYTES:
        cure = (
            f"the {pitches[0]}B swizzle"
            if pitches[0] in (32, 64, 128)
            else "lines of 32, 64 or 128 bytes and that swizzle"
        )
        reason = (
            f"Its lines are {pitches[0]} bytes apart and unswizzled, but without a swizzle wgmma reads blocks of "
            f"8 rows by 16 bytes, not row-major rows. Store those blocks, or use {cure}. "
        )
    if major == "K" and given.shape[1] * format.bits > 512:
        reason += "One instruction reads 32 bytes of K (a sparse B, 64), so pass only those columns. "
    if nearest is None:
        return reason + "Its atoms would need a negative stride."
    count, _, descriptor, reads = nearest
    row, k = np.argwhere(reads != given)[0]
    first = f"it reads ({row}, {k}) at {reads[row, k]:#x}, not {given[row, k]:#x}"
    return f"{reason}The nearest, {descriptor}, misses {count} elements: {first}."
