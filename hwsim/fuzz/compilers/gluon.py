"""Gluon: Triton's language with the layouts, shared memory and tensor cores spelt out.

Layouts are handed down. Each expression is printed for the layout that its user wants, and one that has another by
nature, as a dot has, is converted. A `Relayout` asks for a drawn one, and for a drawn way to convert from it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from hwsim.frontends.internals import internal
from hwsim.fuzz import language as tiles
from hwsim.fuzz.compilers.triton import Triton, TritonWriter
from hwsim.fuzz.compilers.writer import call, listed, with_new_axis
from hwsim.fuzz.dialect import Dialect, Feature
from hwsim.fuzz.dice import PLAIN, Dice
from hwsim.fuzz.language import Program, Shape, Statement, Tile, Window
from hwsim.fuzz.verdicts import Outcome, Verdict
from hwsim.isa.chips import Chip
from hwsim.numerics.formats import B1, F32, Format

_GLUON = "triton.experimental.gluon.language"
_LANES = 32
_SWIZZLES = (128, 64, 32)
_RENAMED = {
    "barrier": ("", "thread_barrier"),
    "tma.async_load": (".nvidia.hopper", "tma.async_copy_global_to_shared"),
    "tma.async_store": (".nvidia.hopper", "tma.async_copy_shared_to_global"),
    "async_copy.async_load": (".nvidia.ampere", "async_copy.async_copy_global_to_shared"),
}
"""For today's name, its package and what earlier releases call it."""


class Layout(NamedTuple):
    """`name` is that of a constant in the kernel."""

    name: str


