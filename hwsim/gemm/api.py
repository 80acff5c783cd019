"""`matmul` and `explain`."""

from __future__ import annotations

import numpy as np

from hwsim.accumulate import Rule
from hwsim.accumulate.steps import Trace
from hwsim.errors import InvalidInput
from hwsim.gemm import tiling
from hwsim.gemm.explanation import Explanation
from hwsim.gemm.problem import Options, Problem, pose
from hwsim.gemm.scaled import Scales
from hwsim.isa import Instruction
from hwsim.isa.chips import DEFAULT_ARCH
from hwsim.numerics.arrays import Array, ArrayLike, BitArray, as_bits, operand_dtypes
from hwsim.numerics.formats import TypeLike
from hwsim.progress import Progress


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    arch: str = DEFAULT_ARCH,
    unit: str | Instruction | None = None,
    dtype: TypeLike = None,
    acc: TypeLike = None,
    engine: str = "auto",
    threads: int | None = None,
    *,
    scale_a: ArrayLike | None = None,
    scale_b: ArrayLike | None = None,
    kind: str | None = None,
    promote_every: int | None = None,
    split_k: int = 1,
    split_tile: int | None = None,
    satfinite: bool = False,
    rule: Rule | None = None,
    k_step: int | None = None,
    emulate: str | None = None,
    progress: Progress = None,
) -> Array:
    """`a @ b + c` with the bits that the chip's matrix unit gives, when run along K in order.

    Batch axes and vectors are as in `np.matmul`. K is padded with zeros to whole instructions; AMX shortens
    its last one instead.

    Args:
        c: The accumulator's first value, (m, n) or a scalar. Zeros by default.
        arch: The chip, such as "sm_90", "H100", "gfx942", "MI300X" or "amx".
        unit: "tcgen05", "wgmma", "mma", "wmma" or "mfma", with its largest dense K, or an instruction.
            By default, the first of those that the chip has for these types.
        dtype: One type, or a pair for A and B. It never converts: it marks float32 as "tf32" (or "xf32"), or
            unsigned integers as bit patterns.
        acc: The accumulator's type. By default that of `c`, else f32, s32 or f64 to suit the inputs.
        engine: "auto", "numpy" or "numba". They give the same bits.
        threads: By default, one per available core. They never change a bit.
        scale_a: Block scales, (m, k / block), in float8_e8m0fnu or, for ue4m3, float8_e4m3fn. The shape gives the
            block's size, 32 or 16. See `hwsim.scales`.
        scale_b: Those of B, (k / block, n).
        kind: With scales: "mxf8f6f4", "mxf4" or "mxf4nvf4". By default, the one with the largest K for these types.
        promote_every: Restart the tensor core from zero after this much of K, and add each partial
            sum, to nearest even, to an f32 total that starts at `c`. The result is f32.
        split_k: Cut K into this many slices of ceil(tiles / split_k) tiles. The first
            starts from `c`. They are summed in order in f32 (s32 and f64 sums: in their own type).
        split_tile: The K of one such tile; by default, that of one instruction. cuBLASLt's fp8 GEMMs use 128.
        satfinite: Clamp an integer sum after each instruction, where it would otherwise wrap.
        rule: An accumulation rule of your own, in place of `arch` and `unit`.
        k_step: For "amx": the K of each instruction, which changes the bits. By default a full tile's.
            For fp4 with scales on sm_103: 64 in place of 96.
        emulate: "bf16x3", "bf16x6" or "3xtf32": multiply float32 operands as sums of narrower parts.
        progress: True for a bar on standard error, or a function of (done, total).
    """
    scales = Scales(scale_a, scale_b, kind)
    options = Options(arch, unit, acc, promote_every, split_k, satfinite, rule, k_step, split_tile, scales)

    def run(problem: Problem) -> BitArray:
        return tiling.run(problem, engine, threads, progress)

    if emulate is None:
        problem = pose(a, b, c, dtype, options)
        return run(problem).to_numpy().reshape(problem.result_shape)

    if scales.are_given:
        raise InvalidInput("emulate splits float32 operands, which have no block scales. Use one or the other.")

    from hwsim.gemm.emulation import emulate_f32  # it loads the whole opcode table

    a_dtype, b_dtype = operand_dtypes(dtype)
    return emulate_f32(emulate, as_bits(a, "a", a_dtype), as_bits(b, "b", b_dtype), c, options, run)


def explain(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    arch: str = DEFAULT_ARCH,
    unit: str | Instruction | None = None,
    dtype: TypeLike = None,
    acc: TypeLike = None,
    *,
    scale_a: ArrayLike | None = None,
    scale_b: ArrayLike | None = None,
    kind: str | None = None,
    promote_every: int | None = None,
    split_k: int = 1,
    split_tile: int | None = None,
    satfinite: bool = False,
    rule: Rule | None = None,
    k_step: int | None = None,
) -> Explanation:
    """How one output of `matmul` comes about: every term, its alignment, and the bits lost.

    `a` is one row of A, `b` one column of B, and `c` one element. The rest is as for `matmul`. Print the
    result, or read its `steps`.
    """
    scales = Scales(scale_a, scale_b, kind)
    options = Options(arch, unit, acc, promote_every, split_k, satfinite, rule, k_step, split_tile, scales)
    problem = pose(a, b, c, dtype, options)
    if problem.c.codes.size != 1:
        raise InvalidInput(
            f"explain follows one output, but these operands give shape {problem.result_shape}. "
            "Pass one row and one column: explain(a[i], b[:, j], c[i, j])."
        )
    first = (0,) * (problem.c.codes.ndim - 2)
    row, column, start = (matrix[first][np.newaxis] for matrix in (problem.a, problem.b, problem.c))
    trace = Trace(list(range(problem.schedule.padded_k)))
    result = problem.schedule.run(lambda ks: (row[:, :, ks], column[:, ks]), start, "numpy", trace=trace)
    return Explanation(
        problem.schedule.datapath, row[0, 0], column[0, :, 0], start[0, 0, 0], trace.steps, result[0, 0, 0]
    )
