"""Following undefined bits, such as those of unwritten shared memory, until they are dropped or matter."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hwsim.errors import Unsupported
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of
from hwsim.ptx.program import Register, Source, Step
from hwsim.ptx.threads import Threads, threads_of

if TYPE_CHECKING:
    from hwsim.ptx.cta import Cta


class Origin(NamedTuple):
    """Why bits are undefined. Without a hazard's `code`, PTX leaves the value open."""

    code: str | None
    place: str
    cause: str
    may_steer: bool = False
    """A time may decide how long a loop sleeps, though it may not be stored."""


class Undefined:
    """`masks` has an entry only for a register that has undefined bits, so clean runs pay nothing."""

    def __init__(self, cta: Cta) -> None:
        self._cta = cta
        self.masks: dict[int, Array] = {}
        self._origins: dict[int, Origin] = {}

    def mark(self, register: Register, threads: Threads, mask: Array, origin: Origin) -> None:
        """Add to a register's undefined bits. A bool stands for all of a thread's."""
        if mask.any():
            dtype = dtype_of(register.bits)
            mask = np.where(mask, ~np.zeros((), dtype), False) if mask.dtype == bool else mask.astype(dtype)
            self.masks.setdefault(register.slot, np.zeros(self._cta.size, dtype))[threads.index] |= mask
            self._origins[register.slot] = origin

    def mask_of(self, source: Source, threads: Threads) -> Array:
        mask = self.masks.get(source.register.slot)
        return np.zeros(threads.count, dtype_of(source.register.bits)) if mask is None else mask[threads.index].copy()

    def origin_among(self, sources: list[Source], threads: Threads) -> Origin | None:
        tainted = (x for x in sources if x.register.slot in self.masks and self.mask_of(x, threads).any())
        return next((self._origins[source.register.slot] for source in tainted), None)

    def refuse(self, step: Step, sources: list[Source], threads: Threads, *, stored: bool = False) -> None:
        """Report any undefined bits in these."""
        for source in sources:
            origin = self.origin_among([source], threads)
            if origin and (stored or not origin.may_steer):
                who = threads_of(threads.where(self.mask_of(source, threads) != 0))
                message = f"uses {source.register.name} in {who}, which comes from {origin.place}. That {origin.cause}."
                if origin.code is None:
                    raise Unsupported(message)
                self._cta.findings.report(origin.code, f"{step.place} {message}", step.place, origin.place)

    def carry_through(self, step: Step, threads: Threads) -> None:
        """Called before the step runs. By default, an undefined bit spoils all of its thread's results."""
        self.refuse(step, step.controls, threads)
        origin = self.origin_among(step.data, threads) if step.writes else None
        incoming = [self.mask_of(source, threads) for source in step.data] if origin else []
        for register in step.writes:
            if (mask := self.masks.get(register.slot)) is not None:
                mask[threads.index] = 0
                if not mask.any():
                    del self.masks[register.slot]
        if origin:
            spoilt = [np.any([mask != 0 for mask in incoming], axis=0)] * len(step.writes)
            outgoing = step.spread(self._cta, threads, incoming) if step.spread else spoilt
            for register, mask in zip(step.writes, outgoing, strict=False):
                self.mark(register, threads, np.asarray(mask), origin)
