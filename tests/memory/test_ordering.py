"""Happens-before between threads, from the PTX memory model."""

import numpy as np
import pytest

from hwsim.memory.order.clocks import Clocks, Role
from hwsim.memory.order.shadow import Shadow
from hwsim.memory.order.stamps import ASYNC_PROXY, Access, History, Kind, Scope, View


def first_hazard(program):
    """Steps are an action and a thread. "bar" is a barrier between threads 0 and 1, which thread 2 does not join."""
    history, pair = History(), np.arange(2)
    clocks = Clocks(history, [Role.THREAD], [View.ORDERED, View.SHARED_FENCED], members=3)
    shadow, queue = Shadow(16, history, Scope.CTA), np.array([clocks.table.add_agents(1)])
    for step in program.split():
        if step == "bar":
            clocks.acquire(pair, clocks.release(pair, 0 * pair, 1).repeat(2))
            continue
        action, thread = step[:-1], np.array([int(step[-1])])
        if action == "fence":
            clocks.fence_proxy(thread, View.SHARED_FENCED)
        elif action == "wait":
            clocks.learn(thread, queue, np.array([history.now]))
        else:
            kind, author = Kind(step, writes=action == "st"), thread
            if action == "wgmma":
                kind, author = Kind(step, False, queue="wgmma", view=View.SHARED_FENCED), queue + ASYNC_PROXY
            access = Access(kind, history.tick(kind), 0 * thread, 16, (0, 16), thread, author)
            inspection = shadow.inspect(access, clocks)
            for conflicts in inspection.conflicts:
                if clocks.knows(access, conflicts.entry, conflicts.stamps, View.ORDERED, local=True).all():
                    return "missing-proxy-fence"
                return "overwritten-in-flight" if history.kind_of(conflicts.stamps[0]).queue else "race"
            shadow.record(inspection)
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
