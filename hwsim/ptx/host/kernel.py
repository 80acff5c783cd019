"""`Kernel`: one entry of a module, and its launch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import count
from typing import Any, Protocol

import numpy as np

from hwsim.accumulate.engine import ENGINES
from hwsim.errors import InvalidInput, check_choice, check_int, either
from hwsim.isa.chips import Chip
from hwsim.memory.findings import Findings
from hwsim.progress import Progress, reporting
from hwsim.ptx.host import shapes
from hwsim.ptx.host.allocations import LaunchRegions, View
from hwsim.ptx.host.arguments import Arguments
from hwsim.ptx.host.code import Code, Symbols, Text, only_match, options_of
from hwsim.ptx.host.resources import Resources
from hwsim.ptx.host.results import Launch, Stop
from hwsim.ptx.host.running import Runner
from hwsim.ptx.host.stopping import Breakpoint
from hwsim.ptx.link.addresses import FIRST_LASTING_REGION, REGION_SHIFT, WINDOWS
from hwsim.ptx.link.linker import Options, shared_start
from hwsim.ptx.link.program import Program
from hwsim.ptx.link.special import Geometry
from hwsim.ptx.machine.regions import Region
from hwsim.ptx.machine.residency import clusters_in_a_wave, multiprocessors_of, resident_clusters
from hwsim.ptx.machine.setup import Setup

DEFAULT_MAX_STEPS = 1_000_000
_SECONDS_BEFORE_PROGRESS = 2.0
_GRID_WORKSPACE_BYTES = 8  # a size, and the word that cooperative groups count arrivals in


class Home(Protocol):
    """Where a kernel runs, and what memory it finds there."""

    code: Code

    def chip(self, arch: str | None) -> Chip: ...

    def sms(self, chip: Chip) -> int: ...

    def memory(self) -> tuple[dict[int, Region], Symbols]:
        """Global memory by region number, and the module's variables."""

    def addresses_of(self, views: Sequence[View], scratch: LaunchRegions) -> list[int]: ...


class _OnItsOwn:
    """Every launch starts afresh, on the chip that it names."""

    def __init__(self, source: Text, options: Options, entry: str | None = None) -> None:
        self.code = Code(source, count(FIRST_LASTING_REGION).__next__, options, entry)

    def chip(self, arch: str | None) -> Chip:
        return self.code.chip(arch)

    def sms(self, chip: Chip) -> int:
        return multiprocessors_of(chip).sms

    def memory(self) -> tuple[dict[int, Region], Symbols]:
        regions: dict[int, Region] = {}
        return regions, Symbols(self.code, regions)

    def addresses_of(self, views: Sequence[View], scratch: LaunchRegions) -> list[int]:
        return scratch.addresses_of(views)

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnItsOwn, (self.code.text, self.code.options)


def load(source: Text, entry: str | None = None, *, fmad: bool = True, lazy: bool = False) -> Kernel:
    """A kernel from PTX text, or from the file that holds it. Whatever cannot run is reported now, all at once.

    Each of its launches starts with fresh memory. To keep memory between launches, load it on a `Device`.

    Args:
        entry: Its name, or any unique part of that, if there are several.
        fmad: Fuse a multiply and an add that name no rounding, as ptxas does unless it has `--fmad=false`.
        lazy: Let an instruction that is not modelled stop a launch only if a thread comes to it. They are all listed
            in `Kernel.unsupported`.
    """
    home = _OnItsOwn(source, options_of(fmad, lazy), entry)
    entries = home.code.entries
    if not entries:
        raise InvalidInput("The PTX has no .entry. Pass the text of a whole kernel.")
    if entry is None and len(entries) > 1:
        raise InvalidInput(f"The PTX has several kernels. Name the entry: {either(entries)}.")
    return Kernel(home, next(iter(entries)) if entry is None else only_match("entry", entry, entries))


