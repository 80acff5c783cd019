"""Evaluating an expression, or a store, for all the rows of a frame."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hwsim.errors import Fault
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FloatFormat, IntFormat
from hwsim.tileir.ir.nodes import FRESH_BUFFER, Node
from hwsim.tileir.ir.signatures import parameter_kind
from hwsim.tileir.limits import MAX_NESTING
from hwsim.tileir.running import drift, fragments, functions, tiles
from hwsim.tileir.running.arithmetic import Arithmetic
from hwsim.tileir.running.buffers import Buffer, Pointer
from hwsim.tileir.running.frames import Frame
from hwsim.tileir.running.lanes import Lanes, cast, constant, from_numbers, joined, numbers
from hwsim.tileir.running.matrices import Context
from hwsim.tileir.running.memory import JUNK, Memory
from hwsim.tileir.running.plans import Step, plan_of
from hwsim.tileir.running.tiles import Tile

_LANES_PER_STEP = 1000
"""Computing so many takes about as long as the interpreter needs for one node."""


class Settings(NamedTuple):
    arch: str
    tracks_rounding: bool = False
    constant_errors: Mapping[float, float] = {}
    """A drift for some float constants."""
    junk: bool = False
    """Allocations start as something other than zeros."""
    junk_casts: bool = False
    """A float that an integer type cannot hold is cast to something other than the nearest that it can."""
    traces: bool = False
    skips_products: bool = False
    """A tile_matmul gives its C, for a run in which only addresses matter."""
    backwards: Collection[Node] = ()
    """The loops that run from their last iteration to their first."""


class Refusal(Fault):
    """The pipeline called one of Halide's error functions."""

    function = ""
    arguments: tuple[Any, ...] = ()


