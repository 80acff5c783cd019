"""Loads and stores by a CTA's threads, with the checks that shared memory adds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hwsim.errors import InvalidInput, LintWarning
from hwsim.memory.banks import BankReport, wavefronts
from hwsim.memory.ordering import Access
from hwsim.numerics.arrays import Array
from hwsim.ptx.program import Step
from hwsim.ptx.spaces import Located, Region
from hwsim.ptx.threads import Threads
from hwsim.ptx.undefined import Origin

if TYPE_CHECKING:
    from hwsim.ptx.cta import Cta


@dataclass
class BankUse:
    """The shared-memory accesses of one PTX line, over all warps. `worst` is the one that costs most."""

    line: int
    opcode: str
    accesses: int = 0
    wavefronts: int = 0
    conflicts: int = 0
    worst: BankReport | None = field(default=None, repr=False)


class Traffic:
    """Data is uint8 [thread, byte]. An access is `strong` if it is atomic, volatile, or has memory semantics."""

    def __init__(self, cta: Cta) -> None:
        self._cta = cta
        self._local_undefined: Array | None = None
        self._local_origin: Origin | None = None

    def load(
        self, step: Step, at: Located, width: int, *, strong: bool = False
    ) -> tuple[Array, Array | None, Origin | None]:
        """The data; and which of its bytes are undefined, and why, if any are."""
        cta, data = self._cta, at.read(width)
        if at.region.space == "local" and self._local_undefined is not None:
            return data, self._local_undefined[at.offsets[:, None] + np.arange(width)], self._local_origin
        if at.region.space != "shared" or not cta.checked:
            return data, None, None
        access = cta.ordering.ordinary(step.place, at.offsets, width, at.threads.warp, writes=False)
        if (unwritten := cta.ordering.unwritten(access)) is not None and not strong and isinstance(at.part, slice):
            cta.scheduler.give_way(at.threads)
        cta.ordering.perform(access._replace(strong=strong))
        if unwritten is None:
            return data, None, None
        address = (at.offsets[:, None] + np.arange(width))[unwritten][0]
        cause = f"read shared memory at {address:#x}, where nothing defined was written. Check addresses and padding"
        return data, unwritten, Origin("unwritten-memory", step.place, cause)

    def store(
        self, step: Step, at: Located, data: Array, *, strong: bool = False, undefined: Array | None = None
    ) -> None:
        """`undefined` marks the bytes that are. They may go anywhere but to global memory."""
        cta, width = self._cta, data.shape[1]
        check_writable(at.region)
        if at.region.space == "shared" and cta.checked:
            access = cta.ordering.ordinary(step.place, at.offsets, width, at.threads.warp, writes=True)
            access = access._replace(strong=strong, unchanged=(at.read(width) == data).all(axis=1))
            cta.ordering.perform(access)
            if cta.mbarriers:
                self._check_mbarriers(step, at.offsets, width)
            at.write(data)
            if not strong:
                self._check_agreement(access, at.read(width) != data)
            if undefined is not None:
                each = (at.offsets[:, None] + np.arange(width))[undefined]
                cta.ordering.forget(access._replace(addresses=each, width=1))
            return
        if undefined is not None and at.region.space == "global":
            cta.undefined.refuse(step, step.data, at.threads, stored=True)
        elif at.region.space == "local" and (undefined is not None or self._local_undefined is not None):
            if self._local_undefined is None:
                self._local_undefined = np.zeros(at.region.memory.size, bool)
            self._local_undefined[at.offsets[:, None] + np.arange(width)] = False if undefined is None else undefined
            self._local_origin = cta.undefined.origin_among(step.data, at.threads) or self._local_origin
        at.write(data)

    def count_banks(self, step: Step, threads: Threads, addresses: Array, width: int) -> None:
        if (uses := self._cta.banks) is None or width > 16:
            return
        by_warp = np.full((threads.warps[-1] + 1, 32), -1)
        by_warp[threads.warp, threads.lane] = addresses
        cost = wavefronts(by_warp, width)
        conflicts = np.maximum(cost - 1, 0).sum(axis=1)
        use = uses.setdefault(step.line, BankUse(step.line, step.opcode))
        use.accesses += len(threads.warps)
        use.wavefronts += int(cost.sum())
        use.conflicts += int(conflicts.sum())
        if conflicts.max() > (use.worst.conflicts if use.worst else 0):
            use.worst = BankReport(by_warp[conflicts.argmax()], width, None)

    def _check_mbarriers(self, step: Step, addresses: Array, width: int) -> None:
        cell = max(8, width)
        if (hit := np.intersect1d(addresses // cell, np.array([*self._cta.mbarriers]) // cell)).size:
            message = f"it overwrites a live mbarrier at {hit[0] * cell:#x}. Use mbarrier.inval first."
            self._cta.remark(step, LintWarning, message)

    def _check_agreement(self, access: Access, overwritten: Array) -> None:
        """Warps that run as one array cannot see each other's stamps, but a lost store shows."""
        warps = np.asarray(access.warp)
        for loser in np.flatnonzero(overwritten.any(axis=1)) if np.count_nonzero(overwritten) else ():
            winner = warps[access.addresses == access.addresses[loser]][-1]
            if winner != warps[loser]:
                self._cta.findings.report(
                    "race",
                    f"{access.place} (warp {warps[loser]}) writes shared memory at {access.addresses[loser]:#x}, where "
                    f"the same line (warp {winner}) writes another value. Give each warp its own address.",
                    access.place,
                )
                return


def check_writable(region: Region) -> None:
    if region.space in ("const", "param") or not region.memory.bytes.flags.writeable:
        raise InvalidInput(f"it writes to {region.name}, which is read-only. Pass a writable array.")
