"""Integer formulas, such as `row*128 + (2*k ^ row%8*16)`. They are parsed, never executed."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable

import numpy as np

from hwsim.errors import InvalidInput, either
from hwsim.numerics.arrays import Array

_OPERATORS: dict[type, Callable[[Array, Array], Array]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}


def tabulate(formula: str, **extents: int) -> Array:
    """Its value for every index below each variable's extent. `/` divides as integers do in C."""
    if not 0 < math.prod(extents.values()) <= 1 << 21 or min(extents.values()) < 0:
        raise InvalidInput(f"The shape {tuple(extents.values())} is empty or too large. Pass one instruction's.")
    variables = dict(zip(extents, np.indices(tuple(extents.values())), strict=True))

    def value(node: ast.expr) -> Array:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return np.array(node.value, np.int64)
        if isinstance(node, ast.Name):
            return np.asarray(variables[node.id.lower()])
        raise KeyError

    try:
        with np.errstate(all="raise"):
            return np.broadcast_to(value(ast.parse(formula[:2000].strip(), mode="eval").body), tuple(extents.values()))
    except (SyntaxError, KeyError, ValueError, ArithmeticError, RecursionError, MemoryError):
        raise InvalidInput(
            f"Cannot work out {formula!r:.80}. Use integers, {either(extents)}, brackets and + - * / % << >> & | ^, "
            "and do not divide by zero."
        ) from None
