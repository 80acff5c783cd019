"""Tile programs, as frozen trees. `reference` says what they mean, and `compilers` prints them.

A program is a list of statements, which each instance of its grid runs. In Triton's words:

    Store(Pointers(y, Iota((64,))), Reduce("add", Load(Window(x, (ProgramId(), zero), (64, 32))), axis=1))
    tl.store(y + tl.arange(0, 64), tl.sum(x_descriptor.load([tl.program_id(0), 0]), 1))

Every expression is a *tile*, with a `shape` and a `dtype`. A scalar is a tile of shape (). Extents are powers of two.
Lane-wise operands have one dtype, and are broadcast where they are scalars or have an extent of 1.

A `variant` picks one of a compiler's ways to write the same thing, such as a layout. It never changes a result, and 0
is the plainest.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hwsim.numerics.formats import B1, E2M1, F32, S32, Format

Shape = tuple[int, ...]

COMPARISONS = ("lt", "le", "eq", "ne", "ge", "gt")
SCALE_BLOCK = 32
"""The elements along K that share a scale."""


@dataclass(frozen=True)
class Buffer:
    """An array in global memory. It starts with whole numbers within `span`, or if that is None with awkward bits."""

    name: str
    dtype: Format
    shape: Shape
    span: tuple[int, int] | None
    seed: int = 0


@dataclass(frozen=True)
class Pointers:
    """Elements of a buffer, by their offsets. Those that `mask` leaves out are not touched."""

    buffer: Buffer
    offsets: Tile
    mask: Tile | None = None

    @property
    def shape(self) -> Shape:
        return self.offsets.shape


@dataclass(frozen=True)
class Window:
    """A block of a buffer, as a descriptor moves it. What lies past the buffer's end reads as 0, and is not written."""

    buffer: Buffer
    origin: tuple[Tile, ...]
    shape: Shape
    variant: int = 0


Place = Pointers | Window


@dataclass(frozen=True)
class Constant:
    value: int
    dtype: Format = S32
    shape: Shape = ()


@dataclass(frozen=True)
class Variable:
    """One that is first assigned within a loop or a branch ends with it."""

    name: str
    dtype: Format = S32
    shape: Shape = ()
    variant: int = 0


class _Number:
    shape: Shape = ()
    dtype: Format = S32


@dataclass(frozen=True)
class Argument(_Number):
    """A number that the compiler does not see."""

    name: str
    value: int


@dataclass(frozen=True)
class ProgramId(_Number):
    """Which instance of the grid this is."""


@dataclass(frozen=True)
class Iota:
    """0, 1, 2 and so on, row by row."""

    shape: Shape
    dtype = S32


@dataclass(frozen=True)
class Load:
    """Elements that are masked off are `other`."""

    place: Place
    other: int = 0
    variant: int = 0

    @property
    def shape(self) -> Shape:
        return self.place.shape

    @property
    def dtype(self) -> Format:
        return self.place.buffer.dtype


class _OfOneTile:
    """It has the shape and the dtype of `x`, unless it says otherwise."""

    x: Tile

    @property
    def shape(self) -> Shape:
        return self.x.shape

    @property
    def dtype(self) -> Format:
        return self.x.dtype


@dataclass(frozen=True)
class Lanewise:
    """`operator` is a key of `operators.OPERATORS`."""

    operator: str
    operands: tuple[Tile, ...]

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(*(each.shape for each in self.operands))

    @property
    def dtype(self) -> Format:
        return B1 if self.operator in COMPARISONS else self.operands[-1].dtype


@dataclass(frozen=True)
class Cast(_OfOneTile):
    """`how` is "rn" (to nearest even), "rz" (toward zero), "saturating" (as "rn", for fp8) or "bits". Integers wrap."""

    x: Tile
    to: Format
    how: str = "rn"

    @property
    def dtype(self) -> Format:
        return self.to


@dataclass(frozen=True)
class Relayout(_OfOneTile):
    """`x` itself, computed in a layout of its own."""

    x: Tile
    variant: int


@dataclass(frozen=True)
class Expand(_OfOneTile):
    """With a new axis of extent 1."""

    x: Tile
    axis: int

    @property
    def shape(self) -> Shape:
        return with_axis(self.x.shape, self.axis, 1)


@dataclass(frozen=True)
class Broadcast(_OfOneTile):
    x: Tile
    to: Shape

    @property
    def shape(self) -> Shape:
        return self.to


@dataclass(frozen=True)
class Reshape(_OfOneTile):
    x: Tile
    to: Shape

    @property
    def shape(self) -> Shape:
        return self.to


