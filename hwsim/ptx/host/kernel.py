"""`Kernel`: one entry of a module, and its launch."""

from __future__ import annotations

import re
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hwsim.errors import InvalidInput, OverBudget, check_choice, check_int
from hwsim.findings.ledger import Ledger
from hwsim.findings.settings import DEFAULT_MAX_STEPS, Accepted, accepted_entries
from hwsim.isa.chips import Chip
from hwsim.machine import engines
from hwsim.machine.code.addresses import REGION_SHIFT, WINDOWS
from hwsim.machine.code.geometry import Geometry
from hwsim.machine.code.operations import SetRegisterCount
from hwsim.machine.code.program import Program
from hwsim.machine.engines import Watching
from hwsim.machine.running import Runner
from hwsim.machine.state.grid import Residency
from hwsim.machine.state.regions import Region
from hwsim.machine.state.residency import clusters_in_a_wave, multiprocessors_of, resident_clusters
from hwsim.machine.state.setup import Setup
from hwsim.machine.tracing.recording import Recording
from hwsim.memory.order.streams import Turn
from hwsim.progress import Progress, reporting
from hwsim.ptx.host import shapes
from hwsim.ptx.host.allocations import MEMORY_LOCK, LaunchRegions
from hwsim.ptx.host.arguments import Arguments
from hwsim.ptx.host.exercise import Exercise
from hwsim.ptx.host.registers import Registers
from hwsim.ptx.host.resources import Resources
from hwsim.ptx.host.results import Launch
from hwsim.ptx.host.snapshots import Stop
from hwsim.ptx.host.source_lines import SourceLine
from hwsim.ptx.host.watchers import Watchers
from hwsim.ptx.link.linker import shared_start
from hwsim.threads import thread_count

if TYPE_CHECKING:
    from hwsim.ptx.host.device import Module

_SECONDS_BEFORE_PROGRESS = 2.0
_GRID_WORKSPACE_BYTES = 8  # a size, and the word that cooperative groups count arrivals in


