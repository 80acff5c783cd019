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
def reporting(progress: Progress, label: str, total: int, delay: float = 0.0) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the amount of work done so far. A bar appears after `delay` seconds."""
    if callable(progress):
        yield lambda done: progress(done, total)
        return
    if progress not in (True, False, None):
        raise InvalidInput(f"progress cannot be {progress!r:.80}. Pass True, or a function of (done, total).")
    if not progress or not total:
        yield lambda done: None
        return

    started, shown = time.monotonic(), ""

    def draw(done: int) -> None:
        nonlocal shown
        bar, seconds = "#" * (_WIDTH * done // total), time.monotonic() - started
        line = f"\r{label} [{bar:<{_WIDTH}}] {100 * done // total:3}% {seconds:.0f}s"
        if line != shown and seconds >= delay:
            shown = line
            print(line, end="", file=sys.stderr, flush=True)

    try:
        draw(0)
        yield draw
    finally:
        if shown:
            print(file=sys.stderr)