class GluonWriter(TritonWriter):
    language = "gl"
    decorator = "@gluon.jit"

    def __init__(self, program: Program, chip: Chip) -> None:
        self._constants: dict[str, str] = {}
        self._shared_layouts: dict[Window, str] = {}
        self._wanted = Layout("")
        super().__init__(program, chip)

    @property
    def imports(self) -> str:
        lines = ["import triton", "from triton.experimental import gluon", f"import {_GLUON} as gl"]
        for package, names in (
            ("", ("ampere", "hopper", "blackwell")),
            (".ampere", ("async_copy",)),
            (".hopper", ("mbarrier", "tma")),
        ):
            if used := [name for name in names if f"{name}." in self.body]:
                lines.append(f"from {_GLUON}.nvidia{package} import {listed(used)}")
        return "\n".join(lines)

    @property
    def body(self) -> str:
        """After the layouts that it uses."""
        body = super().body
        needed: list[str] = []
        for text, name in reversed(self._constants.items()):
            if name in re.findall(r"\w+", "\n".join([body, *needed])):
                needed.append(f"    {name}: gl.constexpr = {text}")
        return "\n".join([*reversed(needed), body])

    # Layouts

    def _constant(self, maker: str, *arguments: object, **keywords: object) -> str:
        return self._constants.setdefault(call(maker, *arguments, **keywords), f"L{len(self._constants)}")

    def _layout(self, shape: Shape, variant: int) -> Layout:
        dice = Dice.of_variant(variant, "layout")
        if not shape:
            return Layout("")
        kinds = {"blocked": 10, "linear": 3, "slice": 2 * (len(shape) < 3), "mma": 2 * (len(shape) == 2)}
        match dice.weighted(kinds | {"operand": kinds["mma"] // 2}):
            case "linear":
                return self._linear(shape, dice)
            case "slice":
                axis = dice.below(len(shape) + 1)
                return self._slice(
                    self._layout(tiles.with_axis(shape, axis, dice.pick((1, 2, 4))), dice.variant()), axis
                )
            case "mma":
                return self._mma(shape, dice)
            case "operand":
                return self._operand(dice.below(2), self._mma(shape, dice), dice.pick((2, 1, 4, 8)))
        return self._blocked(shape, dice)

    def _blocked(self, shape: Shape, dice: Dice) -> Layout:
        order = dice.shuffled(range(len(shape))[::-1])
        own = [min(dice.pick((1, 1, 2, 4, 8) if axis == order[0] else (1, 1, 1, 2)), shape[axis]) for axis in order]
        own = [own[order.index(axis)] for axis in range(len(shape))]
        left = [extent // size for extent, size in zip(shape, own, strict=True)]
        lanes, warps = _spread(_LANES, left, order, dice), _spread(self.program.warps, left, order, dice)
        return Layout(self._constant("gl.BlockedLayout", own, lanes, warps, order))

    def _linear(self, shape: Shape, dice: Dice) -> Layout:
        """Each bit of an element's index comes from any one of its register, lane or warp."""
        rank, lanes, warps = len(shape), _log2(_LANES), _log2(self.program.warps)
        bases = [
            [(axis == each) << bit for each in range(rank)] for axis in range(rank) for bit in range(_log2(shape[axis]))
        ]
        replicas = max(lanes + warps - len(bases), dice.pick((0, 0, 1)))
        bases = dice.shuffled(bases)
        of_threads = dice.shuffled([[0] * rank] * replicas + bases[: lanes + warps - replicas])
        parts = bases[lanes + warps - replicas :], of_threads[:lanes], of_threads[lanes:]
        return Layout(self._constant("gl.DistributedLinearLayout", *parts, [], list(shape)))

    def _slice(self, parent: Layout, axis: int) -> Layout:
        return Layout(self._constant("gl.SliceLayout", axis, parent.name))

    def _mma(self, shape: Shape, dice: Dice) -> Layout:
        warps = _spread(self.program.warps, [shape[0] // 16, shape[1] // 8], [0, 1], dice)
        return Layout(self._constant("gl.NVMMADistributedLayout", [2, 0], warps, [16, 8]))

    def _operand(self, index: int, parent: Layout, width: int) -> Layout:
        return Layout(self._constant("gl.DotOperandLayout", index, parent.name, width))

    def _any_shared(self, tile: Tile, dice: Dice, *, may_pad: bool = True) -> str:
        order = dice.shuffled(range(len(tile.shape))[::-1])
        kind = dice.pick(("swizzled", "swizzled", "padded", "for tensor cores"))
        if kind == "padded" and may_pad and math.prod(tile.shape) >= 64:
            elements = dice.pick((128, 128, 256, 128, 256, 32)) // tile.dtype.bits or 1
            padding = [[dice.pick((16, 32, 64)), elements]]
            return self._constant("gl.PaddedSharedLayout.with_identity_for", padding, list(tile.shape), order)
        if kind == "for tensor cores" and len(order) == 2 and min(tile.shape) >= 32 and tile.dtype.bits <= 32:
            return self._for_tensor_cores(tile.shape, tile.dtype, dice, is_transposed=order[0] == 0)
        phases = [dice.pick((1, 2, 4, 8)) for _ in range(3)] if len(order) > 1 else [1, 1, 1]
        return self._constant("gl.SwizzledSharedLayout", *phases, order)

    def _for_tensor_cores(self, shape: Shape, dtype: Format, dice: Dice, *, is_transposed: bool = False) -> str:
        row_bytes = shape[0 if is_transposed else -1] * dtype.bits // 8
        fitting = [each for each in _SWIZZLES if each <= row_bytes and len(shape) > 1 and math.prod(shape[:-1]) >= 8]
        swizzle = dice.pick(fitting[:1] + fitting or [0])
        return self._constant("gl.NVMMASharedLayout", swizzle, dtype.bits, len(shape), transposed=is_transposed or None)

    @contextmanager
    def _wanting(self, layout: Layout) -> Iterator[None]:
        outer, self._wanted = self._wanted, layout
        yield
        self._wanted = outer

    def _in(self, layout: Layout, tile: Tile) -> str:
        with self._wanting(layout):
            return self.tile(tile)

    def _own_layout(self, tile: Tile) -> Layout:
        return self._layout(tile.shape, tiles.layout_variant(tile))

    def _converted(self, text: str, layout: Layout | None = None) -> str:
        """To the layout that is wanted, from this one if it is known."""
        return text if layout == self._wanted else self.builtin("convert_layout", text, self._wanted.name)

    # Statements and tiles

    def statement(self, statement: Statement) -> None:
        match statement:
            case tiles.Store(Window() as window, value):
                self._store_window(window, value)
            case tiles.Assign(owner, _) | tiles.Atomic(old=tiles.Variable() as owner):
                with self._wanting(self._own_layout(owner)):
                    super().statement(statement)
            case tiles.Store(value=value) | tiles.Atomic(value=value):
                with self._wanting(self._own_layout(value)):
                    super().statement(statement)
            case _:
                super().statement(statement)

    def range(self, loop: tiles.Loop, trips: str) -> str:
        return call("range", trips)

    def expression(self, tile: Tile) -> str:
        match tile:
            case tiles.Reduce(x=x, axis=axis):
                with self._wanting(source := self._own_layout(x)):
                    total = super().expression(tile)
                return self._converted(total, self._slice(source, axis)) if tile.shape else total
            case _ if not tile.shape:
                return super().expression(tile)
            case tiles.Variable(name):
                return self._converted(name, self._own_layout(tile))
            case tiles.Relayout():
                return self._relayout(tile)
            case tiles.Expand(x, axis):
                return with_new_axis(self._in(self._slice(self._wanted, axis), x), axis, len(tile.shape))
            case tiles.Broadcast(x, to) if not x.shape:
                return self.builtin("full", to, self.tile(x), self.dtype(x.dtype), self._wanted.name)
            case tiles.Scan(x=x):
                # Only blocked layouts can be scanned.
                with self._wanting(
                    source := self._blocked(x.shape, Dice.of_variant(tiles.layout_variant(x), "layout"))
                ):
                    result = super().expression(tile)
                return self._converted(result, source)
            case tiles.Transpose(x) | tiles.Reshape(x) | tiles.Join(x) | tiles.Split(x):
                with self._wanting(self._pairs(x) if isinstance(tile, tiles.Split) else self._own_layout(x)):
                    result = super().expression(tile)
                return self._converted(result)
            case tiles.Gather(x, indices, axis):
                return self.bound(self.builtin("gather", self._in(self._own_layout(x), x), self.tile(indices), axis))
        return super().expression(tile)

    def _pairs(self, x: Tile) -> Layout:
        """A split needs both halves in one thread."""
        left, order = [*x.shape[:-1], 1], list(range(len(x.shape))[::-1])
        lanes, warps = _spread(_LANES, left, order[1:], PLAIN), _spread(self.program.warps, left, order[1:], PLAIN)
        return Layout(self._constant("gl.BlockedLayout", [1] * (len(left) - 1) + [2], lanes, warps, order))

    def _relayout(self, tile: tiles.Relayout) -> str:
        own, dice = self._own_layout(tile), Dice.of_variant(tile.variant, "conversion")
        text = self._in(own, tile.x)
        if tile.dtype is not B1 and dice.chance(30):
            return self.bound(f"{self._shared(tile, self._any_shared(tile, dice), text)}.load({self._wanted.name})")
        return text if own == self._wanted else self.bound(self._converted(text))

    def full(self, shape: Shape, value: int, dtype: Format, **more: object) -> str:
        return super().full(shape, value, dtype, layout=self._wanted.name if shape else None)

    def arange(self, extent: int) -> str:
        return self.builtin("arange", 0, extent, self._wanted.name)

    # Shared memory

    def _shared(self, like: Tile, layout: str, *value: str) -> str:
        allocation = self.builtin("allocate_shared_memory", self.dtype(like.dtype), list(like.shape), layout, *value)
        return self.bound(allocation, "s")

    def _fence(self) -> None:
        """Before TMA or a tensor core touches what threads have touched."""
        self.line("hopper.fence_async_shared()")
        self.line(self.builtin(_spelling("barrier")))

    @contextmanager
    def _awaited(self) -> Iterator[str]:
        """Gives an mbarrier for one use."""
        barrier = self.bound("gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())", "b")
        self.line(f"mbarrier.init({barrier}, 1)")
        self._fence()
        yield barrier
        self.line(f"mbarrier.wait({barrier}, 0)")
        self.line(self.builtin(_spelling("barrier")))
        self.line(f"mbarrier.invalidate({barrier})")

    def descriptor(self, window: Window) -> str:
        layout = self._for_tensor_cores(window.shape, window.buffer.dtype, Dice.of_variant(window.variant, "swizzle"))
        self._shared_layouts[window] = layout
        return self.descriptor_on_device("tma.make_tensor_descriptor", window, layout)

    def _load_window(self, window: Window) -> str:
        """Gives the shared memory that has it."""
        origin, shared = self.origin(window), self._shared(tiles.Load(window), self._shared_layouts[window])
        with self._awaited() as barrier:
            self.line(f"mbarrier.expect({barrier}, {math.prod(window.shape) * window.buffer.dtype.bits // 8})")
            self.line(call(_spelling("tma.async_load"), self.descriptors[window], origin, barrier, shared))
        return shared

    def _store_window(self, window: Window, value: Tile) -> None:
        shared = self._shared(value, self._shared_layouts[window], self._in(self._own_layout(value), value))
        self._fence()
        self.line(call(_spelling("tma.async_store"), self.descriptors[window], self.origin(window), shared))
        self.line("tma.store_wait(0)")
        self.line(f"{shared}._keep_alive()")

    def load(self, load: tiles.Load) -> str:
        if isinstance(place := load.place, Window):
            return f"{self._load_window(place)}.load({self._wanted.name})"
        dice = Dice.of_variant(load.variant, "cp.async")
        if not (load.shape and load.dtype.bits >= 32 and load.other == 0 and dice.chance(20)):
            return super().load(load)
        shared = self._shared(load, self._any_shared(load, dice, may_pad=False))
        with self._wanting(self._blocked(load.shape, dice)):
            self.line(call(_spelling("async_copy.async_load"), shared, self.pointers(place), mask=self.mask(place)))
        self.line("async_copy.commit_group()")
        self.line("async_copy.wait_group(0)")
        return f"{shared}.load({self._wanted.name})"

    # Tensor cores

    def dot(self, dot: tiles.Dot) -> str:
        dice, (m, n), warps = Dice.of_variant(dot.variant, "dot"), dot.shape, self.program.warps
        if m >= 64 and warps >= 4 and not dice.chance(25):
            if self.chip.number == 90:
                return self._wgmma(dot, dice)
            if self.chip.number // 10 == 10 and dot.dtype is F32 and n >= 32:
                return self._tcgen05(dot, dice)
        layout, width = self._mma(dot.shape, dice), 32 // dot.a.dtype.bits
        factors = [self._in(self._operand(index, layout, width), each) for index, each in enumerate((dot.a, dot.b))]
        return self._converted(self.bound(call("ampere.mma_v2", *factors, self._in(layout, dot.c))), layout)

    def _factor(self, x: Tile, dice: Dice, *, is_b: bool) -> str:
        """In shared memory. Only 16-bit types may have another axis than K as the contiguous one."""
        is_free = x.dtype.bits == 16
        bare = tiles.without_layout(x)
        is_turned = isinstance(bare, tiles.Transpose)
        loaded = bare.x if isinstance(bare, tiles.Transpose) else bare
        if isinstance(loaded, tiles.Load) and isinstance(loaded.place, Window) and (is_free or is_turned == is_b):
            return self._load_window(loaded.place) + ".permute((1, 0))" * is_turned
        is_transposed = is_b != (is_free and dice.chance(50))
        layout = self._for_tensor_cores(x.shape, x.dtype, dice, is_transposed=is_transposed)
        return self._shared(x, layout, self._in(self._own_layout(x), x))

    def _wgmma(self, dot: tiles.Dot, dice: Dice) -> str:
        (m, n), bits = dot.shape, dot.a.dtype.bits
        groups = _spread(self.program.warps // 4, [m // 64, n // 8], [0, 1], dice)
        shape = [16, min(n // groups[1], dice.pick((256, 256, 32, 16))), 256 // bits]
        layout = Layout(self._constant("gl.NVMMADistributedLayout", [3, 0], [4 * groups[0], groups[1]], shape))
        c = self.bound(self._in(layout, dot.c))
        if dice.chance(30):
            a = self.bound(self._in(self._operand(0, layout, 32 // bits), dot.a))
        else:
            a = self._factor(dot.a, dice, is_b=False)
        b = self._factor(dot.b, dice, is_b=True)
        self._fence()
        return self._converted(self.bound(call("hopper.warpgroup_mma", a, b, c)), layout)

    def _tcgen05(self, dot: tiles.Dot, dice: Dice) -> str:
        dtype, shape = self.dtype(dot.dtype), list(dot.shape)
        columns = self._constant("blackwell.TensorMemoryLayout", (min(shape[0], 128), shape[1]), 1)
        total = self.bound(call("blackwell.allocate_tensor_memory", dtype, shape, columns), "m")
        if hasattr(internal(f"{_GLUON}.nvidia", "blackwell"), "get_tmem_reg_layout"):  # before Triton 3.8
            layout = Layout(
                self._constant("blackwell.get_tmem_reg_layout", dtype, dot.shape, columns, self.program.warps)
            )
        else:
            layout = Layout(self.name("R"))
            self.line(f"{layout.name}: gl.constexpr = {total}.get_reg_layout()")
        if not tiles.is_zero(dot.c):
            self.line(f"{total}.store(gl.convert_layout({self._in(self._own_layout(dot.c), dot.c)}, {layout.name}))")
        a, b = self._factor(dot.a, dice, is_b=False), self._factor(dot.b, dice, is_b=True)
        with self._awaited() as barrier:
            self.line(call("blackwell.tcgen05_mma", a, b, total, use_acc=not tiles.is_zero(dot.c)))
            self.line(f"blackwell.tcgen05_commit({barrier})")
        for factor in (a, b):
            self.line(f"{factor.partition('.')[0]}._keep_alive()")
        return self._converted(self.bound(f"{total}.load({layout.name})"))


def _log2(power: int) -> int:
    return power.bit_length() - 1


def _spread(count: int, left: list[int], order: list[int], dice: Dice) -> list[int]:
    """Lanes or warps, over the axes. Mostly they go where some extent is `left`, which they use up."""
    counts = [1] * len(left)
    for _ in range(_log2(count)):
        axis = dice.pick([axis for axis in order if left[axis] > 1 or dice.chance(10)] or order)
        counts[axis] *= 2
        left[axis] //= 2
    return counts


def _spelling(name: str) -> str:
    package, earlier = _RENAMED[name]
    *owner, last = name.split(".")
    return name if hasattr(import_module(".".join([_GLUON + package, *owner])), last) else earlier


class Gluon(Triton):
    name = "gluon"
    writer = GluonWriter

    def dialect(self, chip: Chip) -> Dialect:
        dialect = super().dialect(chip)
        lacking = Feature.SCALED_DOTS | Feature.BATCHED_DOTS | Feature.SPECIALISATION | Feature.CLUSTERS
        lacking |= Feature.WINDOW_ATOMICS if chip.number >= 90 else Feature.WINDOW_ATOMICS | Feature.WINDOWS
        return replace(
            dialect,
            features=dialect.features & ~lacking | Feature.LAYOUTS,
            dots=tuple(each for each in dialect.dots if each.factors.bits > 8 or chip.number >= 89),
            lacks=frozenset({"reduce argmin", "reduce argmax"}),
        )

    def blame(self, error: Exception, printed: str) -> Outcome:
        """Its verifier checks the user's own layouts, so to fail that is to be declined."""
        outcome = super().blame(error, printed)
        is_unverified = "error encountered during parsing" in str(error)
        return replace(outcome, verdict=Verdict.DECLINED) if is_unverified else outcome


COMPILER = Gluon()
