"""Loading a kernel, and launching it."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hwsim.accumulate.engine import ENGINES
from hwsim.errors import (
    Hazard,
    HwsimError,
    IllegalInstruction,
    InvalidInput,
    LintWarning,
    check_choice,
    check_int,
    either,
    unknown_name,
    warn,
)
from hwsim.files import MAX_TEXT, decoded, read_text
from hwsim.isa.chips import CHIPS, TARGETS, Chip, chip_of, target_of
from hwsim.memory import Memory
from hwsim.memory.findings import Findings
from hwsim.numerics.arrays import Array
from hwsim.ptx.arguments import Arguments
from hwsim.ptx.cta import Cta, Grid
from hwsim.ptx.linker import link, shared_start
from hwsim.ptx.parser import parse
from hwsim.ptx.program import Program
from hwsim.ptx.spaces import Spaces
from hwsim.ptx.special import Geometry, Triple
from hwsim.ptx.syntax import Function, Module
from hwsim.ptx.tensormaps import TensorMaps
from hwsim.ptx.threads import MAX_THREADS, Threads
from hwsim.ptx.traffic import BankUse

DEFAULT_MAX_STEPS = 1_000_000
_SHARED_KB = {70: 96, 75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}  # the most that a CTA may have


@dataclass(frozen=True)
class Stop:
    """Where to stop: before `line`, the `hit`-th time that threads of the CTA come to it."""

    line: int
    cta: int | Sequence[int] = 0
    hit: int = 1


@dataclass(frozen=True, repr=False)
class Snapshot:
    """`threads` are about to run `line`. Each of `registers` has the bits of every thread in the CTA."""

    line: int
    cta: Triple
    threads: Array
    registers: dict[str, Array]
    shared: Memory

    def __repr__(self) -> str:
        return f"<Snapshot before line {self.line} in CTA {self.cta}: {len(self.registers)} registers, {self.shared}>"


@dataclass
class Launch:
    """What a launch found. The kernel's results are in the arrays that it was passed."""

    findings: list[Hazard] = field(default_factory=list)
    steps: int = 0
    banks: dict[int, BankUse] = field(default_factory=dict)
    stopped: Snapshot | None = None


def load(source: str | bytes | os.PathLike[str], entry: str | None = None) -> Kernel:
    """A kernel from PTX text, or from the file that holds it. Whatever cannot run is reported now, all at once."""
    module = parse(_text_of(source))
    entries = {name: function for name, function in module.functions.items() if function.is_entry and function.body}
    if not entries:
        raise InvalidInput("The PTX has no .entry. Pass the text of a whole kernel.")
    if entry is None and len(entries) > 1:
        raise InvalidInput(f"The PTX has several kernels. Name the entry: {either(entries)}.")
    if entry is not None and entry not in entries:
        raise unknown_name("entry", entry, entries)
    return Kernel(module, entries[entry or next(iter(entries))])


