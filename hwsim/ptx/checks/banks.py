"""Counting the bank conflicts of each line."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hwsim.memory.banks import BankReport, wavefronts
from hwsim.ptx.link.program import Step
from hwsim.ptx.machine.regions import Located


@dataclass
class BankUse:
    """The shared-memory accesses of one PTX line, over all warps. `worst` is the one that costs most."""

    line: int
    opcode: str
    accesses: int = 0
    wavefronts: int = 0
    conflicts: int = 0
    worst: BankReport | None = field(default=None, repr=False)


def count_banks(uses: dict[int, BankUse], step: Step, at: Located) -> None:
    if at.region.space != "shared" or at.width > 16:
        return
    warps = at.threads.warps
    by_warp = np.full((warps.size, 32), -1)
    by_warp[np.searchsorted(warps, at.ids >> 5), at.ids & 31] = at.offsets % at.region.pitch
    cost = wavefronts(by_warp, at.width)
    conflicts = np.maximum(cost - 1, 0).sum(axis=1)
    use = uses.setdefault(step.line, BankUse(step.line, step.opcode))
    use.accesses += warps.size
    use.wavefronts += int(cost.sum())
    use.conflicts += int(conflicts.sum())
    if conflicts.max() > (use.worst.conflicts if use.worst else 0):
        use.worst = BankReport(by_warp[conflicts.argmax()], at.width, None)
