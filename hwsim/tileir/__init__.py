"""Halide's vector IR, in HardBoiled's s-expression form: evaluate it, or test a rewrite of it."""

from hwsim.tileir.checker import check
from hwsim.tileir.evaluator import Result, evaluate
from hwsim.tileir.program import Program, parse
from hwsim.tileir.sexpr import IllTyped, ParseError
from hwsim.tileir.shuffles import convolution_shuffle, k_way_interleave
from hwsim.tileir.verdict import Counterexample, Verdict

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
