"""One program's way through a compiler and hwsim, and perhaps a GPU, to its verdict."""

from __future__ import annotations

import importlib.util
import os
import time
import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

import numpy as np

from hwsim.errors import Fault, Hazard, HwsimError, IllegalInstruction, InvalidInput, Unsupported, muting
from hwsim.findings import Finding
from hwsim.findings.known import Known
from hwsim.fuzz.causes import family_of, first_complaint, in_general
from hwsim.fuzz.compilers import Compiler
from hwsim.fuzz.compilers.compiler import Compiled
from hwsim.fuzz.language import Program
from hwsim.fuzz.reference import Value, evaluate, initial_arrays
from hwsim.fuzz.scripts import script
from hwsim.fuzz.verdicts import Element, Outcome, Verdict
from hwsim.isa.chips import Chip
from hwsim.numerics.arrays import Array
from hwsim.sandbox import Died, Inside, Sandbox, Stage
from hwsim.testing.comparison import compare_bits

DEFAULT_TIMEOUT = 60.0
_SIMULATING = Stage("simulating", 300)
_ON_DEVICE = Stage("on the device", 60)
_MOST_STEPS = 2_000_000
"""For one CTA, so that a loop which has been made endless is soon a fault."""
_WRONG_SHOWN = 4
_MENDED = (Known.TRITON_CP_ASYNC.reason,)
"""hwsim accepts these for the sake of older releases' users. A compiler that has them is at fault all the same."""


@dataclass(frozen=True)
class Target:
    """A compiler that takes over `timeout` seconds of CPU time hangs. With `on_device`, a GPU runs each program too."""

    compiler: Compiler
    chip: Chip
    timeout: float
    on_device: bool = False


@dataclass(frozen=True)
class Judgement:
    """`accepted` has the reasons for which findings were let pass. `story` is that of the first wrong element."""

    outcome: Outcome
    opcodes: frozenset[str] = frozenset()
    accepted: tuple[str, ...] = ()
    compiler_seconds: float = 0
    hwsim_seconds: float = 0
    outputs: dict[str, Array] = field(default_factory=dict, repr=False)
    device_elements: int = 0
    """Those that a GPU has been seen to compute just as hwsim has."""
    story: str = ""


class Judge:
    """It has the processes. A GPU gets its own, since a fault there spoils the whole process."""

    def __init__(self) -> None:
        self._compiling = Sandbox()
        self._device = Sandbox()

    def __call__(self, target: Target, program: Program, *, name: str = "kernel", tells: bool = False) -> Judgement:
        """`name` is the script's, as findings give it. If it `tells`, wrong bits get a story."""
        try:
            judgement = self._compiling.call(_judge, target, program, name, tells)
        except Died as death:
            return Judgement(_cause_of(death))
        except RuntimeError as error:
            return Judgement(Outcome(Verdict.UNSUPPORTED, f"hwsim's own error: {_last_line(error)}", str(error)))
        if target.on_device and judgement.outputs and judgement.outcome.verdict is not Verdict.HAZARD:
            judgement = self._held_against_device(target, program, judgement)
        return judgement

    def script(self, target: Target, program: Program, wrong: tuple[Element, ...] = ()) -> str:
        """A printer may ask the compiler which names it has, so even this is done over there."""
        return self._compiling.call(_script, target, program, wrong)

    def cancel(self) -> None:
        self._compiling.cancel()
        self._device.cancel()

    def close(self) -> None:
        self._compiling.close()
        self._device.close()

    def _held_against_device(self, target: Target, program: Program, judgement: Judgement) -> Judgement:
        try:
            theirs = self._device.call(_run_on_device, target, program)
        except (Died, RuntimeError) as error:
            self._device.close()
            return replace(judgement, outcome=Outcome(Verdict.DEVICE_DIFFERS, _last_line(error), str(error)))
        ours = {name: Value(array) for name, array in judgement.outputs.items()}
        if difference := _difference(theirs, ours, nan_payloads=True):
            detail = f"The device's is actual, and hwsim's is expected.\n{difference.detail}"
            return replace(judgement, outcome=replace(difference, verdict=Verdict.DEVICE_DIFFERS, detail=detail))
        return replace(judgement, device_elements=sum(array.size for array in theirs.values()))


def _last_line(error: Exception) -> str:
    return in_general(str(error).strip().rpartition("\n")[2])


def _cause_of(death: Died) -> Outcome:
    detail = f"The process ended while {death.stage.name}: {death}.\n\n{death.printed}"
    if death.stage.name != "compiling" or death.was_killed:
        return Outcome(Verdict.UNSUPPORTED, f"{death} while {death.stage.name}", detail)
    if death.is_hang:
        return Outcome(Verdict.HANG, str(death), detail)
    return Outcome(Verdict.CRASH, first_complaint(death.printed) or str(death), detail)