class Kernel:
    """One `.entry`. Get it from `hwsim.ptx.load`."""

    def __init__(self, module: Module, entry: Function) -> None:
        self._module, self._entry, self.name = module, entry, entry.name
        is_old = module.target[:-1] in ("sm_2", "sm_3", "sm_5", "sm_6")
        self.target = str(TARGETS["sm_70"] if is_old else target_of(module.target))
        self._programs: dict[Chip, Program] = {}
        number = TARGETS[self.target].number
        program = self._program(max((c for c in CHIPS.values() if c.number <= number), key=lambda chip: chip.number))
        self.parameters = {
            variable.name: declared.type + f"[{variable.size}]" * bool(declared.shape)
            for variable, declared in zip(program.parameters, entry.parameters, strict=True)
        }
        """The PTX type of each, by name."""

    def launch(
        self,
        grid: int | Sequence[int] = 1,
        block: int | Sequence[int] | None = None,
        shared: int = 0,
        args: Sequence[Any] = (),
        arch: str | None = None,
        *,
        checks: str = "error",
        max_steps: int = DEFAULT_MAX_STEPS,
        banks: bool = False,
        stop_at: int | Stop | None = None,
        engine: str = "auto",
    ) -> Launch:
        """Run the CTAs one after another.

        Args:
            block: By default, the kernel's `.reqntid`.
            shared: Bytes of dynamic shared memory.
            args: Arrays (global memory, written in place), None (a null pointer), numbers and `TensorMap`s. A struct
                is bytes, or a dict from byte offsets to such values.
            arch: The chip, which decides the arithmetic. By default, the PTX's `.target`.
            checks: "error" raises the first hazard, "warn" collects them in `findings`, and "off" drops them.
            max_steps: The instructions that one CTA may issue.
            banks: Count the bank conflicts of each line.
            stop_at: A line or a `Stop`. The launch ends there, and gives a `Snapshot`.
        """
        chip = self._chip(arch)
        program, sizes, block = (
            self._program(chip),
            _triple("grid", grid, (2**31 - 1, 65535, 65535)),
            self._block(block),
        )
        room = 1024 * _SHARED_KB[chip.number] + shared_start(chip) - program.dynamic_start
        if check_int("shared", shared, 0) > room:
            raise InvalidInput(f"shared is {shared}, but {chip} has {room} bytes beyond the kernel's static ones.")
        max_steps, engine = check_int("max_steps", max_steps, 1), check_choice("engine", engine, ENGINES)
        stop = Stop(stop_at) if stop_at is not None and not isinstance(stop_at, Stop) else stop_at
        stop_steps, stop_cta = self._stopping(program, stop, sizes)

        spaces, result = Spaces(), Launch()
        whole = Grid(
            program,
            math.prod(block),
            spaces,
            TensorMaps(spaces),
            Findings(checks),
            engine,
            shared_start(chip),
            result.banks if banks else None,
        )
        self._fill_memory(whole, args)
        for z, y in itertools.product(range(sizes[2]), range(sizes[1])):
            for x in range(sizes[0]):
                cta = Cta(whole, Geometry(sizes, block, (x, y, z), int(shared)))
                stopped = _run(cta, (x, y, z), max_steps, stop_steps if (x, y, z) == stop_cta else frozenset(), stop)
                result.steps, result.findings = result.steps + cta.scheduler.executed, whole.findings.collected
                if stopped:
                    result.stopped = _snapshot(cta, (x, y, z), stopped)
                    return result
                vars(cta).clear()  # its parts refer back to it, and would otherwise wait for the garbage collector
        if stop:
            warn(
                LintWarning,
                f"The launch ran to its end: CTA {stop_cta} did not come to line {stop.line} {stop.hit} times.",
            )
        return result

    def _program(self, chip: Chip) -> Program:
        if chip not in self._programs:
            self._programs[chip] = link(self._module, self._entry, chip, TARGETS[self.target])
        return self._programs[chip]

    def _chip(self, arch: str | None) -> Chip:
        target, chip = TARGETS[self.target], chip_of(arch or self.target)
        if chip.number < target.number or (target.suffix and chip.number != target.number):
            raise IllegalInstruction(f"PTX for {target} does not run on {chip}. Leave arch out, or compile for it.")
        return chip

    def _block(self, block: int | Sequence[int] | None) -> Triple:
        tuning, limits = self._entry.tuning, (MAX_THREADS, MAX_THREADS, 64)
        required = _triple(".reqntid", tuning[".reqntid"], limits) if ".reqntid" in tuning else None
        if block is None and required is None:
            raise InvalidInput(f"{self.name} has no .reqntid. Say how many threads its block has.")
        sizes = required or (1, 1, 1) if block is None else _triple("block", block, limits)
        if required not in (None, sizes):
            raise InvalidInput(f"block is {sizes}, but the kernel's .reqntid is {required}. Pass that, or no block.")
        if math.prod(sizes) > (most := min(MAX_THREADS, math.prod(tuning.get(".maxntid") or (MAX_THREADS,)))):
            raise InvalidInput(f"block has {math.prod(sizes)} threads. This kernel takes at most {most}.")
        return sizes

    def _stopping(self, program: Program, stop: Stop | None, grid: Triple) -> tuple[frozenset[int], Triple | None]:
        if stop is None:
            return frozenset(), None
        line, _ = check_int("The line to stop at", stop.line, 1), check_int("hit", stop.hit, 1)
        if not (steps := frozenset(i for i, step in enumerate(program.steps) if step.line == line)):
            nearest = min((step.line for step in program.steps if step.line), key=lambda x: abs(x - line), default=0)
            raise InvalidInput(f"No instruction of {self.name} starts on line {line}. The nearest is on {nearest}.")
        return steps, _triple("cta", stop.cta, (grid[0] - 1, grid[1] - 1, grid[2] - 1), 0)

    def _fill_memory(self, grid: Grid, args: Sequence[Any]) -> None:
        program, constants = grid.program, Memory(grid.program.sizes["const"])
        for variable in sorted(program.variables, key=lambda variable: variable.address):
            if variable.space == "global":
                grid.spaces.add_global(variable.name, memory := Memory(variable.size))
                memory.write(0, variable.initial)
            elif variable.space == "const":
                constants.write(variable.address, variable.initial)
        grid.spaces.set_window("const", constants)
        parameters = list(zip(program.parameters, self.parameters.values(), strict=True))
        packed = Arguments(grid.spaces, grid.tensor_maps).pack(parameters, args, program.sizes["param"])
        grid.spaces.set_window("param", packed)

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self.target}, with {len(self.parameters)} parameters>"


