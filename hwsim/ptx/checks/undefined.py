"""Following undefined bits, such as those of a racing load, until they are dropped or matter.

They matter when they reach global memory, an address, or a condition that decides more than which values are computed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hwsim.errors import Unsupported
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of
from hwsim.ptx.checks.attempts import Attempt
from hwsim.ptx.checks.demotions import Demotion
from hwsim.ptx.checks.origins import UNSPECIFIED, Doubt, Origin
from hwsim.ptx.link.flow import Detour
from hwsim.ptx.link.program import Effect, Register, Source, Step
from hwsim.ptx.machine.regions import Located, Region
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.machine.wave import Wave

Row = tuple[int, int]
"""A register's width, and its row in that file."""


class Undefined:
    """Only a register or memory that has undefined bits has an entry here, so clean runs pay nothing."""

    def __init__(self, wave: Wave[Any], attempt: Attempt) -> None:
        self._wave, self._attempt, self._rows = wave, attempt, wave.setup.rows.of_slot
        self.masks: dict[Row, Array] = {}
        self._origins: dict[Row, Origin] = {}
        self._in_memory: dict[Region, Array] = {}  # for each byte, 0 or the number of its origin
        self._numbers: dict[Origin, int] = {}
        self._at_joins: dict[int, list[tuple[Threads, Detour, Origin]]] = {}

    @property
    def is_active(self) -> bool:
        return bool(self.masks or self._at_joins)

    def mark(self, register: Register, threads: Threads, mask: Array, origin: Origin) -> None:
        """Add to a register's undefined bits. A bool stands for all of a thread's."""
        if not np.count_nonzero(mask):
            return
        dtype, row = dtype_of(register.bits), self._row(register)
        mask = np.where(mask, ~np.zeros((), dtype), False) if mask.dtype == bool else mask.astype(dtype)
        if row not in self.masks:
            self.masks[row] = np.zeros(threads.axis.size, dtype)
        elif _gravity(self._origins[row]) > _gravity(origin):
            origin = self._origins[row]
        threads.write(self.masks[row], threads.read(self.masks[row]) | mask)
        self._origins[row] = origin
        self._wave.checks.sees_every_step = True

    def mark_all(self, registers: Sequence[Register], threads: Threads, masks: Array, origin: Origin) -> None:
        """From masks [thread, register]."""
        for index, register in enumerate(registers):
            self.mark(register, threads, masks[:, index], origin)

    def mask_of(self, source: Source, threads: Threads) -> Array:
        mask = self.masks.get(self._row(source.register))
        return np.zeros(threads.count, dtype_of(source.register.bits)) if mask is None else threads.read(mask).copy()

    def origin_among(self, sources: Sequence[Source], threads: Threads) -> Origin | None:
        rows = [row for source in sources if (row := self._row(source.register)) in self.masks]
        origins = (self._origins[row] for row in rows if np.count_nonzero(threads.read(self.masks[row])))
        return max(origins, key=_gravity, default=None)

    def among(self, sources: Sequence[Source], threads: Threads, bits: int) -> tuple[Array, Origin] | None:
        """The undefined bits of these registers as [thread, register], if they have any."""
        origin = self.origin_among(sources, threads) if self.masks else None
        if origin is None:
            return None
        return np.stack([self.mask_of(source, threads) for source in sources], axis=1).astype(dtype_of(bits)), origin

    def carry_through(self, step: Step, standing: Threads, active: Threads) -> None:
        """Called before the step runs. By default, an undefined bit spoils all of its thread's results."""
        if step.number in self._at_joins:
            self._join(step, standing)
        unsure = self._unsure_of_guard(step, standing)
        if Effect.PRIVATE in step.effects:
            unsure = unsure or self._unsure_of(step.controls[0], active)
        elif active:
            self._refuse(step, step.controls, active)
        if active:
            self._flow(step, active)
        if unsure:
            self._spoil(*unsure, step.writes, with_local_memory=Effect.PRIVATE in step.effects and not step.writes)

    def in_memory(self, at: Located) -> list[Doubt]:
        """What earlier stores of undefined bits have left where this reads."""
        if at.region not in self._in_memory:
            return []
        numbers = self._in_memory[at.region].reshape(-1, at.width).take(at.cell_numbers, axis=0)
        if not np.count_nonzero(numbers):
            return []
        origins = list(self._numbers)
        return [Doubt(numbers == number, origins[number - 1]) for number in np.unique(numbers[numbers != 0]).tolist()]

    def store(self, step: Step, at: Located, doubts: Sequence[Doubt]) -> None:
        region = at.region
        if region.space == "global":
            for doubt in doubts:
                self._leak(step, at, doubt)
        elif doubts or region in self._in_memory:
            numbers = np.zeros((at.offsets.size, at.width), np.uint16)
            for doubt in doubts:
                numbers[doubt.bytes] = self._number_of(doubt.origin)
            self._numbers_in(region).reshape(-1, at.width)[at.cell_numbers] = numbers

    def report(self, origin: Origin, threads: Threads, use: str) -> None:
        """`use` says where the value goes, if that is not plain from the origin."""
        cta = self._wave.name_of(int(threads.cta[0]))
        if origin.code is None:
            raise Unsupported(f"{use} {origin.story}")
        story = origin.story if origin.story.startswith("CTA (") else f"{cta}: {origin.story}"
        if origin.code == UNSPECIFIED:
            self._attempt.findings.note(
                UNSPECIFIED, lambda: Demotion.OPEN_VALUE.added_to(f"{story} {use}"), *origin.places
            )
            return
        report = self._attempt.postpone if origin.code == "unwritten-memory" else self._attempt.findings.report
        report(origin.code, f"{story} {use}".rstrip(), *origin.places)

    def _leak(self, step: Step, at: Located, doubt: Doubt) -> None:
        is_spoilt = doubt.bytes.any(axis=1)
        if not np.count_nonzero(is_spoilt):
            return
        threads, origin = self._wave.axis.at(at.ids[is_spoilt]), doubt.origin
        use = f"{step.place} stores that value to {at.region.name}, in {threads}."
        if origin.is_copy and not doubt.bytes.all(axis=1).any():
            message = Demotion.PADDING.added_to(f"{origin.story} {use}")
            self._attempt.findings.note("unwritten-memory", lambda: message, *origin.places)
        else:
            self.report(origin, threads, use if origin.code else f"{threads}: it stores a value that is open.")

    def _flow(self, step: Step, threads: Threads) -> None:
        origin = self.origin_among(step.data, threads) if step.writes else None
        incoming = [self.mask_of(source, threads) for source in step.data] if origin else []
        for row in map(self._row, step.writes):
            if row in self.masks:
                threads.write(self.masks[row], 0)
                if not np.count_nonzero(self.masks[row]):
                    del self.masks[row]
        if origin is None:
            return
        if step.spread:
            outgoing = step.spread(self._wave, threads, incoming)
        else:
            outgoing = [np.any([mask != 0 for mask in incoming], axis=0)] * len(step.writes)
        if not step.opcode.startswith("mov."):
            origin = origin._replace(is_copy=False)
        for register, mask in zip(step.writes, outgoing, strict=False):
            self.mark(register, threads, np.asarray(mask), origin)

    def _unsure_of(self, source: Source, threads: Threads) -> tuple[Threads, Origin] | None:
        origin = self.origin_among([source], threads) if threads else None
        if origin is None or origin.may_steer:
            return None
        return threads.where(self.mask_of(source, threads) != 0), origin._replace(is_copy=False)

    def _unsure_of_guard(self, step: Step, standing: Threads) -> tuple[Threads, Origin] | None:
        """An undefined guard that only decides what is computed makes that undefined."""
        unsure = self._unsure_of(step.guard, standing) if step.guard else None
        if step.guard is None or unsure is None or step.effects & Effect.ONLY_COMPUTES:
            return unsure
        detour = self._wave.setup.flow.detour(step) if step.targets else None
        if detour and (detour.registers or detour.writes_local_memory):
            self._at_joins.setdefault(detour.join, []).append((unsure[0], detour, unsure[1]))
        else:
            self._refuse(step, [step.guard], standing)
        return None

    def _join(self, step: Step, standing: Threads) -> None:
        temporaries = self._wave.setup.flow.temporaries
        for threads, detour, origin in self._at_joins.pop(step.number):
            if here := threads & standing:
                lasting = [register for register in detour.registers if register not in temporaries]
                self._spoil(here, origin, lasting, with_local_memory=detour.writes_local_memory)
            if threads - standing:
                self._at_joins.setdefault(step.number, []).append((threads - standing, detour, origin))

    def _spoil(
        self, threads: Threads, origin: Origin, registers: Sequence[Register], *, with_local_memory: bool
    ) -> None:
        self.mark_all(registers, threads, np.ones((threads.count, len(registers)), bool), origin)
        if with_local_memory:
            self._numbers_in(self._wave.spaces.local).reshape(threads.axis.size, -1)[threads.ids] = self._number_of(
                origin
            )

    def _numbers_in(self, region: Region) -> Array:
        if region not in self._in_memory:
            self._in_memory[region] = np.zeros(region.bytes.size, np.uint16)
        return self._in_memory[region]

    def _refuse(self, step: Step, sources: Sequence[Source], threads: Threads) -> None:
        for source in sources:
            origin = self.origin_among([source], threads)
            if origin and not origin.may_steer:
                users = threads.where(self.mask_of(source, threads) != 0)
                value = f"{step.place} uses that value" if origin.code else "it uses a value that is open"
                self.report(origin, users, f"{value}, as {source.register.name} in {users}.")

    def _number_of(self, origin: Origin) -> int:
        """Origins that differ only in their details share a number, so that the numbers do not run out."""
        for known, number in self._numbers.items():
            if known._replace(story="") == origin._replace(story=""):
                return number
        return self._numbers.setdefault(origin, len(self._numbers) + 1)

    def _row(self, register: Register) -> Row:
        return register.bits, self._rows[register.slot]


def _gravity(origin: Origin) -> tuple[bool, ...]:
    """Where origins mix, the gravest is kept."""
    return (
        not origin.may_steer,
        origin.code != UNSPECIFIED,
        not origin.is_copy,
        origin.code not in (None, "unwritten-memory"),
    )


def as_bits(doubt: Doubt, dtype: np.dtype[Any]) -> Array:
    """A mask for the registers that the bytes fill."""
    return (doubt.bytes * np.uint8(0xFF)).view(dtype)


def as_doubts(undefined: tuple[Array, Origin] | None, part: slice | Array = slice(None)) -> list[Doubt]:
    """The inverse, for masks [thread, register]."""
    return [] if undefined is None else [Doubt(undefined[0][part].view(np.uint8) != 0, undefined[1])]
