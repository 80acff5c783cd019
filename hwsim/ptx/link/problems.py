"""What keeps a kernel from running. All of it is gathered before any is raised."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hwsim.errors import HwsimError, IllegalInstruction, InvalidInput, Unsupported
from hwsim.numerics.lanewise.table import NEWEST_PTX
from hwsim.ptx.syntax.tree import Declaration, Function, Label, Statement

Defer = Callable[[str], bool]
"""Takes the cause of an `Unsupported`, and gives whether the kernel may run in spite of it."""

_MOST_PLACES = 8  # an unrolled loop can hold one opcode hundreds of times
_LONGEST_NAME = 120  # a template's mangled name runs to thousands of letters


class Problems:
    def __init__(self, version: tuple[int, ...]) -> None:
        self._version = version
        self._places: dict[tuple[type[HwsimError], str, bool], dict[str, None]] = {}

    @property
    def deferred(self) -> list[str]:
        return self._lines(are_deferred=True)

    @contextmanager
    def noting(
        self, where: Statement | Declaration | Label | Function, what: str, on_unsupported: Defer | None = None
    ) -> Iterator[None]:
        try:
            yield
        except HwsimError as error:
            kind, cause, place = type(error), str(error).rstrip("."), f"line {where.line}"
            if kind is IllegalInstruction and self._version > NEWEST_PTX:
                known = ".".join(map(str, NEWEST_PTX))
                kind, cause = Unsupported, f"{cause}. That holds up to PTX {known}, the newest hwsim knows"
            if kind is not Unsupported:
                place += f", column {getattr(where, 'column', 1)}"
            text = cause if cause.startswith(what[:80]) else f"{what[:120]}: {cause}"
            is_deferred = kind is Unsupported and on_unsupported is not None and on_unsupported(cause)
            self._places.setdefault((kind, text, is_deferred), {})[place] = None

    def raise_all(self, kernel: str) -> None:
        kinds = {kind for kind, _, is_deferred in self._places if not is_deferred}
        if kinds:
            kind = next((each for each in (Unsupported, IllegalInstruction) if each in kinds), InvalidInput)
            name = kernel if len(kernel) <= _LONGEST_NAME else f"{kernel[:_LONGEST_NAME]}..."
            raise kind("\n  ".join([f"{name} cannot run:", *self._lines(are_deferred=False)]))

    def _lines(self, *, are_deferred: bool) -> list[str]:
        problems = self._places.items()
        return [
            f"{_listed(list(places))}: {text}."
            for (_, text, is_deferred), places in problems
            if is_deferred == are_deferred
        ]


def _listed(places: list[str]) -> str:
    shown = "; ".join(places[:_MOST_PLACES])
    return shown if len(places) <= _MOST_PLACES else f"{shown}; and {len(places) - _MOST_PLACES} more"
