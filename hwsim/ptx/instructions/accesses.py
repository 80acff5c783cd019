"""What the instructions that touch memory have in common."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hwsim.errors import Hazard
from hwsim.memory.order.signals import Semantics
from hwsim.memory.order.stamps import Scope
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.agents import Use
from hwsim.ptx.checks.observer import CheckedWave
from hwsim.ptx.checks.origins import Doubt
from hwsim.ptx.checks.undefined import as_bits
from hwsim.ptx.link.program import Register, Source, Step
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.regions import Located
from hwsim.ptx.machine.threads import Threads

SCOPES = "cta|cluster|gpu|sys"
L2_HINTS = "[L2::cache_hint] [L2::64B|L2::128B|L2::256B]"
_SCOPES = {"cta": Scope.CTA, "cluster": Scope.CLUSTER, "gpu": Scope.GPU, "gl": Scope.GPU, "sys": Scope.GPU}


def semantics_of(site: Site, order: str = "weak", scope: str = "sys") -> Semantics:
    """From the opcode's `.sem` and `.scope`, or these defaults."""
    order = site.choice("weak|volatile|relaxed|acquire|release|acq_rel|sc", order)
    if order == "weak":
        return Semantics(Scope.WEAK)
    acquires, releases = order in ("acquire", "acq_rel", "sc"), order in ("release", "acq_rel", "sc")
    return Semantics(_SCOPES[site.choice("|".join(_SCOPES), scope)], acquires, releases)


def fill_registers(
    wave: CheckedWave, results: Sequence[Register], threads: Threads, values: Array, doubts: Sequence[Doubt]
) -> None:
    """From values [thread, register], and the doubts about their bytes."""
    wave.write_all(results, threads, values)
    for doubt in doubts:
        wave.checks.undefined.mark_all(results, threads, as_bits(doubt, values.dtype), doubt.origin)


def read_pieces(wave: CheckedWave, use: Use, places: list[Located], authors: Array | None = None) -> Array:
    """What a copy reads from global, constant or parameter memory, as uint8 [piece, byte]."""
    for at in places:
        wave.checks.access(use, at, authors=None if authors is None else authors[at.part])
    return gathered(places)


def gathered(places: list[Located]) -> Array:
    """The same, untracked."""
    if len(places) == 1:
        return places[0].read()
    data = np.empty((sum(at.ids.size for at in places), places[0].width), np.uint8)
    for at in places:
        data[at.part] = at.read()
    return data


def note_poll(wave: CheckedWave, step: Step, at: Located, data: Array) -> None:
    """These threads may be waiting for the memory to change."""
    scheduler, region = wave.scheduler, at.region
    scheduler.polled |= at.threads
    if scheduler.idling.is_quiet:
        offset = at.offsets[0] % region.pitch if region.pitch else at.offsets[0] - region.start
        value = int.from_bytes(data[0].tobytes(), "little")
        scheduler.idling.polls[step] = f"the {value:#x} that {step.place} reads at offset {offset} of {region.name}"


def uniform(wave: CheckedWave, step: Step, source: Source, threads: Threads, size: int) -> Array:
    """The value of each warp (32) or warpgroup (128), whose threads must agree on it."""
    values = wave.read(source, threads).reshape(-1, size)
    differs = values != values[:, :1]
    if np.count_nonzero(differs):
        group = int(differs.any(axis=1).argmax())
        ids, values, differs = threads.ids.reshape(-1, size)[group], values[group], differs[group]
        cta, first = divmod(int(ids[0]), wave.axis.pitch)
        raise Hazard(
            "divergence",
            f"{wave.name_of(cta)}: {step.place}: {source.register.name} is {int(values[0]):#x} in thread {first}, but "
            f"{int(values[differs][0]):#x} in {wave.axis.at(ids[differs])}. It must be the same in all.",
        )
    return values[:, 0]
