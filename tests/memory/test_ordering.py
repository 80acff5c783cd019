"""Happens-before between warps, from the PTX memory model."""

import numpy as np
import pytest

from hwsim import Hazard
from hwsim.memory.findings import Findings
from hwsim.memory.ordering import Ordering, Queue


def first_hazard(program):
    """Steps are an action and a warp. "bar" is a barrier between warps 0 and 1, which warp 2 does not join."""
    findings, at = Findings("error"), np.arange(16)
    ordering = Ordering(16, ["warp 0", "warp 1", "warp 2"], findings)
    queue = Queue(ordering, "wgmma", findings)
    try:
        for step in program.split():
            action, warp = step[:-1], int(step[-1]) if step != "bar" else None
            if step == "bar":
                clocks = ordering.release(0), ordering.release(1)
                ordering.acquire(0, clocks[1])
                ordering.acquire(1, clocks[0])
            elif action == "fence":
                ordering.fence_proxy(warp)
            elif action == "wait":
                queue.commit()
                queue.wait(warp, 0)
            elif action == "wgmma":
                ordering.perform(queue.next_access(step, at[:1], warp))
                queue.issued += 1
            else:
                ordering.perform(ordering.ordinary(step, at, 1, warp, writes=action == "st"))
    except Hazard as hazard:
        return hazard.code
    return None


@pytest.mark.parametrize(
    ("program", "code"),
    [
        ("st0 ld0 bar ld1 ld0 bar st1", None),
        ("st0 ld1", "race"),
        ("ld0 ld1 st1", "race"),
        ("ld2 ld0 bar st1", "race"),
        ("bar st0 st1", "race"),
        ("st0 fence0 bar wgmma1", None),
        ("st0 bar fence1 wgmma1", None),
        ("st0 fence1 bar wgmma1", "missing-proxy-fence"),
        ("st0 bar fence0 wgmma1", "missing-proxy-fence"),
        ("st0 fence0 wgmma0 wait0 bar st1", None),
        ("st0 fence0 wgmma0 bar wait0 st1", "overwritten-in-flight"),
    ],
)
def test_findings_follow_synchronisation_and_not_the_schedule(program, code):
    assert first_hazard(program) == code
