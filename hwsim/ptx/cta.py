"""`Cta`: the state of one running block of threads."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hwsim.errors import HwsimWarning, LintWarning, warn
from hwsim.memory import Memory
from hwsim.memory.findings import Findings
from hwsim.memory.ordering import Ordering, Queue, pieces
from hwsim.numerics.arrays import Array
from hwsim.numerics.lanewise.table import dtype_of
from hwsim.ptx.barriers import NamedBarrier
from hwsim.ptx.flags import Flags
from hwsim.ptx.holds import Holds
from hwsim.ptx.program import Program, Register, Step
from hwsim.ptx.scheduler import Scheduler
from hwsim.ptx.spaces import Spaces
from hwsim.ptx.special import SPECIAL_REGISTERS, Geometry
from hwsim.ptx.tensormaps import TensorMaps
from hwsim.ptx.threads import Threads
from hwsim.ptx.traffic import BankUse, Traffic
from hwsim.ptx.undefined import Undefined
from hwsim.warpgroup import MBarrier, SharedMemory


@dataclass
class Grid:
    """What the CTAs of one launch share. The register files are reused, so memory does not grow with the grid."""

    program: Program
    size: int
    spaces: Spaces
    tensor_maps: TensorMaps
    findings: Findings
    engine: str
    shared_start: int
    banks: dict[int, BankUse] | None
    remarks: set[tuple[int, str]] = field(default_factory=set)

    @cached_property
    def files(self) -> dict[int, Array]:
        return {bits: np.zeros((rows, self.size), dtype_of(bits)) for bits, rows in self.program.rows.items()}

    @cached_property
    def registers(self) -> list[Array]:
        return [self.files[register.bits][register.row] for register in self.program.registers]


class Cta:
    def __init__(self, grid: Grid, geometry: Geometry) -> None:
        program, self.grid, self.size = grid.program, grid, grid.size
        self.files, self.registers, self.spaces, self.banks = grid.files, grid.registers, grid.spaces, grid.banks
        self.findings, self.checked = grid.findings, grid.findings.checks != "off"
        self._preset_registers(program, geometry)

        self.warps = -(-self.size // 32)
        self.smem = SharedMemory(program.dynamic_start + geometry.dynamic_shared)
        names = [f"warp {warp}" for warp in range(self.warps)]
        self.ordering = self.smem.ordering = Ordering(self.smem.size, names, self.findings)
        self._open_shared_memory(program)
        pitch = -(-program.sizes["local"] // 32) * 32
        self.spaces.set_window("local", Memory(pitch * self.size), end=program.sizes["local"], pitch=pitch)

        self.undefined, self.traffic, self.flags = Undefined(self), Traffic(self), Flags(self.ordering)
        self.holds = Holds(self.ordering, self.warps, self.findings)
        self.cp_async = [Queue(self.ordering, "cp.async", self.findings, name) for name in names]
        self.cp_async_threads = 0
        """Those whose copies no wait of their own has covered yet."""
        self.bulk: dict[int, Queue] = {}
        """By thread, for those that have issued a bulk store."""
        self.mbarriers: dict[int, MBarrier] = {}
        self.barriers: dict[int, NamedBarrier] = {}
        self.scheduler = Scheduler(self, program.steps)

    def write(self, register: Register, threads: Threads, values: Array | int) -> None:
        self.registers[register.slot][threads.index] = values

    def remark(self, step: Step, category: type[HwsimWarning], message: str) -> None:
        """Warn once for each line."""
        if (step.line, message) not in self.grid.remarks and (self.checked or category is not LintWarning):
            self.grid.remarks.add((step.line, message))
            warn(category, f"{step.place}: {message}")

    def _open_shared_memory(self, program: Program) -> None:
        """Only a kernel that asks where CUDA's own bytes are may use them. Cooperative groups expect zeros there."""
        start = self.grid.shared_start
        if any(value.startswith("%reserved") for value in program.presets.values() if isinstance(value, str)):
            self.ordering.record(self.ordering.ordinary("the launch", *pieces(0, start), 0, writes=True))
            self.ordering.acquire(list(range(self.warps)), self.ordering.release(0))
            start = 0
        self.spaces.set_window("shared", self.smem, start)

    def _preset_registers(self, program: Program, geometry: Geometry) -> None:
        for file in self.files.values():
            file.fill(0)
        for register, value in program.presets.items():
            if isinstance(value, str):
                self.registers[register.slot][:] = np.asarray(SPECIAL_REGISTERS[value](geometry))
            else:
                number = value if isinstance(value, int) else value[0].address + value[1]
                self.registers[register.slot].fill(number % (1 << register.bits))
