"""Fences between threads, and between proxies. They matter only to the checks."""

from __future__ import annotations

from collections.abc import Sequence

from hwsim.memory.order.clocks import Role
from hwsim.memory.order.signals import Semantics
from hwsim.memory.order.stamps import View
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.accesses import SCOPES, semantics_of
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.warpgroup.map_encoding import MAP_BYTES

_RESTRICTED = "acquire|release sync_restrict::shared::cta|sync_restrict::shared::cluster cluster"
_FENCED_SPACES = {"global": View.GLOBAL_FENCED, "shared::cta": View.CTA_FENCED, "shared::cluster": View.SHARED_FENCED}


def _fence(site: Site, semantics: Semantics | None, views: Sequence[View] = (), only: Role | None = None) -> Run:
    """`views` are those that it opens to another proxy."""
    site.program.views.update(views)
    site.step.effects = Effect.DRAINS

    def run(wave: CheckedWave, threads: Threads) -> None:
        if wave.checks.are_on:
            wave.checks.ordering.fence(threads, semantics, views, only)

    return run


@decodes(f"fence [sc|acq_rel|acquire|release] {SCOPES}", f"fence {_RESTRICTED}", "membar cta|gl|sys")
def _thread_fence(site: Site) -> Run:
    site.operands()
    return _fence(site, semantics_of(site, "acq_rel"))


@decodes("fence.mbarrier_init release cluster")
def _publish_mbarriers(site: Site) -> Run:
    site.operands()
    return _fence(site, semantics_of(site), only=Role.MBARRIER_INIT)


@decodes("fence.proxy.async [global|shared::cta|shared::cluster]")
def _async_proxy_fence(site: Site) -> Run:
    site.operands()
    for space, view in _FENCED_SPACES.items():
        if space in site:
            return _fence(site, None, [view])
    return _fence(site, None, [View.SHARED_FENCED, View.GLOBAL_FENCED])


@decodes(f"fence.proxy.async::generic {_RESTRICTED}")
def _restricted_proxy_fence(site: Site) -> Run:
    site.operands()
    return _fence(site, semantics_of(site), [View.SHARED_FENCED])


@decodes(f"fence.proxy.tensormap::generic acquire|release {SCOPES}")
def _tensor_map_fence(site: Site) -> Run:
    if "release" in site:
        site.operands()
        return _fence(site, None, [View.MAP_RELEASED])
    given = site.operands("address size")
    site.pointer(given.address)
    site.literal(given.size, MAP_BYTES, MAP_BYTES)
    return _fence(site, None, [View.MAP_ACQUIRED])