class Kernel:
    """One `.entry`. Get it from `hwsim.ptx.load` or from a `Module`. It can be pickled."""

    def __init__(self, home: Home, name: str) -> None:
        self._home, self._entry, self.name = home, home.code.entries[name], name
        self.target = str(home.code.target)
        program, _ = home.code.linked(name, home.code.nearest_chip if isinstance(home, _OnItsOwn) else home.chip(None))
        self.parameters = {
            variable.name: f"{declared.type}[{variable.size}]" if declared.shape else declared.type
            for variable, declared in zip(program.parameters, self._entry.parameters, strict=True)
        }
        """The PTX type of each, by name."""
        self.unsupported = list(program.unsupported)
        """With `lazy=True`, each instruction that is not modelled, with its lines."""
        self.resources = Resources.of(self._entry, program, home.code.variables.constant_bytes)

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
        max_steps: int = DEFAULT_MAX_STEPS,
        banks: bool = False,
        stop_at: int | Stop | None = None,
        engine: str = "auto",
        progress: Progress = None,
        seed: int | None = None,
        wave_size: int | None = None,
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
            max_steps: The instructions that one CTA may issue.
            banks: Count the bank conflicts of each line.
            stop_at: A line or a `Stop`. The launch ends there, and gives a `Snapshot`.
            progress: True or False for a bar, or a function of (CTAs done, all). By default, a long launch shows a
                bar on a terminal.
            seed: Run the warps in a random order. That is slow, and changes no finding.
            wave_size: The CTAs that run together, rounded up to whole clusters. It trades memory for speed.
        """
        chip = self._home.chip(arch)
        program, flow = self._home.code.linked(self.name, chip)
        geometry = self._geometry(program, chip, grid, block, cluster, shared)
        stop = Stop(stop_at) if stop_at is not None and not isinstance(stop_at, Stop) else stop_at
        breakpoint = Breakpoint(stop, self.name, program, geometry) if stop else None

        (regions, symbols), scratch = self._home.memory(), LaunchRegions()
        symbols.update()
        windows = {
            window.base >> REGION_SHIFT: window for window in (symbols.constants, self._pack(program, args, scratch))
        }
        workspace = 0
        if check_choice("cooperative", cooperative, (False, True)):
            workspace = scratch.add("the grid's barrier", np.zeros(_GRID_WORKSPACE_BYTES, np.uint8)).base
        setup = Setup(
            program=program,
            flow=flow,
            rows=flow.own_rows if stop else flow.shared_rows,
            geometry=geometry,
            regions={**regions, **scratch.regions, **windows},
            unset_constants=symbols.unset_constants,
            reserved_shared=shared_start(chip),
            grid_workspace=workspace,
            findings=Findings(checks),
            engine=check_choice("engine", engine, ENGINES),
            max_steps=check_int("max_steps", max_steps, 1),
        )
        capacity, clusters = _residency(setup, chip, wave_size)
        seed = None if seed is None else check_int("seed", seed)
        delay = _SECONDS_BEFORE_PROGRESS if progress is None else 0.0
        progress = sys.stderr.isatty() if progress is None else progress
        with reporting(progress, self.name[:30], geometry.clusters * geometry.ranks, delay) as report:
            return Runner(setup, capacity, clusters, seed, banks, breakpoint, report).run()

    def _geometry(
        self,
        program: Program,
        chip: Chip,
        grid: shapes.Sizes,
        block: shapes.Sizes | None,
        cluster: shapes.Sizes | None,
        shared: int,
    ) -> Geometry:
        ctas, threads = shapes.grid_of(grid), shapes.block_of(self._entry, block)
        ranks = shapes.cluster_of(self._entry, cluster, ctas, chip)
        room = 1024 * multiprocessors_of(chip).shared_kb - program.dynamic_start
        if check_int("shared", shared, 0) > room:
            raise InvalidInput(f"shared is {shared}, but {chip} has {room} bytes beyond the kernel's static ones.")
        return Geometry(ctas, threads, ranks or (1, 1, 1), ranks is not None, int(shared), self._home.sms(chip))

    def _pack(self, program: Program, args: Sequence[Any], scratch: LaunchRegions) -> Region:
        parameters = list(zip(program.parameters, self.parameters.values(), strict=True))
        arguments = Arguments(scratch, lambda views: self._home.addresses_of(views, scratch))
        packed = arguments.pack(parameters, args, program.sizes["param"])
        return Region("param memory", "param", WINDOWS["param"], packed, 0, packed.size, is_writable=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._home, self.name)

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self.target}, with {len(self.parameters)} parameters>"


def _residency(setup: Setup, chip: Chip, wave_size: int | None) -> tuple[int, int]:
    """How many clusters may be resident, and how many are a wave."""
    geometry, capacity = setup.geometry, resident_clusters(setup, chip)
    needed = geometry.clusters if setup.grid_workspace else 1
    if capacity < needed:
        what = "A cooperative grid" if setup.grid_workspace else "A cluster"
        raise InvalidInput(
            f"{what} of {needed * geometry.ranks} CTAs must be resident at once, but {geometry.sms} SMs hold "
            f"{capacity * geometry.ranks} of this kernel. Launch fewer."
        )
    wave = (
        clusters_in_a_wave(setup) if wave_size is None else -(-check_int("wave_size", wave_size, 1) // geometry.ranks)
    )
    # Only CTAs that poll can tell how many are resident.
    return capacity if setup.flow.polls else max(capacity, wave), wave
