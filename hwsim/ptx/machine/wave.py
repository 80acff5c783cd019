"""`Wave`: the CTAs that run together, as whole clusters on one thread axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of
from hwsim.ptx.link.addresses import RANK_SHIFT
from hwsim.ptx.link.program import Pointer, Register, Source, Step
from hwsim.ptx.link.special import SPECIAL_REGISTERS, Places
from hwsim.ptx.machine.accumulators import Accumulators
from hwsim.ptx.machine.barriers import ClusterBarrier, NamedBarrier, SharedBarriers
from hwsim.ptx.machine.frames import Activations
from hwsim.ptx.machine.observer import Observer
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.scheduler import Scheduler
from hwsim.ptx.machine.setup import Setup
from hwsim.ptx.machine.spaces import Spaces, window
from hwsim.ptx.machine.tensor_memory import WaveTensorMemory
from hwsim.ptx.machine.threads import Threads, axis_of

Checks = TypeVar("Checks", bound=Observer, covariant=True)


class Wave(Generic[Checks]):
    """`files` has the registers of each width as [row, thread], and `registers` a view of each by its slot."""

    def __init__(
        self,
        setup: Setup,
        clusters: range,
        observe: Callable[[Wave[Checks]], Checks],
        stops: Callable[[Step, Threads], bool] | None = None,
    ) -> None:
        program, geometry = setup.program, setup.geometry
        self.setup, self.clusters, self.first_cta = setup, clusters, clusters.start * geometry.ranks
        self.axis = axis = axis_of(len(clusters) * geometry.ranks, geometry.block_size, setup.pitch, geometry.ranks)
        self.files = {bits: np.zeros((rows, axis.size), dtype_of(bits)) for bits, rows in setup.rows.counts.items()}
        views = {bits: list(file) for bits, file in self.files.items()}
        self.registers = [
            views[each.bits][row] for each, row in zip(program.registers, setup.rows.of_slot, strict=True)
        ]
        self._preset_registers()

        shared = window("shared", program.shared_start, setup.shared_end, axis.ctas)
        self.spaces = Spaces(axis, setup.regions, shared, window("local", 0, program.sizes["local"], axis.size))
        self.accumulators, self.activations = Accumulators(), Activations(self.registers)
        self.scheduler = Scheduler(self, setup, stops)
        self._named_barriers: dict[int, NamedBarrier] = {}
        self.checks: Checks = observe(self)

    def read(self, source: Source, threads: Threads) -> Array:
        """It may be a view of the register."""
        values = self.registers[source.register.slot]
        if not threads.is_all:
            values = threads.read(values)
        return values if source.convert is None else source.convert(values)

    def write(self, register: Register, threads: Threads, values: Array | int) -> None:
        threads.write(self.registers[register.slot], values)

    def read_all(self, sources: Sequence[Source], threads: Threads) -> Array:
        """A copy, as [thread, register]."""
        columns = [self.read(source, threads) for source in sources]
        values = np.empty((threads.count, len(columns)), columns[0].dtype)
        for index, column in enumerate(columns):
            values[:, index] = column
        return values

    def write_all(self, registers: Sequence[Register], threads: Threads, values: Array) -> None:
        for index, register in enumerate(registers):
            threads.write(self.registers[register.slot], values[:, index])

    def addresses(self, pointer: Pointer, threads: Threads) -> Array:
        """As int64. The parts of a shared address add modulo 2^32."""
        addresses = self.read(pointer.base, threads)
        if pointer.offset:
            addresses = addresses + pointer.offset
        if pointer.space in ("shared", "cluster"):
            addresses = addresses.astype(np.uint32, copy=False)
        return addresses.astype(np.int64)

    def locate(self, pointer: Pointer, width: int, threads: Threads) -> list[Located]:
        return self.spaces.locate(pointer.space, self.addresses(pointer, threads), width, threads)

    def prepare_write(self, at: Located) -> None:
        at.region.check_writable()
        if self.setup.undo and at.region.space == "global":
            self.setup.undo.save(at)

    def store(self, at: Located, data: Array) -> None:
        """`data` is uint8 [entry, byte]."""
        self.prepare_write(at)
        if self.scheduler.idling.is_quiet and not np.array_equal(at.read(), data):
            self.scheduler.note_change()
        at.write(data)

    def named_barrier(self, number: int) -> NamedBarrier:
        if number not in self._named_barriers:
            self._named_barriers[number] = NamedBarrier(number, self.axis, self.scheduler, self.checks)
        return self._named_barriers[number]

    @cached_property
    def cluster_barrier(self) -> ClusterBarrier:
        return ClusterBarrier(self.axis, self.scheduler)

    @cached_property
    def mbarriers(self) -> SharedBarriers:
        return SharedBarriers(self.axis, self.scheduler, self.spaces.shared.pitch)

    @cached_property
    def tensor_memory(self) -> WaveTensorMemory:
        return WaveTensorMemory(self.axis, self.scheduler)

    @property
    def has_mbarriers(self) -> bool:
        return "mbarriers" in vars(self)

    def exit(self, threads: Threads) -> None:
        self.scheduler.exit(threads)
        self.checks.exited(self.scheduler.step, threads)
        if "tensor_memory" in vars(self):
            self.tensor_memory.check_freed(threads)
        if self.scheduler.live:
            for barrier in self._named_barriers.values():
                barrier.update()
            self.cluster_barrier.update()

    def name_of(self, cta: int) -> str:
        return f"CTA {self.setup.geometry.cta_ids(self.first_cta + cta)}"

    def close(self) -> None:
        """Its parts refer back to it, and would otherwise wait for the garbage collector."""
        for part in (self.checks, self.scheduler, self):
            vars(part).clear()

    def _preset_registers(self) -> None:
        setup, axis = self.setup, self.axis
        ctas = np.arange(self.first_cta, self.first_cta + axis.ctas)[:, None]
        shared_bounds = setup.reserved_shared, setup.shared_end
        places = Places(setup.geometry, ctas, np.arange(axis.pitch), *shared_bounds, setup.grid_workspace)
        for register, preset in setup.program.presets.items():
            values = self.registers[register.slot]
            if isinstance(preset, int):
                values.fill(preset)
            elif isinstance(preset, str):
                values.reshape(axis.ctas, -1)[:] = np.asarray(SPECIAL_REGISTERS[preset](places))
            else:
                variable, offset = preset
                values.fill((variable.address + offset) % (1 << register.bits))
                if variable.space == "shared" and axis.ranks > 1:
                    values.reshape(axis.ctas, -1)[:] += (places.rank << RANK_SHIFT).astype(values.dtype)
