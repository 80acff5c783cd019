"""The wmma intrinsics, executed by hwsim's WMMA model, and the shuffles that feed them. They count in elements."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from hwsim import wmma
from hwsim.isa import instruction
from hwsim.numerics.arrays import Array, BitArray, as_bits
from hwsim.tileir.ir.signatures import WMMA, wmma_shapes
from hwsim.tileir.running.buffers import Pointer
from hwsim.tileir.running.lanes import Lanes
from hwsim.tileir.running.matrices import Context, block, product_drift
from hwsim.tileir.shuffles import k_way_interleave, toeplitz_indices


def call(context: Context, *arguments: Any) -> Lanes | None:
    name = context.node.detail
    if match := WMMA.fullmatch(name):
        return _wmma(context, match, *arguments)
    if name == "KWayInterleave":
        k, x, rows = arguments
        order = k_way_interleave(context.uniform(k), np.arange(x.shape[1]), context.uniform(rows))
        return Lanes.moved(x, lambda array: array[:, order])
    pointer, base, *sizes = arguments
    indices, used = toeplitz_indices(0, *map(context.uniform, sizes))
    every = np.zeros(used.size, np.int64)
    every[used.ravel()] = indices
    return context.memory.load(context.node, context.frame, pointer, base + every, used.reshape(1, -1))


def _wmma(context: Context, match: re.Match[str], *arguments: Any) -> Lanes | None:
    opcode, shapes = match[0].removesuffix(".ZERO"), wmma_shapes(match)
    if match["zero"]:
        return Lanes.of(as_bits(wmma.fill(opcode, 0, arch=context.arch).to_numpy().reshape(1, -1), "fragment"))
    if match["what"] != "mma":
        return _transfer(context, opcode, shapes[match["what"][-1]], match["orders"], *arguments)

    op = instruction(opcode, context.arch)
    matrices = [_reshaped(tile, *shapes[x]) for x, tile in zip("abc", arguments, strict=True)]
    results = []
    for iteration in range(max(len(matrix.codes) for matrix in matrices)):
        fragments = (
            wmma.Fragment.from_numpy(wmma.FragmentType.of(op, x), matrix[iteration % len(matrix.codes)])
            for x, matrix in zip("abc", matrices, strict=True)
        )
        results.append(wmma.mma(op, *fragments).to_numpy())
    product: BitArray = as_bits(np.stack(results), "fragment")
    return _reshaped(Lanes.of(product, product_drift(context, *matrices)), -1)


def _transfer(
    context: Context, opcode: str, shape: tuple[int, int], order: str, pointer: Pointer, *arguments: Any
) -> Lanes | None:
    """A term does not say how its buffers are aligned, so that is only noted."""
    *tile, offset, stride = arguments
    buffer = pointer.buffer
    wmma.FragmentType.of(opcode, arch=context.arch)  # the chip must have it
    if (offset * buffer.format.bits % 256).any() or (stride * buffer.format.bits % 128).any():
        context.notes[
            f"a wmma access to {buffer.name} is off a 32-byte offset or a 16-byte stride, which CUDA requires"
        ] = None
    indices: Array = block(offset, stride, *(shape if order == "row" else shape[::-1]))
    if order == "col":
        indices = indices.reshape(-1, *shape[::-1]).swapaxes(1, 2).reshape(len(indices), -1)
    if not tile:
        return context.load(pointer, indices)
    context.store(pointer, indices, tile[0])
    return None


def _reshaped(value: Lanes, *shape: int) -> Lanes:
    return value.moved(lambda array: array.reshape(len(array), *shape))
