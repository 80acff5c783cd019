"""Progress of long runs, as a bar on standard error or as calls to the user's function."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hwsim.errors import InvalidInput

Progress = bool | Callable[[int, int], object] | None
"""True for a bar, or a function that is called with (done, total)."""

_WIDTH = 30


@contextmanager
def reporting(progress: Progress, label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the amount of work done so far."""
    if callable(progress):
        yield lambda done: progress(done, total)
        return
    if progress not in (True, False, None):
        raise InvalidInput(f"progress cannot be {progress!r:.80}. Pass True, or a function of (done, total).")
    if not progress or not total:
        yield lambda done: None
        return

    started, shown = time.monotonic(), -1

    def draw(done: int) -> None:
        nonlocal shown
        if (percent := 100 * done // total) != shown:
            shown = percent
            bar = "#" * (_WIDTH * done // total)
            line = f"\r{label} [{bar:<{_WIDTH}}] {percent:3}% {time.monotonic() - started:.0f}s"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        draw(0)
        yield draw
    finally:
        print(file=sys.stderr)
