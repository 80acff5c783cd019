"""Intel's floating-point dot products: AMX's two chains, and the fused steps that VDPBF16PS shares.

Every step is an f32 operation to nearest even, which reads subnormals as zero and flushes subnormal results.
MXCSR plays no part. The order is that of Intel's manual, which hardware confirms; the
Intrinsics Guide's single chain gets half of all results wrong.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Step, Trace, whole_term
from hwsim.errors import InvalidInput, check_int
from hwsim.evidence import assume
from hwsim.numerics import floats, ieee
from hwsim.numerics.arrays import Array, BitArray
from hwsim.numerics.formats import BF16, F16, F32, F64, Format

DEFAULT_NAN, QUIET_BIT = 0xFFC00000, 0x00400000

_DROPPED = F64.fraction_bits - F32.fraction_bits
_ACTION = "round to nearest even to f32, and flush"
_LEAST_MID_RANGE, _GREATEST_MID_RANGE = 2.0**-40, 2.0**40
_CHAINS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class TwoChainRule(Rule):
    """Each instruction takes `depth` products, or what is left: d = c + (even + odd).

    `even` and `odd` are chains of fused multiply-adds from +0, over the even and the odd k. f16 subnormals are kept.
    An invalid operation gives 0xFFC00000. Otherwise a NaN comes through quieted: c first, then the even chain,
    then the odd one; in a chain the latest k, and a before b.
    """

    depth: int = 32

    def __post_init__(self) -> None:
        if check_int("depth", self.depth, 2, 1024) % 2:
            raise InvalidInput(f"depth is {self.depth}, but products come in pairs. Use an even number.")

    @property
    def k(self) -> int:
        return 2

    @property
    def result_format(self) -> Format:
        return F32

    def check_inputs(self, a: Format, b: Format) -> None:
        if not {a, b} <= {BF16, F16}:
            raise InvalidInput(f"A TwoChainRule cannot multiply {a} by {b}. Use bf16 or f16.")

    def is_fast(self, engine: Engine) -> bool:
        return engine == "numba"

    def is_easy(self, a: BitArray, b: BitArray, c: BitArray) -> bool:
        """Mid-range operands have exact products in f32, and no sum of those, or with c, is subnormal or overflows."""
        are_mid_range = all(_mid_range_table(each.format).take(each.codes).all() for each in (a, b))
        return are_mid_range and not floats.is_nan(c.codes, F32).any()

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        left, right, total = widen(a), widen(b), floats.flush(c.codes, F32)
        if engine == "numba" and trace is None:
            from hwsim.accumulate.compiled.chain_kernel import run_chains

            return _noting_nans(run_chains(left, right, total, int(self.depth)), a.format, b.format)
        if trace is None and self.is_easy(a, b, c):
            sums = _plain_chains(left.view(np.float32), right.view(np.float32), total.view(np.float32), self.depth)
            return BitArray(sums.view(np.uint32), F32)

        for start in range(0, a.shape[-1], self.depth):
            chains = []
            for first in (start, start + 1):
                chain = np.zeros(c.shape, np.uint32)
                for k in range(first, min(start + self.depth, a.shape[-1]), 2):
                    before, chain = chain, fused_step(left[:, :, k, None], right[:, None, k], chain)
                    if trace is not None:
                        terms = whole_term(None, BitArray(before, F32)), trace.product(a, b, k)
                        action = f"{('even', 'odd')[k % 2]} chain: {_ACTION}"
                        trace.steps.append(Step(action, terms, BitArray(chain, F32)[0, 0, 0]))
                chains.append(chain)
            total = _add(total, _add(chains[0], chains[1], "even + odd", trace), "c + both chains", trace)
        return _noting_nans(total, a.format, b.format)

    def add_outside(self, partial: BitArray, total: BitArray) -> BitArray:
        result = ieee.add(partial, total).codes
        return BitArray(_with_x86_nans(result, floats.is_nan(result, F32), total.codes, partial.codes), F32)


def widen(bits: BitArray) -> Array:
    """bf16 or f16 as f32 codes, with NaN payloads kept and bf16 subnormals flushed."""
    return np.asarray(_widening_table(bits.format).take(bits.codes))


def fused_step(a: Array, b: Array, c: Array) -> Array:
    """a * b + c on f32 codes without subnormals. Products have at most 24 bits, so float64 rounds harmlessly."""
    with np.errstate(all="ignore"):
        x, y, z = (codes.view(np.float32).astype(np.float64) for codes in (a, b, c))
        exact = np.asarray(x * y + z)
        code = exact.view(np.int64)
        # The exponent is unbounded for this rounding. Only then is the result tested for being subnormal.
        rounded = np.asarray((code + (code >> _DROPPED & 1) + (2 ** (_DROPPED - 1) - 1)) >> _DROPPED << _DROPPED).view(
            np.float64
        )
        result = np.asarray(rounded * (np.abs(rounded) >= 2.0**F32.emin), np.float32).view(np.uint32)
    return _with_x86_nans(result, np.isnan(exact), a, b, c)


def _plain_chains(a: Array, b: Array, c: Array, depth: int) -> Array:
    """The rule in the host's own float32. Chains do not depend on each other, so several instructions go at once."""
    total = c.copy()
    a, b = a.transpose(2, 0, 1)[..., None], b.transpose(1, 0, 2)[:, :, None]  # k is now the first axis
    span = depth * max(1, _CHAINS_AT_ONCE // max(1, 2 * c.size))
    for start in range(0, len(a), span):
        left, right = (_by_step(operand[start : start + span], depth) for operand in (a, b))
        chains = np.zeros((left.shape[1], 2, *c.shape), np.float32)
        for x, y in zip(left, right, strict=True):
            chains += x * y
        for even, odd in chains:
            total += even + odd
    return total


def _by_step(operand: Array, depth: int) -> Array:
    """(k, ...) as (step, instruction, chain, ...). A chain is never -0, so zeros can fill up the last instruction."""
    others = operand.shape[1:]
    filled = np.concatenate([operand, np.zeros((-len(operand) % depth, *others), np.float32)])
    return filled.reshape(len(filled) // depth, depth // 2, 2, *others).swapaxes(0, 1)


def _add(left: Array, right: Array, name: str, trace: Trace | None) -> Array:
    result = fused_step(left, np.array(F32.one_code, np.uint32), right)
    if trace is not None:
        trace.record_sum(f"{name}: {_ACTION}", (BitArray(left, F32), BitArray(right, F32)), BitArray(result, F32))
    return result


def _with_x86_nans(result: Array, nan: Array, *operands: Array) -> Array:
    """Where `nan`, the first operand that is a NaN, or else the default one."""
    if not nan.any():
        return result
    chosen = np.array(DEFAULT_NAN, np.uint32)
    for operand in reversed(operands):
        chosen = np.where(floats.is_nan(operand, F32), operand | QUIET_BIT, chosen)
    return np.where(nan, chosen, result)


def nan_behaviour(*inputs: Format) -> str:
    """Its name in the evidence table. f16 has circuits of its own, of which a recording of bf16 says nothing."""
    return "arithmetic/amx/f16-nans" if F16 in inputs else "arithmetic/amx/nans"


def _noting_nans(codes: Array, *inputs: Format) -> BitArray:
    if np.isnan(codes.view(np.float32)).any():
        assume(
            nan_behaviour(*inputs),
            "Which NaN AMX gives is assumed from x86's usual rules. Compare such results with np.isnan.",
        )
    return BitArray(codes, F32)


@cache
def _widening_table(format: Format) -> Array:
    codes = np.arange(1 << 16, dtype=np.uint32)
    if format is BF16:
        return floats.flush(codes << 16, F32)
    nan = (codes & 0x8000) << 16 | F32.overflow_code | (codes & 0x3FF) << 13
    return np.where(floats.is_nan(codes, F16), nan, floats.reformat(BitArray(codes.astype(np.uint16), F16), F32).codes)


@cache
def _mid_range_table(format: Format) -> Array:
    """By code. Zero counts as mid-range."""
    size = _widening_table(format) & (F32.sign_bit - 1)
    least, greatest = np.array([_LEAST_MID_RANGE, _GREATEST_MID_RANGE], np.float32).view(np.uint32)
    return np.asarray((size == 0) | ((size >= least) & (size <= greatest)))
