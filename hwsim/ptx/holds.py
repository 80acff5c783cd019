"""The registers that wgmmas hold, and the fences that must precede them."""

from __future__ import annotations

from hwsim.memory.findings import Findings
from hwsim.memory.ordering import Ordering, Queue
from hwsim.ptx.program import Register, Step
from hwsim.ptx.threads import Threads
from hwsim.warpgroup.usage import Use, report_missing_fence


class WarpgroupState:
    def __init__(self, number: int, ordering: Ordering, findings: Findings) -> None:
        self.warps, self.name = range(4 * number, 4 * number + 4), f"warps {4 * number}-{4 * number + 3}"
        self.queue, self._findings = Queue(ordering, "wgmma", findings, self.name), findings
        self._has_fenced = False
        self._touched: dict[Register, str] = {}  # since the last fence, and by what
        self._uses: dict[tuple[Register, ...], Use] = {}
        self._unfenced: set[tuple[Register, ...]] = set()

    def fence(self) -> None:
        self._has_fenced = True
        self._touched.clear()
        self._unfenced.clear()
        self._uses = {registers: use for registers, use in self._uses.items() if use.in_flight}

    def touch(self, step: Step) -> None:
        for registers, use in self._uses.items():
            if use.in_flight and (held := [register for register in step.touches if register in registers]):
                use.report(f"{step.place} ({self.name})", held[0].name)
        if step.needs_fence:
            self._touched.update(dict.fromkeys(step.touches, step.place))

    def hold(self, step: Step, registers: tuple[Register, ...], shape: tuple[int, int, int] | None) -> None:
        """Wgmmas of one shape may chain on an accumulator, and any may share an A, whose `shape` is None."""
        place = f"{step.place} ({self.name})"
        if touched := self._touched and [register for register in registers if register in self._touched]:
            report_missing_fence(self._findings, place, touched[0].name, self._touched[touched[0]])
        elif not self._has_fenced:
            report_missing_fence(self._findings, place, registers[0].name, "the kernel's start")
        for others, use in self._uses.items():
            if (use.shape == shape and (shape is None or others == registers)) or not (
                both := {*others} & {*registers}
            ):
                continue
            if use.in_flight and bool(use.shape) != bool(shape):
                use.report(place, min(both).name)
            elif others in self._unfenced:
                report_missing_fence(self._findings, place, min(both).name, use.place)
        self._uses[registers] = Use(self.queue, self.queue.issued + 1, step.place, shape, self._findings)
        self._unfenced.add(registers)


class Holds:
    def __init__(self, ordering: Ordering, warps: int, findings: Findings) -> None:
        self._warpgroups = [WarpgroupState(number, ordering, findings) for number in range(-(-warps // 4))]

    def of(self, threads: Threads) -> list[WarpgroupState]:
        return [self._warpgroups[number] for number in dict.fromkeys(warp // 4 for warp in threads.warps)]

    def touch(self, step: Step, threads: Threads) -> None:
        for warpgroup in self.of(threads):
            warpgroup.touch(step)


def note_touches(steps: list[Step], jumped_to: set[int], is_compiled: bool) -> None:
    """Mark each step's accesses to registers that any wgmma holds.

    A compiler does not know that `wgmma.fence` concerns registers, so it may sink an accumulator's initialisation past
    one, and ptxas undoes that. In compiled code, a mov that could as well stand before the fence needs no other.
    """
    held = {register for step in steps for register in step.held}
    changed: set[Register] | None = None  # since a fence, if straight-line code leads from one
    for index, step in enumerate(steps):
        used = [*(source.register for source in (*step.data, *step.controls)), *step.writes]
        step.touches = [register for register in used if register in held and register not in step.held]
        if step.opcode.startswith("wgmma.fence") and is_compiled:
            changed = set()
        elif changed is None or index in jumped_to:
            changed = None
        elif step.opcode.startswith("mov.") and changed.isdisjoint(used):
            step.needs_fence = False
        else:
            changed.update(step.writes, step.held)
