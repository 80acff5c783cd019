"""One program at a time, for tests that draw their own."""

from __future__ import annotations

import threading

from hwsim.errors import check_type
from hwsim.fuzz.compilers import Compiler, compiler_named
from hwsim.fuzz.judging import DEFAULT_TIMEOUT, Judge, Target
from hwsim.fuzz.language import Program
from hwsim.fuzz.verdicts import Outcome
from hwsim.isa.chips import DEFAULT_ARCH, chip_of

_JUDGE = Judge()
_ONE_AT_A_TIME = threading.Lock()


def judge(program: Program, compiler: str | Compiler = "triton", arch: str = DEFAULT_ARCH) -> Outcome:
    """Compile it in another process, run it on hwsim, and hold its results against the reference's."""
    with _ONE_AT_A_TIME:
        return _JUDGE(_target_for(program, compiler, arch), program).outcome


def script(program: Program, compiler: str | Compiler = "triton", arch: str = DEFAULT_ARCH) -> str:
    """The text of a Python file that runs it on a GPU, and fails unless the results are right. It needs no hwsim."""
    with _ONE_AT_A_TIME:
        return _JUDGE.script(_target_for(program, compiler, arch), program)


def _target_for(program: Program, compiler: str | Compiler, arch: str) -> Target:
    check_type("program", program, Program, "hwsim.fuzz.strategies.programs()")
    return Target(compiler_named(compiler), chip_of(arch), DEFAULT_TIMEOUT)
