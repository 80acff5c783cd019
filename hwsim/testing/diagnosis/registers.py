"""A kernel that has the wrong idea of which element a thread's register holds, for any unit's layouts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np

from hwsim.layout import Layout, fragments, waves
from hwsim.numerics.arrays import Array
from hwsim.testing.diagnosis.case import Case
from hwsim.testing.diagnosis.hypotheses import (
    Cause,
    Misreading,
    Prediction,
    blocks_of,
    from_blocks,
    misreading_of,
    shuffled_tiles,
)
from hwsim.testing.diagnosis.placement import WRONG_STORE, has_right_values

_MOST_MODES = 4  # beyond that, there are too many orders to try


def misplaced_accumulators(case: Case) -> Iterator[Prediction]:
    if not has_right_values(case):
        return
    m, n, _ = case.shape
    layouts = sorted(case.units.layouts("d"), key=lambda layout: layout.shape, reverse=True)
    for held in (layout for layout in layouts if not (m % layout.shape[0] or n % layout.shape[1])):
        tiles = blocks_of(case.expected, *held.shape)
        registers = held.distribute(tiles).reshape(*tiles.shape[:2], -1)
        for how, places in _misconceptions(held):
            text = "{}: the {} x {} accumulator's registers are stored {}.".format(WRONG_STORE, *held.shape, how)
            stored = np.empty_like(registers, shape=(*tiles.shape[:2], held.shape[0] * held.shape[1]))
            stored[..., places.ravel()] = registers
            yield Prediction(Cause("register-layout", text), from_blocks(stored.reshape(tiles.shape)))


def misplaced_operands(case: Case) -> Iterator[Misreading]:
    for name, matrix in (("A", case.a), ("B", case.b)):
        for held, unit in case.units.layouts(name.lower()).items():
            shape = "{} x {}".format(*held.shape)
            by_k = held if name == "A" else held.transposed()  # as `matrix` is
            for how, places in _misconceptions(held):
                if name == "B":
                    places = places % held.shape[1] * held.shape[0] + places // held.shape[1]
                text = f"The registers of {unit}'s {shape} fragment of {name} are filled {how}."
                yield misreading_of(name, Cause("fragment-layout", text), shuffled_tiles(matrix, by_k.collect(places)))


@cache
def _misconceptions(held: Layout) -> list[tuple[str, Array]]:
    """Each with the flat index of the element that the kernel takes each [thread, value] to be."""
    (rows, cols), right = held.shape, held.flat_index
    found = [(f"in the layout of {name}", other.flat_index) for name, other in _radeons(held)]
    if right.size == rows * cols:  # no element has copies
        in_order = np.arange(right.size)
        by_columns = in_order.reshape(rows, cols).T
        found += [
            ("thread by thread, as if each held a run of the tile", in_order.reshape(right.shape)),
            ("thread by thread, as if each held a run of the tile's columns", by_columns.reshape(right.shape)),
            ("register by register, one element a thread", in_order.reshape(right.shape[::-1]).T),
        ]
    per_register = held.register_bits // held.bits
    if held.values % per_register == 0:
        by_register = right.reshape(held.threads, -1, per_register)
        found.append(("in reverse order", by_register[:, ::-1].reshape(right.shape)))
        found.append(("with the elements of each one reversed", by_register[:, :, ::-1].reshape(right.shape)))
    for field in ("value_modes", "thread_modes"):
        modes = getattr(held, field)
        for order in permutations(modes) if len(modes) <= _MOST_MODES else ():
            other = replace(held, **{field: order})  # type: ignore[arg-type]
            found.append((f"as {other}, but they are laid out as {held}", other.flat_index))
    found += [(f"in the layout of {name}", other.flat_index) for name, other in _lookalikes(held)]
    return [(how, places) for how, places in found if places.shape == right.shape and (places != right).any()]


def _lookalikes(held: Layout) -> Iterator[tuple[str, Layout]]:
    """NVIDIA's accumulators and A operands differ only in how many neighbouring columns a thread holds."""
    (rows, cols), warps = held.shape, held.threads // 32
    for name, run in (("an accumulator", 2), ("an 8-bit A operand", 4), ("a 32-bit A operand", 1)):
        if rows % (8 * warps) == 0 and cols % (4 * run) == 0:
            yield name, fragments.quad_layout(rows, cols, run, held.bits, warps=warps)


def _radeons(held: Layout) -> Iterator[tuple[str, Layout]]:
    """RDNA3's and RDNA4's accumulators have one shape, and differ in which rows a lane holds."""
    wave = held.warp_threads
    both = {"RDNA3": waves.rdna3_output(wave, 32, high_half=False), "RDNA4": waves.rdna4_output(wave, 32)}
    if held in both.values():
        yield from ((f"{name}'s accumulator", layout) for name, layout in both.items())
