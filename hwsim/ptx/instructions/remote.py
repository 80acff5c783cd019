"""`st.async` and `red.async`: writes to another CTA that report to an mbarrier there."""

from __future__ import annotations

import numpy as np

from hwsim.memory.order.stamps import Scope
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.undefined import as_doubts
from hwsim.ptx.instructions.atomics import REDUCTIONS, modify, reduction
from hwsim.ptx.instructions.landing import Landing, Receivers
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.site import Site
from hwsim.ptx.link.variables import bits_of_type
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads

_REPORTING = "[shared::cluster] mbarrier::complete_tx::bytes"
_TYPES = "b32|b64|b128|u32|u64|s32|s64|f32|f64"


def _located(wave: CheckedWave, threads: Threads, receivers: Receivers, width: int) -> Located:
    if wrong := threads.where(receivers.offsets % width != 0):
        raise wrong.fault(f"the address is misaligned. Use a multiple of {width}.")
    return wave.spaces.shared_at(receivers.ctas, receivers.offsets[:, None], width, threads, threads.ids)


@decodes(f"st.async [weak] [cluster] {_REPORTING} [v2|v4] {_TYPES}")
def _store(site: Site) -> Run:
    site.require("sm_90")
    given, (bits, count) = site.operands("address a barrier"), site.shape(_TYPES)
    landing = Landing(site, given.address, given.barrier, is_async_proxy=False)
    sources = [site.data(element, bits) for element in site.elements(given.a, count)]
    width, use = bits * len(sources) // 8, Use(site.step.place, True, queue="mbarrier", step=site.step)

    def run(wave: CheckedWave, threads: Threads) -> None:
        receivers, data = landing.receivers(wave, threads), wave.read_all(sources, threads).view(np.uint8)
        at, doubts = (
            _located(wave, threads, receivers, width),
            as_doubts(wave.checks.undefined.among(sources, threads, bits)),
        )
        wave.checks.write(use, at, data, doubts, receivers.authors)
        wave.store(at, data)
        landing.complete(wave, receivers, width)

    return run


@decodes(f"red.async relaxed cluster {_REPORTING} {REDUCTIONS} b32|u32|s32|u64")
def _reduce(site: Site) -> Run:
    site.require("sm_90")
    given, type = site.operands("address b barrier"), site.choice(_TYPES)
    landing, bits = Landing(site, given.address, given.barrier, is_async_proxy=False), bits_of_type(type)
    source, operation = site.control(given.b, bits), reduction(site.choice(REDUCTIONS), type)
    use = Use(site.step.place, True, Scope.CLUSTER, "mbarrier", step=site.step)

    def run(wave: CheckedWave, threads: Threads) -> None:
        receivers, operands = landing.receivers(wave, threads), [wave.read_all([source], threads)]
        at = _located(wave, threads, receivers, bits // 8)
        modify(wave, use, at, operation, operands, is_sum=False, authors=receivers.authors)
        landing.complete(wave, receivers, bits // 8)

    return run
