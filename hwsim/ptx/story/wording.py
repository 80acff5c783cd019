"""Sets of numbers and of an array's elements, in few words."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.plurals import counted

_RUNS_SHOWN, _BLOCKS_SHOWN = 4, 3


def numbers(values: Array, spell: Callable[[int], str] = str) -> str:
    """Such as "3", "0-63, 128-191", or "0-7 and so on every 16, up to 119"."""
    values = np.unique(values)
    starts, ends = (values[np.diff(values, **edge) != 1] for edge in ({"prepend": values[0]}, {"append": values[-1]}))
    runs = [
        spell(a) if a == b else f"{spell(a)}-{spell(b)}" for a, b in zip(starts.tolist(), ends.tolist(), strict=True)
    ]
    if len(runs) <= _RUNS_SHOWN:
        return ", ".join(runs)
    if np.ptp(ends - starts) == np.ptp(np.diff(starts)) == 0:
        return f"{runs[0]} and so on every {spell(int(starts[1] - starts[0]))}, up to {spell(int(ends[-1]))}"
    return (
        f"{', '.join(runs[: _RUNS_SHOWN - 1])} and {len(runs) - _RUNS_SHOWN + 1} more runs up to {spell(int(ends[-1]))}"
    )


def listed(noun: str, values: Array, spell: Callable[[int], str] = str) -> str:
    return f"{noun}{'s' * (np.unique(values).size > 1)} {numbers(values, spell)}"


def element(name: str, index: tuple[int, ...] | Array) -> str:
    return f"{name}[{', '.join(map(str, index))}]"


def elements(name: str, shape: tuple[int, ...], indices: Array) -> str:
    """`indices` is [element, axis]."""
    indices = np.unique(indices, axis=0)
    if len(indices) == 1:
        return element(name, indices[0])
    blocks = min((_blocks_along(indices, axis) for axis in range(len(shape))), key=len)
    blocks.sort(key=len, reverse=True)
    words = [_block(name, shape, block) for block in blocks[:_BLOCKS_SHOWN]]
    if rest := sum(map(len, blocks[_BLOCKS_SHOWN:])):
        words.append(counted(rest, "more element", "more elements"))
    return "; ".join(words)


def _blocks_along(indices: Array, axis: int) -> list[Array]:
    """Those whose slices across this axis have the same pattern make one block."""
    by_pattern: dict[bytes, list[Array]] = {}
    ordered = indices[np.argsort(indices[:, axis], kind="stable")]
    for part in np.split(ordered, np.flatnonzero(np.diff(ordered[:, axis])) + 1):
        by_pattern.setdefault(np.delete(part, axis, axis=1).tobytes(), []).append(part)
    return [np.concatenate(parts) for parts in by_pattern.values()]


def _block(name: str, shape: tuple[int, ...], indices: Array) -> str:
    along = [np.unique(each) for each in indices.T]
    is_whole = [each.size == size for each, size in zip(along, shape, strict=True)]
    is_full = math.prod(map(len, along)) == len(indices)
    if len(indices) == 1:
        return element(name, indices[0])
    if is_full and all(is_whole):
        return f"all of {name}"
    if is_full and len(shape) == 2:
        parts = [
            listed(noun, each)
            for noun, each, whole in zip(("row", "column"), along, is_whole, strict=True)
            if not whole
        ]
        return f"{', '.join(parts)} of {name}"
    axes = [":" if whole else _bracketed(numbers(each)) for each, whole in zip(along, is_whole, strict=True)]
    return f"{'' if is_full else f'{len(indices):,} elements of '}{name}[{', '.join(axes)}]"


def _bracketed(words: str) -> str:
    return f"({words})" if " " in words else words
