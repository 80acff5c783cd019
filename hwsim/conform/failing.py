"""From outputs that differ to the smallest case that shows it: one dot product, address or operand."""

from __future__ import annotations

import numpy as np

from hwsim.conform.job import Job
from hwsim.conform.probes.descriptors import FIRST_NAME
from hwsim.conform.probes.multiplies import logical_operands
from hwsim.isa import instruction
from hwsim.numerics.arrays import Array, codes_of


def describe_case(job: Job, arch: str, output: str, wrong: Array, got: Array, wanted: Array) -> str:
    """`wrong` has the index of each element that differs."""
    index, family = tuple(wrong[0].tolist()), job.about.get("family")
    cause = ""
    if family in ("mma", "wgmma", "wmma") and output == "d":
        _, index, (a, b, c) = smallest_product(job, arch, wrong, got, wanted)
        cause = f", for {job.about['opcode']} on {dot_product(a, b, c)}"
    elif family == "descriptor":
        case, thread, register = index
        half = int((got[index] ^ wanted[index]) & 0xFFFF == 0)
        row, k = instruction(job.about["opcode"]).layout("d").coords[thread, 2 * register + half]
        theirs, ours = (2 * ((int(x[index]) >> 16 * half & 0xFFFF) - FIRST_NAME) for x in (got, wanted))
        descriptor = int(job.arrays["descriptors"][case, 0, 0])
        return f"descriptor {descriptor:#018x}, A[{row}, {k}]: the device read {theirs:#x}, the model {ours:#x}"
    elif family == "lanewise":
        operands = (f"{name} = {array[index[1]]:#x}" for name, array in job.arrays.items() if name != output)
        cause = f", for {job.about['results'][index[0]]} with {', '.join(operands)}"
    return f"{output}{list(index)}: the device gave {got[index]:#x}, the model {wanted[index]:#x}{cause}"


def smallest_product(
    job: Job, arch: str, wrong: Array, got: Array, wanted: Array
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[Array, Array, Array]]:
    """The wrong output with the fewest non-zero products: its place in D, its index as stored, and its operands."""
    op = instruction(job.about["opcode"], arch)
    layout, found = op.layout("d"), []
    for index in map(tuple, wrong[:64].tolist()):
        if op.unit == "wmma":
            place = index[1:]
        else:
            per_register = layout.register_bits // layout.bits
            half = int(per_register > 1 and (got[index] ^ wanted[index]) & 0xFFFF == 0)
            flat = layout.flat_index[index[1], per_register * index[2] + half]
            place = tuple(map(int, np.unravel_index(flat, layout.array_shape)))
        a, b, c = logical_operands(job, op, index[0])
        found.append((place, index, (a[place[:-1]], b[(*place[:-2], slice(None), place[-1])], c[place])))
    return min(found, key=lambda each: np.count_nonzero(codes_of(each[2][0])))


def dot_product(a: Array, b: Array, c: Array) -> str:
    a, b, c = (" ".join(f"{code:0{2 * x.itemsize}X}" for code in np.ravel(codes_of(x))) for x in (a, b, c))  # type: ignore[assignment]
    return f"a = {a}; b = {b}; c = {c}"
