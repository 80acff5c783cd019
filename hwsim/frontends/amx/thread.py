"""`Thread`: the answer to each stop of one thread, at a trap, a watched system call or a signal."""

from __future__ import annotations

import errno
import signal
from typing import NamedTuple, NoReturn

from hwsim.amx import GeneralProtection, InvalidOpcode, TileConfig, TileUnit
from hwsim.amx.batching import BatchingUnit
from hwsim.errors import Fault
from hwsim.frontends.amx import cpuid, patching
from hwsim.frontends.amx.capture import Capture
from hwsim.frontends.amx.cpuid import TILE_DATA, TILE_STATE, Host
from hwsim.frontends.amx.decoding import LONGEST, Instruction, Kind, decode
from hwsim.frontends.amx.linux.libc import ArchOption, Call
from hwsim.frontends.amx.linux.memory import BadAddress, ThreadMemory
from hwsim.frontends.amx.linux.ptrace import (
    NO_CALL,
    SENT_BY_KERNEL,
    Reason,
    Registers,
    Request,
    Resume,
    Serving,
    SignalInfo,
    Stop,
    Tracee,
)
from hwsim.frontends.amx.process import ACTION, Process
from hwsim.frontends.amx.reporting import Reporter, Site
from hwsim.frontends.amx.tiles import Origin, Tiles
from hwsim.frontends.session.report import Event

_TRAP_SIGNALS = signal.SIGILL, signal.SIGSEGV
_TILE_OPTIONS = ArchOption.GET_XCOMP_SUPP, ArchOption.GET_XCOMP_PERM, ArchOption.REQ_XCOMP_PERM
WATCHED_CALLS = [
    *((Call.ARCH_PRCTL, option) for option in _TILE_OPTIONS),
    *((Call.RT_SIGACTION, number) for number in _TRAP_SIGNALS),
    (Call.RT_SIGRETURN, None),
]

_ILL_ILLOPN = 2
_RED_ZONE, _RETURN_ADDRESS_BYTES, _MASK_BYTES = 128, 8, 8
_CODE_AHEAD = 256
_WORD = 0xFFFFFFFF


class Run(NamedTuple):
    """What all threads of all processes have in common."""

    host: Host
    generation: str
    reporter: Reporter
    capture: Capture | None

    def new_tiles(self, origin: Origin) -> Tiles:
        return Tiles(self._new_unit, origin)

    def _new_unit(self) -> TileUnit:
        if not self.capture:
            return BatchingUnit(generation=self.generation)
        unit = TileUnit(generation=self.generation)
        unit.on_multiply = self.capture.save
        return unit


