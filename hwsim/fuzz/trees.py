"""Walking and rewriting a program, whatever its kinds of node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

from hwsim.fuzz.language import Atomic, Buffer, Program, Store
from hwsim.numerics.formats import Format

T = TypeVar("T")

Path = tuple[str | int, ...]
"""The way from a root to a node, as names of fields and places in tuples."""


def _parts(node: Any) -> dict[Any, Any]:
    if isinstance(node, tuple):
        return dict(enumerate(node))
    return vars(node) if is_dataclass(node) and not isinstance(node, Format) else {}


def _with_parts(node: Any, parts: dict[Any, Any]) -> Any:
    return tuple(parts.values()) if isinstance(node, tuple) else replace(node, **parts)


def walk(root: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every node, tuple and plain value in it, each before its own parts."""
    yield path, root
    for key, part in _parts(root).items():
        yield from walk(part, (*path, key))


def find(root: Any, kind: type[T]) -> list[T]:
    """The distinct nodes of one kind, in order."""
    return list(dict.fromkeys(node for _, node in walk(root) if isinstance(node, kind)))


def replaced(root: T, path: Path, new: Any) -> T:
    """A copy with `new` at the end of `path`."""
    if path:
        parts = _parts(root)
        new = _with_parts(root, {**parts, path[0]: replaced(parts[path[0]], path[1:], new)})
    result: T = new
    return result


def rewritten(root: T, change: Callable[[Any], Any]) -> T:
    """A copy in which `change` has been applied to everything, to the parts first."""
    if parts := _parts(root):
        root = _with_parts(root, {key: rewritten(part, change) for key, part in parts.items()})
    result: T = change(root)
    return result


def outputs_of(program: Program) -> list[Buffer]:
    return list(dict.fromkeys(node.place.buffer for _, node in walk(program) if isinstance(node, Store | Atomic)))


def buffers_of(program: Program) -> list[Buffer]:
    """In the order of the kernel's parameters, which has the outputs last."""
    outputs = outputs_of(program)
    return [buffer for buffer in find(program, Buffer) if buffer not in outputs] + outputs
