"""What is odd about a result's inputs. None of it need be wrong, but a product's mistakes show in these ways."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.plurals import counted
from hwsim.ptx.story import wording
from hwsim.ptx.story.inputs import Input

ReadBy = Callable[[Input, Array], str]
"""The line that read some of an input's elements."""


def oddities_of(inputs: Sequence[Input], index: tuple[int, ...], read_by: ReadBy) -> Iterator[str]:
    factors = _factors_among(inputs)
    for each in inputs:
        yield from _repeats(each, read_by, is_factor=each in factors)
        if each.line:
            yield from _strays(each, read_by, is_factor=each in factors)
            yield from _gaps(each, read_by, is_factor=each in factors)
    if factors:
        yield from _wrong_lines(factors, index, read_by)
        yield from _wrong_pairs(factors[0], factors[1], read_by)


def _factors_among(inputs: Sequence[Input]) -> list[Input]:
    """The two of a matrix product, which are lines of arrays that have the same K."""
    lines = [each for each in inputs if each.line and 2 * np.count_nonzero(each.paths <= 2) > each.paths.size]
    by_length: dict[int, list[Input]] = {}
    for each in lines:
        by_length.setdefault(each.array.shape[_axis_of(each)], []).append(each)
    pair = by_length[max(by_length)] if by_length else []
    return pair if len(pair) == 2 and any(each.terms.any() for each in pair) else []


def _axis_of(line: Input) -> int:
    assert line.line
    return line.line[0]


def _repeats(given: Input, read_by: ReadBy, *, is_factor: bool) -> Iterator[str]:
    """Outside a product, it is usual for all of a line to count several times, as in a softmax."""
    is_repeated = given.paths > 1
    if given.line and is_repeated.any() and (is_factor or 2 * np.count_nonzero(is_repeated) <= is_repeated.size):
        times = "twice" if given.paths.max() == 2 else "several times"
        yield f"Counted {times}: {given.words_for(is_repeated)}. {read_by(given, is_repeated)}"


def _strays(given: Input, read_by: ReadBy, *, is_factor: bool) -> Iterator[str]:
    assert given.line
    if is_factor and (strays := ~given.line[1]).any():
        yield f"Off the line of the others: {given.words_for(strays)}. {read_by(given, strays)}"


def _gaps(given: Input, read_by: ReadBy, *, is_factor: bool) -> Iterator[str]:
    """Only a product is sure to want a whole line. Elsewhere, one with a stride or a part is usual."""
    assert given.line
    axis, is_on_it = given.line
    present = given.indices[is_on_it, axis]
    whole = np.arange(given.array.shape[axis]) if is_factor else np.arange(present.min(), present.max())
    missing = np.setdiff1d(whole, present)
    if missing.size and (is_factor or 2 * missing.size < present.size):
        indices = given.indices[is_on_it][:1].repeat(missing.size, axis=0)
        indices[:, axis] = missing
        words = wording.elements(given.array.name, given.array.shape, indices)
        yield f"A gap{' in K' * is_factor}, which never flows in: {words}. {read_by(given, is_on_it)}"


def _wrong_lines(factors: Sequence[Input], index: tuple[int, ...], read_by: ReadBy) -> Iterator[str]:
    if len(index) != 2 or any(len(each.array.shape) != 2 for each in factors):
        return
    numbers = [int(each.indices[each.line[1]][0, 1 - each.line[0]]) for each in factors if each.line]
    if sorted(numbers) != sorted(index):
        culprit = next((each for each, number in zip(factors, numbers, strict=True) if number not in index), factors[0])
        assert culprit.line
        words, is_on_it = f"It is element {index}, but comes from", culprit.line[1]
        yield f"{words} {culprit.words_for(is_on_it)}. {read_by(culprit, is_on_it)}"


def _wrong_pairs(left: Input, right: Input, read_by: ReadBy) -> Iterator[str]:
    terms, ours, theirs = np.intersect1d(left.terms, right.terms, return_indices=True)
    ours, theirs = ours[terms != 0], theirs[terms != 0]
    differs = left.indices[ours, _axis_of(left)] != right.indices[theirs, _axis_of(right)]
    if differs.any():
        first = np.flatnonzero(differs)[left.indices[ours[differs], _axis_of(left)].argmin()]
        a, b = left.words_for(ours[[first]]), right.words_for(theirs[[first]])
        lines = dict.fromkeys([read_by(left, ours[differs]), read_by(right, theirs[differs])])
        count = counted(int(differs.sum()), "product", "products")
        yield f"In {count} the two factors have different k, as in {a} times {b}. {' '.join(lines)}"
