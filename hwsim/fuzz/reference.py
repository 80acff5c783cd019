"""What a program must compute, in NumPy. It also proves that there is no other right answer.

Each step checks its own operands, and raises `Undefined` unless its result is the same in every order and with every
fusion that a compiler may choose. So a shrinker can try any edit, and never end at a program that proves nothing.

Two things are left open, since IEEE 754 and the compilers leave them so: which NaN a NaN is, and the sign of a zero
that has come through a sum, a minimum or a maximum.
"""

from __future__ import annotations

import math
from collections import ChainMap
from typing import NamedTuple

import numpy as np

from hwsim.errors import muting
from hwsim.fuzz import data
from hwsim.fuzz import language as tiles
from hwsim.fuzz.exactness import capacity, factor_capacity, is_float, is_fp8, largest, sum_capacity
from hwsim.fuzz.language import Block, Buffer, Place, Program, Statement, Tile
from hwsim.fuzz.operators import FOLDS, OPERATORS, Undefined, require
from hwsim.fuzz.trees import buffers_of, outputs_of
from hwsim.numerics.arrays import Array
from hwsim.numerics.conversion import convert
from hwsim.numerics.formats import B1, E2M1, UE8M0, Format, IntFormat, format_of
from hwsim.numerics.lanewise import alu


class Value(NamedTuple):
    """Unless `zero_signs`, each of its zeros may have either sign.

    What is added to a bare product may become the dot's accumulator. `room` is how large that may be.
    """

    array: Array
    zero_signs: bool = True
    room: float | None = None


def initial_arrays(program: Program) -> dict[str, Array]:
    """By name, and in the order of the kernel's parameters."""
    return {buffer.name: _initial(buffer) for buffer in buffers_of(program)}


def _initial(buffer: Buffer) -> Array:
    shape, dtype = buffer.shape, buffer.dtype.dtype
    if buffer.span:
        return np.asarray(data.whole(shape, dtype, *buffer.span, buffer.seed))
    return np.asarray(data.awkward(shape, dtype, getattr(buffer.dtype, "fraction_bits", 0), buffer.seed))


def evaluate(program: Program) -> dict[str, Value]:
    """The buffers that it writes, by name. It raises `Undefined` if they have no one right value."""
    require(bool(outputs_of(program)), "it writes nothing")
    memory = {buffer: _Memory(buffer) for buffer in buffers_of(program)}
    with np.errstate(all="ignore"), muting():
        for program_id in range(program.grid):
            try:
                _Instance(memory, program_id, program.fuses).run(program.body)
            except (ValueError, IndexError) as error:  # NumPy's
                raise Undefined(f"its tiles do not fit together ({error})") from error
    return {each.name: Value(memory[each].array, memory[each].zero_signs) for each in outputs_of(program)}


class _Memory:
    """A buffer. Its elements are only read; or each is written once; or they meet only atomics of one operator."""

    def __init__(self, buffer: Buffer) -> None:
        self.array = _initial(buffer)
        self.zero_signs = True
        self._flat = self.array.reshape(-1)
        self._use: str | None = None
        self._is_written = np.zeros(self._flat.shape, bool)
        self._magnitudes: Array | None = None

    def load(self, offsets: Array) -> Array:
        self._claim("load", offsets)
        return self._flat[offsets]

    def store(self, offsets: Array, value: Value) -> None:
        self._claim("store", offsets, alone=True)
        self._flat[offsets] = value.array
        self.zero_signs &= value.zero_signs

    def update(self, operator: str, offsets: Array, terms: Array, *, alone: bool) -> Array:
        """Gives what was there, which is the same in every order only if the elements are updated `alone`."""
        self._claim(operator, offsets, alone=alone)
        old, dtype, wide = self._flat[offsets], format_of(self._flat.dtype), _widened(self._flat).copy()
        if is_float(dtype):
            if self._magnitudes is None:
                self._magnitudes = _magnitudes(wide)
            np.add.at(self._magnitudes, offsets, _magnitudes(terms))
            require(operator != "add" or self._magnitudes <= capacity(dtype), "an atomic sum may round")
            self.zero_signs = False
        FOLDS[operator].at(wide, offsets, _widened(terms))
        self._flat[:] = _rounded(wide, dtype)
        return old

    def _claim(self, use: str, offsets: Array, *, alone: bool = False) -> None:
        require((offsets >= 0) & (offsets < self._flat.size), "an access is out of bounds")
        require(self._use in (None, use), "a buffer is used in two ways")
        self._use = use
        if alone:
            require(np.unique(offsets).size == offsets.size and ~self._is_written[offsets], "two writes race")
            self._is_written[offsets] = True


