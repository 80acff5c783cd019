"""`Tile`: where an operand's elements lie in shared memory, and the descriptors that read them.

The contiguous dimension (K if K-major, else M or N) is cut into *panels* one swizzle wide. Within a
panel, each index of the other dimension has one *line*. Lines come in *stacks*, each contiguous:

                   panel 0       panel 1
    stack 0     | line 0     |  line 0     |      one step right is `panel_stride` bytes
                | line 1     |  line 1     |
                | ...        |  ...        |
    stack 1     | line 8     |  line 8     |      one step down is `stack_stride` bytes

TMA's packing has a single stack of all lines. A tiled 4-D buffer has one stack per row of its tiles.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from hwsim.errors import InvalidInput, check_choice, check_int, check_ints
from hwsim.layout.swizzles import ATOM_LINES, CHUNK_BYTES, ROW_BYTES, Swizzle
from hwsim.numerics.arrays import Array
from hwsim.numerics.formats import Format, TypeLike, format_of, refuse_fnuz
from hwsim.warpgroup.descriptor import ADDRESS_LIMIT, MAJORS, Descriptor, Major, check_byte_field, check_operand_format

_DENSE_K_BYTES = 32
_M = 64

Offset = TypeVar("Offset", int, Array)


class Steps(NamedTuple):
    """How many bytes a descriptor advances: see `Tile.steps`."""

    k_instruction: int
    k_group: int
    row_group: int


@dataclass(frozen=True)
class Tile:
    """A, or B, as `rows` (its M or N) by `k` elements. Get one from `SharedMemory.tile` or `from_tiled`."""

    address: int
    operand: str
    format: Format
    rows: int
    k: int
    major: Major
    swizzle: int
    stack_lines: int
    stack_stride: int
    panel_stride: int
    stored_k: int
    """`k`, with any padding."""

    @classmethod
    def packed(
        cls,
        shape: tuple[int, int],
        dtype: TypeLike,
        *,
        operand: str,
        swizzle: int | None,
        major: Major = "K",
        address: int = 0,
    ) -> Tile:
        """The packing that TMA writes: panel after panel, each with all of its lines.

        `shape` is (m, k) for A and (k, n) for B. Storage is rounded up to whole atoms, and K to whole
        dense instructions.
        """
        operand, format, pattern = _check_operand(operand), format_of(dtype), Swizzle.of(swizzle)
        refuse_fnuz(format, "The tile")
        major = check_choice("major", major, MAJORS)
        check_operand_format(format, major)
        rows, k = check_ints("shape", shape, 2, 0)[:: 1 if operand == "a" else -1]
        lines = _round_up(max(1, rows if major == "K" else _padded_k(k, format)), ATOM_LINES)
        panel = lines * pattern.line_bytes
        return cls(
            _check_address(address, pattern),
            operand,
            format,
            rows,
            k,
            major,
            pattern.width,
            lines,
            panel,
            panel,
            _padded_k(k, format),
        )

    @classmethod
    def from_tiled(
        cls,
        shape: tuple[int, int, int, int],
        strides: tuple[int, int, int, int] | None = None,
        *,
        dtype: TypeLike,
        operand: str,
        swizzle: int | None,
        address: int = 0,
    ) -> Tile:
        """A tiled 4-D buffer, in which element (i, j) is `buffer[i // r, j // c, i % r, j % c]`.

        The matrix is (m, k) for A and (k, n) for B, and `shape` ends in the tile's (r, c). `strides` are
        bytes, as NumPy gives them, and row-major by default. The contiguous axis decides the major. It
        must be one swizzle wide; the other may hold 8 lines ("small tiles") or any multiple ("large").
        """
        operand, format, pattern = _check_operand(operand), format_of(dtype), Swizzle.of(swizzle)
        refuse_fnuz(format, "The tile")
        check_operand_format(format, "MN")
        size, width = format.bits // 8, pattern.line_bytes
        sizes = check_ints("shape", shape, 4, 1)
        dense = sizes[1] * sizes[2] * sizes[3] * size, sizes[2] * sizes[3] * size, sizes[3] * size, size
        steps = dense if strides is None else check_ints("strides", strides, 4, 0)

        along = 1 if steps[3] == size else 0
        across = 1 - along
        if (steps[2 + along], steps[2 + across]) != (size, sizes[2 + along] * size):
            raise InvalidInput(
                f"A {sizes[2:]} tile of {format} with strides {steps[2:]} is not contiguous. Strides are bytes: "
                f"use {(sizes[3] * size, size)} or {(size, sizes[2] * size)} for the last two."
            )
        if sizes[2 + along] * size != width or sizes[2 + across] % ATOM_LINES:
            raise InvalidInput(
                f"With {pattern}, wgmma cannot read {sizes[2:]} tiles of {format}. "
                f"Make the contiguous axis {width // size} elements long, and the other a multiple of 8."
            )
        for axis in (0, 1):
            if sizes[axis] > 1:
                check_byte_field(f"strides[{axis}]", steps[axis])
        rows, k = (sizes[0] * sizes[2], sizes[1] * sizes[3])[:: 1 if operand == "a" else -1]
        major: Major = "K" if (along == 1) == (operand == "a") else "MN"
        stack_bytes = sizes[2 + across] * width
        stack_stride, panel_stride = (steps[axis] if sizes[axis] > 1 else stack_bytes for axis in (across, along))
        address = _check_address(address, pattern)
        return cls(
            address, operand, format, rows, k, major, pattern.width, sizes[2 + across], stack_stride, panel_stride, k
        )

    @property
    def shape(self) -> tuple[int, int]:
        """(m, k) for A, and (k, n) for B."""
        return (self.rows, self.k) if self.operand == "a" else (self.k, self.rows)

    @property
    def stored_extent(self) -> tuple[int, int]:
        """(rows, k), with the padding that fills whole atoms and instructions."""
        per_line, k = 8 * Swizzle(self.swizzle).line_bytes // self.format.bits, self.stored_k
        if self.major == "K":
            return _round_up(self.rows, ATOM_LINES), _round_up(k, per_line)
        return _round_up(self.rows, per_line), _round_up(k, ATOM_LINES)

    @property
    def size(self) -> int:
        """The bytes from the first element to just past the last."""
        rows, k = self.stored_extent
        return rows * k and self._offset(rows - 1, k - 1) + -(-self.format.bits // 8)

    def addresses(self, *, padded: bool = False) -> Array:
        """The address of each element's first byte, as an int array [M or N index, k]."""
        rows, k = self.stored_extent if padded else (self.rows, self.k)
        if rows * k * self.format.bits > 8 * ADDRESS_LIMIT:
            raise InvalidInput(
                f"A {self.shape} tile of {self.format} is more than shared memory holds. Make it smaller."
            )
        offsets = self._offset(np.arange(rows)[:, None], np.arange(k))
        return Swizzle(self.swizzle).apply(np.asarray(self.address + offsets))

    def descriptor(self, row: int = 0, k: int = 0, *, extent: tuple[int, int] | None = None) -> Descriptor:
        """The descriptor of the sub-tile that starts at M or N index `row`, and at `k`.

        Give `extent`, the (rows, k) that the instruction reads, to check that one descriptor reaches it
        all. By default that is one dense K, and 64 rows of A or all remaining rows of B.
        """
        row, k = check_int("row", row, 0, max(0, self.rows - 1)), check_int("k", k, 0, max(0, self.k - 1))
        return _cached_descriptor(self, row, k, extent if extent is None else check_ints("extent", extent, 2, 1))

    def _descriptor(self, row: int, k: int, extent: tuple[int, ...] | None) -> Descriptor:
        per_chunk = 8 * CHUNK_BYTES // self.format.bits
        units = (ATOM_LINES, per_chunk) if self.major == "K" else (per_chunk, ATOM_LINES)
        for name, value, unit in zip(("row", "k"), (row, k), units, strict=True):
            if value % unit:
                raise InvalidInput(
                    f"No descriptor starts at {name} = {value} of a {self.major}-major {self.format} tile. "
                    f"Use a multiple of {unit}."
                )
        line_step = self._line_step(row, k, self._checked_extent(row, k, extent))
        lbo, sbo = self.panel_stride, line_step
        if self.swizzle and self.major == "K":
            lbo = CHUNK_BYTES  # unused; CuTe writes 1 in the field
        elif not self.swizzle and self.major == "MN":
            lbo, sbo = sbo, lbo
        return Descriptor(
            self.address + self._offset(row, k), lbo, sbo, self.swizzle, major=self.major, origin=(self, row, k)
        )

    def misreading(self, row: int, k: int, extent: tuple[int, int]) -> str | None:
        """Why `descriptor(row, k)` does not reach this extent of the tile, if it does not."""
        try:
            _cached_descriptor(self, row, k, extent)
        except InvalidInput as error:
            return str(error)
        return None

    def steps(self, rows: int, k: int | None = None) -> Steps:
        """The three distances that a GEMM loop adds to its descriptor, for groups of `rows` by `k`.

        They lead to the next dense instruction within a group, the next group along K, and the next
        along M or N. A group's `k` defaults to one swizzle's width, or to one instruction if that is more.
        """
        per_instruction = 8 * _DENSE_K_BYTES // self.format.bits
        default_k = max(per_instruction, 8 * self.swizzle // self.format.bits)
        rows, k = check_int("rows", rows, 1), default_k if k is None else check_int("k", k, 1)
        if k % per_instruction:
            raise InvalidInput(f"A group's k is {k}. Use a multiple of one instruction's {per_instruction}.")
        steps = Steps(self._offset(0, per_instruction), self._offset(0, k), self._offset(rows, 0))
        row, at = np.ogrid[0 : self.rows : rows, 0 : self.k : per_instruction]
        reached = (
            row // rows * steps.row_group + at // k * steps.k_group + at % k // per_instruction * steps.k_instruction
        )
        if (reached != self._offset(row, at)).any():
            raise InvalidInput(
                f"Groups of {rows} by {k} are not evenly spaced in this tile. "
                "Use groups that match its panels and stacks, or call descriptor(row, k) for each instruction."
            )
        for first_row in range(0, self.rows, rows):
            self.descriptor(first_row, extent=(min(rows, self.rows - first_row), per_instruction))
        return steps

    def _offset(self, row: Offset, k: Offset) -> Offset:
        """From the tile's start, before swizzling."""
        width = Swizzle(self.swizzle).line_bytes
        line, along = (row, k) if self.major == "K" else (k, row)
        (stack, line), (panel, byte) = (divmod(line, self.stack_lines), divmod(along * self.format.bits // 8, width))
        offset: Offset = stack * self.stack_stride + panel * self.panel_stride + line * width + byte
        return offset

    def _checked_extent(self, row: int, k: int, extent: tuple[int, ...] | None) -> tuple[int, int]:
        """What the instruction reads. Without an `extent`, B is taken to be read to its last row."""
        if extent is None:
            rows = self.rows - row if self.operand == "b" else min(_M, self.rows - row)
            return rows, 8 * _DENSE_K_BYTES // self.format.bits
        rows, depth = extent
        if row + rows > self.stored_extent[0] or k + depth > self.stored_extent[1]:
            raise InvalidInput(
                f"{rows} rows by {depth} from row {row}, k {k} reach past this tile's {self.rows} by {self.k}. "
                "Use a smaller instruction, or a larger tile."
            )
        first, count = (k, depth) if self.major == "K" else (row, rows)
        per_line = 8 * self.swizzle // self.format.bits
        if self.swizzle and first % per_line + count > per_line and (first % per_line or self.major == "K"):
            raise InvalidInput(
                f"From row {row}, k {k}, the operand would run off the end of a {self.swizzle}-byte line. "
                f"Start at a multiple of {per_line} along the contiguous axis, or use another swizzle."
            )
        return rows, depth

    def _line_step(self, row: int, k: int, extent: tuple[int, int]) -> int:
        """The one distance between the groups of 8 lines that an instruction reads."""
        width = Swizzle(self.swizzle).line_bytes
        if self.stack_lines == ATOM_LINES:
            return self.stack_stride
        first, count = (row, extent[0]) if self.major == "K" else (k, extent[1])
        if first % self.stack_lines + count > self.stack_lines and self.stack_stride != self.stack_lines * width:
            if first % self.stack_lines + ATOM_LINES == self.stack_lines and count <= 2 * ATOM_LINES:
                return self.stack_stride - (self.stack_lines - ATOM_LINES) * width
            raise InvalidInput(
                f"{count} lines from line {first} cross from one large tile of {self.stack_lines} lines into the next, "
                f"which is {self.stack_stride} bytes on, not {self.stack_lines * width}; a descriptor has one stride. "
                "Pass the extent= of an instruction that stays within a tile, or stack the tiles end to end."
            )
        return ATOM_LINES * width


_cached_descriptor = lru_cache(maxsize=1024)(Tile._descriptor)


def _check_operand(operand: str) -> str:
    return check_choice("operand", operand, ("a", "b"))


def _check_address(address: int, pattern: Swizzle) -> int:
    address = check_byte_field("address", address)
    if pattern.width and address % ROW_BYTES:
        raise InvalidInput(
            f"A swizzled tile cannot start at {address:#x}. "
            f"Use a multiple of {ROW_BYTES}, or better of {pattern.atom_bytes}."
        )
    return address


def _padded_k(k: int, format: Format) -> int:
    return _round_up(k, 8 * _DENSE_K_BYTES // format.bits)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
