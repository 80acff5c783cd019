"""`Finding`, and the records that it is made of. They hold facts, and `str` gives the words for them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from hwsim.errors import outside_caller
from hwsim.findings.rules import RULES

if TYPE_CHECKING:
    from hwsim.findings.accepting import Accept

_WARP = 32
_RUNS_SHOWN = 4
_NVIDIAS_HEADERS = re.compile(
    r"[/\\](cub|thrust|cuda|cutlass|cute|cooperative_groups)[/\\].*\.(cuh|h|hpp|inl)$|[/\\](sm_\d+|device)_\w+\.hp*$"
)
_TRITONS_OWN = re.compile(r"[/\\]triton[/\\](language|experimental|tools)[/\\]")

Cta = tuple[int, int, int]


class Frame(NamedTuple):
    """A line of source. `file` is its whole path, as the compiler or Python gives it."""

    file: str
    line: int

    @property
    def is_nvidias(self) -> bool:
        return bool(_NVIDIAS_HEADERS.search(self.file))

    @property
    def is_tritons(self) -> bool:
        return bool(_TRITONS_OWN.search(self.file))

    def __str__(self) -> str:
        name = re.split(r"[/\\]", self.file)[-1]
        return f"{name}:{self.line}"


class Place(NamedTuple):
    """An instruction on a `line` of PTX, or with line 0 a call from Python. `frames` has the innermost first.

    `stretch` has the lines around it with no branch or synchronisation between, such as an unrolled loop's.
    """

    instruction: str
    line: int = 0
    frames: tuple[Frame, ...] = ()
    stretch: range = range(0)

    @classmethod
    def of_call(cls, what: str) -> Place:
        """At the innermost caller outside hwsim."""
        frame, _ = outside_caller()
        return _place_in_python(what, frame.f_code.co_filename, frame.f_lineno)

    @property
    def users_frame(self) -> Frame | None:
        """The innermost that is not in a library of NVIDIA's or Triton's, or else the outermost."""
        own = (frame for frame in self.frames if not (frame.is_nvidias or frame.is_tritons))
        return next(own, self.frames[-1] if self.frames else None)

    def __str__(self) -> str:
        sources = " via ".join(map(str, self.frames))
        if not self.line:
            return f"{self.instruction} at {sources}" if sources else self.instruction
        return f"{self.instruction} on line {self.line}" + (f" from {sources}" if sources else "")


@lru_cache(maxsize=1024)  # every operation on a fragment asks three times
def _place_in_python(what: str, file: str, line: int) -> Place:
    return Place(what, 0, (Frame(file, line),))


class Access(NamedTuple):
    """One party to a finding: an instruction, who ran it, and what it touched.

    `threads` count within the `cta`. A copy that an mbarrier tracks has that one's address in their place. `space` is
    "global", "shared", "tensor" or "register", and `offset` counts from the start of what `memory` names. `owner` is
    the CTA whose memory it is, if that is another.
    """

    place: Place
    cta: Cta | None = None
    threads: tuple[int, ...] = ()
    action: str = ""
    space: str = ""
    memory: str = ""
    address: int | None = None
    offset: int | None = None
    owner: Cta | None = None
    mbarrier: int | None = None

    @property
    def instruction(self) -> str:
        return self.place.instruction

    @property
    def line(self) -> int:
        """In the PTX."""
        return self.place.line

    @property
    def frames(self) -> tuple[Frame, ...]:
        """Its source line, and then that of each call that it is inlined in."""
        return self.place.frames

    @property
    def thread(self) -> int | None:
        return self.threads[0] if self.threads else None

    def to_json(self) -> dict[str, Any]:
        frames = [frame._asdict() for frame in self.frames]
        rest = {name: value for name, value in self._asdict().items() if name != "place"}
        return {"instruction": self.instruction, "line": self.line, "frames": frames, "thread": self.thread, **rest}


@dataclass(frozen=True)
class Finding:
    """One cause. `count` is how many instructions, or pairs of them, have it, and `accesses` are those of the first.

    A note has the name of the `rule` that makes it one, and a fault has its `kind`. If a value is to blame, `use` is
    where it comes to matter. `kernel` has its template arguments. `accept` is the entry that would accept the finding,
    or that has.
    """

    code: str
    cause: str
    fix: str
    accesses: tuple[Access, ...] = ()
    use: Access | None = None
    rule: str | None = None
    kind: str | None = None
    count: int = 1
    kernel: str = ""
    symbol: str = ""
    accept: Accept | None = None

    @property
    def message(self) -> str:
        if self.kind:  # a fault's cause ends with its own advice
            return self.cause
        sentences = [self.cause, self.fix]
        if self.use:
            sentences.append(_use_of_value(self.use))
        if self.rule:
            sentences.append(f"Only strict checks raise this, as long as {RULES[self.rule].condition}.")
        if self.count > 1:
            sentences.append(f"It shows at {self.count} places in the code.")
        return " ".join(sentences)

    @property
    def explanation(self) -> str:
        """As an error shows it: with the kernel's template arguments, and the entry that would accept it."""
        lines = [str(self)]
        if "<" in self.kernel:
            lines.append(f"The kernel is {self.kernel}.")
        if self.accept:
            lines += ["If this is known, accept it in hwsim.toml:", self.accept.to_toml()]
        return "\n".join(lines)

    @property
    def identity(self) -> Hashable:
        """It is the same for this cause in every launch of the kernel."""
        places = frozenset(access.frames or access.line for access in self.accesses)
        return self.symbol, self.code, self.kind, self.rule, places

    def used_by(self, use: Access) -> Finding:
        return replace(self, use=use)

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "message": str(self),
            "accesses": [access.to_json() for access in self.accesses],
            "use": self.use and self.use.to_json(),
            "accept": self.accept and asdict(self.accept),
        }

    def __str__(self) -> str:
        return self.message if self.kind else f"[{self.code}] {self.message}"


def name_threads(threads: Sequence[int]) -> str:
    """Such as "threads 0-39, 64 (warps 0-2)"."""
    return f"{_listed('thread', threads)} ({name_warps(threads)})"


def name_warps(threads: Sequence[int]) -> str:
    return _listed("warp", sorted({thread // _WARP for thread in threads}))


def _listed(noun: str, numbers: Sequence[int]) -> str:
    runs = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *others = (number for _, number in pairs)
        runs.append(f"{first}-{others[-1]}" if others else str(first))
    if len(runs) > _RUNS_SHOWN:
        runs[_RUNS_SHOWN:] = ["..."]
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(runs)}"


def _use_of_value(use: Access) -> str:
    threads = name_threads(use.threads)
    if use.space == "register":
        return f"{use.place} uses that value, as {use.memory} in {threads}."
    target = f" to {use.memory}" if use.memory else ""
    return f"{use.place} {use.action}s that value{target}, in {threads}."
