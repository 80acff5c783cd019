"""`FragmentedArray`: an array in the registers of a warpgroup, a value-level twin of JAX Mosaic GPU's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, NoReturn

import numpy as np

from hwsim.errors import InvalidInput, check_choice, check_int, check_ints, check_type
from hwsim.layout import Layout
from hwsim.layout.registers import from_registers, to_registers
from hwsim.memory import Memory
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits, as_bits_of
from hwsim.numerics.formats import B1, F64, FloatFormat, Format, TypeLike, format_of, refuse_fnuz
from hwsim.warpgroup import elementwise, places, reduction
from hwsim.warpgroup.arrangement import TILE_COLS, TILE_ROWS, Arrangement, arrange
from hwsim.warpgroup.tile import Tile
from hwsim.warpgroup.transfer import Transfer
from hwsim.warpgroup.usage import Usage

Operand = Any
"""A `FragmentedArray`, or a scalar. A Python number takes the type of the array that it meets."""


class FragmentedArray:
    """An array, and the layout that says which thread and register holds each element.

    Every operator is one instruction, rounded by itself, and gives a new array. `kind` is "splat", "strided",
    "wgmma" or "wgmma_row". The elements are stored as the array, which is what a chain of wgmmas reads and writes.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to this class

    def __init__(self, elements: BitArray, arrangement: Arrangement) -> None:
        self.usage = Usage()
        self._held = elements  # a scalar for a splat; never changed in place, so it can be shared
        self._arrangement = arrangement.with_bits(elements.format.bits)

    @classmethod
    def from_numpy(
        cls, array: ArrayLike, layout: Layout | str = "wgmma", *, dtype: TypeLike = None, vec_size: int | None = None
    ) -> FragmentedArray:
        """Spread an array over the threads, by a kind's name or an instruction's layout."""
        bits = as_bits(array, "array", dtype)
        refuse_fnuz(bits.format, "array")
        arrangement = arrange(layout, bits.shape, bits.format.bits, vec_size)
        if arrangement.kind == "splat":
            raise InvalidInput("A splat holds one value. Use FragmentedArray.splat(value, shape).")
        return cls(bits.with_codes(bits.codes.copy()), arrangement)

    @classmethod
    def from_registers(cls, registers: ArrayLike, layout: Layout, dtype: TypeLike) -> FragmentedArray:
        """Take each thread's registers as they are, as uint32 [thread, register]."""
        format = format_of(dtype)
        layout = check_type("layout", layout, Layout, "op.layout('d')").with_bits(format.bits)
        return cls.from_numpy(from_registers(registers, layout, format, "registers"), layout)

    @classmethod
    def splat(
        cls, value: ArrayLike, shape: tuple[int, ...] = (), layout: Layout | str = "splat", *, dtype: TypeLike = None
    ) -> FragmentedArray:
        """`value` in every element. A Python number becomes `dtype`, by default f32, s32 or b1."""
        default = {float: "f32", int: "s32"}.get(type(value))
        scalar = _scalar(value, format_of(dtype or default)) if default else as_bits(value, "value", dtype)
        if scalar.shape:
            raise InvalidInput(f"value has shape {scalar.shape}. Pass a scalar, or use from_numpy.")
        arrangement = arrange(layout, _shape(shape), scalar.format.bits)
        stored = () if arrangement.kind == "splat" else arrangement.shape
        return cls(scalar.with_codes(np.broadcast_to(scalar.codes.copy(), stored)), arrangement)

    @classmethod
    def load_strided(cls, ref: ArrayLike, *, dtype: TypeLike = None, vec_size: int | None = None) -> FragmentedArray:
        """In the strided layout, by default with vectors of 8 bytes."""
        return cls.from_numpy(ref, "strided", dtype=dtype, vec_size=vec_size)

    @classmethod
    def load_tiled(
        cls,
        ref: Memory | ArrayLike,
        swizzle: int,
        *,
        address: int = 0,
        shape: tuple[int, int] | None = None,
        dtype: TypeLike = None,
    ) -> FragmentedArray:
        """The inverse of `store_tiled`. From a `Memory`, it needs the matrix's `shape` and `dtype`."""
        values, matrix_shape = places.load_tiled(ref, swizzle, address, shape, dtype)
        arrangement = arrange("wgmma", matrix_shape, values.format.bits)
        return cls(values.with_codes(arrangement.layout.collect(values.codes)), arrangement)

    transfer_tiled = staticmethod(Transfer.plan)

    @property
    def _elements(self) -> BitArray:
        self.usage.touch()
        return self._held

    @property
    def shape(self) -> tuple[int, ...]:
        return self._arrangement.shape

    @property
    def kind(self) -> str:
        return self._arrangement.kind

    @property
    def layout(self) -> Layout:
        """The thread map. A strided array counts as one row, a row vector as one column, and a splat as 1 x 1."""
        return self._arrangement.layout

    @property
    def format(self) -> Format:
        return self._held.format

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.dtype

    @property
    def registers(self) -> Array:
        """A copy of the registers, as uint32 [thread, register]; uint64 for 64-bit types."""
        return to_registers(self._elements.with_codes(self._elements.codes.reshape(self.layout.shape)), self.layout)

    def to_numpy(self) -> Array:
        """A copy of the array."""
        return self.matrix().to_numpy().copy()

    def matrix(self) -> BitArray:
        elements = self._elements
        return elements.with_codes(np.broadcast_to(elements.codes, self.shape)) if self.kind == "splat" else elements

    def assign(self, source: ArrayLike | FragmentedArray, *, dtype: TypeLike = None) -> None:
        """Overwrite the registers with a scalar, an array or another fragment, of the same shape and type."""
        if (
            isinstance(source, FragmentedArray)
            and source.kind != "splat"
            and source.layout.with_bits(self.layout.bits) != self.layout
        ):
            why = f" {source.layout.reuse_as(self.layout)}" if source.layout.shape == self.layout.shape else ""
            raise InvalidInput(f"source is in another layout.{why} To rearrange it anyway, pass source.to_numpy().")
        given = as_bits_of(
            source._elements if isinstance(source, FragmentedArray) else source, "source", self.format, dtype
        )
        if given.shape not in ((), self._elements.shape):
            raise InvalidInput(f"source has shape {given.shape}. Pass a scalar, or shape {self._elements.shape}.")
        self.take_over(given.with_codes(np.broadcast_to(given.codes.copy(), self._elements.shape)))

    def take_over(self, elements: BitArray) -> None:
        """`assign`, for elements that are known to fit and that nobody else will change."""
        self._held = elements

    def peek(self) -> BitArray:
        """The elements, for a wgmma, which tracks its own accesses."""
        return self._held

    def _pointwise(self, name: str, *others: Operand, reverse: bool = False) -> FragmentedArray:
        operands, arrangement = _aligned([self, *others], self.format)
        return FragmentedArray(elementwise.apply(name, *operands[:: -1 if reverse else 1]), arrangement)

    __add__, __radd__ = partialmethod(_pointwise, "add"), partialmethod(_pointwise, "add", reverse=True)
    __sub__, __rsub__ = partialmethod(_pointwise, "sub"), partialmethod(_pointwise, "sub", reverse=True)
    __mul__, __rmul__ = partialmethod(_pointwise, "mul"), partialmethod(_pointwise, "mul", reverse=True)
    __truediv__, __rtruediv__ = partialmethod(_pointwise, "div"), partialmethod(_pointwise, "div", reverse=True)
    __mod__, __rmod__ = partialmethod(_pointwise, "rem"), partialmethod(_pointwise, "rem", reverse=True)
    __and__ = __rand__ = partialmethod(_pointwise, "and")
    __or__ = __ror__ = partialmethod(_pointwise, "or")
    __xor__ = __rxor__ = partialmethod(_pointwise, "xor")
    __invert__ = partialmethod(_pointwise, "not")
    __eq__, __ne__ = partialmethod(_pointwise, "eq"), partialmethod(_pointwise, "ne")  # type: ignore[assignment]
    __lt__, __le__ = partialmethod(_pointwise, "lt"), partialmethod(_pointwise, "le")
    __gt__, __ge__ = partialmethod(_pointwise, "gt"), partialmethod(_pointwise, "ge")
    __hash__ = object.__hash__

    def __pos__(self) -> FragmentedArray:
        return self._like(self._elements)

    def __neg__(self) -> FragmentedArray:
        return (
            self._pointwise("neg") if isinstance(self.format, FloatFormat) else self._pointwise("sub", 0, reverse=True)
        )

    def max(self, other: Operand) -> FragmentedArray:
        """The larger of each pair. A NaN wins, and +0 is above -0."""
        return self._pointwise("max", other)

    def min(self, other: Operand) -> FragmentedArray:
        """The smaller of each pair. A NaN wins, and -0 is below +0."""
        return self._pointwise("min", other)

    def select(self, x: Operand, y: Operand) -> FragmentedArray:
        """`x` where this b1 array is true, else `y`."""
        if self.format is not B1:
            raise InvalidInput(f"select needs a b1 array, not {self.format}. Call it on the result of a comparison.")
        typed = [each for each in (x, y) if type(each) not in (int, float)] or [x if type(x) is float else y]
        format = (typed[0] if isinstance(typed[0], FragmentedArray) else self.splat(typed[0])).format
        (condition, chosen, other), arrangement = _aligned([self, x, y], format, first_is_mask=True)
        return FragmentedArray(chosen.with_codes(np.where(condition.codes, chosen.codes, other.codes)), arrangement)

    def exp(self, *, approx: bool = False) -> FragmentedArray:
        """With `approx`, bit for bit `ex2.approx.f32` of x times log2(e).

        Without it, this and the other functions give the float64 result rounded once. A GPU's math library is
        within a few last places of that, but not the same.
        """
        return self._like(elementwise.special_function("exp", self._elements, bool(approx)))

    def sin(self, *, approx: bool = False) -> FragmentedArray:
        """With `approx`, bit for bit `sin.approx.f32`."""
        return self._like(elementwise.special_function("sin", self._elements, bool(approx)))

    def cos(self, *, approx: bool = False) -> FragmentedArray:
        """With `approx`, bit for bit `cos.approx.f32`."""
        return self._like(elementwise.special_function("cos", self._elements, bool(approx)))

    def rsqrt(self, *, approx: bool = False) -> FragmentedArray:
        """With `approx`, bit for bit `rsqrt.approx.f32`."""
        return self._like(elementwise.special_function("rsqrt", self._elements, bool(approx)))

    def astype(self, dtype: TypeLike) -> FragmentedArray:
        """Converted, with each element staying in its thread. s8 to bf16 runs Mosaic GPU's bit trick."""
        return self._like(elementwise.cast(self._elements, format_of(dtype)))

    def bitcast(self, dtype: TypeLike) -> FragmentedArray:
        """The same bits as another type of the same width."""
        format = format_of(dtype)
        if format.bits != self.format.bits:
            raise InvalidInput(
                f"{self.format} and {format} differ in width. Use a {self.format.bits}-bit type, or astype."
            )
        return self._like(BitArray(self._elements.codes, format))

    def __getitem__(self, index: slice | tuple[slice, ...]) -> FragmentedArray:
        """Whole tiles of 64 x 8 from the wgmma layout. Sixteen columns of a 16-bit type are a wgmma's A."""
        self._require("Slicing", "wgmma")
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) > 2 or not all(isinstance(part, slice) and part.step in (None, 1) for part in parts):
            raise InvalidInput(f"{index!r:.80} is not a block. Index with up to two slices, such as [:, 16:32].")
        for part, size, unit in zip(parts, self.shape, (TILE_ROWS, TILE_COLS), strict=False):
            if any(
                check_int("A slice's bound", end, -size, size) % unit
                for end in (part.start, part.stop)
                if end is not None
            ):
                raise InvalidInput(
                    f"{part.start}:{part.stop} would move elements between threads. Cut at multiples of {unit}."
                )
        block = self._elements[parts]
        return FragmentedArray(block, arrange("wgmma", block.shape, self.format.bits))

    def reshape(self, shape: tuple[int, ...]) -> FragmentedArray:
        """Only a splat or strided array can, since no element may change threads."""
        if (shape := _shape(shape)) == self.shape:
            return +self
        self._require("reshape", "splat", "strided")
        if math.prod(shape) != math.prod(self.shape):
            raise InvalidInput(f"{self.shape} cannot become {shape}. Keep the number of elements.")
        elements = (
            self._elements if self.kind == "splat" else self._elements.with_codes(self._elements.codes.reshape(shape))
        )
        return FragmentedArray(elements, arrange(self.kind, shape, self.format.bits, self._arrangement.vec_size))

    def broadcast(self, shape: tuple[int, ...]) -> FragmentedArray:
        """A splat with a larger shape."""
        self._require("broadcast", "splat")
        _check_broadcast(self.shape, shape := _shape(shape))
        return FragmentedArray(self._elements, arrange("splat", shape, self.format.bits))

    def broadcast_minor(self, n: int) -> FragmentedArray:
        """From one value per row to (m, n) in the wgmma layout."""
        self._require("broadcast_minor", "wgmma_row")
        arrangement = arrange("wgmma", (self.shape[0], check_int("n", n, 1)), self.format.bits)
        return FragmentedArray(
            self._elements.with_codes(np.broadcast_to(self._elements.codes[:, None], arrangement.shape)), arrangement
        )

    def foreach(self, function: Callable[[Any, tuple[int, ...]], object]) -> None:
        """Call `function(value, index)` once for each element, thread by thread in register order."""
        if not callable(function):
            raise InvalidInput(f"function is a {type(function).__name__}. Pass a function of (value, index).")
        array, held = self.to_numpy(), self.layout.flat_index.ravel()
        order = np.arange(array.size) if self.kind == "splat" else held[np.sort(np.unique(held, return_index=True)[1])]
        indices = list(np.ndindex(self.shape))
        for flat in order.tolist():
            function(array[indices[flat]], indices[flat])

    def reduce(
        self, op: str | Callable[[FragmentedArray, FragmentedArray], FragmentedArray], axis: int = 1
    ) -> FragmentedArray:
        """Reduce each row in the hardware's order, with "add", "mul", "max", "min" or a function of two arrays."""
        self._require("reduce", "wgmma")
        check_choice("axis", axis, (1, -1))
        combine: reduction.Combine
        if callable(op) and not isinstance(op, np.ufunc):
            combine = partial(_combine_with, op)
        else:
            combine = partial(elementwise.apply, check_choice("op", op, ("add", "mul", "max", "min")))
        values = reduction.reduce_rows(self._by_thread(), self.shape[0] // TILE_ROWS, combine)
        arrangement = arrange("wgmma_row", self.shape[:1], self.format.bits)
        rows = arrangement.layout.collect(values.codes)
        if (arrangement.layout.distribute(rows) != values.codes).any():
            raise InvalidInput("The four threads of a row end with different results. Reduce with a commutative op.")
        return FragmentedArray(values.with_codes(rows[:, 0]), arrangement)

    def reduce_sum(self, scratch: ArrayLike | None = None) -> Any:
        """The sum of a strided array in the hardware's order. `scratch`, four elements, is left as a GPU leaves it."""
        self._require("reduce_sum", "strided")
        total, warps = reduction.reduce_all(self._by_thread(), self._arrangement.vec_size)
        if scratch is not None:
            places.store_untiled(warps.with_codes(np.append(total.codes, warps.codes[1:])), scratch, None, "scratch")
        return total.to_numpy()[()]

    def store_untiled(self, ref: Memory | ArrayLike, *, address: int | None = None) -> None:
        """Into an array of the same shape and type, or row-major into a `Memory` at `address`."""
        places.store_untiled(self.matrix(), ref, address, "ref")

    def store_tiled(
        self, ref: Memory | ArrayLike, swizzle: int, *, address: int | None = None, operand: str = "a"
    ) -> Tile | None:
        """Into swizzled tiles of 64 rows, each one swizzle wide: an array (m / 64, tiles, 64, columns), or a `Memory`.

        In a `Memory`, it allocates room unless given an `address`, and returns the tile that a wgmma can read as
        `operand`; as "b" it is MN-major, which takes a 16-bit type. For an array or a 64-bit type it returns None.
        """
        self._require("store_tiled", "wgmma")
        return places.store_tiled(self._by_thread(), self.shape, ref, swizzle, address, operand)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_numpy(), dtype)

    def __bool__(self) -> NoReturn:
        raise InvalidInput("A FragmentedArray has no one truth value. Use to_numpy().all() or .any().")

    def __repr__(self) -> str:
        return f"<FragmentedArray {self._arrangement}, {self.format}, {self.layout.registers} registers per thread>"

    def _like(self, elements: BitArray) -> FragmentedArray:
        return FragmentedArray(elements, self._arrangement)

    def _by_thread(self) -> BitArray:
        return self._elements.with_codes(self.layout.distribute(self._elements.codes.reshape(self.layout.shape)))

    def _require(self, action: str, *kinds: str) -> None:
        if self.kind not in kinds:
            raise InvalidInput(
                f"{action} needs the {' or '.join(kinds)} layout, but this array is {self._arrangement}. "
                "Store it, and load it in that layout."
            )


