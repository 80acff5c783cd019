"""Each thread's stack: the steps that a real call is made of (see `link.calls`), and `alloca`."""

from __future__ import annotations

import numpy as np

from hwsim.errors import InvalidInput
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.program import Frame, Register, Source
from hwsim.ptx.link.site import Site
from hwsim.ptx.machine.threads import Threads
from hwsim.ptx.syntax.tree import Name, Operand

_SMALLEST_FRAME = 16  # so that endless recursion ends


def _frame(site: Site, operand: Operand) -> Frame:
    frame = site.symbol(operand) if isinstance(operand, Name) else None
    assert isinstance(frame, Frame)
    return frame


def _stack_pointer(site: Site) -> Register:
    """The step both reads and writes it."""
    register = site.stack_pointer()
    site.step.controls.append(Source(register))
    site.step.writes.append(register)
    return register


def _allocate(wave: CheckedWave, threads: Threads, pointer: Register, sizes: Array | int, align: int) -> Array:
    """Gives the local addresses."""
    room = wave.spaces.local.end
    starts = (wave.read(Source(pointer), threads) + (align - 1)) // align * align
    ends = starts + np.minimum(sizes, np.uint64(room + 1))
    if full := threads.where(ends > room):
        raise full.fault(
            f"the stack of {wave.setup.program.stack.size} bytes overflows. Recurse less deeply, or allocate less."
        )
    wave.write(pointer, threads, ends)
    return np.asarray(starts)


def _slots(wave: CheckedWave, frame: Frame) -> list[int]:
    temporaries = wave.setup.flow.temporaries
    return [register.slot for register in frame.registers if register not in temporaries]


@decodes("call.jump")
def _jump(site: Site) -> Run:
    callee, frames = site.control(site.given[0], 64), [_frame(site, operand) for operand in site.given[1:]]
    entries, link = {frame.address: frame.entry for frame in frames}, site.return_address()
    site.step.targets = list(entries.values())
    site.step.writes.append(link)

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        wave.write(link, threads, site.step.number + 1)
        for address, some in threads.split_by(wave.read(callee, threads)):
            if address not in entries:
                raise some.fault(f"{address:#x} is the address of no function that takes these arguments.")
            wave.scheduler.jump(some, entries[address].step)
        return threads

    return run


@decodes("call.enter")
def _enter(site: Site) -> Run:
    given, pointer, link = site.operands("frame base link stack"), _stack_pointer(site), Source(site.return_address())
    frame, base = _frame(site, given.frame), site.result(given.base, 64)
    own_link, callers_stack = site.result(given.link, 32), site.result(given.stack, 64)
    site.step.controls.append(link)

    def run(wave: CheckedWave, threads: Threads) -> None:
        wave.activations.enter(frame, _slots(wave, frame), threads)
        wave.write(own_link, threads, wave.read(link, threads))
        wave.write(callers_stack, threads, wave.read(Source(pointer), threads))
        wave.write(base, threads, _allocate(wave, threads, pointer, max(frame.size, _SMALLEST_FRAME), frame.align))

    return run


@decodes("call.leave")
def _leave(site: Site) -> Run:
    given, pointer = site.operands("frame link stack"), _stack_pointer(site)
    frame, link, callers_stack = _frame(site, given.frame), site.control(given.link), site.control(given.stack, 64)
    site.step.targets = frame.returns

    def run(wave: CheckedWave, threads: Threads) -> Threads:
        for number, some in threads.split_by(wave.read(link, threads)):
            wave.scheduler.jump(some, number)
        wave.write(pointer, threads, wave.read(callers_stack, threads))
        wave.activations.leave(frame, _slots(wave, frame), threads)
        return threads

    return run


@decodes("alloca u32|u64")
def _alloca(site: Site) -> Run:
    given, bits = site.operands("d size [align]"), 32 if "u32" in site else 64
    result, size, pointer = site.result(given.d, bits), site.control(given.size, bits), _stack_pointer(site)
    align = 8 if given.align is None else max(8, site.literal(given.align, 0, 2**23))
    if align & align - 1:
        raise InvalidInput("the alignment must be a power of two")
    return lambda wave, threads: wave.write(
        result, threads, _allocate(wave, threads, pointer, wave.read(size, threads), align)
    )


@decodes("stacksave u32|u64")
def _save(site: Site) -> Run:
    result, pointer = site.result(site.operands("d").d, 32 if "u32" in site else 64), Source(_stack_pointer(site))
    return lambda wave, threads: wave.write(result, threads, wave.read(pointer, threads))


@decodes("stackrestore u32|u64")
def _restore(site: Site) -> Run:
    saved, pointer = site.control(site.operands("a").a, 32 if "u32" in site else 64), _stack_pointer(site)
    return lambda wave, threads: wave.write(pointer, threads, wave.read(saved, threads))
