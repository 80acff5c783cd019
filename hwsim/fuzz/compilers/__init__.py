"""The compilers that can be fuzzed. Each is one module, with a `Compiler` that it calls `COMPILER`."""

from __future__ import annotations

from importlib import import_module

from hwsim.errors import check_choice
from hwsim.fuzz.compilers.compiler import Compiler

__all__ = ["Compiler", "compiler_named"]

NAMES = ("triton", "gluon", "mosaic")


def compiler_named(name: str | Compiler) -> Compiler:
    if isinstance(name, Compiler):
        return name
    compiler: Compiler = import_module(f"{__name__}.{check_choice('compiler', name, NAMES)}").COMPILER
    return compiler
