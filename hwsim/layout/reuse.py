"""Whether registers in one layout can serve as an operand in another, and if not, who must send what."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from hwsim.errors import InvalidInput, check_ints
from hwsim.numerics.arrays import Array

if TYPE_CHECKING:
    from hwsim.layout.threadmap import Layout

Movement = Literal["none", "within threads", "between lanes", "between warps"]

_SHOWN = 8


@dataclass(frozen=True, repr=False, eq=False)
class Reuse:
    """True if no data has to move. `sources[thread, value]` is the (thread, value) that holds each wanted element."""

    movement: Movement
    sources: Array
    example: str

    @property
    def exchanges(self) -> dict[int, tuple[int, ...]]:
        """For each thread that needs others' elements, those other threads."""
        others = (sorted(set(held) - {thread}) for thread, held in enumerate(self.sources[..., 0].tolist()))
        return {thread: tuple(senders) for thread, senders in enumerate(others) if senders}

    def __bool__(self) -> bool:
        return self.movement == "none"

    def __str__(self) -> str:
        if self:
            return "Reusable: each thread already holds the elements that it needs, in order."
        return f"Not reusable: elements must move {self.movement}. {self.example}"

    __repr__ = __str__


def compare(held: Layout, wanted: Layout, at: tuple[int, int]) -> Reuse:
    corner = np.array(check_ints("at", at, 2, 0))
    if (held.threads, held.products) != (wanted.threads, wanted.products):
        raise InvalidInput(f"The layouts span {held.threads} and {wanted.threads} threads. Compare two of one unit.")
    if (corner + wanted.shape > held.shape).any():
        raise InvalidInput(
            f"{wanted.shape} at {at} does not fit in {held.shape}. Pass a layout that covers a part of it."
        )

    needed = wanted.coords + corner
    elements = (wanted.product_of_value * held.shape[0] + needed[..., 0]) * held.shape[1] + needed[..., 1]
    holders = np.argsort(held.flat_index, axis=None, kind="stable").reshape(np.prod(held.array_shape), -1)[elements]
    thread = np.arange(held.threads)[:, None, None]
    # Of an element's copies, take the nearest: in the same thread, else in the same warp.
    holder, warp = holders // held.values, held.warp_threads
    distance = (holder != thread).astype(int) + (holder // warp != thread // warp)
    nearest = np.take_along_axis(holders, distance.argmin(axis=-1)[..., None], axis=-1)[..., 0]
    sources, distance = np.stack(divmod(nearest, held.values), axis=-1), distance.min(axis=-1)

    first = int(sources[0, 0, 1])
    if np.array_equal(held.flat_index[:, first : first + wanted.values], elements):
        return Reuse("none", sources, "")
    movement: Movement = ("within threads", "between lanes", "between warps")[distance.max()]
    example = int(distance.max(axis=1).argmax())
    inside = ((held.coords[example] >= corner) & (held.coords[example] < corner + wanted.shape)).all(axis=-1)
    senders = sorted(set(sources[example, :, 0].tolist()))
    text = f"Thread {example} holds {_listed(held.coords[example][inside])}, but must supply {_listed(needed[example])}"
    return Reuse(movement, sources, f"{text}, from thread{'s' * (len(senders) > 1)} {', '.join(map(str, senders))}.")


def _listed(coords: Array) -> str:
    shown = " ".join(f"({row},{col})" for row, col in coords[:_SHOWN].tolist())
    return shown + " ..." if len(coords) > _SHOWN else shown or "nothing"