def _script(inside: Inside, target: Target, program: Program, wrong: tuple[Element, ...]) -> str:
    return script(target.compiler.source(program, target.chip), program, evaluate(program), wrong)


def _judge(inside: Inside, target: Target, program: Program, name: str, tells: bool) -> Judgement:
    compiler, expected, arrays = target.compiler, evaluate(program), initial_arrays(program)
    module = imported(inside.folder / f"{name}.py", script(compiler.source(program, target.chip), program, expected))
    os.environ["TRITON_CACHE_DIR"] = str(inside.folder / "cache")  # nothing stale is used, and no disk fills up
    inside.begin(Stage("compiling", target.timeout))
    start = time.perf_counter()
    try:
        compiled = compiler.compile(module, program, arrays, target.chip)
    except Exception as error:
        return Judgement(compiler.blame(error, inside.printed))
    inside.begin(_SIMULATING)
    middle = time.perf_counter()
    with muting():
        judgement = simulated(compiled, arrays, expected)
        judgement = replace(judgement, compiler_seconds=middle - start, hwsim_seconds=time.perf_counter() - middle)
        if tells and judgement.outcome.wrong:
            judgement = replace(judgement, story=_story(compiled, arrays, program, judgement.outcome))
    return judgement


def simulated(compiled: Compiled, arrays: dict[str, Array], expected: dict[str, Value]) -> Judgement:
    opcodes: set[str] = set()
    try:
        # Each kernel runs once, so the compiled engine would never earn its start.
        launch = compiled.launch(
            compiled.ptx,
            engine="numpy",
            max_steps=_MOST_STEPS,
            on_exercise=lambda exercise: opcodes.update(exercise.opcodes),
        )
    except Exception as error:
        return Judgement(_meaning_of(error, has_started=bool(opcodes)), frozenset(opcodes))
    reasons = {finding.accept.reason: finding for finding in launch.accepted if finding.accept}
    outputs = {name: arrays[name].copy() for name in expected}
    outcome = _difference(outputs, expected, nan_payloads=False)
    outcome = outcome or next((_found(reasons.pop(each)) for each in _MENDED if each in reasons), None)
    return Judgement(outcome or Outcome(Verdict.PASSED), frozenset(opcodes), tuple(reasons), outputs=outputs)


def _meaning_of(error: Exception, *, has_started: bool) -> Outcome:
    """ptxas has taken the PTX, so a refusal before the start is hwsim's affair, and not the compiler's."""
    if isinstance(error, Hazard | Fault) and error.finding:
        return _found(error.finding)
    if has_started and isinstance(error, Fault | IllegalInstruction | InvalidInput):
        return Outcome(Verdict.FAULT, in_general(str(error)), str(error))
    cause = str(error) if isinstance(error, HwsimError) else f"hwsim's own error: {error!r}"
    return Outcome(Verdict.UNSUPPORTED, in_general(cause), "".join(traceback.format_exception(error)))


def _found(finding: Finding) -> Outcome:
    instructions = sorted({family_of(access.instruction) for access in finding.accesses})
    cause = f"{finding.kind or finding.code}: {' and '.join(instructions)}"
    return Outcome(Verdict.FAULT if finding.kind else Verdict.HAZARD, cause, str(finding))


def _difference(actual: dict[str, Array], expected: dict[str, Value], *, nan_payloads: bool) -> Outcome | None:
    for name, value in expected.items():
        if mismatch := compare_bits(actual[name], value.array, nan_payloads=nan_payloads, zero_signs=value.zero_signs):
            wrong = tuple((name, tuple(index)) for index in np.argwhere(mismatch.differs)[:_WRONG_SHOWN].tolist())
            return Outcome(Verdict.WRONG_BITS, detail=f"In {name}, {mismatch}", wrong=wrong)
    return None


def _story(compiled: Compiled, arrays: dict[str, Array], program: Program, outcome: Outcome) -> str:
    for name, array in initial_arrays(program).items():
        arrays[name][...] = array
    name, index = outcome.wrong[0]
    try:
        return str(compiled.launch(compiled.ptx, trace=True).why(arrays[name], index, **arrays))
    except (InvalidInput, Unsupported) as error:
        return f"There is none. {error}"


def _run_on_device(inside: Inside, target: Target, program: Program) -> dict[str, Array]:
    os.environ["TRITON_CACHE_DIR"] = str(inside.folder.parent / "cache")  # its driver is built only once
    module = imported(inside.folder / "kernel.py", target.compiler.source(program, target.chip))
    inside.begin(_ON_DEVICE._replace(seconds=_ON_DEVICE.seconds + target.timeout))
    return {name: np.asarray(array) for name, array in module.launch(initial_arrays(program)).items()}


def imported(path: Path, text: str) -> ModuleType:
    """From a file, since compilers read their kernels' source."""
    path.write_text(text)
    spec = importlib.util.spec_from_file_location("fuzzed", path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
