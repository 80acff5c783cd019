"""The code and the words for a pair of accesses that nothing orders."""

from __future__ import annotations

from hwsim.memory.order.stamps import Kind, View

_WAITS = {
    "wgmma": "Commit it, and cover it with wgmma.wait_group",
    "tcgen05": "Put tcgen05.commit after it, and wait for that mbarrier",
    "tcgen05.ld": "Put tcgen05.wait::ld after it",
    "tcgen05.st": "Put tcgen05.wait::st after it",
    "cp.async": "Commit it, and cover it with cp.async.wait_group",
    "bulk": "Commit it, and cover it with cp.async.bulk.wait_group",
    "mbarrier": "Wait for its phase of the mbarrier",
}


def unordered(earlier: Kind, later: Kind, cure: str = "Put one there") -> tuple[str, str]:
    """The hazard's code, and how its message goes on after "..., which <the earlier access>"."""
    if earlier.queue:
        code = "overwritten-in-flight" if later.writes else "read-before-wait"
        return code, f"may still be {'writing' if earlier.writes else 'reading'}. {_WAITS[earlier.queue]}"
    return "race", f"{'wrote' if earlier.writes else 'read'} with no barrier between. {cure}"


def unfenced(earlier: Kind, later: Kind) -> tuple[str, str]:
    """The same for accesses that are ordered, but in different proxies."""
    if later.view is View.MAP_ACQUIRED:
        cure = "Put fence.proxy.tensormap::generic.release after the store, and .acquire before the copy"
    elif earlier.writes:
        cure = "Put fence.proxy.async after the store"
    else:
        cure = "Put fence.proxy.async after the load, before the buffer is released"
    return "missing-proxy-fence", f"{'wrote' if earlier.writes else 'read'} with no proxy fence between. {cure}"
