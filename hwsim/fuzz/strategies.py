"""Hypothesis strategies for tile programs."""

from __future__ import annotations

from hypothesis import strategies as st

from hwsim.fuzz.compilers import Compiler, compiler_named
from hwsim.fuzz.dice import Dice
from hwsim.fuzz.generating import draw_program
from hwsim.fuzz.language import Program
from hwsim.isa.chips import DEFAULT_ARCH, chip_of

__all__ = ["programs"]


def programs(compiler: str | Compiler = "triton", arch: str = DEFAULT_ARCH) -> st.SearchStrategy[Program]:
    """Programs that this compiler should take for this chip, each with one right answer.

    They are those of `hwsim fuzz`, with Hypothesis throwing the dice. A campaign throws its own, since what Hypothesis
    draws from a seed changes with its release and with the modules that are loaded.
    """
    dialect = compiler_named(compiler).dialect(chip_of(arch))

    @st.composite
    def program(draw: st.DrawFn) -> Program:
        return draw_program(Dice(lambda limit: draw(st.integers(0, limit - 1))), dialect)

    return program()