class Kernel:
    """One `.entry`. Get it from `hwsim.ptx.load` or from a `Module`. It can be pickled."""

    def __init__(self, module: Module, name: str) -> None:
        self.name = name
        self.target = str(module.code.target)
        self._module = module
        self._entry = module.code.entries[name]
        linked = module.code.linked(name, module.device.chip)
        self.parameters = {
            variable.name: f"{declared.type}[{variable.size}]" if declared.shape else declared.type
            for variable, declared in zip(linked.program.parameters, self._entry.parameters, strict=True)
        }
        """The PTX type of each, by name."""
        self.unsupported = list(linked.unsupported)
        """With `lazy=True`, each instruction that is not modelled, with its lines."""
        self.resources = Resources.of(self._entry, linked.program, module.code.variables.constant_bytes)
        self.registers = module.code.registers(name, module.device.chip)

    def launch(
        self,
        grid: int | Sequence[int] = 1,
        block: int | Sequence[int] | None = None,
        shared: int = 0,
        args: Sequence[Any] = (),
        arch: str | None = None,
        *,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
        checks: str = "error",
        accept: Accepted = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        banks: bool | Literal["sample"] = False,
        stop_at: int | str | Stop | None = None,
        watch: int | str | Stop | None = None,
        trace: bool | Mapping[str, Any] = False,
        engine: str = "auto",
        threads: int | None = None,
        progress: Progress = None,
        seed: int | None = None,
        wave_size: int | None = None,
        budget: int | None = None,
        turn: Turn | None = None,
        on_exercise: Callable[[Exercise], object] | None = None,
    ) -> Launch:
        """Run the grid.

        Args:
            grid: It counts CTAs, also with clusters.
            block: By default, the kernel's `.reqntid`.
            shared: Bytes of dynamic shared memory.
            args: Arrays (global memory, written in place), None (a null pointer), numbers and `TensorMap`s. A struct
                is bytes, or a dict from byte offsets to such values.
            arch: The chip, which decides the arithmetic. By default, the device's, or the PTX's `.target`.
            cluster: Its shape in CTAs. By default, the kernel's `.reqnctapercluster`.
            cooperative: Let the kernel use `grid.sync`. The chip must hold the whole grid at once.
            checks: "error" raises the first hazard, "strict" also the first note, "warn" collects hazards in
                `findings`, and "off" drops them.
            accept: Known findings that may pass, as dicts, or the TOML file that has them. By default, those of the
                nearest `hwsim.toml`.
            max_steps: The instructions that one CTA may issue.
            banks: Count the bank conflicts of each line. With "sample", a long launch counts only in its first steps.
            stop_at: A line of PTX, one of source such as "kernel.py:42", or a `Stop`. The launch ends there, and
                gives a `Snapshot`.
            watch: The same, but the launch goes on, and gives one for each of the first 32 visits.
            trace: Keep what `Launch.why` needs. It may be a dict of arrays, by the names that a story is to use.
            engine: "numpy", or "compiled", which needs the `fast` extra. By default, whichever will be quicker.
                "numba" is the default with compiled matrix products from the start.
            threads: For the compiled engine. By default, one per available core. They never change a result.
            progress: True or False for a bar, or a function of (CTAs done, all). By default, a long launch shows a
                bar on a terminal.
            seed: Run the warps in a random order. That is slow, and changes no finding.
            wave_size: The CTAs that run together, rounded up to whole clusters. It trades memory for speed.
            budget: The instructions that all threads together may run, past which it raises `OverBudget`.
            turn: For front ends: the launch's place in a stream.
            on_exercise: For front ends: it is told what the launch has run, even if that fails.
        """
        engine = check_choice("engine", engine, engines.ENGINES)
        with MEMORY_LOCK:
            module, scratch = self._module.for_launch(arch), LaunchRegions()
            chip, symbols = module.device.chip, module.variables
            linked = module.code.linked(self.name, chip)
            geometry = self._geometry(linked.program, module, grid, block, cluster, shared)
            registers = module.code.registers(self.name, chip)
            shapes.check_registers(registers, geometry.block_size)
            watchers = Watchers(self.name, linked, geometry, banks=banks, stop_at=stop_at, watch=watch)
            symbols.update()
            module.device.heap.tidy()
            windows = symbols.constants, self._pack(linked.program, module, args, scratch)
            workspace = 0
            if check_choice("cooperative", cooperative, (False, True)):
                workspace = scratch.add("the grid's barrier", np.zeros(_GRID_WORKSPACE_BYTES, np.uint8)).base
            by_number = {window.base >> REGION_SHIFT: window for window in (*windows, module.device.heap)}
            setup = Setup(
                program=linked.program,
                flow=linked.flow,
                rows=linked.flow.own_rows if watchers.breakpoints else linked.flow.shared_rows,
                geometry=geometry,
                regions=ChainMap(by_number | scratch.regions, module.device.allocations.regions),
                freed=module.device.allocations.freed,
                turn=turn,
                budget=None if budget is None else check_int("budget", budget, 1),
                heap=module.device.heap,
                stack_size=module.device.stack_size,
                constants=[each for each in symbols.bytes if each.space == "const"],
                unset_constants=symbols.unset_constants,
                reserved_shared=shared_start(chip),
                grid_workspace=workspace,
                ledger=Ledger(checks, accepted_entries(accept), self.name),
                engine="numba" if engine == "compiled" else engine,
                max_steps=check_int("max_steps", max_steps, 1),
                registers_at_start=_registers_at_start(linked.program, registers),
            )
            if budget and geometry.clusters * geometry.ranks * geometry.block_size > budget:
                raise OverBudget.of(budget)
            residency = _residency(setup, chip, registers, wave_size, watchers.lone_cluster)
            seed = None if seed is None else check_int("seed", seed)
            if isinstance(trace, Mapping) or check_choice("trace", trace, (False, True)):
                named = trace if isinstance(trace, Mapping) else {}
                watchers.start_trace(chip.name, Recording(setup, residency, seed), [*named.items(), *self._named(args)])
            watching = watchers.watching if seed is None and wave_size is None else Watching.EVERYTHING
            choice = engines.Choice(engine, thread_count(threads), watching)
            try:
                return self._run(setup, residency, seed, watchers, progress, choice)
            finally:
                if on_exercise:
                    on_exercise(
                        Exercise.of(self.name, chip.name, linked.program, setup.profile, watchers.uses.values())
                    )

    def has_line(self, line: int | str | Stop) -> bool:
        """Whether it can be stopped there. A number counts as a line of every kernel."""
        text = line.line if isinstance(line, Stop) else line
        program = self._module.code.linked(self.name, self._module.device.chip).program
        return not isinstance(text, str) or SourceLine.parse(text).is_in(program)

    def _named(self, args: Sequence[Any]) -> list[tuple[str, Any]]:
        """A compiler's names for parameters say only their place."""
        names = (re.sub(r".*_param_(\d+)$", r"arg\1", name) for name in self.parameters)
        return list(zip(names, args, strict=True))

    def _run(
        self,
        setup: Setup,
        residency: Residency,
        seed: int | None,
        watchers: Watchers,
        progress: Progress,
        choice: engines.Choice,
    ) -> Launch:
        geometry, ledger = setup.geometry, setup.ledger
        delay = _SECONDS_BEFORE_PROGRESS if progress is None else 0.0
        progress = sys.stderr.isatty() if progress is None else progress
        keep = watchers.trace.recording.finish if watchers.trace else None
        with reporting(progress, self.name[:30], geometry.clusters * geometry.ranks, delay) as report:
            outcome = engines.run(
                Runner(setup, residency, seed, watchers.observers_of, report, on_success=keep), choice
            )
        return Launch(
            findings=ledger.errors,
            steps=outcome.steps,
            banks=watchers.uses,
            stopped=watchers.stopped(),
            notes=ledger.notes,
            printed=outcome.printed,
            accepted=ledger.accepted,
            engine=outcome.engine,
            handed_over=outcome.handed_over,
            watched=watchers.watched(),
            trace=watchers.trace,
        )

    def _geometry(
        self,
        program: Program,
        module: Module,
        grid: shapes.Sizes,
        block: shapes.Sizes | None,
        cluster: shapes.Sizes | None,
        shared: int,
    ) -> Geometry:
        chip, ctas, threads = module.device.chip, shapes.grid_of(grid), shapes.block_of(self._entry, block)
        ranks = shapes.cluster_of(self._entry, cluster, ctas, chip)
        room = 1024 * multiprocessors_of(chip).shared_kb - program.dynamic_start
        if check_int("shared", shared, 0) > room:
            raise InvalidInput(f"shared is {shared}, but {chip} has {room} bytes beyond the kernel's static ones.")
        return Geometry(ctas, threads, ranks or (1, 1, 1), ranks is not None, int(shared), module.device.sms)

    def _pack(self, program: Program, module: Module, args: Sequence[Any], scratch: LaunchRegions) -> Region:
        parameters = list(zip(program.parameters, self.parameters.values(), strict=True))
        arguments = Arguments(scratch, lambda views: module.device.addresses_of(views, scratch))
        packed = arguments.pack(parameters, args, program.sizes["param"])
        return Region("param memory", "param", WINDOWS["param"], packed, 0, packed.size, is_writable=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._module, self.name)

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self.target}, with {len(self.parameters)} parameters>"