class Expressions:
    def __init__(
        self,
        plans: dict[Node, list[Step]],
        buffers: Mapping[str, Buffer],
        variables: Mapping[str, BitArray],
        memory: Memory,
        arithmetic: Arithmetic,
        settings: Settings,
    ) -> None:
        self._buffers, self._variables, self._memory, self._arithmetic = buffers, variables, memory, arithmetic
        self._settings = settings
        self.notes: dict[str, None] = {}
        self.hazards: dict[str, str] = {}
        """By its kind of `Fault`, the first thing that compiled code might not survive, though this run goes on."""
        self.unfit_casts: dict[Node, None] = {}
        """Those that met a float that their integer type cannot hold. Halide leaves the result open."""
        self.is_steered = False
        """Rounding may have chosen a branch or a store's address, so no drift is a bound."""
        self.constants: dict[Node, Any] = {}
        """The values that are the same throughout the run."""
        self.work = 0
        """The nodes evaluated. One counts for more if its batch is large."""
        self._plans = plans
        self._fresh: list[Buffer] = []

    def value(self, root: Node, frame: Frame) -> Any:
        """`Lanes`, a `Tile`, a `Pointer`, or None for a store. A shared node is evaluated once."""
        if root not in self._plans:
            self._plans[root] = plan_of(root)
        values: list[Any] = []
        lanes = frame.count * (frame.loops[-1].detail.widest if frame.loops else 1)
        self.work += len(self._plans[root]) * (1 + lanes // _LANES_PER_STEP)
        for node, operands, is_constant in self._plans[root]:
            if node.op == "Bound":
                values.append(frame[node.detail])
            elif is_constant and node in self.constants:
                values.append(self.constants[node])
            else:
                try:
                    values.append(self._apply(node, frame, [values[number] for number in operands]))
                except Fault as fault:
                    raise placed(fault, node, frame) from None
                if is_constant:
                    self.constants[node] = values[-1]
        return values[-1]

    def lanes(self, root: Node, frame: Frame) -> Lanes:
        lanes: Lanes = vector(self.value(root, frame))
        return lanes

    def deciding(self, root: Node, frame: Frame) -> Array:
        """The numbers of a condition, an extent or a size."""
        return self._steering(self.lanes(root, frame))

    def _steering(self, value: Lanes) -> Array:
        self.is_steered |= _has_drift(value)
        return numbers(value)

    def _apply(self, node: Node, frame: Frame, operands: list[Any]) -> Any:
        op, detail = node.op, node.detail
        if op == "Bop":
            return self._arithmetic.binary(detail, vector(operands[0]), vector(operands[1]))
        if op in ("Loc2Loc", "Let", "Evaluate") or (op == "Var" and operands):
            return operands[-1]
        if op == "Call" and detail == "tile_matmul" and self._settings.skips_products:
            return operands[3]
        if op == "Call":
            return self._intrinsic(node, frame, operands)
        if op == "Load":
            return self._load(node, frame, *map(vector, operands))
        if op == "Store":
            return self._store(node, frame, *operands)
        match op, [vector(operand) for operand in operands]:
            case "Cast", [x]:
                return drift.applied(partial(self._cast, node), x)
            case "Broadcast", [x]:
                run, count = detail
                return x.moved(
                    lambda array: np.repeat(array.reshape(len(array), -1, 1, run), count, 2).reshape(len(array), -1)
                )
            case "Ramp", [base, stride]:
                return self._ramp(base, stride, detail)
            case "Select", [condition, chosen, other]:
                codes = np.where(condition.codes, chosen.codes, other.codes)
                return Lanes.of(chosen.with_codes(codes), drift.of_choice(condition, chosen, other))
            case "Function", [selector, *options] if detail == "mux":
                return self._mux(selector, options)
            case "Function", values:
                return drift.applied(partial(functions.apply, detail, node.format), *values)
            case "Shuffle", values:
                return joined(values, lambda arrays: _side_by_side(arrays)[:, detail])
            case "VectorReduce", [x]:
                return self._arithmetic.reduce(detail, x, node.type.lanes)
            case "Not", [x]:
                return Lanes(x.codes ^ 1, x.format, x.drift)
            case "Reinterpret", [x]:
                return _reinterpreted(x, node)
            case "Branch", [condition]:
                return self._branch(node, frame, condition)
            case "Imm", _:
                return self._immediate(node)
            case "Var", _:
                return Lanes(self._variables[detail].codes[None], node.format)
            case "V", _:
                return self._pointer(detail)
            case "ExprVar", contents:
                return self._fresh_buffer(node, frame, *contents)
            case _, values:
                raise _refusal(node, values)

    def _immediate(self, node: Node) -> Lanes:
        bits, error = constant(node.detail, node.format)[None], None
        if isinstance(node.format, FloatFormat) and node.detail in self._settings.constant_errors:
            error = self._arithmetic.noted(
                ("constant", node.format), np.full((1, 1), self._settings.constant_errors[node.detail])
            )
        return Lanes.of(bits, error)

    def _cast(self, node: Node, value: BitArray) -> BitArray:
        target, result = node.format, cast(value, node.format)
        if not (isinstance(value.format, FloatFormat) and isinstance(target, IntFormat)):
            return result
        whole = np.trunc(numbers(value))
        fits = (whole >= target.min) & (whole < float(target.max + 1))
        if fits.all():
            return result
        self.unfit_casts[node] = None
        if not self._settings.junk_casts:
            return result
        return result.with_codes(np.where(fits, result.codes, result.codes ^ 1 if target.bits == 1 else JUNK))

    def _ramp(self, base: Lanes, stride: Lanes, count: int) -> Lanes:
        steps = Lanes.of(from_numbers(np.arange(count)[None, :, None], base.format))
        base, stride = (each.moved(lambda array: array[:, None]) for each in (base, stride))
        ramp = self._arithmetic.binary("Add", base, self._arithmetic.binary("Mul", stride, steps))
        return ramp.moved(lambda array: array.reshape(len(array), -1))

    def _mux(self, selector: Lanes, options: list[Lanes]) -> Lanes:
        """A selector out of range picks the last."""
        chosen = self._steering(selector)
        conditions = [chosen == number for number in range(len(options) - 1)] + [chosen == chosen]
        return joined(options, lambda arrays: np.select(conditions, arrays, arrays[-1].dtype.type(0)))

    def _branch(self, node: Node, frame: Frame, condition: Lanes) -> Lanes:
        if frame.branches >= MAX_NESTING:
            raise node.form.malformed(f"conditions may nest {MAX_NESTING} deep. Check a part at a time.")
        holds = frame.spread(self._steering(condition) != 0)
        codes, bound = np.zeros(holds.shape, node.format.code_dtype), None
        for chosen, child in zip((holds, ~holds), node.children[1:], strict=True):
            if frame.mask is not None and frame.mask.shape == chosen.shape:
                chosen = chosen & frame.mask
            rows = np.asarray(chosen.any(axis=1))
            if (inner := frame.where(rows)) is None:
                continue
            inner.branches += 1
            inner.mask = None if chosen[rows].all() else chosen[rows]
            value = self.lanes(child, inner).moved(inner.spread)
            codes[chosen] = value.codes[chosen[rows]]
            if value.drift is not None:
                bound = np.zeros(holds.shape) if bound is None else bound
                bound[chosen] = value.drift[chosen[rows]]
        return Lanes(codes, node.format, bound)

    def _load(
        self, node: Node, frame: Frame, pointer: Pointer, index: Lanes, predicate: Lanes | None = None
    ) -> Lanes | Tile:
        mask = None if predicate is None else self._steering(predicate) != 0
        value = self._memory.load(node, frame, pointer, self._indices(node, index), mask)
        if index.drift is not None:
            return Lanes.of(value, np.where(index.drift > 0, np.inf, value.bound))
        if (shape := pointer.buffer.tile_shape) is not None:
            return tiles.as_tile(node, "The tile", value, *shape)
        return value

    def _store(
        self,
        node: Node,
        frame: Frame,
        pointer: Pointer,
        index: Lanes,
        value: Lanes | Tile,
        predicate: Lanes | None = None,
    ) -> None:
        mask = None if predicate is None else self._steering(vector(predicate)) != 0
        self.is_steered |= _has_drift(vector(index))
        self._memory.store(node, frame, pointer, self._indices(node, vector(index)), vector(value), mask)
        if isinstance(value, Tile) and node.buffer.op == "Allocate" and node.buffer.detail.is_tile:
            size = pointer.buffer.codes.size if pointer.sizes is None else pointer.sizes.max()
            is_one_tile = size == index.shape[1]
            pointer.buffer.tile_shape = value.shape if is_one_tile else None

    def _indices(self, access: Node, index: Lanes) -> Array:
        indices = np.minimum(numbers(index), 2**62).astype(np.int64) if index.format.bits == 64 else numbers(index)
        if access.detail is not None and ((indices[:, 0] - access.detail[1]) % access.detail[0]).any():
            words = "is not aligned as claimed, so compiled code may crash"
            self.notes[f"the index at line {access.form.line} {words}"] = None
            self.hazards.setdefault("misaligned", access.form.placed(f"this index {words}."))
        return indices

    def _intrinsic(self, node: Node, frame: Frame, operands: list[Any]) -> Lanes | Tile:
        name = node.detail
        context = Context(node, frame, self._memory, self._arithmetic, self.notes, self._settings.arch)
        arguments = [
            self._steering(vector(operand)) if parameter_kind(name, position) == "#" else operand
            for position, operand in enumerate(operands)
        ]
        if name.startswith("tile_"):
            result: Lanes | Tile | None = getattr(tiles, name)(context, *arguments)
        else:
            result = fragments.call(context, *map(vector, arguments))
        return Lanes.of(BitArray.zeros((1, 1), node.format)) if result is None else result

    def _pointer(self, name: str) -> Pointer | None:
        if name != FRESH_BUFFER:
            return Pointer(self._buffers[name]) if name in self._buffers else None  # then nothing accesses it
        if not self._fresh:
            raise Fault(
                "bad-address",
                f"{FRESH_BUFFER} means the buffer of an enclosing ExprVar, and there is none. Name a buffer.",
            )
        return Pointer(self._fresh[-1])

    def _fresh_buffer(self, node: Node, frame: Frame, contents: Lanes | None = None) -> Pointer:
        """It holds its `contents`, or else what its child stores there."""
        empty = BitArray.zeros((0,), node.detail)
        buffer = Buffer("an ExprVar", empty, lambda size: np.zeros(size, empty.codes.dtype))
        buffer.is_initialised = False
        if contents is None:
            self._fresh.append(buffer)
            self.value(node.children[0], frame)
            self._fresh.pop()
        else:
            buffer = Buffer(buffer.name, contents)
            buffer.put(np.arange(contents.codes.size), contents.moved(np.ravel))
        return Pointer(buffer)


def vector(value: Any) -> Any:
    return value.lanes() if isinstance(value, Tile) else value


def placed(fault: Fault, node: Node, frame: Frame) -> Fault:
    """With its line, and the variables of the loops around it, unless an inner expression has given those."""
    if str(fault).startswith("line "):
        return fault
    counters = [loop.detail.counter for loop in frame.loops if frame.count == 1]
    counts = ", ".join(f"{counter.detail} = {numbers(frame[counter]).item()}" for counter in counters)
    return fault.reworded(node.form.placed(f"with {counts}, {fault}" if counts else str(fault)))


def _has_drift(value: Lanes) -> bool:
    return value.drift is not None and bool(value.drift.any())


def _side_by_side(arrays: list[Array]) -> Array:
    rows = max(map(len, arrays))
    return (
        arrays[0] if len(arrays) == 1 else np.hstack([np.broadcast_to(each, (rows, each.shape[1])) for each in arrays])
    )


def _reinterpreted(value: Lanes, node: Node) -> Lanes:
    def view(bits: BitArray) -> BitArray:
        return BitArray(np.ascontiguousarray(bits.codes).view(node.format.code_dtype), node.format)

    return drift.applied(view, value)


def _refusal(node: Node, values: list[Lanes]) -> Refusal:
    pending = iter(values)
    arguments = tuple(numbers(next(pending)).flat[0].item() if text is None else text for text in node.detail.arguments)
    spelled = ", ".join(f'"{each}"' if isinstance(each, str) else str(each) for each in arguments)
    refusal = Refusal("assertion", f"the pipeline stops with {node.detail.function}({spelled}).")
    refusal.function, refusal.arguments = node.detail.function, arguments
    return refusal
