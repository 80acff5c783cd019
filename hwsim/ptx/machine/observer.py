"""What the machine tells whoever watches a wave."""

from __future__ import annotations

from typing import Protocol

from hwsim.numerics.arrays import Array
from hwsim.ptx.link.program import Step
from hwsim.ptx.machine.threads import Threads


class Observer(Protocol):
    sees_every_step: bool
    """Otherwise `before` is called only for steps that have `touches`."""

    def before(self, step: Step, standing: Threads, active: Threads) -> None:
        """Threads have come to a step, and those whose guard holds are about to run it."""

    def synchronised(self, threads: Threads) -> None:
        """All the live threads of some CTAs have passed a barrier together."""

    def arrived(self, barrier: int, threads: Threads) -> None:
        """At a named barrier."""

    def completed(self, barrier: int, ctas: Array, waiting: Threads) -> None:
        """A named barrier has let the waiting threads of these CTAs go."""

    def exited(self, step: Step, threads: Threads) -> None: ...
