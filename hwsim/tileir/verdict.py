"""What `check` found."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hwsim.errors import HwsimError
from hwsim.numerics.arrays import Array

_SHOWN = 8


@dataclass(frozen=True, repr=False, eq=False)
class Counterexample:
    """Inputs that `evaluate` takes as they are, and the first place where the two sides differ on them."""

    buffers: dict[str, Array]
    variables: dict[str, Array]
    difference: str

    def __str__(self) -> str:
        given = [
            f"{name} = {value.tolist()[0] if value.size == 1 else value.tolist()}"
            for name, value in self.variables.items()
        ]
        for name, array in self.buffers.items():
            indices = np.flatnonzero(array != 0)
            given += [f"{name}[{i}] = {array.flat[i]}" for i in indices[:_SHOWN]]
            given += [f"{len(indices) - _SHOWN} more elements of {name}"] * (len(indices) > _SHOWN)
        zeros = [f"all {'other ' * bool(given)}elements 0"] * bool(self.buffers)
        return self.difference + (f", with {', '.join(given + zeros)}" if given + zeros else "")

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
            lines = [f"No difference in {self.trials} trials{'' if self.exact else ', within rounding error'}."]
        else:
            lines = [f"Not equivalent: {self.counterexample or f'after is ill-typed: {self.error}'}".rstrip(".") + "."]
        for name, indices in self.extra_reads.items():
            listed = ", ".join(map(str, indices[:_SHOWN])) + f" and {len(indices) - _SHOWN} more" * (
                len(indices) > _SHOWN
            )
            lines.append(f"Only after reads {name}[{listed}].")
        if self.special_counterexample:
            lines.append(f"With infinities or NaNs they differ: {self.special_counterexample}.")
        return "\n".join([*lines, *(f"Note: {note}." for note in self.notes)])

    __repr__ = __str__