class Thread:
    def __init__(self, run: Run, tid: int, process: Process, tiles: Tiles) -> None:
        self.tracee = Tracee(tid)
        self.process = process
        self._run = run
        self._memory = ThreadMemory(tid)
        self._tiles = tiles
        self._interrupted: dict[int, Tiles] = {}
        """What each signal's frame holds, by the frame's address."""

    def spawned(self, tid: int, process: Process) -> Thread:
        thread = Thread(self._run, tid, process, self._tiles.inherited())
        if process is not self.process:  # it has a copy of the stack, and may return from a handler too
            thread._interrupted = {frame: tiles.inherited() for frame, tiles in self._interrupted.items()}
        return thread

    def serve(self, stop: Stop) -> Serving[NoReturn]:
        """From its first stop on."""
        if stop.reason == Reason.EXEC and self._run.host.should_trap_cpuid(self._run.generation):
            yield from self._trap_cpuid()
        while True:
            if stop.reason == Reason.SIGNAL:
                number = yield from self._meet_signal(stop.signal)
                stop = (yield from self._deliver(number)) if number else (yield Resume())
            elif stop.reason == Reason.NEW_OR_SUSPENDED and stop.signal != signal.SIGTRAP:
                stop = yield Resume(Request.LISTEN)  # it stays stopped until a SIGCONT
            else:
                if stop.reason == Reason.WATCHED_CALL:
                    self._meet_call(self.tracee.registers())
                stop = yield Resume()

    # Traps

    def _meet_signal(self, number: int) -> Serving[int]:
        """It gives the signal that the program is to have, which is 0 after a trap that was for the simulator."""
        if number not in _TRAP_SIGNALS:
            return number
        code, registers = self.tracee.signal_info().code, self.tracee.registers()
        is_trap = code > 0 if number == signal.SIGILL else code == SENT_BY_KERNEL
        if not is_trap or not registers.is_64_bit:
            return number
        ahead = self._memory.read_code(registers.rip, _CODE_AHEAD)
        instruction = self._decode(ahead)
        if instruction.kind is Kind.TILE:
            if raised := self._run_tile_instructions(registers, ahead):
                return raised
        elif instruction.kind is Kind.CPUID:
            self._run_cpuid(instruction, registers)
        else:
            return self._explain_illegal(instruction, registers) if number == signal.SIGILL else number
        if number in self.process.actions and self.tracee.signals().has_default_action(number):
            yield from self._restore_action(number, registers)
        return 0

    def _run_tile_instructions(self, registers: Registers, code: bytes) -> int:
        """The one that trapped, and those straight after it, since a trap is slow. It gives a fault's signal, or 0."""
        native = self._catch_up_with_cpu(registers.rip, code)
        trapped_at, raised = registers.rip, 0
        while (instruction := self._decode(code)).kind is Kind.TILE:
            try:
                self._run_tile_instruction(instruction, registers)
            except Fault as fault:
                if registers.rip == trapped_at:  # a later one traps by itself, and faults again
                    raised = self._raise(fault, instruction, registers)
                break
            registers.rip += instruction.length
            code = code[instruction.length :]
        self.tracee.set_registers(registers)
        if native and native != (image := self._tiles.unit.sttilecfg()):
            patching.set_native_configuration(self.tracee, image)
        return raised

    def _run_tile_instruction(self, instruction: Instruction, registers: Registers) -> None:
        process, reporter = self.process, self._run.reporter
        if instruction.tiles and not (process.has_permission or process.is_warned_of_permission):
            process.is_warned_of_permission = True
            reporter.add_suspicious(Site(instruction, registers.rip, self._memory).without_permission())
        for tile, origin in self._tiles.run(instruction, registers, self._memory).items():
            reporter.add_suspicious(Site(instruction, registers.rip, self._memory).reading_zeroed(tile, origin))
        reporter.summary.instructions[instruction.mnemonic] += 1
        process.caught_faults.pop(registers.rip, None)  # a handler has mended the cause

    def _catch_up_with_cpu(self, rip: int, code: bytes) -> bytes | None:
        """On a host with AMX, it gives the CPU's configuration, which the model then has too."""
        if not (patcher := self.process.patcher):
            return None
        patcher.note_trap(self._memory, rip, code)
        native = patching.native_configuration(self.tracee)
        if native != self._tiles.unit.sttilecfg():
            config = TileConfig.decode(native)
            mnemonic = "ldtilecfg" if config.palette else "tilerelease"
            self._tiles.configure(config, Origin(f"an earlier {mnemonic}"))
            self._run.reporter.summary.instructions[mnemonic] += 1
            patcher.patch_generated_code_again(self._memory)
        return native

    def _decode(self, code: bytes) -> Instruction:
        return decode(patching.unpatched(code[:LONGEST]) if self.process.patcher else code[:LONGEST])

    def _trap_cpuid(self) -> Serving[None]:
        """An exec turns the trap off. The thread is still inside that call."""
        yield from self.tracee.run_to_call_boundary()
        if self.tracee.registers().is_64_bit:
            syscall = self._memory.syscall_instruction()
            yield from self.tracee.make_call(syscall, Call.ARCH_PRCTL, ArchOption.SET_CPUID, 0)

    def _run_cpuid(self, instruction: Instruction, registers: Registers) -> None:
        leaf = cpuid.answer(registers.rax & _WORD, registers.rcx & _WORD, self._run.generation, self.tracee.tid)
        registers.rax, registers.rbx, registers.rcx, registers.rdx = leaf
        registers.rip += instruction.length
        self.tracee.set_registers(registers)

    def _restore_action(self, number: int, registers: Registers) -> Serving[None]:
        """When a trap raises a signal that is blocked or ignored, Linux drops the program's action for it."""
        scratch = registers.rsp - _RED_ZONE - ACTION.size
        self._memory.write(scratch, self.process.actions[number])
        syscall = self._memory.syscall_instruction()
        yield from self.tracee.make_call(syscall, Call.RT_SIGACTION, number, scratch, 0, _MASK_BYTES)

    # Faults

    def _raise(self, fault: Fault, instruction: Instruction, registers: Registers) -> int:
        """The program gets the signal that a Xeon would send."""
        if isinstance(fault, BadAddress):
            info = fault.signal
        elif isinstance(fault, GeneralProtection):
            info = SignalInfo(signal.SIGSEGV, code=SENT_BY_KERNEL)
        else:
            info = SignalInfo(signal.SIGILL, code=_ILL_ILLOPN, address=registers.rip)
        event = Site(instruction, registers.rip, self._memory).fault(fault, self._tiles)
        self._report_unless_caught(event, info.number, registers.rip)
        if self.tracee.signals().holds_back(info.number):  # a fault would kill all the same, as this one will
            registers.rip = 0
        self.tracee.set_signal_info(info)
        return int(info.number)

    def _explain_illegal(self, instruction: Instruction, registers: Registers) -> int:
        if instruction.kind is Kind.MISENCODED:
            why = "a tile above tmm7, a load or store with no SIB byte, or a prefix or field that it does not take"
            fault = InvalidOpcode(
                f"{instruction.mnemonic.upper()} raises #UD: its bytes have {why}. Mend the encoding."
            )
            return self._raise(fault, instruction, registers)
        if instruction.kind in (Kind.UNMODELLED, Kind.VECTOR):
            event = Site(instruction, registers.rip, self._memory).refusal()
            self._report_unless_caught(event, signal.SIGILL, registers.rip)
        return signal.SIGILL

    def _report_unless_caught(self, event: Event, number: int, rip: int) -> None:
        if self.tracee.signals().reaches_handler(number):
            self.process.caught_faults[rip] = event
        else:
            self._run.reporter.add(event)

    # Signals and system calls

    def _deliver(self, number: int) -> Serving[Stop]:
        """Linux puts the tiles into the signal's frame, and starts the handler with none."""
        self.process.note_delivery(number)
        has_state = self._tiles.is_configured or self._interrupted
        if not (has_state and self.tracee.signals().reaches_handler(number)):
            return (yield Resume(signal=number))
        stop = yield Resume(Request.SINGLESTEP, number)
        if stop != (Reason.SIGNAL, signal.SIGTRAP):  # the frame did not fit on the stack
            return stop
        self._interrupted[self.tracee.registers().rsp] = self._tiles
        self._tiles = self._run.new_tiles(Origin("the start of a signal's handler"))
        return (yield Resume())

    def _meet_call(self, registers: Registers) -> None:
        if registers.orig_rax == Call.RT_SIGRETURN:
            self._leave_handler(registers.rsp - _RETURN_ADDRESS_BYTES)
        elif registers.orig_rax == Call.RT_SIGACTION:
            if registers.rsi and (action := self._memory.read(registers.rsi, ACTION.size)):
                self.process.set_action(registers.rdi & _WORD, action)
        elif (result := self._answer_arch_prctl(registers.rdi & _WORD, registers.rsi)) is not None:
            registers.orig_rax, registers.rax = NO_CALL, result
            self.tracee.set_registers(registers)

    def _leave_handler(self, frame: int) -> None:
        if frame in self._interrupted:
            self._tiles = self._interrupted.pop(frame)
        elif self._tiles.is_configured:
            self._tiles.configure(TileConfig(palette=0), Origin("the return from a signal's handler"))

    def _answer_arch_prctl(self, option: int, argument: int) -> int | None:
        """The call's result, or None to leave it to Linux."""
        if option == ArchOption.REQ_XCOMP_PERM:
            if argument != TILE_DATA:
                return None
            self.process.has_permission = True
            if self.process.patcher:
                self.process.patcher.patch_new_code(self._memory)
            return 0
        components = self._run.host.xcr0 | TILE_STATE
        if option == ArchOption.GET_XCOMP_PERM and not self.process.has_permission:
            components &= ~(1 << TILE_DATA)
        return 0 if self._memory.write(argument, components.to_bytes(8, "little")) else -errno.EFAULT
