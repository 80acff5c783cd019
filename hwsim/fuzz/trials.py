"""One trial: a program is drawn and judged, and if it fails it is shrunk and written up."""

from __future__ import annotations

import hashlib
import math
import re
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

import hwsim
from hwsim.errors import InvalidInput, Unsupported, check_choice, check_int
from hwsim.fuzz.causes import ingredients
from hwsim.fuzz.compilers import Compiler, compiler_named
from hwsim.fuzz.compilers.compiler import Device
from hwsim.fuzz.dialect import AVOIDABLE, Dialect, Feature
from hwsim.fuzz.dice import Dice
from hwsim.fuzz.generating import draw_program
from hwsim.fuzz.judging import DEFAULT_TIMEOUT, Judge, Judgement, Target
from hwsim.fuzz.language import Program
from hwsim.fuzz.operators import Undefined
from hwsim.fuzz.shrinking import shrink
from hwsim.fuzz.verdicts import Outcome, Verdict
from hwsim.isa.chips import DEFAULT_ARCH, chip_of
from hwsim.sandbox import FOLDER_PREFIX, Died, Inside, Sandbox

_MOST_TRIES = 150
_MOST_HANGS = 6
_LONGEST_DETAIL = 4000
_SANDBOX_FOLDER = re.compile(rf"/\S*{FOLDER_PREFIX}\S*/")
"""It is gone by the time that anyone reads the note, and differs from run to run."""

_NOTE = """# {verdict}: {cause}

`{name}.py` is {what} of seed {seed}, for {arch}.
Run it on such a GPU, or with `hwsim exec --arch {arch} python {name}.py`.

Found with {versions}. To find it again: `{command}`

## The finding

```text
{detail}
```
"""
_STORY = """
## Where the first wrong element came from

```text
{}
```
"""


class Cause(NamedTuple):
    """Trials with the same one are a group."""

    verdict: Verdict
    words: str = ""


class Reproducer(NamedTuple):
    """`script` belongs in NAME.py, and `note` in NAME.md."""

    name: str
    script: str
    note: str


@dataclass(frozen=True)
class Trial:
    """One program's `number` and `verdict`. A failure has a `reproducer`, unless its `cause` was known by then.

    `opcodes` are those of PTX that ran. `accepted` has the reasons for any findings that were let pass.
    """

    number: int
    cause: Cause
    opcodes: frozenset[str] = frozenset()
    accepted: tuple[str, ...] = ()
    compiler_seconds: float = 0
    hwsim_seconds: float = 0
    device_elements: int = 0
    reproducer: Reproducer | None = None

    @property
    def verdict(self) -> Verdict:
        return self.cause.verdict