@dataclass(frozen=True)
class Transpose(_OfOneTile):
    x: Tile
    axes: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        return tuple(self.x.shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Join(_OfOneTile):
    """`x` and `y` side by side, on a new last axis."""

    x: Tile
    y: Tile

    @property
    def shape(self) -> Shape:
        return *self.x.shape, 2


@dataclass(frozen=True)
class Split(_OfOneTile):
    """`x[..., half]`, where the last extent is 2."""

    x: Tile
    half: int

    @property
    def shape(self) -> Shape:
        return self.x.shape[:-1]


@dataclass(frozen=True)
class Gather(_OfOneTile):
    """As `np.take_along_axis`."""

    x: Tile
    indices: Tile
    axis: int

    @property
    def shape(self) -> Shape:
        return self.indices.shape


@dataclass(frozen=True)
class Reduce(_OfOneTile):
    """`operator` is "add", "min", "max" or "xor"; or "argmin" or "argmax", which give the first such place."""

    operator: str
    x: Tile
    axis: int

    @property
    def shape(self) -> Shape:
        return without_axis(self.x.shape, self.axis)

    @property
    def dtype(self) -> Format:
        return S32 if self.operator.startswith("arg") else self.x.dtype


@dataclass(frozen=True)
class Scan(_OfOneTile):
    """Inclusive. `operator` is "add", "min", "max" or "xor"."""

    operator: str
    x: Tile
    axis: int
    reverse: bool = False


@dataclass(frozen=True)
class Dot:
    """`a @ b + c`, with a batch axis if they have three. A `c` that is the constant 0 is left out in print."""

    a: Tile
    b: Tile
    c: Tile
    variant: int = 0

    @property
    def shape(self) -> Shape:
        return self.c.shape

    @property
    def dtype(self) -> Format:
        return self.c.dtype


@dataclass(frozen=True)
class ScaledDot:
    """A `Dot` in f32 whose operands may have scales: bytes of ue8m0, with the shapes (M, K / 32) and (N, K / 32).

    An operand of bytes holds two e2m1 in each, along K and with the first one lowest.
    """

    a: Tile
    a_scales: Tile | None
    b: Tile
    b_scales: Tile | None
    c: Tile
    dtype = F32

    @property
    def shape(self) -> Shape:
        return self.c.shape


Tile = (
    Constant | Variable | Argument | ProgramId | Iota | Load | Lanewise | Cast | Relayout
    | Expand | Broadcast | Reshape | Transpose | Join | Split | Gather | Reduce | Scan | Dot | ScaledDot
)  # fmt: skip


@dataclass(frozen=True)
class Assign:
    variable: Variable
    value: Tile


@dataclass(frozen=True)
class Store:
    place: Place
    value: Tile


@dataclass(frozen=True)
class Atomic:
    """`operator` is "add", "min", "max", "and", "or" or "xor". The variable `old` gets what was there."""

    operator: str
    place: Place
    value: Tile
    old: Variable | None = None
    variant: int = 0


@dataclass(frozen=True)
class Loop:
    """`counter` runs from 0 to below `trips`. With `stages`, it is pipelined so deep whatever the program's are."""

    counter: Variable
    trips: Tile
    body: Block
    stages: int | None = None
    is_specialised: bool = False
    variant: int = 0


@dataclass(frozen=True)
class If:
    condition: Tile
    then: Block
    otherwise: Block = ()


Statement = Assign | Store | Atomic | Loop | If
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Program:
    """A kernel and its launch, in no compiler's words.

    `grid` counts its instances, each of `ctas` CTAs. If it `fuses`, a multiply and an add may round only once.
    """

    body: Block
    grid: int = 1
    warps: int = 4
    stages: int = 1
    ctas: int = 1
    fuses: bool = False
    variant: int = 0


def with_axis(shape: Shape, axis: int, extent: int) -> Shape:
    return *shape[:axis], extent, *shape[axis:]


def without_axis(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def row_strides(shape: Shape) -> Shape:
    """In elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def lanewise(operator: str, *operands: Tile | int) -> Lanewise:
    """A plain number becomes a constant of the last tile's dtype."""
    dtype = [each.dtype for each in operands if not isinstance(each, int)][-1]
    return Lanewise(operator, tuple(Constant(each, dtype) if isinstance(each, int) else each for each in operands))


def along(vector: Tile, axis: int, rank: int) -> Tile:
    """As `vector[None, :, None]` lays it along axis 1 of 3."""
    for other in range(rank):
        if other != axis:
            vector = Expand(vector, other)
    return vector


def broadcast(x: Tile, shape: Shape) -> Tile:
    return x if x.shape == shape else Broadcast(x, shape)


def layout_variant(x: Tile) -> int:
    """That of the layout which it asks for."""
    return x.variant if isinstance(x, Relayout | Variable) else 0


def without_layout(x: Tile) -> Tile:
    return without_layout(x.x) if isinstance(x, Relayout) else x


def is_zero(x: Tile) -> bool:
    return isinstance(x, Constant) and x.value == 0


def factor_format(operand: Tile) -> Format:
    """That of the numbers in an operand of a `ScaledDot`."""
    return E2M1 if operand.dtype.name == "u8" else operand.dtype