def _run(cta: Cta, where: Triple, max_steps: int, steps: frozenset[int], stop: Stop | None) -> Threads | None:
    try:
        stopped = cta.scheduler.run(max_steps, steps, stop.hit if stop else 1)
    except Hazard as hazard:
        raise Hazard(hazard.code, f"CTA {where}: {hazard.args[1]}") from None
    except HwsimError as error:
        raise type(error)(f"CTA {where}: {error}") from None
    if not stopped and any(queue.completed < queue.issued for queue in cta.bulk.values()):
        message = "the CTA ends while a bulk store may still read its shared memory. Add cp.async.bulk.wait_group."
        cta.remark(cta.grid.program.steps[cta.scheduler.at], LintWarning, message)
    return stopped


def _snapshot(cta: Cta, where: Triple, threads: Threads) -> Snapshot:
    program, shared = cta.grid.program, Memory(cta.smem.size, "shared memory")
    shared.bytes, step = cta.smem.bytes, program.steps[cta.scheduler.at]
    for variable in program.variables:
        size = variable.size or shared.size - variable.address
        if variable.space == "shared" and variable.name not in shared.allocations:
            is_alias = shared.allocation_at(variable.address) is not None
            shared.allocate(size * (not is_alias), align=1, name=variable.name, address=variable.address)
    registers = {name: np.array(cta.registers[x.slot]) for name, x in step.scope.visible_registers().items()}
    return Snapshot(step.line, where, threads.ids.copy(), registers, shared)


def _triple(what: str, given: int | Sequence[int], most: Triple, least: int = 1) -> Triple:
    sizes = list(given) if isinstance(given, list | tuple) or getattr(given, "ndim", 0) else [given]  # type: ignore[arg-type]
    if not 1 <= len(sizes) <= 3:
        raise InvalidInput(f"{what} has {len(sizes)} numbers. Pass one to three, x first.")
    padded = zip("xyz", [*sizes, least, least], most, strict=False)
    x, y, z = (check_int(f"{what}.{axis}", size, least, limit) for axis, size, limit in padded)
    return x, y, z


def _text_of(source: str | bytes | os.PathLike[str]) -> str:
    is_path = isinstance(source, str) and len(source) < 4096 and not any(x in source for x in ("\n", "{", ".target "))
    if isinstance(source, os.PathLike) or is_path:
        source = read_text(Path(os.fsdecode(source)))
    if not isinstance(source, str | bytes):
        raise InvalidInput(f"The source is a {type(source).__name__}. Pass PTX text, or the path of a .ptx file.")
    if len(source) > MAX_TEXT:
        raise InvalidInput(f"The PTX is over the limit of {MAX_TEXT >> 20} MB. Compile one kernel on its own.")
    text = source if isinstance(source, str) else decoded(source)
    if text.startswith("\x7fELF"):
        raise InvalidInput("This is a cubin or an executable. Pass PTX, from nvcc -ptx or cuobjdump -ptx.")
    return text
