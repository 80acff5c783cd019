"""Every hazard that hwsim knows, with its words. The checks supply only facts.

In a template, `this` is the access that showed the problem, and `other` the one that it is at odds with.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from hwsim.errors import FAULT_KINDS, Fault
from hwsim.findings.record import Access, Cta, Finding, name_threads, name_warps

_CLASH = "{this} {this.does} {this.where}, which {other}"
_RACE = f"{_CLASH} {{other.did}} with no barrier between."
_IN_FLIGHT = f"{_CLASH} may still be {{other.doing}}."
_FINISHED = f"{_CLASH} has finished with."
_UNFENCED = f"{_CLASH} {{other.did}} with no proxy fence between."
_WEAK_SIGNAL = "The signal between them orders nothing: it needs a release and an acquire whose scope holds both."
_WIDE_ENOUGH = "or a release and an acquire whose scope holds both CTAs."
_REACHES = "{this} reaches the shared memory of CTA {this.access.owner}, which"
_BEFORE_THE_EXIT = "Put barrier.cluster.arrive and .wait before the exit."
_COHERENT = "Load it without .nc, which comes from __ldg and from const __restrict__."
_FORMS = {
    "read": ("reads", "read", "reading"),
    "write": ("writes", "wrote", "writing"),
    "allocate": ("allocates", "allocated", ""),
    "free": ("frees", "freed", ""),
}


class Problem(Enum):
    """A row has the hazard's code, a template for its cause, and one for its fix."""

    RACE_IN_A_WARP = "race", _RACE, "Put bar.warp.sync there."
    RACE_IN_A_CTA = "race", _RACE, "Put one there."
    RACE_IN_A_CLUSTER = "race", _RACE, f"Use barrier.cluster, {_WIDE_ENOUGH}"
    RACE_IN_THE_GRID = "race", _RACE, f"Use a grid barrier, atomics, {_WIDE_ENOUGH}"
    RACE_IN_ONE_STEP = "race", _RACE, "Give each thread its own address, or use an atomic."
    RACE_OF_STRONG_ACCESSES = "race", _RACE, "Give both one size, and a scope that holds both threads."
    RACE_PAST_A_WEAK_SIGNAL = "race", _RACE, _WEAK_SIGNAL
    RACE_BETWEEN_STREAMS = (
        "race",
        _CLASH + " {other.did}{work} in {theirs}. Nothing makes {ours} wait for that.",
        "Record an event there, and let this stream wait for it.",
    )
    RACE_WITH_A_FREED_TENSOR = (
        "race",
        "{this} {this.does} {this.where} in {ours}. torch may have put that in the place of {other.access.memory}, "
        "which has been freed, and which {other} {other.did}{work} in {theirs}. Nothing makes {ours} wait for that.",
        "Call record_stream on that tensor, or keep it until its own stream has waited.",
    )
    RACE_WITH_A_PLAIN_COPY = (
        "race",
        _CLASH + " {other.did}{work} in {theirs}. Nothing makes {ours} wait for that, and the call may return before "
        "its bytes have arrived.",
        "Synchronise after it, or use its Async form in this stream.",
    )
    RACE_IN_A_GRAPH = (
        "race",
        _CLASH + " {other.did}{work} in {theirs}. No edge makes {ours} wait for that.",
        "Let one node depend on the other; in a capture, with an event between their streams.",
    )
    RACE_WITH_PREREQUISITE = (
        "race",
        _CLASH + " {other.did}{work}. This launch may overlap that one, and has not waited for it.",
        "Put griddepcontrol.wait first, which is cudaGridDependencySynchronize() or gdc_wait().",
    )
    RACE_WITH_THE_HOST = (
        "race",
        "{this.place} {this.does} {this.where}, which the host changed before it had waited for that.",
        "Synchronise with {stream.name} first.",
    )

    VOLATILE_RACE = (
        "race",
        _RACE,
        "Volatile orders nothing. Put a barrier there, or a fence before a flag that is polled.",
    )

    READ_IN_FLIGHT = "read-before-wait", _IN_FLIGHT, "{wait}."
    WRITE_IN_FLIGHT = "overwritten-in-flight", _IN_FLIGHT, "{wait}."
    READ_PAST_A_WEAK_SIGNAL = "read-before-wait", _FINISHED, _WEAK_SIGNAL
    WRITE_PAST_A_WEAK_SIGNAL = "overwritten-in-flight", _FINISHED, _WEAK_SIGNAL

    UNFENCED_STORE = "missing-proxy-fence", _UNFENCED, "Put fence.proxy.async after the store."
    UNFENCED_LOAD = (
        "missing-proxy-fence",
        _UNFENCED,
        "Put fence.proxy.async after the load, before the buffer is released.",
    )
    UNFENCED_MAP = (
        "missing-proxy-fence",
        _UNFENCED,
        "Put fence.proxy.tensormap::generic.release after the store, and .acquire before the copy.",
    )
    MAP_FENCED_ELSEWHERE = (
        "missing-proxy-fence",
        _UNFENCED,
        "Give fence.proxy.tensormap::generic.acquire the address of this map, in this CTA.",
    )
    UNFENCED_TENSOR_MEMORY = (
        "missing-tcgen05-fence",
        f"{_CLASH} {{other.did}}.",
        "Put tcgen05.fence::after_thread_sync after the wait between.",
    )
    UNFENCED_REGISTER = (
        "missing-wgmma-fence",
        "{this} uses {this.where}, which {other.place} accessed with no wgmma.fence since.",
        "Put one before the wgmma.",
    )
    REGISTER_IN_FLIGHT = (
        "register-in-flight",
        "{this} uses {this.where}, which {other.place} may still hold as its {role}.",
        "Commit that, and cover it with wgmma.wait_group.",
    )

    UNWRITTEN = "unwritten-memory", "{this.place} reads {this.where}, which nothing has written.", "{advice}"
    NEW_MEMORY = (
        "unwritten-memory",
        "{this.place} reads {this.where}, which nothing has written.",
        "A new allocation is not cleared, so fill it first.",
    )
    CARRIED_FROM_NEW_MEMORY = (
        "unwritten-memory",
        "{this.place} reads {this.where}, whose bits came from bytes of {source} that nothing had written.",
        "A new allocation is not cleared, so fill it first.",
    )
    DISCARDED = (
        "unwritten-memory",
        "{this.place} reads {this.where}, which has been discarded.",
        "Discard it only after its last use.",
    )
    NON_COHERENT_AFTER_WRITE = (
        "non-coherent-load",
        f"{_CLASH} wrote in this launch. It can give the old bytes.",
        _COHERENT,
    )
    NON_COHERENT_BEFORE_WRITE = (
        "non-coherent-load",
        f"{_CLASH} writes later in this launch. ptxas can move the load below that.",
        _COHERENT,
    )
    UNINITIALISED_MBARRIER = (
        "unwritten-memory",
        "{this.place}: {this.threads} use the mbarrier at {this.access.address:#x}, which is not initialised.",
        "Put mbarrier.init, with a count above 0, and a barrier before it.",
    )
    EMPTY_MBARRIER = (
        "unwritten-memory",
        "{this.place} gives the mbarrier at {this.access.address:#x} a count of 0.",
        "Use at least 1, or leave it out.",
    )
    LEAK = "leak", "It ends with {bytes:,} bytes not freed: {names}.", "Free them."
    INVALID_SHUFFLE = (
        "invalid-shuffle",
        "{this} reads a lane that has exited or is not in the mask.",
        "Narrow the shuffle, or keep that lane in it.",
    )
    FAILED_CANCEL = "failed-cancel", "{this} reads a CTA's ID from a request that failed.", "Test is_canceled first."
    DIVISION_BY_ZERO = (
        "unspecified-value",
        "{this} divided by zero, whose result PTX leaves open.",
        "Guard the divisor.",
    )
    WIDE_DIVISION_BY_ZERO = (
        "unspecified-value",
        "{this} divided 64 bits by zero, whose result PTX leaves open.",
        "Guard the divisor.",
    )
    CLOCK = "unspecified-value", "{this} read a clock.", "Time is not modelled: it counts readings."

    DIVERGENCE = (
        "divergence",
        "{this.place} is reached by {this.threads}, but {others}.",
        "The {group} must execute it together.",
    )
    DIVERGENT_OPERAND = (
        "divergence",
        "{this.place}: {this.where} is {first:#x} in thread {leader}, but {second:#x} in {this.threads}.",
        "It must be the same in all.",
    )
    DEADLOCK = "deadlock", "No thread can go on: {waits}.", "Check the counts and phases."
    DEADLOCK_FOR_ROOM = (
        "deadlock",
        "No thread can go on: {waits}. {unstarted} CTAs cannot start, since {sms} SMs hold {room} of this kernel at "
        "once.",
        "Launch no more than that, or wait only for earlier ones.",
    )
    ENDLESS_WAIT = "deadlock", "The wait for parity {parity} never ends: {state}.", "Check the counts and parity."
    ENDLESS_ALLOCATION = "deadlock", "{columns} more columns never fit: {state}.", "Free some first."

    PHASE_MISSED = (
        "phase-overrun",
        "{this.place} completes a phase of the mbarrier at {this.access.address:#x}, and nothing makes it wait until "
        "{other} has seen the phase before. That wait can then miss its phase, and hang.",
        "Let the waiters arrive on a barrier that this phase's arrivals wait for.",
    )
    PHASE_SKIPPED = (
        "phase-overrun",
        "{this} waits for a phase of the mbarrier at {this.access.address:#x}, and nothing makes it wait for the phase "
        "before. It can then pass two phases early.",
        "Wait for every phase, or check the parity.",
    )

    WRONG_PARITY = (
        "phase-overrun",
        "{this} waits for parity {parity} of the mbarrier at {this.access.address:#x}, and nothing makes it wait for "
        "phase {phase}. Until that has ended the wait passes at once, and what the phase brings is not there yet.",
        "Check the parity: the first phase of a barrier has parity 0.",
    )
    STALE_TOKEN = (
        "phase-overrun",
        "{this} waits with a token for phase {phase} of the mbarrier at {this.access.address:#x}, which is in phase "
        "{current}. A token keeps only the parity, so the wait can hang.",
        "Use the token of the latest arrival.",
    )

    CTA_NOT_STARTED = (
        "cta-lifetime",
        f"{_REACHES} may not have started.",
        "Put barrier.cluster.arrive and .wait before the access.",
    )
    CTA_HAS_EXITED = "cta-lifetime", f"{_REACHES} has exited.", _BEFORE_THE_EXIT
    CTA_MAY_HAVE_EXITED = "cta-lifetime", f"{_REACHES} may have exited by then.", _BEFORE_THE_EXIT
    EXIT_BEFORE_A_COPY = (
        "cta-lifetime",
        "it ends at {exit} while {this.place} may still be writing its shared memory.",
        "Wait for that phase of the mbarrier at {this.access.mbarrier:#x} first.",
    )

    LATE_ALLOCATION = "tensor-allocation", "{this} may come after {other}, and then traps.", "Allocate before that."
    GROWING_ALLOCATION = (
        "tensor-allocation",
        "{this.place} asks for more columns than the one before.",
        "Allocate the largest first.",
    )

    NO_TILE_PERMISSION = (
        "tile-permission",
        "{this.place} uses the tiles, and this process has not asked Linux for them. On a Xeon it gets SIGILL.",
        "Call syscall(SYS_arch_prctl, 0x1023, 18) first, and again after an exec.",
    )
    ZEROED_TILE = (
        "zeroed-tile",
        "{this.place} reads {this.where}, whose contents {other.place} has zeroed.",
        "Load the tile again after that, or use TILEZERO if zero is meant.",
    )

    def __init__(self, code: str, cause: str, fix: str) -> None:
        self.code = code
        self._cause = cause
        self._fix = fix

    def found(self, *accesses: Access, **details: object) -> Finding:
        cta = accesses[0].cta if accesses else None
        parties = dict(zip(("this", "other"), (_Party(access, cta) for access in accesses), strict=False))
        cause, fix = (template.format(**parties, **details) for template in (self._cause, self._fix))
        return Finding(self.code, _in_cta(cta, cause), fix, accesses)


