"""The f64 tensor core: a chain of IEEE fused multiply-adds."""

from __future__ import annotations

from dataclasses import dataclass

from hwsim.accumulate.rule import Engine, Rule
from hwsim.accumulate.steps import Step, Trace, whole_term
from hwsim.errors import InvalidInput, check_choice
from hwsim.evidence import assume
from hwsim.numerics import ieee
from hwsim.numerics.arrays import BitArray
from hwsim.numerics.floats import Rounding
from hwsim.numerics.formats import F64, Format


@dataclass(frozen=True)
class FmaRule(Rule):
    """`c = fma(a[k], b[k], c)` in f64, for increasing k. Any NaN comes out as 0xFFF8000000000000."""

    rounding: Rounding = "rn"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rounding", check_choice("rounding", self.rounding, ("rn", "rz", "rm", "rp")))

    @property
    def k(self) -> int:
        return 1

    @property
    def result_format(self) -> Format:
        return F64

    def check_inputs(self, a: Format, b: Format) -> None:
        if (a, b) != (F64, F64):
            raise InvalidInput(f"An FmaRule cannot multiply {a} by {b}. Pass float64 operands.")

    def is_fast(self, engine: Engine) -> bool:
        return engine == "numba" and self.rounding == "rn"

    def apply(self, a: BitArray, b: BitArray, c: BitArray, engine: Engine, trace: Trace | None = None) -> BitArray:
        if self.is_fast(engine) and trace is None and ieee.host_is_ieee():
            from hwsim.accumulate.compiled.fma_kernel import run_chain

            c = ieee.from_host(run_chain(a.to_numpy(), b.to_numpy(), c.to_numpy()), F64)
        else:
            for k in range(a.shape[-1]):
                before, c = c, ieee.fma(a[:, :, k, None], b[:, None, k], c, self.rounding)
                if trace is not None:
                    terms = whole_term(None, before), trace.product(a, b, k)
                    trace.steps.append(Step(f"round .{self.rounding} to f64", terms, c[0, 0, 0]))
        if (c.codes == F64.nan_code).any():
            assume(
                "arithmetic/f64-nan", "The bits of an f64 NaN result are assumed. Compare such results with np.isnan."
            )
        return c
