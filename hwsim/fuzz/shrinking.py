"""Making a failing program small.

Each try costs a compile, so edits go by the program's structure, the boldest first: dozens of tries then do what takes
thousands on a stream of random draws. An edit need not keep the meaning, nor even make sense. The reference works out
the new right answer, or else refuses the program before any compiler sees it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any

from hwsim.fuzz import language as tiles
from hwsim.fuzz.dialect import Dialect, Feature
from hwsim.fuzz.exactness import is_unsigned
from hwsim.fuzz.language import Assign, Atomic, Buffer, Constant, Program, Shape, Statement, Store, Tile, Variable
from hwsim.fuzz.trees import Path, find, replaced, rewritten, walk
from hwsim.numerics.formats import B1, S32, Format

Edits = Callable[[Program, Dialect], Iterator[Program]]

_SETTINGS = ("grid", "warps", "stages", "ctas", "fuses", "is_specialised", "variant", "reverse", "other", "how")
"""Fields whose defaults are the plainest."""


def shrink(program: Program, dialect: Dialect, fails: Callable[[Program], bool]) -> Program:
    """One that still `fails`, and that no single edit makes smaller."""
    tried: set[Program] = set()
    while True:
        before = program
        for edits in _EDITS:
            program = _exhaust(edits, program, dialect, fails, tried)
        if program is before:
            return _renamed(program)


def _exhaust(
    edits: Edits, program: Program, dialect: Dialect, fails: Callable[[Program], bool], tried: set[Program]
) -> Program:
    """After a success it goes on from the same place, since the edits before that would mostly fail again."""
    start = 0
    while True:
        size = _size(program)
        for position, edited in islice(enumerate(edits(program, dialect)), start, None):
            candidate = _without_dead_code(edited)
            if candidate not in tried and _is_smaller(candidate, size):
                tried.add(candidate)
                if fails(candidate):
                    program, start = candidate, position
                    break
        else:
            return program


def _is_smaller(candidate: Program, size: tuple[int, ...]) -> bool:
    try:
        return _size(candidate) < size
    except (ValueError, IndexError):  # its tiles do not fit together, so some have no shape
        return False


def _size(program: Program) -> tuple[int, ...]:
    nodes = [node for _, node in walk(program) if is_dataclass(node) and not isinstance(node, Format)]
    numbers = [abs(node.value) for node in nodes if isinstance(node, Constant | tiles.Argument)]
    unknowns = [node for node in nodes if isinstance(node, tiles.Argument | tiles.ProgramId | Variable)]
    return (
        len(nodes) + 3 * len(find(program, tiles.Window)),  # which takes a descriptor
        len(unknowns) + sum(len(_unusual_settings(node)) for node in nodes),
        sum(math.prod(node.shape) + len(node.shape) for node in nodes if isinstance(node, Tile)),
        sum(numbers),
    )


def _unusual_settings(node: Any) -> dict[str, Any]:
    """Their defaults, by name."""
    defaults = {each.name: each.default for each in fields(node) if each.name in _SETTINGS}
    return {name: value for name, value in defaults.items() if value not in (MISSING, getattr(node, name))}


def _located(program: Program, kind: Any) -> list[tuple[Path, Any]]:
    return [(path, node) for path, node in walk(program) if isinstance(node, kind)]


def _spliced(program: Program, path: Path, statements: tuple[Statement, ...]) -> Program:
    """With these in the place of the statement at `path`."""
    block, position = dict(walk(program))[path[:-1]], int(path[-1])
    return replaced(program, path[:-1], (*block[:position], *statements, *block[position + 1 :]))


def _filtered(program: Program, keeps: Callable[[Any], bool]) -> Program:
    return rewritten(program, lambda node: tuple(filter(keeps, node)) if isinstance(node, tuple) else node)


def _without_dead_code(program: Program) -> Program:
    live: set[str] = set()
    assignments = find(program, Assign)
    read = find(_filtered(program, lambda node: not isinstance(node, Assign)), Variable)
    while news := {variable.name for variable in read} - live:
        live |= news
        read = find(tuple(each.value for each in assignments if each.variable.name in news), Variable)

    def is_live(node: Any) -> bool:
        match node:
            case Assign(variable, value):
                return variable.name in live and value != variable
            case tiles.Loop(body=()) | tiles.If(then=(), otherwise=()):
                return False
        return True

    tidied = _filtered(program, is_live)
    return program if tidied == program else _without_dead_code(tidied)


def _one_write(program: Program, dialect: Dialect) -> Iterator[Program]:
    for _, write in _located(program, Store | Atomic):
        yield _only_writing(program, write)


def _only_writing(program: Program, write: Statement) -> Program:
    return _filtered(program, lambda node: node == write or not isinstance(node, Store | Atomic))


def _fewer_statements(program: Program, dialect: Dialect) -> Iterator[Program]:
    for path, statement in _located(program, Statement):
        match statement:
            case tiles.Loop(counter, _, body):
                yield _spliced(program, path, _substituted(body, counter, Constant(0)))
            case tiles.If(_, then, otherwise):
                yield from (_spliced(program, path, block) for block in (then, otherwise) if block)
            case Atomic(_, place, value, old):
                yield _spliced(program, path, (replace(statement, old=None) if old else Store(place, value),))
        yield _spliced(program, path, ())


def _substituted(root: Any, variable: Variable, value: Tile) -> Any:
    return rewritten(root, lambda node: value if node == variable else node)


def _earlier_results(program: Program, dialect: Dialect) -> Iterator[Program]:
    """All that is written is one tile on the way, and that plainly."""
    for path, statement in reversed(_located(program, Store | Atomic | Assign)):
        for inner, tile in walk(statement.value):
            is_data = isinstance(tile, Tile) and "place" not in inner and tile.dtype is not B1
            if is_data and (place := _plain_place(program, dialect, tile, span=(0, 7), is_output=True)):
                store = Store(place, tile)
                yield _only_writing(_spliced(program, path, (store, statement)), store)


def _plain_place(
    program: Program, dialect: Dialect, tile: Tile, span: tuple[int, int] | None, *, is_output: bool
) -> tiles.Place | None:
    """All of a new buffer, row by row. Of an output, each instance of the grid gets its own part."""
    shape, parts = tile.shape, program.grid if is_output else 1
    taken = {buffer.name for buffer in find(program, Buffer)}
    name = next(name for number in count() if (name := f"new{number}") not in taken)
    if not dialect.takes(shape):
        return None
    if dialect.has(Feature.POINTERS):
        offsets: Tile = tiles.Iota(shape) if shape else Constant(0)
        if parts > 1:
            offsets = tiles.lanewise("add", offsets, tiles.lanewise("mul", tiles.ProgramId(), math.prod(shape)))
        return tiles.Pointers(Buffer(name, tile.dtype, (parts * math.prod(shape),), span), offsets)
    if not dialect.takes_window(shape, tile.dtype):
        return None
    first = tiles.lanewise("mul", tiles.ProgramId(), shape[0]) if parts > 1 else Constant(0)
    buffer = Buffer(name, tile.dtype, (parts * shape[0], *shape[1:]), span)
    return tiles.Window(buffer, (first, *[Constant(0)] * (len(shape) - 1)), shape)


def _simpler_tiles(program: Program, dialect: Dialect) -> Iterator[Program]:
    """A tile gives way to a plain load, a constant, or one of its own operands."""
    for path, tile in _located(program, Tile):
        if path[-1] in ("variable", "counter", "old"):
            continue
        is_index = tile.dtype is B1 or (tile.dtype is S32 and bool({"place", "trips", "condition"} & set(path)))
        if not is_index:
            for span in ((0 if is_unsigned(tile.dtype) else -3, 3), None):
                if place := _plain_place(program, dialect, tile, span, is_output=False):
                    yield replaced(program, path, tiles.Load(place))
        elif tile.dtype is S32 and tile.shape and (path[-1] == "offsets" or len(tile.shape) == 1):
            yield replaced(program, path, tiles.Iota(tile.shape))
        if not tile.shape or path[-1] in ("c", "value"):
            yield replaced(program, path, Constant(0, tile.dtype, tile.shape))
        for inner, part in walk(tile):
            is_near = 0 < len(inner) <= 4 and "place" not in inner
            if is_near and isinstance(part, Tile) and (part.shape, part.dtype) == (tile.shape, tile.dtype):
                yield replaced(program, path, part)


def _fewer_variables(program: Program, dialect: Dialect) -> Iterator[Program]:
    """An assignment's value takes the variable's place in the statement that follows, or in all."""
    for path, (variable, value) in ((path, (each.variable, each.value)) for path, each in _located(program, Assign)):
        block, position = dict(walk(program))[path[:-1]], int(path[-1])
        rest = list(block[position + 1 :])
        for number, statement in enumerate(rest):
            if isinstance(statement, Assign) and statement.variable == variable:
                rest[number] = Assign(variable, _substituted(statement.value, variable, value))
                break
            if any(each.variable == variable for each in find(statement, Assign)):
                rest = []
                break
            rest[number] = _substituted(statement, variable, value)
        if rest:
            yield replaced(program, path[:-1], (*block[:position], *rest))


def _plainer_settings(program: Program, dialect: Dialect) -> Iterator[Program]:
    for path, node in walk(program):
        if isinstance(node, tiles.Pointers) and node.mask:
            yield replaced(program, (*path, "mask"), None)
        if is_dataclass(node) and not isinstance(node, Variable):
            for name, default in _unusual_settings(node).items():
                yield replaced(program, (*path, name), default)
    for variable in find(program, Variable):
        yield _substituted(program, variable, replace(variable, variant=0))


def _smaller_shapes(program: Program, dialect: Dialect) -> Iterator[Program]:
    """Lane-wise work becomes a vector, or one extent is made smaller wherever it stands."""
    shapes = {tile.shape for _, tile in _located(program, Tile) if tile.shape and dialect.takes(tile.shape)}
    if len(shapes) == 1 and dialect.has(Feature.POINTERS):
        yield _reshaped(program, lambda shape: shape and (math.prod(shape),))
    for extent in sorted({extent for shape in shapes for extent in shape if extent > 2}, reverse=True):
        for smaller in dict.fromkeys((max(extent // 8, 2), extent // 2)):
            resized = partial(_resized, extent, smaller)
            if all(dialect.takes(resized(shape)) for shape in shapes):
                yield _reshaped(program, resized)


def _resized(old: int, new: int, shape: Shape) -> Shape:
    return tuple(new if extent == old else extent for extent in shape)


def _reshaped(program: Program, change: Callable[[Shape], Shape]) -> Program:
    def resize(node: Any) -> Any:
        if isinstance(node, tiles.Iota | Constant | Variable | tiles.Window):
            return replace(node, shape=change(node.shape))
        if isinstance(node, tiles.Reshape | tiles.Broadcast):
            return replace(node, to=change(node.to))
        return node

    return rewritten(program, resize)


def _smaller_numbers(program: Program, dialect: Dialect) -> Iterator[Program]:
    for path, number in _located(program, tiles.Argument):
        yield replaced(program, path, Constant(number.value))
    for path, _ in _located(program, tiles.Loop):
        yield from (replaced(program, (*path, "trips"), Constant(trips)) for trips in (2, 3))


_EDITS: tuple[Edits, ...] = (
    _one_write,
    _fewer_statements,
    _fewer_variables,
    _earlier_results,
    _simpler_tiles,
    _plainer_settings,
    _smaller_shapes,
    _smaller_numbers,
)


def _renamed(program: Program) -> Program:
    """So that names count from 0 again."""
    written = {write.place.buffer for _, write in _located(program, Store | Atomic)}
    groups: dict[str, list[Any]] = {}
    for _, node in _located(program, Buffer | Variable | tiles.Argument):
        stem = ("y" if node in written else "x") if isinstance(node, Buffer) else node.name[0]
        if node not in groups.setdefault(stem, []):
            groups[stem].append(node)
    names = {node: f"{stem}{number}" for stem, nodes in groups.items() for number, node in enumerate(nodes)}
    return rewritten(program, lambda node: replace(node, name=names[node]) if node in names else node)