CODES = tuple(dict.fromkeys(problem.code for problem in Problem))
MISSING_FENCES = tuple(code for code in CODES if code.endswith("-fence"))
"""One fence before the later access mends it, whatever the earlier one was."""


def finding_of(fault: Fault, access: Access) -> Finding:
    """For a fault in a kernel."""
    threads = f"{name_threads(access.threads)}: " if access.threads else ""
    cause = _in_cta(access.cta, f"{access.place}, {threads}{fault}")
    return Finding("fault", cause, FAULT_KINDS[fault.kind], (access,), kind=fault.kind)


def unless_compiled(finding: Finding) -> Finding:
    """For an error that would be a note in a compiler's PTX."""
    return replace(finding, fix=f"{finding.fix} If a compiler made this PTX, say which, with the option compiler.")


def _in_cta(cta: Cta | None, sentence: str) -> str:
    return f"CTA {cta}: {sentence}" if cta else sentence


class _Party(NamedTuple):
    """An access, in a sentence that is about the CTA `home`."""

    access: Access
    home: Cta | None

    @property
    def place(self) -> str:
        return str(self.access.place)

    @property
    def threads(self) -> str:
        return name_threads(self.access.threads)

    @property
    def does(self) -> str:
        return _FORMS[self.access.action][0]

    @property
    def did(self) -> str:
        return _FORMS[self.access.action][1]

    @property
    def doing(self) -> str:
        return _FORMS[self.access.action][2]

    @property
    def where(self) -> str:
        access = self.access
        if access.space == "global":
            return f"offset {access.offset} of {access.memory}"
        where = f"{access.memory} at {access.address:#x}" if access.space == "shared" else access.memory
        return f"{where} in CTA {access.owner}" if access.owner else where

    def __str__(self) -> str:
        access = self.access
        if access.cta is None:
            return self.place
        if len(access.threads) == 1:
            who = f"thread {access.thread}, {name_warps(access.threads)}"
        elif access.threads:
            who = name_warps(access.threads)
        else:
            who = "an mbarrier" if access.mbarrier is None else f"the mbarrier at {access.mbarrier:#x}"
        return f"{self.place} ({who})" if access.cta == self.home else f"{self.place} ({who} of CTA {access.cta})"
