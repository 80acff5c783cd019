"""`clusterlaunchcontrol`: a running cluster takes over the work of one that has not started.

The response is four words, as on a GB300: x, y | z << 16, whether a cluster was cancelled, and 0.
"""

from __future__ import annotations

import numpy as np

from hwsim.memory.order.stamps import CHUNK, View
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.checks.origins import Origin
from hwsim.ptx.instructions.landing import Landing
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Effect
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads

_REFUSAL = 2, 0, 0, 0
_QUERY = "clusterlaunchcontrol.query_cancel"


@decodes(
    "clusterlaunchcontrol.try_cancel async [shared::cta] mbarrier::complete_tx::bytes [multicast::cluster::all] b128"
)
def _try_cancel(site: Site) -> Run:
    site.require("sm_100")
    given, step = site.operands("address barrier"), site.step
    landing = Landing(site, given.address, given.barrier)
    use = Use(step.place, True, queue="mbarrier", view=View.SHARED_FENCED, step=step)
    step.effects |= Effect.CANCELS

    def response(wave: CheckedWave) -> tuple[int, ...]:
        geometry, cluster = wave.setup.geometry, wave.setup.cancel()
        if cluster is None:
            return _REFUSAL
        x, y, z = geometry.cta_ids(cluster * geometry.ranks)
        return x, y | z << 16, 1, 0

    def run(wave: CheckedWave, threads: Threads) -> None:
        to = landing.receivers(wave, threads)
        if wrong := threads.where(np.bincount(to.senders, to.offsets % CHUNK) != 0):
            raise wrong.fault(f"the response's address is misaligned. Use a multiple of {CHUNK}.")
        data = np.array([response(wave) for _ in range(threads.count)], np.uint32)[to.senders].view(np.uint8)
        at = wave.spaces.shared_at(to.ctas, to.offsets[:, None], CHUNK, threads, to.ids)
        wave.checks.write(use, at, data, (), to.authors)
        wave.store(at, data)
        landing.complete(wave, to, CHUNK)

    return run


@decodes(f"{_QUERY}.is_canceled pred b128")
def _is_cancelled(site: Site) -> Run:
    site.require("sm_100")
    given, site.step.effects = site.operands("d response"), Effect.PURE
    result, high = site.result(given.d, 1), site.data(site.elements(given.response, 2)[1], 64)
    return lambda wave, threads: wave.write(result, threads, wave.read(high, threads) & 1 == 1)


@decodes(
    f"{_QUERY}.get_first_ctaid v4 b32 b128", f"{'|'.join(f'{_QUERY}.get_first_ctaid::{x}' for x in 'xyz')} b32 b128"
)
def _first_cta(site: Site) -> Run:
    """Libraries ask before they know whether the request succeeded, so only a use of such an answer is a finding."""
    site.require("sm_100")
    given, step, site.step.effects = site.operands("d response"), site.step, Effect.PURE
    axes = "xyzw" if "v4" in site else site.words[2][-1]
    results = [site.result(element, 32) for element in site.elements(given.d, len(axes))]
    low, high = (site.data(half, 64) for half in site.elements(given.response, 2))
    story = f"{step.place} reads a CTA's ID from a request that failed. Test is_canceled first."
    origin = Origin("failed-cancel", (step.place,), story)

    def run(wave: CheckedWave, threads: Threads) -> None:
        words, has_failed = wave.read(low, threads), wave.read(high, threads) & 1 == 0
        ids = {"x": words & 0xFFFFFFFF, "y": words >> 32 & 0xFFFF, "z": words >> 48, "w": np.zeros_like(words)}
        for axis, result in zip(axes, results, strict=True):
            wave.write(result, threads, ids[axis])
            if wave.checks.are_on:
                wave.checks.undefined.mark(result, threads, has_failed, origin)

    return run