def _aligned(
    operands: list[Operand], format: Format, first_is_mask: bool = False
) -> tuple[list[BitArray], Arrangement]:
    """The operands' elements, and the arrangement that they share. Splats and scalars go with any."""
    arrangements = [each._arrangement for each in operands if isinstance(each, FragmentedArray)]
    shared = max(arrangements, key=lambda each: (each.kind != "splat", math.prod(each.shape), len(each.shape)))
    for other in arrangements:
        if other.kind == "splat":
            _check_broadcast(other.shape, shared.shape)
        elif other is not shared and other.with_bits(shared.layout.bits) != shared:
            fix = (
                "Call broadcast_minor on the rows."
                if "wgmma_row" in (shared.kind, other.kind)
                else "Give them one shape and layout."
            )
            raise InvalidInput(
                f"The operands are {shared} and {other}, so their threads hold different elements. {fix}"
            )
    elements = [each._elements if isinstance(each, FragmentedArray) else _scalar(each, format) for each in operands]
    for each in elements[first_is_mask:]:
        if each.format is not format:
            fix = "Convert one with astype" + ", or pass a Python number" * (not each.shape)
            raise InvalidInput(f"The operands are {format} and {each.format}. {fix}.")
    return elements, shared


def _scalar(value: ArrayLike, format: Format) -> BitArray:
    """A Python number is rounded to a float format, as a compiler rounds a literal."""
    if (
        type(value) in (int, float)
        and isinstance(format, FloatFormat)
        and (type(value) is float or abs(value) < 2**1023)
    ):
        return elementwise.cast(BitArray(np.array(float(value)).view(np.uint64), F64), format)
    bits = (
        as_bits_of(value, "A scalar operand", format) if type(value) in (int, float) else as_bits(value, "An operand")
    )
    if bits.shape:
        raise InvalidInput(f"An operand is an array of shape {bits.shape}. Load it with FragmentedArray.from_numpy.")
    return bits


def _combine_with(
    function: Callable[[FragmentedArray, FragmentedArray], FragmentedArray], x: BitArray, y: BitArray
) -> BitArray:
    """Run a user's function on [thread, value], which transposed is a strided array."""
    left, right = (FragmentedArray.load_strided(each.with_codes(each.codes.T), vec_size=1) for each in (x, y))
    result = check_type("op's result", function(left, right), FragmentedArray, "arithmetic on its two arguments")
    return x.with_codes(_aligned([left, result], x.format)[0][1].codes.T)


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    return check_ints("shape", sizes, len(sizes), 0)


def _check_broadcast(small: tuple[int, ...], large: tuple[int, ...]) -> None:
    if len(small) > len(large) or any(x not in (1, y) for x, y in zip(small[::-1], large[::-1], strict=False)):
        raise InvalidInput(f"A splat of shape {small} does not broadcast to {large}. Give it sizes that match, or 1.")