def _registers_at_start(program: Program, registers: Registers) -> int | None:
    has_setmaxnreg = any(isinstance(step.operation, SetRegisterCount) for step in program.steps)
    return registers.before_setmaxnreg() if has_setmaxnreg else None


def _residency(setup: Setup, chip: Chip, registers: Registers, wave_size: int | None, alone: int | None) -> Residency:
    geometry = setup.geometry
    needed = geometry.clusters if setup.grid_workspace else 1
    # Only CTAs that poll can tell how many are resident.
    noticed = geometry.clusters if setup.flow.polling_steps else needed
    usage = registers.usage_for(lambda usage: min(noticed, resident_clusters(setup, chip, usage)))
    capacity = resident_clusters(setup, chip, usage)
    if capacity < needed:
        what = "A cooperative grid" if setup.grid_workspace else "A cluster"
        raise InvalidInput(
            f"{what} of {needed * geometry.ranks} CTAs must be resident at once, but {geometry.sms} SMs hold "
            f"{capacity * geometry.ranks} of this kernel. Launch fewer."
        )
    wave = (
        clusters_in_a_wave(setup) if wave_size is None else -(-check_int("wave_size", wave_size, 1) // geometry.ranks)
    )
    return Residency(capacity if setup.flow.polling_steps else max(capacity, wave), wave, alone)
