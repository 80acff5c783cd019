"""`FragmentedArray`: a matrix held in the registers of a warpgroup."""

from __future__ import annotations

from typing import Any

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.layout import Layout
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits, as_bits_of, as_numpy
from hwsim.numerics.formats import Format, TypeLike, format_of
from hwsim.numerics.packing import pack_codes, unpack_codes


class FragmentedArray:
    """A matrix, and the layout that says which thread and register holds each element.

    The elements are stored as the matrix, which is what a chain of wgmmas reads and writes.
    """

    def __init__(self, matrix: BitArray, layout: Layout) -> None:
        self._matrix = matrix  # never changed in place, so it can be shared
        self.layout = layout.with_bits(matrix.format.bits)

    @classmethod
    def from_numpy(cls, array: ArrayLike, layout: Layout, *, dtype: TypeLike = None) -> FragmentedArray:
        """Spread a matrix over the threads."""
        matrix = as_bits(array, "array", dtype)
        if matrix.shape != layout.array_shape:
            raise InvalidInput(f"array has shape {matrix.shape}. Pass the layout's shape, {layout.array_shape}.")
        return cls(matrix.with_codes(matrix.codes.copy()), layout)

    @classmethod
    def from_registers(cls, registers: ArrayLike, layout: Layout, dtype: TypeLike) -> FragmentedArray:
        """Take each thread's registers as they are, as uint32 [thread, register]."""
        format, words = format_of(dtype), as_numpy(registers, "registers")
        layout = layout.with_bits(format.bits)
        shape, word = (layout.threads, layout.registers), np.dtype(f"uint{layout.register_bits}")
        if words.shape != shape or words.dtype.kind not in "iu" or words.itemsize != word.itemsize:
            raise InvalidInput(f"registers is {words.dtype} of shape {words.shape}. Pass {word} of shape {shape}.")
        return cls(BitArray(layout.collect(unpack_codes(words.view(word), format.bits)), format), layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.array_shape

    @property
    def format(self) -> Format:
        return self._matrix.format

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.dtype

    @property
    def registers(self) -> Array:
        """A copy of the registers, as uint32 [thread, register]."""
        return pack_codes(
            self.layout.distribute(self._matrix.codes), self.format.bits, f"uint{self.layout.register_bits}"
        )

    def to_numpy(self) -> Array:
        """A copy of the matrix."""
        return self._matrix.to_numpy().copy()

    def matrix(self) -> BitArray:
        return self._matrix

    def take_over(self, matrix: BitArray) -> None:
        """`assign`, for a matrix that is known to fit and that nobody else will change."""
        self._matrix = matrix

    def assign(self, source: ArrayLike | FragmentedArray, *, dtype: TypeLike = None) -> None:
        """Overwrite the registers with a matrix, or another fragment, of the same shape and type."""
        given = source.matrix() if isinstance(source, FragmentedArray) else source
        self.take_over(self.from_numpy(as_bits_of(given, "source", self.format, dtype), self.layout).matrix())

    def __repr__(self) -> str:
        return f"<FragmentedArray {self.shape} of {self.format}, {self.layout.registers} registers per thread>"
