"""What is suspicious about a descriptor, for the instruction that uses it and the memory that it reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hwsim.errors import InvalidInput, check_choice
from hwsim.layout.swizzles import ATOM_LINES, CHUNK_BYTES, ROW_BYTES, Swizzle
from hwsim.memory import Allocation, Memory
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import Format, TypeLike, format_of
from hwsim.warpgroup.descriptor import ADDRESS_LIMIT, MAJORS, Descriptor, Major

if TYPE_CHECKING:
    from hwsim.isa import Instruction


class Lint(NamedTuple):
    """`code` is "illegal", "overlap", "misaligned", "outside", "unassigned-bits" or the harmless "ignored-field"."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}"


def operand_of(
    op: Instruction | str | None, operand: str = "a", shape: tuple[int, int] | None = None, dtype: TypeLike = None
) -> tuple[tuple[int, int], Format]:
    """The (M or N, K) and type that a descriptor is read with. By default, 64 rows of one dense K of f16."""
    operand = check_choice("operand", operand, ("a", "b"))
    if op is None:
        format = format_of(dtype or "f16")
        return shape or (64, 256 // format.bits), format
    from hwsim.isa import instruction  # a query by shape alone stays quick without it

    if (op := instruction(op)).unit != "wgmma" or shape or dtype:
        raise InvalidInput("Pass either a wgmma instruction, or a shape and type.")
    rows, cols = op.shape(operand)
    return (rows, cols) if operand == "a" else (cols, rows), op.format(operand)


def lint_descriptor(
    descriptor: Descriptor | int | str,
    op: Instruction | str | None = None,
    operand: str = "a",
    *,
    shape: tuple[int, int] | None = None,
    dtype: TypeLike = None,
    major: Major | None = None,
    memory: Memory | Iterable[Allocation] = (),
) -> list[Lint]:
    """Check it as `operand` of the wgmma `op`, or for a `shape` (M or N, K) and `dtype`.

    With `memory`, every read must stay within the allocation that holds the start.
    """
    descriptor = descriptor if isinstance(descriptor, Descriptor) else Descriptor.from_bits(descriptor)
    shape, format = operand_of(op, operand, shape, dtype)
    major = check_choice("major", major or descriptor.major or "K", MAJORS)
    addresses = descriptor.addresses(shape, format, major)
    if not addresses.size:
        raise InvalidInput(f"shape {shape} has no elements. Pass one instruction's (M or N, K).")
    lines, length = shape if major == "K" else shape[::-1]
    operand_layout = _Reading(descriptor, major, lines, length * format.bits // 8)
    allocations = list(memory.allocations.values() if isinstance(memory, Memory) else memory)
    stray = descriptor.stray_bits_complaint()
    illegal = Lint("illegal", f"wgmma reads only 16-bit types MN-major. Store {format} K-major.")
    return [
        *[illegal] * (major == "MN" and format.bits != 16),
        *operand_layout.overlap(addresses, format),
        *operand_layout.misalignment(),
        *_outside(descriptor, addresses, max(1, format.bits // 8), allocations),
        *([Lint("unassigned-bits", stray)] if stray else []),
        *operand_layout.ignored_fields(),
    ]


class _Reading(NamedTuple):
    """An operand of `lines` lines, each `length` bytes long."""

    descriptor: Descriptor
    major: Major
    lines: int
    length: int

    def strides(self) -> Iterator[tuple[str, int, bool]]:
        """The name and size of the step to the next eight lines, then to the next stretch; and whether it is taken."""
        names = ("LBO", "SBO") if self.major == "MN" and not self.descriptor.swizzle else ("SBO", "LBO")
        taken = self.lines > ATOM_LINES, self.length > Swizzle(self.descriptor.swizzle).line_bytes
        return zip(names, self.descriptor.atom_steps(self.major), taken, strict=True)

    def overlap(self, addresses: Array, format: Format) -> Iterator[Lint]:
        distinct = len(set(addresses.ravel().tolist())) * (8 if format.bits == 1 else 1)
        if distinct >= addresses.size:
            return
        groups, fixes = "Row groups" if self.major == "K" else "Atoms", []
        for name, size, _ in self.strides():
            for better in range(atom := Swizzle(self.descriptor.swizzle).atom_bytes, 33 * atom, atom):
                changed = (
                    replace(self.descriptor, lbo=better) if name == "LBO" else replace(self.descriptor, sbo=better)
                )
                mended = changed.addresses((len(addresses), addresses.shape[1]), format, self.major)
                if len(set(mended.ravel().tolist())) * (8 if format.bits == 1 else 1) >= addresses.size:
                    fixes.append(f"{name} should be {better} bytes (field {better // CHUNK_BYTES}), not {size}")
                    break
        fix = ", or ".join(fixes) or "LBO and SBO are both too small"
        yield Lint("overlap", f"{groups} overlap: only {distinct} of {addresses.size} elements are distinct. {fix}.")

    def misalignment(self) -> Iterator[Lint]:
        start, width, offset = self.descriptor.start, self.descriptor.swizzle, self.descriptor.base_offset
        if not width:
            return
        repeat = Swizzle(width).atom_bytes
        if (start - ROW_BYTES * offset) % repeat >= width:
            yield Lint(
                "misaligned",
                f"The start {start:#x} is not in the first line of a {repeat}-byte atom. The XOR uses the absolute "
                f"address, so a writer that used the offset in the tile disagrees. Align the tile to {repeat}.",
            )
        if start % width and start % width + self.length > width:
            yield Lint(
                "misaligned",
                f"From {start:#x}, the operand runs off the end of a {width}-byte line. Start a new panel.",
            )
        for name, size, taken in self.strides():
            if taken and size % repeat:
                yield Lint(
                    "misaligned",
                    f"{name} is {size} bytes, so atoms leave the swizzle's repeat. Use a multiple of {repeat}.",
                )

    def ignored_fields(self) -> Iterator[Lint]:
        for name, size, taken in self.strides():
            if not taken and size > CHUNK_BYTES:  # libraries write 0 or 1 in a field that they know is unused
                yield Lint("ignored-field", f"{name} is {size} bytes, but this operand never steps over it.")
        if self.descriptor.base_offset and not self.descriptor.swizzle:
            yield Lint("ignored-field", "The base offset means nothing without a swizzle.")


def _outside(descriptor: Descriptor, addresses: Array, size: int, allocations: list[Allocation]) -> Iterator[Lint]:
    home = next((each for each in allocations if each.address <= descriptor.start < each.end), None)
    if allocations and home is None:
        yield Lint("outside", f"The start {descriptor.start:#x} is in no allocation.")
    home = home or Allocation("all that a descriptor can reach", 0, ADDRESS_LIMIT)
    if (stray := (addresses < home.address) | (addresses + size > home.end)).any():
        row, k = np.argwhere(stray)[0]
        other = next((f", in {each}" for each in allocations if each.address <= addresses[row, k] < each.end), "")
        yield Lint(
            "outside",
            f"{stray.sum()} of {stray.size} elements lie outside {home}. The first is ({row}, {k}), at "
            f"{addresses[row, k]:#x}{other}.",
        )
