"""How far rounding may have moved a value, for comparing terms whose sums no inputs make exact.

A value or buffer has one bound for all its lanes. An operation scales its operands' bounds, and adds its own rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import FloatFormat
from hwsim.tileir.arithmetic import numbers
from hwsim.tileir.buffers import Buffer
from hwsim.tileir.intrinsics import vector
from hwsim.tileir.nodes import Node

_LONGEST_DOT = 32
"""The products that one tile_matmul or wmma.mma adds to an element, at most."""


def inherited_drift(node: Node, operands: Sequence[Any], drifts: Sequence[float], result: Any) -> float:
    """The part of `result`'s error that comes from its operands' errors. A store passes it to the buffer."""
    drifts = [each.drift if isinstance(each, Buffer) else drift for each, drift in zip(operands, drifts, strict=True)]
    if not any(drifts):
        return 0.0
    if node.stores or node.op == "ExprVar":
        buffer = next(each for each in (*operands, result) if isinstance(each, Buffer))
        buffer.drift = max(buffer.drift, *drifts)
    format, operation = node.type.format, (node.op, node.detail if isinstance(node.detail, str) else None)
    if not isinstance(format, FloatFormat):
        return 0.0

    def last_place() -> float:
        return _largest(result) * 2.0**-format.fraction_bits

    match operation:
        case ("Bop", "Add" | "Sub" | "Mod"):
            return sum(drifts)
        case ("Bop", "Mul"):
            return _of_product(operands, drifts)
        case ("Bop", "Div"):
            return (drifts[0] + _largest(result) * drifts[1]) / _smallest(operands[1]) + last_place()
        case ("Cast", _):
            return drifts[0] + last_place()
        case ("Ramp", _):
            return float(drifts[0] + node.detail * drifts[1])
        case ("VectorReduce", "Add" | "Mul"):
            scale = 1.0 if node.detail == "Add" else _largest(result) / _smallest(operands[0])
            return node.children[0].type.lanes // node.type.lanes * drifts[0] * scale
        case ("Call", "tile_matmul"):
            return drifts[3] + _LONGEST_DOT * _of_product(operands[4:], drifts[4:])
        case ("Call", str(name)) if name.startswith("wmma.mma"):
            return drifts[2] + _LONGEST_DOT * _of_product(operands, drifts)
        case ("Let", _):
            return drifts[-1]
    return max(drifts)


def _of_product(operands: Sequence[Any], drifts: Sequence[float]) -> float:
    return drifts[0] * _largest(operands[1]) + drifts[1] * _largest(operands[0]) + drifts[0] * drifts[1]


def _largest(value: Any) -> float:
    return float(_sizes(vector(value)).max(initial=0))


def _smallest(value: Any) -> float:
    return float(_sizes(vector(value)).min(initial=np.inf))


def _sizes(bits: BitArray) -> Array:
    sizes = np.abs(numbers(bits))
    return np.asarray(sizes[np.isfinite(sizes) & (sizes != 0)])
