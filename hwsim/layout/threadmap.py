"""`Layout`: which element of a matrix each thread holds in each of its registers.

The accumulator of `mma.m16n8k16` looks like this, as thread.value:

            col 0  col 1  col 2  col 3  ...  col 7
    row 0    0.0    0.1    1.0    1.1         3.1
    row 1    4.0    4.1    5.0    5.1         7.1
    ...
    row 8    0.2    0.3    1.2    1.3         3.3

Write the thread as digits, (thread % 4, thread // 4). The first moves two columns per step and the
second one row. The value's digits, (value % 2, value // 2), move one column and eight rows. Every
fragment layout is such a sum of steps, so a layout is just its list of digits, which are called modes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.errors import check_int, check_type
from hwsim.layout.reuse import Reuse, compare
from hwsim.numerics.arrays import Array

WARP_THREADS = 32
WARPGROUP_THREADS = 128


class Mode(NamedTuple):
    """A digit that counts to `size`, and how far each count moves. No movement means copies.

    `product` moves between the independent products that one instruction may run side by side.
    """

    size: int
    row: int = 0
    col: int = 0
    product: int = 0


class Place(NamedTuple):
    """An element, and where one thread holds it: as its value number `value`, in `bits` of `register`."""

    row: int
    col: int
    thread: int
    value: int
    register: int
    bits: range

    def __str__(self) -> str:
        where = f"thread {self.thread}, register {self.register}, bits {self.bits[-1]}:{self.bits[0]}"
        return f"({self.row}, {self.col}): {where}"


@dataclass(frozen=True)
class Layout:
    """A (rows, columns) matrix spread over threads. Modes are listed fastest first.

    Values fill a thread's registers in order from the low bits up, and take `bits` bits each. With `used_bits`,
    the element is only that part of them. `warp_threads` is the size of a warp, or of AMD's wave.
    """

    shape: tuple[int, int]
    thread_modes: tuple[Mode, ...]
    value_modes: tuple[Mode, ...]
    bits: int = 32
    axes: tuple[str, str] = field(default=("row", "col"), compare=False)
    used_bits: range | None = None
    warp_threads: int = field(default=WARP_THREADS, compare=False)

    def __post_init__(self) -> None:
        # One spelling per map, so that equal maps compare equal.
        object.__setattr__(self, "thread_modes", _coalesce(self.thread_modes))
        object.__setattr__(self, "value_modes", _coalesce(self.value_modes))

    @property
    def threads(self) -> int:
        return math.prod(mode.size for mode in self.thread_modes)

    @property
    def values(self) -> int:
        """Elements per thread."""
        return math.prod(mode.size for mode in self.value_modes)

    @property
    def register_bits(self) -> int:
        return max(32, self.bits)

    @property
    def registers(self) -> int:
        """Registers per thread."""
        return -(-self.values * self.bits // self.register_bits)

    @property
    def products(self) -> int:
        """How many matrices the threads hold: four for f16 `mma.m8n8k4`, an MFMA's blocks, or one."""
        return 1 + sum((mode.size - 1) * mode.product for mode in self.thread_modes + self.value_modes)

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape of what the threads hold together: `shape`, after an axis of products if needed."""
        return self.shape if self.products == 1 else (self.products, *self.shape)

    @cached_property
    def coords(self) -> Array:
        """The (row, column) of each value, as a read-only int array [thread, value, 2]."""
        return _frozen(_offsets(self.thread_modes)[:, None, :2] + _offsets(self.value_modes)[None, :, :2])

    @cached_property
    def product_of_thread(self) -> Array:
        """Which of the `products` each thread's first value belongs to."""
        return _frozen(_offsets(self.thread_modes)[:, 2])

    @cached_property
    def product_of_value(self) -> Array:
        """Which of the `products` each value belongs to, as [thread, value]."""
        return _frozen(self.product_of_thread[:, None] + _offsets(self.value_modes)[:, 2])

    @cached_property
    def flat_index(self) -> Array:
        """Each value's index in the flattened `array_shape`, as [thread, value]."""
        rows, cols = self.shape
        return _frozen((self.product_of_value * rows + self.coords[..., 0]) * cols + self.coords[..., 1])

    @cached_property
    def _first_holder(self) -> Array:
        first: Array = np.unique(self.flat_index, return_index=True)[1]
        return first.reshape(self.array_shape)

    def distribute(self, matrix: Array) -> Array:
        """The elements of `matrix` as the threads hold them, [thread, value]."""
        outer = matrix.shape[: matrix.ndim - len(self.array_shape)]
        return matrix.reshape(*outer, math.prod(self.array_shape)).take(self.flat_index, axis=-1)

    def collect(self, values: Array) -> Array:
        """The matrix that [thread, value] makes up. Of several copies, the first counts."""
        return values.reshape(*values.shape[:-2], self.flat_index.size).take(self._first_holder, axis=-1)

    def holders(self, product: int = 0) -> Array:
        """The (thread, value) that holds each element of one product, as [row, column, 2]."""
        product = check_int("product", product, 0, self.products - 1)
        return np.stack(divmod(self._first_holder.reshape(-1, *self.shape)[product], self.values), axis=-1)

    def locate(self, row: int, col: int, product: int = 0) -> tuple[Place, ...]:
        """Every place that holds this element, the one that counts first."""
        limits = zip(("product", *self.axes), (product, row, col), (self.products, *self.shape), strict=True)
        product, row, col = (check_int(name, index, 0, size - 1) for name, index, size in limits)
        holders = np.argwhere(self.flat_index == (product * self.shape[0] + row) * self.shape[1] + col)
        return tuple(self._place(thread, value) for thread, value in holders.tolist())

    def contents(self, thread: int, register: int | None = None) -> tuple[Place, ...]:
        """The elements in one register of a thread, or in all of them, from the low bits up."""
        thread, values = check_int("thread", thread, 0, self.threads - 1), range(self.values)
        if register is not None:
            count = self.register_bits // self.bits
            values = values[check_int("register", register, 0, self.registers - 1) * count :][:count]
        return tuple(self._place(thread, value) for value in values)

    def reuse_as(self, other: Layout, at: tuple[int, int] = (0, 0)) -> Reuse:
        """Whether the block at `at`, converted element by element, is already in the `other` layout."""
        return compare(self, check_type("other", other, Layout, "op.layout('a')"), at)

    def cute(self) -> str:
        """CuTe's (thread, value) layout, as shape:stride. It indexes column-major, and B as (N, K)."""
        rows, cols = self.shape
        weights = (cols, 1, rows * cols) if self.axes[0] == "k" else (1, rows, rows * cols)

        def nested(number: Callable[[Mode], int]) -> str:
            groups = (
                [str(number(mode)) for mode in modes or (Mode(1),)] for modes in (self.thread_modes, self.value_modes)
            )
            return "({},{})".format(*(group[0] if len(group) == 1 else f"({','.join(group)})" for group in groups))

        return f"{nested(lambda mode: mode.size)}:{nested(lambda mode: int(np.dot(mode[1:], weights)))}"

    def __str__(self) -> str:
        return self.cute()

    def _place(self, thread: int, value: int) -> Place:
        register, low = divmod(value * self.bits, self.register_bits)
        row, col = self.coords[thread, value].tolist()
        used = self.used_bits or range(self.bits)
        return Place(row, col, thread, value, register, range(low + used.start, low + used.stop))

    def transposed(self) -> Layout:
        """The same registers, seen as the transposed matrix."""

        def swap(modes: tuple[Mode, ...]) -> tuple[Mode, ...]:
            return tuple(mode._replace(row=mode.col, col=mode.row) for mode in modes)

        threads, values = swap(self.thread_modes), swap(self.value_modes)
        return replace(self, shape=self.shape[::-1], thread_modes=threads, value_modes=values, axes=self.axes[::-1])

    def with_bits(self, bits: int) -> Layout:
        """The same map for elements of another width."""
        return self if bits == self.bits else replace(self, bits=bits, used_bits=None)


def _coalesce(modes: tuple[Mode, ...]) -> tuple[Mode, ...]:
    merged: list[Mode] = []
    for mode in (Mode(*mode) for mode in modes):
        if merged and mode[1:] == tuple(merged[-1].size * step for step in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * mode.size)
        elif mode.size > 1:
            merged.append(mode)
    return tuple(merged)


def _offsets(modes: tuple[Mode, ...]) -> Array:
    """The (row, column, product) that each number reaches."""
    offsets = np.zeros((1, 3), np.int64)
    for size, *step in modes:
        offsets = (np.arange(size)[:, None, None] * step + offsets).reshape(-1, 3)
    return offsets


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
