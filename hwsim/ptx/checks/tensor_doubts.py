"""The undefined bits in tensor memory. They are followed through its instructions, and into the registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.origins import Doubt, Origin
from hwsim.ptx.link.program import Step
from hwsim.ptx.machine.wave import Wave
from hwsim.tcgen05.address import COLUMNS
from hwsim.tcgen05.memory import STRIP_LANES, STRIPS, Area, blank_cells, describe_strip
from hwsim.tcgen05.operation import Fetched, Operation

Store = Callable[[Array, Array], None]
"""Writes to the masks of some CTAs."""


class _Stain(NamedTuple):
    """`masks` is shaped like the cells. `strips` says, as [CTA, strip], where any of them is not zero."""

    origin: Origin
    masks: Array
    strips: Array

    def by_strip(self, ctas: Array, strips: Array) -> tuple[Array, tuple[Any, ...]]:
        """A view, and an index into it that gives [..., lane]."""
        rows, columns = np.divmod(strips, COLUMNS)
        return self.masks.reshape(len(self.masks), -1, STRIP_LANES, COLUMNS), (ctas, rows, slice(None), columns)

    def touches(self, ctas: Array, areas: Sequence[Area]) -> bool:
        return any(self.strips[ctas[:, None], area.strips].any() for area in areas)


class TensorDoubts:
    """Only an origin that has bits here has an entry, so clean runs pay nothing."""

    def __init__(self, wave: Wave[Any]) -> None:
        self._wave = wave
        self._stains: dict[Origin, _Stain] = {}

    def unwritten(self, step: Step, area: Area, ctas: Array) -> Origin | None:
        """Call it before a read. From here on, the part that nothing has written is in doubt."""
        is_written = self._wave.tensor_memory.is_written
        if (seen := is_written[ctas[:, None], area.strips]).all():
            return None
        entries, strips = np.nonzero(~seen)
        ctas, strips = ctas[entries], area.strips[strips]
        story = f"{step.place} reads {describe_strip(strips[0])}, which nothing has written. {area.advice}"
        stain = self._stain_of(Origin("unwritten-memory", (step.place,), story))
        masks, where = stain.by_strip(ctas, strips)
        masks[where], stain.strips[ctas, strips], is_written[ctas, strips] = 0xFFFFFFFF, True, True
        return stain.origin

    def within(self, area: Area, ctas: Array) -> Iterator[tuple[Array, Origin]]:
        """The masks that have bits in this area."""
        return ((stain.masks, stain.origin) for stain in self._stains.values() if stain.touches(ctas, [area]))

    def store(self, area: Area, ctas: Array, stores: Mapping[Origin, Store], clear: Store) -> None:
        """Each of `stores` puts its origin's masks in the area. The masks of other origins are cleared there."""
        for stain in self._stains.values():
            if stain.touches(ctas, [area]):
                clear(stain.masks, ctas)
                self._review(stain, ctas, [area])
        for origin, store in stores.items():
            store(self._stain_of(origin).masks, ctas)
            self._review(self._stain_of(origin), ctas, [area])

    def follow(self, operation: Operation, ctas: Array, fetched: Fetched, doubts: Mapping[str, list[Doubt]]) -> None:
        """`doubts` are about the bytes fetched."""
        fresh = [(name, doubt, self._stain_of(doubt.origin)) for name, each in doubts.items() for doubt in each]
        for stain in list(self._stains.values()):
            its_own = [(name, doubt) for name, doubt, each in fresh if each is stain]
            if its_own or stain.touches(ctas, [*operation.reads, *operation.writes]):
                flags = {name: np.zeros_like(data) for name, data in fetched.items()}
                for name, doubt in its_own:
                    flags[name][doubt.bytes.reshape(flags[name].shape)] = 0xFF
                operation.spread(stain.masks, ctas, flags)
                self._review(stain, ctas, operation.writes)

    def _stain_of(self, origin: Origin) -> _Stain:
        """Origins that differ only in their details share one."""
        key, ctas = origin._replace(story="", is_copy=False), self._wave.axis.ctas
        if key not in self._stains:
            masks, strips = blank_cells(ctas), np.zeros((ctas, STRIPS), bool)
            self._stains[key] = _Stain(origin._replace(is_copy=False), masks, strips)
        return self._stains[key]

    def _review(self, stain: _Stain, ctas: Array, areas: Sequence[Area]) -> None:
        for area in areas:
            masks, where = stain.by_strip(ctas[:, None], area.strips)
            stain.strips[ctas[:, None], area.strips] = masks[where].any(axis=-1)
