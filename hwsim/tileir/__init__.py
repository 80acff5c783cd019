"""Halide's IR, as Halide prints it or in HardBoiled's s-expressions: evaluate it, or test a rewrite of it."""

from hwsim.tileir.checking.checker import check
from hwsim.tileir.checking.verdict import Counterexample, Verdict
from hwsim.tileir.evaluator import Result, evaluate
from hwsim.tileir.ir.program import Program
from hwsim.tileir.ir.spans import IllTyped, ParseError
from hwsim.tileir.parsing import parse
from hwsim.tileir.shuffles import convolution_shuffle, k_way_interleave

__all__ = [
    "Counterexample",
    "IllTyped",
    "ParseError",
    "Program",
    "Result",
    "Verdict",
    "check",
    "convolution_shuffle",
    "evaluate",
    "k_way_interleave",
    "parse",
]