@dataclass(frozen=True)
class Campaign:
    """All that its trials depend on, besides their numbers."""

    target: Target
    seed: int
    dialect: Dialect
    without: tuple[str, ...]
    shrinks: bool
    versions: str
    device: Device | None

    @classmethod
    def of(
        cls,
        compiler: str | Compiler,
        seed: int = 0,
        *,
        arch: str | None = None,
        without: Iterable[str] = (),
        shrinks: bool = True,
        on_device: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Campaign:
        """It raises now what would otherwise fail every trial."""
        compiler = compiler_named(compiler)
        seed, chip = check_int("seed", seed, 0), chip_of(arch or DEFAULT_ARCH)
        if not 0 < timeout < math.inf:
            raise InvalidInput(f"timeout is {timeout}. Pass a number of seconds above 0.")
        if sys.platform == "win32":
            raise Unsupported("Compilers are fuzzed in POSIX processes. Use Linux.")
        names = [without] if isinstance(without, str) else without
        avoided = tuple(sorted({check_choice("without", name, AVOIDABLE) for name in names}))
        compiler.dialect(chip)
        with closing(Sandbox()) as sandbox:
            try:
                versions, device = sandbox.call(_look_around, compiler, on_device)
            except Died as death:
                raise InvalidInput(f"{compiler.name} cannot start ({death}):\n{death.printed[-2000:]}") from None
        if device and arch and chip_of(device.arch) is not chip:
            raise InvalidInput(f"The GPU is an {device.arch}, and not an {chip}. Leave the arch out.")
        target = Target(compiler, chip_of(device.arch) if device else chip, timeout, on_device)
        dialect = reduce(Dialect.without, avoided, compiler.dialect(target.chip))
        if not dialect.features & (Feature.POINTERS | Feature.WINDOWS):
            raise InvalidInput(f"{compiler.name} cannot reach memory without descriptors. Keep them.")
        return cls(target, seed, dialect, avoided, shrinks, versions, device)

    def program(self, number: int) -> Program:
        return draw_program(Dice.seeded(f"{self.seed} {number}"), self.dialect)

    def command_for(self, number: int) -> str:
        words = [f"hwsim fuzz {self.target.compiler.name} --arch {self.target.chip} --seed {self.seed}"]
        words += [f"--without {name}" for name in self.without] + ["--device"] * self.target.on_device
        return " ".join([*words, f"--first {number} --trials 1"])

    def file_name(self, topic: str, *more: object) -> str:
        """Campaigns that share a folder never get the same one."""
        compiler, chip = self.target.compiler.name, self.target.chip
        facts = self.seed, self.without, self.shrinks, self.versions, self.device, self.target.timeout, *more
        return f"{compiler}-{chip}-{topic}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:8]}"


def _look_around(inside: Inside, compiler: Compiler, on_device: bool) -> tuple[str, Device | None]:
    name = compiler.name
    try:
        versions = compiler.versions() | {"hwsim": hwsim.__version__, "numpy": np.__version__}
    except ImportError as error:
        raise InvalidInput(f"{name} cannot be imported ({error}). Install the '{compiler.extra}' extra.") from None
    try:
        device = compiler.device() if on_device else None
    except ImportError as error:
        raise InvalidInput(f"A GPU cannot be used ({error}). Install that with CUDA, or use no device.") from None
    if on_device and not device:
        raise InvalidInput(f"No GPU is found for {name}. It needs one, and the CUDA build of torch or of JAX.")
    return ", ".join(f"{package} {version}" for package, version in versions.items()), device


def run_trial(judge: Judge, campaign: Campaign, number: int, known: frozenset[Cause]) -> Trial:
    program = campaign.program(number)
    try:
        first = judge(campaign.target, program)
    except Undefined as error:
        return Trial(number, Cause(Verdict.UNSUPPORTED, f"hwsim's own error: in what it has drawn, {error}"))
    verdict = first.outcome.verdict
    trial = Trial(
        number,
        Cause(verdict, first.outcome.cause),
        first.opcodes,
        first.accepted,
        first.compiler_seconds,
        first.hwsim_seconds,
        first.device_elements,
    )
    if not verdict.is_failure or (first.outcome.cause and trial.cause in known):
        return trial
    if campaign.shrinks:
        program = _shrunk(judge, campaign, program, first.outcome)
    cause = Cause(verdict, first.outcome.cause or ingredients(program))
    reproducer = None if cause in known else _written_up(judge, campaign, number, program, cause, first)
    return replace(trial, cause=cause, reproducer=reproducer)


def _is_alike(outcome: Outcome, first: Outcome) -> bool:
    return (outcome.verdict, outcome.cause) == (first.verdict, first.cause)


def _shrunk(judge: Judge, campaign: Campaign, program: Program, first: Outcome) -> Program:
    """The limits count tries and not seconds, so that the result is the same on every machine."""
    target = replace(campaign.target, on_device=first.verdict is Verdict.DEVICE_DIFFERS)
    verdicts: list[Verdict] = []

    def fails(candidate: Program) -> bool:
        if len(verdicts) >= _MOST_TRIES or verdicts.count(Verdict.HANG) >= _MOST_HANGS:
            return False
        try:
            outcome = judge(target, candidate).outcome
        except Undefined:
            return False
        verdicts.append(outcome.verdict)
        return _is_alike(outcome, first)

    return shrink(program, campaign.dialect, fails)


def _written_up(
    judge: Judge, campaign: Campaign, number: int, program: Program, cause: Cause, first: Judgement
) -> Reproducer:
    """It is judged once more under the script's own name, so that the note's lines are those of that file."""
    target, name = campaign.target, campaign.file_name(cause.verdict, cause.words)
    last = judge(target, program, name=name, tells=True)
    outcome = last.outcome if _is_alike(last.outcome, first.outcome) else first.outcome
    note = _NOTE.format(
        verdict=cause.verdict,
        cause=cause.words,
        name=name,
        what=f"trial {number}" if program == campaign.program(number) else f"what is left of trial {number}",
        seed=campaign.seed,
        arch=target.chip,
        versions=campaign.versions + (f", on {campaign.device.name}" if campaign.device else ""),
        command=campaign.command_for(number),
        detail=_SANDBOX_FOLDER.sub("", outcome.detail).strip()[:_LONGEST_DETAIL],
    )
    if outcome is not last.outcome:
        note += f"\nThat was the drawn program's. This one's last verdict was another: {last.outcome.verdict}.\n"
    if campaign.device and last.device_elements:
        note += f"\n{campaign.device.name} has computed the same bits as hwsim.\n"
    if last.story:
        note += _STORY.format(last.story)
    return Reproducer(name, judge.script(target, program, last.outcome.wrong), note)
