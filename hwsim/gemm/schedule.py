"""The order of additions along K: what a GEMM does around its instruction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from hwsim.accumulate.emulated import add_rounded, convert_rounded
from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Trace
from hwsim.errors import InvalidInput
from hwsim.isa.arithmetic import Datapath
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.formats import F32, F64, S32, FloatFormat, Format

Fetch = Callable[[slice], tuple[BitArray, BitArray]]
"""Gives a stretch of K of A and of B, as (batch, m, k) and (batch, k, n)."""


@dataclass(frozen=True)
class Schedule:
    """K is cut into `split_k` slices of whole tiles, and each of those into runs of `promote_every`."""

    datapath: Datapath
    k: int
    promote_every: int | None
    split_k: int
    split_tile: int | None = None
    """The K of a tile. By default, that of one instruction."""

    @property
    def granule(self) -> int:
        return self.datapath.least_k or self.datapath.k

    @property
    def padded_k(self) -> int:
        return -(-self.k // self.granule) * self.granule

    @property
    def c_format(self) -> Format:
        return F32 if self.promote_every else self.datapath.c

    @property
    def result_format(self) -> Format:
        in_unit = not self.promote_every and self.split_k == 1
        return self.datapath.d if in_unit or self.datapath.d in (F64, S32) else F32

    def repeating(self, times: int) -> Schedule:
        """The same order of additions, with `times` instructions in the place of each."""
        path = replace(self.datapath, k=self.datapath.k * times)
        promote_every, split_tile = (length and length * times for length in (self.promote_every, self.split_tile))
        return Schedule(path, self.padded_k * times, promote_every, self.split_k, split_tile)

    def run(
        self, fetch: Fetch, c: BitArray, engine: Engine, longest: int = 1 << 12, trace: Trace | None = None
    ) -> BitArray:
        """The result for one tile of outputs. At most about `longest` of K is fetched at a time."""
        step = self.datapath.k
        longest = max(1, longest // step) * step

        def chain(ks: range, total: BitArray) -> BitArray:
            for part in _cut(ks, longest):
                a, b = fetch(slice(part.start, part.stop))
                seen = trace and trace.over(list(part))
                total = self.datapath.rule.apply(
                    a.padded(2, self.granule), b.padded(1, self.granule), total, engine, seen
                )
                self._check(total, c)
            return total

        def one_slice(ks: range, total: BitArray) -> BitArray:
            if self.promote_every is None:
                return self._widened(chain(ks, total), trace)
            for part in _cut(ks, self.promote_every):
                total = add_rounded(
                    self.datapath.rule, chain(part, BitArray.zeros(c.shape, self.datapath.c)), total, trace
                )
            return total

        tile = self.split_tile or step
        per_slice = max(1, -(-self.padded_k // (tile * self.split_k))) * tile
        first, *others = _cut(range(self.padded_k), per_slice) or [range(0)]
        total = one_slice(first, c)
        for ks in others:
            total = _add(self.datapath.rule, one_slice(ks, BitArray.zeros(c.shape, self.c_format)), total, trace)
        return total

    def _widened(self, total: BitArray, trace: Trace | None) -> BitArray:
        format = self.result_format
        return convert_rounded(total, format, trace) if isinstance(format, FloatFormat) else total

    def _check(self, result: object, c: BitArray) -> None:
        """A user's rule may return anything."""
        format = self.datapath.d
        if not (isinstance(result, BitArray) and (result.shape, result.format) == (c.shape, format)):
            raise InvalidInput(f"The rule's apply() must return a BitArray of {format} with the shape of c, {c.shape}.")
        if result.codes.dtype != format.code_dtype:
            raise InvalidInput(f"The rule returned {result.codes.dtype} codes. View them as {format.code_dtype}.")


def _cut(ks: range, size: int) -> list[range]:
    return [ks[start : start + size] for start in range(0, len(ks), size)]


def _add(rule: Rule, partial: BitArray, total: BitArray, trace: Trace | None) -> BitArray:
    if total.format is not S32:
        return add_rounded(rule, partial, total, trace)
    result = total.with_codes(total.codes + partial.codes)
    if trace is not None:
        trace.record_sum("wrap to s32", (total, partial), result)
    return result
