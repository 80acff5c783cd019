"""`malloc` and `free`.

The heap's state is in its own bytes, so it lasts as global memory does. It starts with the words below, and each block
has a mark before it. A launch never hands out the same bytes twice, since the checks would see the two owners race. The
heap starts afresh when a launch finds all its blocks free.
"""

from __future__ import annotations

import numpy as np

from hwsim.errors import Unsupported
from hwsim.numerics.arrays import Array
from hwsim.ptx.checks.observer import CheckedWave, Run
from hwsim.ptx.instructions.table import decodes
from hwsim.ptx.link.site import Site
from hwsim.ptx.link.variables import HEAP_NAME
from hwsim.ptx.machine.threads import Threads

_ALIGNMENT = 16
_USED, _LIVE_BLOCKS, _HAS_FREED, _STATE_WORDS = range(4)
_STATE_BYTES = 32
_LIVE_MARK = 0x4C495645


def _words(wave: CheckedWave, threads: Threads, addresses: Array, count: int = 1) -> tuple[Array, Array]:
    """A heap's words, and the numbers of some that are about to be written."""
    addresses = (addresses[:, None] + 8 * np.arange(count)).ravel()
    at, *others = wave.spaces.locate(
        "global", addresses, 8, threads, threads.ids.repeat(addresses.size // threads.count)
    )
    if others or at.region.name != HEAP_NAME:
        raise threads.fault("it frees memory that malloc has not given.")
    wave.prepare_write(at)
    wave.scheduler.note_change()
    return at.region.cells(8), at.cell_numbers


@decodes("call.malloc")
def _allocate(site: Site) -> Run:
    given, heap = site.operands("d size"), site.step.scope.heap()
    result, size = site.result(given.d, 64), site.control(given.size, 64)

    def run(wave: CheckedWave, threads: Threads) -> None:
        state, _ = _words(wave, threads.one(0), np.array([heap.address]), _STATE_WORDS)
        if not state[_LIVE_BLOCKS] and not wave.setup.has_used_the_heap:
            state[_USED] = state[_HAS_FREED] = 0
        wave.setup.has_used_the_heap = True
        wanted = np.minimum(wave.read(size, threads), heap.size).astype(np.int64)
        sizes = np.where(wanted < heap.size, -(-wanted // _ALIGNMENT) * _ALIGNMENT + _ALIGNMENT, 0)
        ends = _STATE_BYTES + int(state[_USED]) + sizes.cumsum()
        if ends[-1] > heap.size and state[_HAS_FREED]:
            raise Unsupported(
                f"reusing freed memory is not modelled, and all {heap.size >> 20} MB of the heap have been used."
            )
        fits = (ends <= heap.size) & (sizes > 0)
        addresses = np.where(fits, heap.address + ends - sizes + _ALIGNMENT, 0)
        if lucky := threads.where(fits):
            state[_words(wave, lucky, addresses[fits] - _ALIGNMENT)[1]] = _LIVE_MARK
            state[_USED], state[_LIVE_BLOCKS] = ends[fits][-1] - _STATE_BYTES, state[_LIVE_BLOCKS] + lucky.count
        wave.write(result, threads, addresses)

    return run


@decodes("call.free")
def _free(site: Site) -> Run:
    pointer = site.control(site.operands("address").address, 64)

    def run(wave: CheckedWave, threads: Threads) -> None:
        freeing = threads.where(wave.read(pointer, threads) != 0)
        if not freeing:
            return
        addresses = wave.read(pointer, freeing).astype(np.int64)
        words, marks = _words(wave, freeing, addresses - _ALIGNMENT)
        if wrong := freeing.where(words[marks] != _LIVE_MARK) if np.unique(marks).size == marks.size else freeing:
            raise wrong.fault("it frees memory that is free already, or that malloc has not given.")
        state, _ = _words(wave, freeing.one(0), addresses[:1] - _ALIGNMENT - 8 * marks[:1], _STATE_WORDS)
        words[marks], state[_LIVE_BLOCKS], state[_HAS_FREED] = 0, state[_LIVE_BLOCKS] - freeing.count, 1

    return run
