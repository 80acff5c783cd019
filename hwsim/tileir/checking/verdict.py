"""What `check` found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from hwsim.errors import Fault, HwsimError
from hwsim.numerics.arrays import Array

_SHOWN = 8


class FirstStore(NamedTuple):
    """The earliest store that differs: its `line` in the `side` named, and the variables of the loops around it."""

    side: str
    line: int
    loops: dict[str, int]
    effect: str

    def __str__(self) -> str:
        counts = "".join(f", {name} = {count}" for name, count in self.loops.items())
        return f"line {self.line} of {self.side}{counts}: {self.effect}"


@dataclass(frozen=True, repr=False, eq=False)
class Counterexample:
    """Inputs that `evaluate` takes as they are, and the first place where the two sides differ on them."""

    buffers: dict[str, Array]
    variables: dict[str, Array]
    difference: str
    inputs: str = ""
    """The inputs, in words."""
    first_store: FirstStore | None = None
    """Of two pipelines."""

    def __str__(self) -> str:
        return self.difference + (f", with {self.inputs}" if self.inputs else "")

    __repr__ = __str__


@dataclass(repr=False, eq=False)
class Verdict:
    """True if no difference showed on finite inputs. That is evidence, not proof."""

    trials: int = 0
    counterexample: Counterexample | None = None
    error: HwsimError | None = None
    """The type error in `after`, or the fault that it meets where `before` meets none."""
    extra_reads: dict[str, Array] = field(default_factory=dict)
    """For each buffer, indices that only `after` reads, in the first trial that had any."""
    special_counterexample: Counterexample | None = None
    """A difference that needs an infinity or NaN among the inputs."""
    layout_counterexample: Counterexample | None = None
    """A difference that needs AMX's B operand to have mins other than 0, or gaps between its groups of 4 bytes."""
    exact: bool = True
    """False if no inputs made every sum exact, so that results were compared within their rounding error."""
    notes: tuple[str, ...] = ()

    @property
    def equivalent(self) -> bool:
        return self.counterexample is None and self.error is None

    def __bool__(self) -> bool:
        return self.equivalent

    def __str__(self) -> str:
        if self.equivalent:
            trials = f"{self.trials} trials" if self.trials > 1 else "1 trial"
            lines = [f"No difference in {trials}{'' if self.exact else ', within rounding error'}."]
        else:
            failure = "fails at" if isinstance(self.error, Fault) else "is ill-typed:"
            cause = self.counterexample or f"after {failure} {self.error}"
            lines = [f"Not equivalent: {cause}".rstrip(".") + "."]
        if self.counterexample and self.counterexample.first_store:
            lines.append(f"The first store that differs is at {self.counterexample.first_store}.")
        for name, indices in self.extra_reads.items():
            listed = ", ".join(map(str, indices[:_SHOWN]))
            if len(indices) > _SHOWN:
                listed += f" and {len(indices) - _SHOWN} more"
            lines.append(f"Only after reads {name}[{listed}].")
        if self.special_counterexample:
            lines.append(f"With infinities or NaNs they differ: {self.special_counterexample}.")
        if self.layout_counterexample:
            lines.append(f"If AMX's B operand has other mins or gaps, they differ: {self.layout_counterexample}.")
        return "\n".join([*lines, *(f"Note: {note}." for note in self.notes)])

    __repr__ = __str__