class _Instance:
    """One instance of the grid."""

    def __init__(self, memory: dict[Buffer, _Memory], program_id: int, fuses: bool) -> None:
        self._memory = memory
        self._program_id = program_id
        self._fuses = fuses
        self._variables: ChainMap[str, Value] = ChainMap()

    def run(self, block: Block, **own: Value) -> None:
        self._variables = self._variables.new_child(own)
        for statement in block:
            self._execute(statement)
        self._variables = self._variables.parents

    def _execute(self, statement: Statement) -> None:
        match statement:
            case tiles.Assign(variable, value):
                self._assign(variable, self._value(value))
            case tiles.Store(place, value):
                offsets, mask, stored = *self._locate(place), self._value_for(place, value)
                self._memory[place.buffer].store(offsets[mask], stored._replace(array=stored.array[mask]))
            case tiles.Atomic(operator, place, value, old):
                offsets, mask, terms = *self._locate(place), self._value_for(place, value).array
                before = self._memory[place.buffer].update(operator, offsets[mask], terms[mask], alone=bool(old))
                if old:
                    require(mask, "a masked atomic gives no value")
                    self._assign(old, Value(before.reshape(place.shape)))
            case tiles.Loop(counter, trips, body):
                for trip in range(int(self._value(trips).array)):
                    self.run(body, **{counter.name: Value(np.array(trip, np.int32))})
            case tiles.If(condition, then, otherwise):
                self.run(then if self._value(condition).array else otherwise)

    def _assign(self, variable: tiles.Variable, value: Value) -> None:
        _check_type(value, variable)
        home = next((scope for scope in self._variables.maps if variable.name in scope), self._variables)
        home[variable.name] = value

    def _locate(self, place: Place) -> tuple[Array, Array]:
        """The offsets of its elements, and which of them are touched."""
        if isinstance(place, tiles.Pointers):
            mask = self._value(place.mask).array if place.mask else True
            return self._value(place.offsets).array, np.broadcast_to(mask, place.shape)
        origin, size = [int(self._value(each).array) for each in place.origin], place.buffer.dtype.bits // 8
        require(min(origin) >= 0 and origin[-1] * size % 16 == 0, "a window starts where TMA cannot")
        indices = np.moveaxis(np.indices(place.shape), 0, -1) + origin
        return indices @ tiles.row_strides(place.buffer.shape), np.asarray((indices < place.buffer.shape).all(axis=-1))

    def _value_for(self, place: Place, tile: Tile) -> Value:
        require((tile.shape, tile.dtype) == (place.shape, place.buffer.dtype), "a value does not fit its place")
        tile = tiles.without_layout(tile)
        return self._lanewise(tile, may_fuse=False) if isinstance(tile, tiles.Lanewise) else self._value(tile)

    def _value(self, tile: Tile) -> Value:
        value = self._computed(tile)
        value = Value(np.asarray(value.array), value.zero_signs or not is_float(tile.dtype), value.room)
        _check_type(value, tile)
        return value

    def _computed(self, tile: Tile) -> Value:
        match tile:
            case tiles.Constant() | tiles.Argument():
                return Value(np.full(tile.shape, tile.value).astype(tile.dtype.dtype))
            case tiles.Variable(name):
                require(name in self._variables, "a variable has no value")
                return self._variables[name]
            case tiles.ProgramId():
                return Value(np.array(self._program_id, np.int32))
            case tiles.Iota(shape):
                return Value(np.arange(math.prod(shape), dtype=np.int32).reshape(shape))
            case tiles.Load(place, other):
                offsets, mask = self._locate(place)
                loaded = np.full(place.shape, other).astype(tile.dtype.dtype)
                loaded[mask] = self._memory[place.buffer].load(offsets[mask])
                return Value(loaded)
            case tiles.Lanewise():
                return self._lanewise(tile, may_fuse=self._fuses)
            case tiles.Cast(x):
                return _cast(tile, self._value(x))
            case tiles.Reduce() | tiles.Scan():
                return Value(_folded(tile, self._value(tile.x).array), zero_signs=False)
            case tiles.Dot(a, b, c):
                return _product(self._factor(a), self._factor(b), self._value(c).array, sum_capacity(a.dtype, c.dtype))
            case tiles.ScaledDot(a, a_scales, b, b_scales, c):
                rows, columns = self._scaled(a, a_scales), self._scaled(tiles.Transpose(b, (1, 0)), b_scales)
                return _product(rows, columns.T, self._value(c).array, capacity(c.dtype))
            case tiles.Join(x, y):
                left, right = self._value(x), self._value(y)
                return Value(np.stack([left.array, right.array], axis=-1), left.zero_signs and right.zero_signs)
            case _:
                source = self._value(tile.x)
                return source._replace(array=self._moved(tile, source.array))

    def _moved(self, tile: Tile, x: Array) -> Array:
        match tile:
            case tiles.Broadcast():
                return np.broadcast_to(x, tile.shape)
            case tiles.Transpose(_, axes):
                return x.transpose(axes)
            case tiles.Split(_, half):
                require(x.shape[-1] == 2, "only a pair can be split")
                return x[..., half]
            case tiles.Gather(_, indices, axis):
                chosen = self._value(indices).array
                require((chosen >= 0) & (chosen < x.shape[axis]), "a gather is out of bounds")
                return np.take_along_axis(x, chosen, axis)
            case _:  # the elements stay in their order
                return x.reshape(tile.shape)

    def _lanewise(self, tile: tiles.Lanewise, *, may_fuse: bool) -> Value:
        """What goes straight to memory has nothing to be fused with."""
        operands = [self._value(each) for each in tile.operands]
        operator, zero_signs = tile.operator, all(each.zero_signs for each in operands)
        if operator == "fma":
            codes = np.broadcast_arrays(*(each.array.view(tile.dtype.code_dtype) for each in operands))
            return Value(np.asarray(alu(f"fma.rn.{tile.dtype}", *codes)).view(tile.dtype.dtype), zero_signs)
        arrays = tuple(_widened(each.array) for each in operands)
        result = np.asarray(OPERATORS[operator](*arrays))
        if is_float(tile.dtype) and operator == "mul" and may_fuse:
            require(
                _magnitudes(arrays[0]) * _magnitudes(arrays[1]) <= capacity(tile.dtype),
                "a product that rounds may be fused",
            )
        if is_float(tile.dtype) and operator == "add":
            for product, term in (operands, operands[::-1]):
                require(product.room is None or _magnitudes(term.array) <= product.room, "a dot may take over an add")
        if is_float(tile.dtype) and operator == "div":
            require(operands[1].zero_signs or arrays[1] != 0, "a divisor is a zero of either sign")
        return Value(
            _rounded(result, tile.dtype), zero_signs and not (is_float(tile.dtype) and operator in ("min", "max"))
        )

    def _factor(self, operand: Tile) -> Array:
        numbers = self._value(operand).array
        require(_magnitudes(numbers) <= factor_capacity(operand.dtype), "a factor may be rounded to tf32")
        return numbers

    def _scaled(self, operand: Tile, scales: Tile | None) -> Array:
        """Its numbers, with K last."""
        numbers = self._value(operand).array
        if tiles.factor_format(operand) is E2M1:
            numbers = np.stack([numbers & 15, numbers >> 4], axis=-1).reshape(len(numbers), -1).view(E2M1.dtype)
        numbers = numbers.astype(np.float64)
        if scales:
            powers = self._value(scales).array.view(UE8M0.dtype).astype(np.float64)
            numbers *= powers.repeat(tiles.SCALE_BLOCK, axis=1)
        return numbers


