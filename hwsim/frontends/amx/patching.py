"""LDTILECFG, STTILECFG and TILERELEASE on a CPU with AMX, which runs them even without Linux's permission.

The model must see them, since loading even the same configuration zeroes the tiles. Two things see to that:

1. Once a process turns to the tiles, each such instruction in its code gets VEX.L set, which makes it raise #UD. The
   other bytes stay, so the instruction can be told from them alone, also in a child or in a copy of the code.
2. The CPU's configuration is kept equal to the model's. An instruction that was not yet patched therefore does the
   right thing, and shows as a difference at the next trap, unless it has loaded the same configuration again.
"""

from __future__ import annotations

import mmap
import re
from copy import copy

from hwsim.frontends.amx.cpuid import TILE_CONFIG
from hwsim.frontends.amx.decoding import CONFIGURING, LONGEST, decode, starts_instruction
from hwsim.frontends.amx.linux.memory import Mapping, ThreadMemory
from hwsim.frontends.amx.linux.ptrace import Tracee

# A prefix or two for addressing; VEX with any of R, X and B; then vvvv, L and pp, and the opcode that all three have.
_START = rb"[\x64\x65\x67]{0,2}\xc4[\x02\x22\x42\x62\x82\xa2\xc2\xe2]"
_PATCHED = re.compile(rb"(%s)([\x7c\x7d])\x49" % _START)
_BYTES_BEFORE_L, _VEX_L = 2, 0x04

_RUN_UP, _PIECE, _NEIGHBOURHOOD = 256, 1 << 18, 1 << 16
_IN_USE_OFFSET, _CONFIG_SPAN = 512, slice(2752, 2816)
"""In XSAVE's standard layout."""


class Patcher:
    """That of one process."""

    def __init__(self) -> None:
        self._libraries: frozenset[Mapping] = frozenset()
        self._met: set[tuple[int, bytes]] = set()
        self._neighbourhoods: set[int] = set()

    def inherited(self) -> Patcher:
        """A child has its parent's patches."""
        patcher = copy(self)
        patcher._met, patcher._neighbourhoods = set(self._met), set(self._neighbourhoods)
        return patcher

    def patch_all(self, memory: ThreadMemory) -> None:
        """Shared mappings are left alone, since a patch there would reach a file or another process."""
        code = [each for each in memory.mappings() if each.permissions.endswith("xp")]
        for mapping in set(code) - self._libraries:
            _patch(memory, mapping.span, mapping.span)
        self._libraries = frozenset(each for each in code if each.is_file and "w" not in each.permissions)

    def meet(self, memory: ThreadMemory, address: int, code: bytes) -> None:
        """A trap in code that has not trapped before may be the first sign of a new library, or of a JIT's work."""
        if (address, code[:LONGEST]) in self._met:
            return
        self._met.add((address, code[:LONGEST]))
        if address // _NEIGHBOURHOOD not in self._neighbourhoods:
            self._neighbourhoods.add(address // _NEIGHBOURHOOD)
            self.patch_all(memory)
        elif not any(address in library.span for library in self._libraries):
            near = range(address - mmap.PAGESIZE, address + mmap.PAGESIZE)
            if (mapping := memory.mapping_at(address)) and mapping.permissions.endswith("xp"):
                _patch(
                    memory, range(max(near.start, mapping.span.start), min(near.stop, mapping.span.stop)), mapping.span
                )


def unpatched(code: bytes) -> bytes:
    if found := _PATCHED.match(code):
        return found[1] + bytes([found[2][0] & ~_VEX_L]) + code[found.end(2) :]
    return code


def native_configuration(tracee: Tracee) -> bytes:
    return bytes(tracee.xstate(_CONFIG_SPAN.stop)[_CONFIG_SPAN])


def set_native_configuration(tracee: Tracee, image: bytes) -> None:
    state = tracee.xstate()
    state[_CONFIG_SPAN] = image
    state[_IN_USE_OFFSET + TILE_CONFIG // 8] |= 1 << TILE_CONFIG % 8
    tracee.set_xstate(state)


def _patch(memory: ThreadMemory, span: range, mapped: range) -> None:
    for first in range(span.start, span.stop, _PIECE):
        start = max(first - _RUN_UP, mapped.start)
        code = memory.read_code(start, min(first + _PIECE + LONGEST, span.stop + LONGEST, mapped.stop) - start)
        for found in re.finditer(rb"\xc4.[\x78\x79]\x49", code, re.DOTALL):
            if start + found.start() >= first and _is_configuring(code, found.start()):
                offset = found.start() + _BYTES_BEFORE_L
                memory.poke(start + offset, bytes([code[offset] | _VEX_L]))


def _is_configuring(code: bytes, vex: int) -> bool:
    """The same bytes may be a constant inside another instruction, which must stay as it is."""
    first = max(vex - _RUN_UP, 0)
    before = code[first:vex]
    prefixes = len(before) - len(before.rstrip(b"\x64\x65\x67"))
    is_start = any(starts_instruction(code[first : vex + 1], len(before) - count) for count in range(prefixes + 1))
    return is_start and decode(code[vex : vex + LONGEST]).mnemonic in CONFIGURING
