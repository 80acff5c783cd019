"""A rule that meets K in another order than the matrices have it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Trace
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.formats import Format


@dataclass(frozen=True)
class Reordered(Rule):
    """`inner`, on the products of each instruction in this `order`."""

    inner: Rule
    order: tuple[int, ...]

    @property
    def k(self) -> int:
        return len(self.order)

    @property
    def result_format(self) -> Format:
        return self.inner.result_format

    def check_inputs(self, a: Format, b: Format) -> None:
        self.inner.check_inputs(a, b)

    def add_outside(self, partial: BitArray, total: BitArray) -> BitArray:
        return self.inner.add_outside(partial, total)

    def is_fast(self, engine: Engine) -> bool:
        return self.inner.is_fast(engine)

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        ks = np.arange(a.shape[-1]).reshape(-1, self.k)[:, self.order].ravel()
        return self.inner.apply(a[:, :, ks], b[:, ks], c, engine, trace and trace.over(ks.tolist()))