def _check_type(value: Value, tile: Tile) -> None:
    require((value.array.shape, value.array.dtype) == (tile.shape, tile.dtype.dtype), "a tile has the wrong type")


def _widened(x: Array) -> Array:
    return x if x.dtype.kind in "biu" else x.astype(np.float64)


def _rounded(x: Array, dtype: Format) -> Array:
    return x if x.dtype == dtype.dtype else convert(x, dtype)


def _magnitudes(x: Array) -> Array:
    """Of whole numbers."""
    wide = x.astype(np.float64)
    require(np.isfinite(wide) & (wide == np.floor(wide)), "a number that must be whole is not")
    return np.abs(wide)


def _cast(cast: tiles.Cast, value: Value) -> Value:
    x, source, target = value.array, cast.x.dtype, cast.to
    if cast.how == "bits":
        require(value.zero_signs and x == x, "the bits of a NaN or of a zero are open")
        return Value(x.view(target.dtype))
    if isinstance(target, IntFormat) and is_float(source):
        truncated = np.trunc(_widened(x))
        require((truncated >= target.min) & (truncated < target.max + 1), "a float is out of an integer's range")
        return Value(truncated.astype(target.dtype))
    if isinstance(target, IntFormat) or source is B1:
        return Value(x.astype(target.dtype))
    if cast.how == "saturating":
        return Value(convert(x, target, satfinite=True), value.zero_signs)
    if is_fp8(target):
        require(~(np.abs(_widened(x)) > largest(target)), "compilers differ on what is too large for fp8")
    return Value(convert(x, target, cast.how), value.zero_signs)


def _folded(tile: tiles.Reduce | tiles.Scan, x: Array) -> Array:
    wide = _widened(x)
    require(wide == wide, "compilers differ on the minimum or maximum of a NaN")
    if tile.operator == "add" and is_float(tile.dtype):
        require(_magnitudes(wide).sum(tile.axis) <= capacity(tile.dtype), "a sum may round")
    if tile.operator.startswith("arg"):
        return np.asarray(getattr(np, tile.operator)(wide, tile.axis), np.int32)
    fold = FOLDS[tile.operator]
    if isinstance(tile, tiles.Reduce):
        return _rounded(np.asarray(fold.reduce(wide, tile.axis, wide.dtype)), tile.dtype)
    flipped = (tile.axis,) if tile.reverse else ()
    return _rounded(np.flip(fold.accumulate(np.flip(wide, flipped), tile.axis, wide.dtype), flipped), tile.dtype)


def _product(a: Array, b: Array, c: Array, limit: int) -> Value:
    require(a.ndim == b.ndim >= 2 and c.shape == (*a.shape[:-1], b.shape[-1]), "a dot's operands do not fit together")
    room = limit - (_magnitudes(a) @ _magnitudes(b) + _magnitudes(c)).max()
    require(room >= 0, "a dot's sum may round")
    exact = a.astype(np.float64) @ b.astype(np.float64) + c.astype(np.float64)
    return Value(exact.astype(c.dtype), zero_signs=False, room=None if c.any() else room)
