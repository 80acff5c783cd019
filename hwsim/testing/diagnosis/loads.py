"""Mistakes in loading a matrix through a pointer and a leading dimension, as wmma, ldmatrix and TILELOADD do.

A matrix is stored as *lines*: rows if it is row-major, else columns. A kernel finds an element in two steps, and the
leading dimension may be wrong in either or both:

    address = (first line of the tile) * ld  +  (line within the tile) * ld  +  place along the line
              the kernel's own pointer          the load's stride operand
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np

from hwsim.amx import vnni_pack, vnni_unpack
from hwsim.layout.swizzles import CHUNK_BYTES
from hwsim.numerics.arrays import Array
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import (
    Cause,
    Misreading,
    Reader,
    blocks_of,
    either_or_both,
    from_blocks,
    misreading_of,
    rows_of,
    shuffled_tiles,
    take_or_zero,
)
from hwsim.testing.diagnosis.units import AMX

_TILE_LINES = (16, 8, 32, 64)
_PADDINGS = (1, 4, 8, 16)
_SEARCH_DISTANCE = 256
_OFFSETS = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True, eq=False)
class _Stored:
    """An operand [M or N, k] in memory. `group` neighbouring k share a line: all, one, or a VNNI word's."""

    name: str
    order: str
    codes: Array
    group: int | None

    @cached_property
    def lines(self) -> Array:
        if self.group is None:
            return np.ascontiguousarray(self.codes)
        return np.ascontiguousarray(self.codes.T if self.group == 1 else vnni_pack(self.codes.T))

    @property
    def ld(self) -> int:
        return int(self.lines.shape[1])

    @property
    def line(self) -> str:
        return "column" if self.order == "column-major" else "row"

    def place(self, indices: Array) -> tuple[Array, Array]:
        """The line of each element of these rows or columns, and its place along the line."""
        index, k = indices[:, None], np.arange(self.codes.shape[1])
        if self.group is None:
            return index, k
        return k // self.group, index * self.group + k % self.group

    def read(
        self, indices: Array, *, outer: int | Array, inner: int | Array, height: int = 1, offset: int = 0
    ) -> Array:
        """With tiles of `height` lines, found by the leading dimension `outer` and read by `inner`."""
        line, along = self.place(indices)
        addresses = line // height * height * outer + line % height * inner + along + offset
        inside = (addresses >= 0) & (addresses < self.lines.size)
        return np.asarray(self.lines.take(addresses, mode="clip") * inside)

    def read_from_padded(self, indices: Array, *, padding: int) -> Array:
        """As if the lines were dense, when zeros follow each."""
        line, along = self.place(indices)
        return take_or_zero(self.lines, *np.divmod(line * self.ld + along, self.ld + padding))

    def read_swizzled(self, indices: Array, *, shift: int, mask: int) -> Array:
        line, along = self.place(indices)
        return take_or_zero(self.lines, line, along ^ (line >> shift & mask) * (CHUNK_BYTES // self.codes.itemsize))

    def __str__(self) -> str:
        return f"{self.order} {self.name}"


def _storages(case: Case) -> tuple[list[_Stored], list[_Stored]]:
    """The ways in which A, and B, may be stored."""
    return (
        [_Stored("A", "row-major", case.a, None), _Stored("A", "column-major", case.a, 1)],
        [_Stored("B", "row-major", case.b, 1), _Stored("B", "column-major", case.b, None)],
    )


def leading_dimensions(case: Case) -> Iterator[Misreading]:
    of_a, of_b = _storages(case)
    for stored in (*of_a, *of_b):
        yield from _wrong_strides(case, stored)
    # Both operands at once: their strides trade places, or both are a tile's width.
    for a, b in product(of_a, of_b):
        pairs = [(b.ld, a.ld), *((ld, ld) for ld in dict.fromkeys((16, case.k_step, *case.shape)))]
        for (a_ld, b_ld), height in product(pairs, (None, _TILE_LINES[0])):
            if a_ld != a.ld and b_ld != b.ld:
                text = f"The leading dimensions of {a} and {b} are {a_ld} and {b_ld}"
                text += f" within each tile of {height} x {height}" if height else ""
                cause = Cause("leading-dimension", f"{text}. They should be {a.ld} and {b.ld}.")
                yield Misreading(cause, _load_stride(a, a_ld, height), _load_stride(b, b_ld, height))


def packed_leading_dimensions(case: Case) -> Iterator[Misreading]:
    yield from _wrong_strides(case, _Stored("B", "VNNI-packed", case.b, 4 // case.b.itemsize))


def _load_stride(stored: _Stored, ld: int, height: int | None) -> Reader:
    """`ld` is used within tiles of `height` lines, or with None throughout."""
    return partial(stored.read, outer=stored.ld if height else ld, inner=ld, height=height or 1)


def _wrong_strides(case: Case, stored: _Stored) -> Iterator[Misreading]:
    right, size = stored.ld, stored.codes.itemsize
    if AMX in case.units.names:  # its stride counts bytes, and wmma's counts elements
        reasons = {right // size: ", as if elements were passed for bytes"}
    else:
        reasons = {right * size: ", as if bytes were passed for elements"}
    candidates = (*case.shape, 8, 16, 32, 64, 128, 2 * right, right // 2, 4 * right, right // 4, *reasons, 1)
    heights = [height for height in _TILE_LINES if height < len(stored.lines)]

    def mistake(text: str, reader: Reader) -> Misreading:
        return misreading_of(stored.name, Cause("leading-dimension", text), reader)

    for ld in dict.fromkeys((*candidates, *(right + padding for padding in _PADDINGS), *_fitted_strides(case, stored))):
        if ld in (right, 0):
            continue
        wrong = f"a leading dimension of {ld}{reasons.get(ld, '')}. It should be {right}."
        yield mistake(f"The kernel loads {stored} with {wrong}", _load_stride(stored, ld, None))
        for height in heights:
            text = f"The kernel finds each tile of {height} {stored.line}s of {stored}, but loads it with {wrong}"
            yield mistake(text, _load_stride(stored, ld, height))
            text = f"The pointer to each tile of {height} {stored.line}s of {stored} is computed with {wrong}"
            yield mistake(text, partial(stored.read, outer=ld, inner=right, height=height))
    for padding in _PADDINGS:
        text = f"The kernel loads {stored} with a leading dimension of {right}, but its {stored.line}s are padded."
        yield mistake(f"{text} It should be {right + padding}.", partial(stored.read_from_padded, padding=padding))


def _fitted_strides(case: Case, stored: _Stored) -> list[int]:
    """Of all leading dimensions near the right one, those that come closest to the first wrong output."""
    row, col = divmod(int(case.wrong.argmax()), len(case.b))
    operand = "AB".index(stored.name)
    index, other = (row, case.b[col]) if stored.name == "A" else (col, case.a[row])
    lds = np.arange(max(1, stored.ld - _SEARCH_DISTANCE), stored.ld + _SEARCH_DISTANCE)[:, None]
    sums = case.values(stored.read(np.array([index]), outer=lds, inner=lds), operand) @ case.values(other, 1 - operand)
    target = case.output_values(case.actual[row, col : col + 1]) - case.values(case.c[row, col : col + 1], 2)
    errors = np.abs(sums - target)
    return [int(lds[i, 0]) for i in np.argsort(errors)[:3] if errors[i] <= 2 * case.slack[row, col]]


def pointer_offsets(case: Case) -> Iterator[Misreading]:
    """A load that starts a few elements off. Offsets of whole rows of the output are `placement`'s."""
    for stored in (each for storages in _storages(case) for each in storages):
        along_k = 1 if stored.group is None else stored.ld
        for distance, sign in product(dict.fromkeys((*_OFFSETS, *(along_k * x for x in _OFFSETS))), (1, -1)):
            count, noun = (distance, "element") if distance % stored.ld else (distance // stored.ld, stored.line)
            amount = f"{count} {noun}{'s' if count > 1 else ''}"
            text = f"The load of {stored} starts {amount} too {'late' if sign > 0 else 'early'}."
            reader = partial(stored.read, outer=stored.ld, inner=stored.ld, offset=sign * distance)
            yield misreading_of(stored.name, Cause("load-offset", text), reader)


def one_sided_swizzles(case: Case) -> Iterator[Misreading]:
    """A kernel's own swizzle, which its writer applies and its loads forget, or the reverse."""
    of_a, of_b = _storages(case)
    for shift, mask in product(range(3), (7, 3, 1, 4, 6, 2, 15)):
        line = f"(line >> {shift})" if shift else "line"
        formula = f"only one side XORs the number of each 16-byte chunk with {line} & {mask}."
        readers = {each: partial(each.read_swizzled, shift=shift, mask=mask) for each in (*of_a, *of_b)}
        for stored, reader in readers.items():
            cause = Cause("swizzle", f"The writer and the loads of {stored} disagree: {formula}")
            yield misreading_of(stored.name, cause, reader)
        for a, b in product(of_a, of_b):
            cause = Cause("swizzle", f"The writers and the loads of {a} and {b} disagree: {formula}")
            yield Misreading(cause, readers[a], readers[b])


def transposes(case: Case) -> Iterator[Misreading]:
    a, b = case.a, case.b
    read_by_columns = rows_of(a.reshape(a.shape[::-1]).T), rows_of(b.T.reshape(b.shape))
    stored_by_columns = rows_of(a.T.reshape(a.shape)), rows_of(b.reshape(b.shape[::-1]).T)
    yield from either_or_both("transposed", "The kernel reads the transpose of {}.", *read_by_columns)
    yield from either_or_both("transposed", "The kernel is given the transpose of {}.", *stored_by_columns)
    hints = {8: ", as with a wrong .trans on ldmatrix", 16: ", as when a fragment's row or col order is wrong"}
    for side in (8, 16, 32, 64):
        sources = np.arange(side * side).reshape(side, side).T
        text = f"Each {side} x {side} tile of {{}} is transposed{hints.get(side, '')}."
        readers = (shuffled_tiles(x, sources) if side <= min(x.shape) else None for x in (a, b))
        yield from either_or_both("transposed", text, *readers)


def vnni(case: Case) -> Iterator[Misreading]:
    """B is not packed as AMX needs it."""
    b, (n, k), group = case.b.T, case.b.shape, 4 // case.b.itemsize
    if case.formats[1].bits not in (8, 16) or k % group:
        return
    place = f"B[k, n] belongs in row k // {group}, element {group} n + k % {group}. Use hwsim.amx.vnni_pack."
    guesses = {"B is not VNNI-packed": vnni_unpack(b.reshape(k // group, -1))}
    depth, width = min(k, 16 * group), min(n, 16)
    if not (k % depth or n % width):
        tiles = blocks_of(b, depth, width)
        guesses["B's tiles are not VNNI-packed"] = from_blocks(
            vnni_unpack(tiles.reshape(*tiles.shape[:2], depth // group, -1))
        )
    guesses["B is transposed, not VNNI-packed"] = vnni_unpack(b.T.reshape(k // group, -1))
    (word, element), (tile, col) = np.divmod(np.arange(k)[:, None], group), np.divmod(np.arange(n), 16)
    addresses = (word // 16 * 16 * group + word % 16) * n + tile * 16 + col * group + element
    guesses["B is not VNNI-packed, and is loaded with its own row stride"] = take_or_zero(b, *np.divmod(addresses, n))
    other = 2 if group == 4 else 4
    if k % other == 0:
        packed = b.reshape(k // other, other, n).swapaxes(1, 2).reshape(k // group, -1)
        guesses[f"B is packed in groups of {other}"] = vnni_unpack(packed)
    guesses["B is VNNI-packed twice"] = vnni_pack(b).reshape(k, n)
    for text, read in guesses.items():
        yield Misreading(Cause("not-vnni-packed", f"{text}: {place}"), b=rows_of(read.T))
